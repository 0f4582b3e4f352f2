package groups

import (
	"context"
	"database/sql"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

func TestTotalsAreExactWhileMembersComeAndGo(t *testing.T) {
	t.Parallel()
	eager, serverSide := []kgo.Opt{kgo.Balancers(kgo.RangeBalancer())}, []kgo.Opt{kgo.ServerSideBalancer()}
	for name, c := range map[string]struct {
		database      func(testing.TB) *testenv.Database
		usual, second []kgo.Opt
		protocol      string
	}{
		"cooperative":               {database: testenv.SQLite, protocol: "cooperative-sticky"},
		"eager":                     {testenv.SQLite, eager, eager, "range"},
		"kip848":                    {testenv.SQLite, serverSide, serverSide, ""},
		"falling back to range":     {testenv.SQLite, nil, eager, "range"},
		"cooperative on PostgreSQL": {database: testenv.Postgres, protocol: "cooperative-sticky"},
		"kip848 on MySQL":           {testenv.MySQL, serverSide, serverSide, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := newLoad(t, c.database(t))
			first := l.join(c.usual)
			second := l.join(c.second)
			if c.protocol != "" {
				groups, err := l.Kafka.Admin.DescribeGroups(t.Context(), l.Name)
				l.must(err)
				testenv.Equal(t, "protocol", groups[l.Name].Protocol, c.protocol)
			} else {
				groups, err := l.Kafka.Admin.DescribeConsumerGroups(t.Context(), l.Name)
				l.must(err)
				testenv.Equal(t, "KIP-848 members", len(groups[l.Name].Members), 2)
			}
			l.join(c.usual)
			second.stop()
			l.join(c.usual)
			first.stop()
			l.round()
			l.check()
		})
	}
}

const loadKeys = 32

// load keeps records coming. Each key's records count up from 1.
type load struct {
	*world
	rounds int
}

func newLoad(t *testing.T, db *testenv.Database) *load {
	l := &load{world: &world{Group: rig.NewGroup(t, kafka(t), 6), t: t, db: db}}
	db.Exec(t, "CREATE TABLE totals (k INT PRIMARY KEY, events INT, misplaced INT)")
	for key := range loadKeys {
		db.Exec(t, "INSERT INTO totals VALUES (?, 0, 0)", key)
	}
	return l
}

func (l *load) round() {
	l.rounds++
	var records []*kgo.Record
	for key := range loadKeys {
		r := l.Record(strconv.Itoa(key), strconv.Itoa(l.rounds))
		r.Partition = int32(key % 6)
		records = append(records, r)
	}
	l.Kafka.ProduceTo(l.t, records...)
}

// join produces until the new member has done some of the work.
func (l *load) join(options []kgo.Opt) member {
	c := l.consumer(l.Config(options...))
	update := l.db.Rebind("UPDATE totals SET misplaced = misplaced + CASE WHEN events + 1 = ? THEN 0 ELSE 1 END, events = events + 1 WHERE k = ?")
	pawl.Apply(c, l.Topic, func(_ context.Context, tx *pawl.Tx[*sql.Tx], m pawl.Message[int]) error {
		key, err := strconv.Atoi(string(m.Key))
		tx.Queue(update, m.Value, key)
		return err
	})
	m := start(l.world, c)
	testenv.Eventually(l.t, "the new member to work", func() bool {
		// On a slow machine the backlog must not outgrow the consumers.
		if int64(l.rounds)-l.db.Int(l.t, "SELECT MAX(events) FROM totals") < 2 {
			l.round()
		}
		return m.counts().Handled > loadKeys
	})
	return m
}

func (l *load) check() {
	want := int64(l.rounds * loadKeys)
	testenv.Eventually(l.t, "all records", func() bool { return l.db.Int(l.t, "SELECT SUM(watermark) FROM pawl_progress") == want })
	testenv.Equal(l.t, "events", l.db.Int(l.t, "SELECT SUM(events) FROM totals"), want)
	testenv.Equal(l.t, "records out of order", l.db.Int(l.t, "SELECT SUM(misplaced) FROM totals"), 0)
}

func TestAStaticMemberRestartsWithoutARebalance(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol ...kgo.Opt) {
		w := newWorld(t, kafka(t), 2)
		static := func(id string) member {
			return w.join(append(protocol, kgo.InstanceID(id), kgo.SessionTimeout(time.Minute))...)
		}
		var all []int
		round := func() {
			all = append(append(all, w.produce(0, 1)...), w.produce(1, 1)...)
			w.awaitApplied(len(all))
		}
		stays := static("a")
		round()
		restarts := static("b")
		testenv.Eventually(t, "both to work", func() bool { round(); return restarts.counts().Handled > 0 })
		takeovers := w.Logs.Count("took the partition over")

		restarts.stop()
		restarted := static("b")
		round()
		w.expect(all)
		restarted.stop()
		testenv.Equal(t, "takeovers", w.Logs.Count("took the partition over")-takeovers, 1)
		testenv.Equal(t, "records of the restarted member", restarted.counts().Handled, 1)
		testenv.Equal(t, "fences", stays.counts().Fenced, 0)
	})
}

func TestADuplicateInstanceIDEndsTheOlderProcess(t *testing.T) {
	t.Parallel()
	w := newWorld(t, kafka(t), 1)
	older := w.apply(w.consumer(w.Config(kgo.InstanceID("same"))), w.Topic)
	ended := make(chan struct{})
	rig.Start(t, func(ctx context.Context) error {
		defer close(ended)
		if err := older.Run(ctx); err == nil || !strings.Contains(err.Error(), "instance ID") {
			t.Errorf("Run returned %v", err)
		}
		return nil
	})
	before := w.produce(0, 3)
	w.expect(before)
	w.join(kgo.InstanceID("same"))
	await(t, "the older process to end", ended)
	w.expect(before, w.produce(0, 3))
}

func TestAMissingTopicIsReportedAndConsumedOnceItAppears(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol ...kgo.Opt) {
		w := newWorld(t, kafka(t), 1)
		present, missing := w.Topic, testenv.Name("missing")
		start(w, w.apply(w.apply(w.consumer(w.Config(protocol...)), missing), present))
		first := w.produce(0, 3)
		w.expect(first)
		w.awaitLog("topic " + missing + " does not exist")

		w.Topic = missing
		w.Kafka.CreateTopic(t, missing, 2)
		second := append(w.produce(0, 3), w.produce(1, 3)...)
		w.expect(first, second)
		w.Topic = present
		w.expect(first, second, w.produce(0, 3))
	})
}

func TestAFencedOwnerRetakesOnlyAfterConfirmation(t *testing.T) {
	t.Parallel()
	for key, options := range map[kmsg.Key][]kgo.Opt{
		// The member's own heartbeats are too rare to meet the fault.
		kmsg.Heartbeat:             {kgo.Balancers(kgo.RangeBalancer()), kgo.SessionTimeout(4 * time.Minute), kgo.HeartbeatInterval(2 * time.Minute)},
		kmsg.ConsumerGroupDescribe: {kgo.ServerSideBalancer()},
	} {
		t.Run(key.Name(), func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, fake(t), 1)
			m := w.join(options...)
			before := w.produce(0, 3)
			w.expect(before)

			refusal := w.Kafka.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{key}, Err: kerr.UnknownMemberID, Count: -1})
			w.db.Exec(t, "UPDATE pawl_progress SET token = 42")
			after := w.produce(0, 3)
			testenv.Eventually(t, "two refusals", func() bool { return refusal.Hits() >= 2 || len(w.applied()) > 3 })
			testenv.Equal(t, "token", w.db.Int(t, "SELECT token FROM pawl_progress"), 42)
			testenv.Equal(t, "fences", m.counts().Fenced, 1)

			refusal.Remove()
			w.expect(before, after)
		})
	}
}

// The handler outlives its tenure, and the partition's next one is in the same
// process or in another.
func TestALateResultOfAFormerTenureIsDropped(t *testing.T) {
	t.Parallel()
	w := newWorld(t, kafka(t), 2)
	late, eager := newGate(t), kgo.Balancers(kgo.RangeBalancer())
	all := append(w.produce(0, 3), w.produce(1, 3)...)
	var started, returned atomic.Int32
	first := w.joinCalling(w.hasty(eager), func(_ context.Context, m pawl.Message[int]) error {
		if m.Offset == 1 && started.Add(1) <= 2 {
			late.pass()
			returned.Add(1)
		}
		return nil
	})
	w.awaitApplied(4)
	testenv.Eventually(t, "both calls to start", func() bool { return started.Load() == 2 })

	second := w.joinCalling(w.hasty(eager), holding(-1))
	testenv.Eventually(t, "the moved call to be repeated", func() bool { return second.counts().Handled == 1 })
	all = append(append(all, w.produce(0, 1)...), w.produce(1, 1)...)
	w.awaitApplied(7)
	testenv.Equal(t, "calls beside the one that still runs", started.Load(), 2)

	late.open()
	w.expect(all)
	testenv.Eventually(t, "the late calls to return", func() bool { return returned.Load() == 2 })
	first.stop()
	w.expect(all)
}

func TestAPausedPartitionThatLeavesAndComesBackIsFetchedAgain(t *testing.T) {
	t.Parallel()
	w := newWorld(t, kafka(t), 2)
	// One record fills a partition's share.
	w.options = pawl.Options[int]{BufferBytes: 512}
	var blocked atomic.Int32
	var free atomic.Bool
	block := func(ctx context.Context, _ pawl.Message[int]) error {
		if !free.Load() {
			blocked.Add(1)
			<-ctx.Done()
		}
		return ctx.Err()
	}
	eager := kgo.Balancers(kgo.RangeBalancer())
	all := append(w.produce(0, 5), w.produce(1, 5)...)
	w.joinCalling(w.hasty(eager), block)
	testenv.Eventually(t, "a blocked call", func() bool { return blocked.Load() > 0 })

	visited := newGate(t)
	visitor := w.joinCalling(w.hasty(eager), func(ctx context.Context, _ pawl.Message[int]) error {
		visited.reach()
		<-ctx.Done()
		return ctx.Err()
	})
	await(t, "a partition to move", visited.reached)
	free.Store(true)
	visitor.stop()
	w.expect(all)
}

func TestADuplicateInstanceIDWaitsUnderKIP848(t *testing.T) {
	t.Parallel()
	w := newWorld(t, kafka(t), 1)
	older := w.join(kgo.ServerSideBalancer(), kgo.InstanceID("same"))
	before := w.produce(0, 3)
	w.expect(before)
	w.join(kgo.ServerSideBalancer(), kgo.InstanceID("same"))
	w.awaitLog("UNRELEASED_INSTANCE_ID")
	older.stop()
	w.expect(before, w.produce(0, 3))
}

package groups

import (
	"context"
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
				l.Must(err)
				testenv.Equal(t, "protocol", groups[l.Name].Protocol, c.protocol)
			} else {
				groups, err := l.Kafka.Admin.DescribeConsumerGroups(t.Context(), l.Name)
				l.Must(err)
				testenv.Equal(t, "KIP-848 members", len(groups[l.Name].Members), 2)
			}
			l.join(c.usual)
			second.Stop()
			l.join(c.usual)
			first.Stop()
			l.round()
			l.check()
		})
	}
}

const loadKeys = 32

// load keeps records coming. Each key's records count up from 1.
type load struct {
	*rig.World[int]
	rounds int
}

func newLoad(t *testing.T, db *testenv.Database) *load {
	l := &load{World: rig.NewWorld[int](t, kafka(t), db, 6)}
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
	l.Kafka.ProduceTo(l.T, records...)
}

// join produces until the new member has done some of the work.
func (l *load) join(options []kgo.Opt) *rig.Member {
	update := l.DB.Rebind("UPDATE totals SET misplaced = misplaced + CASE WHEN events + 1 = ? THEN 0 ELSE 1 END, events = events + 1 WHERE k = ?")
	m := l.StartWith(rig.Apply, l.Config(options...), func(_ context.Context, tx *pawl.Writes, m pawl.Message[int]) error {
		key, err := strconv.Atoi(string(m.Key))
		tx.Queue(update, m.Value, key)
		return err
	})
	l.Until("the new member to work", func() bool {
		// On a slow machine the backlog must not outgrow the consumers.
		if int64(l.rounds)-l.DB.Int(l.T, "SELECT MAX(events) FROM totals") < 2 {
			l.round()
		}
		return m.Counts().Handled > loadKeys
	})
	return m
}

func (l *load) check() {
	want := int64(l.rounds * loadKeys)
	l.Until("all records", func() bool { return l.DB.Int(l.T, "SELECT SUM(watermark) FROM pawl_progress") == want })
	testenv.Equal(l.T, "events", l.DB.Int(l.T, "SELECT SUM(events) FROM totals"), want)
	testenv.Equal(l.T, "records out of order", l.DB.Int(l.T, "SELECT SUM(misplaced) FROM totals"), 0)
}

func TestAStaticMemberRestartsWithoutARebalance(t *testing.T) {
	rig.EachProtocol(t, func(t *testing.T, protocol ...kgo.Opt) {
		w := newWorld(t, kafka(t), 2)
		static := func(id string) *rig.Member {
			return w.join(append(protocol, kgo.InstanceID(id), kgo.SessionTimeout(time.Minute))...)
		}
		var all []int
		round := func() {
			all = append(append(all, w.ProduceNumbered(0, 1)...), w.ProduceNumbered(1, 1)...)
			w.AwaitAtLeast("applied", int64(len(all)))
		}
		stays := static("a")
		round()
		restarts := static("b")
		w.Until("both to work", func() bool { round(); return restarts.Counts().Handled > 0 })
		takeovers := w.Logs.Count("took the partition over")

		restarts.Stop()
		restarted := static("b")
		round()
		w.expect(all)
		restarted.Stop()
		testenv.Equal(t, "takeovers", w.Logs.Count("took the partition over")-takeovers, 1)
		testenv.Equal(t, "records of the restarted member", restarted.Counts().Handled, 1)
		testenv.Equal(t, "fences", stays.Counts().Fenced, 0)
	})
}

func TestADuplicateInstanceIDEndsTheOlderProcess(t *testing.T) {
	t.Parallel()
	w := newWorld(t, kafka(t), 1)
	older := w.applying(w.Config(kgo.InstanceID("same")), w.Topic)
	var ended atomic.Bool
	rig.Start(t, func(ctx context.Context) error {
		defer ended.Store(true)
		if err := older.Run(ctx); err == nil || !strings.Contains(err.Error(), "instance ID") {
			t.Errorf("Run returned %v", err)
		}
		return nil
	})
	before := w.ProduceNumbered(0, 3)
	w.expect(before)
	w.join(kgo.InstanceID("same"))
	w.Until("the older process to end", ended.Load)
	w.expect(before, w.ProduceNumbered(0, 3))
}

func TestAMissingTopicIsReportedAndConsumedOnceItAppears(t *testing.T) {
	rig.EachProtocol(t, func(t *testing.T, protocol ...kgo.Opt) {
		w := newWorld(t, kafka(t), 1)
		present, missing := w.Topic, testenv.Name("missing")
		w.Run(w.applying(w.Config(protocol...), missing, present))
		first := w.ProduceNumbered(0, 3)
		w.expect(first)
		w.AwaitLog("topic " + missing + " does not exist")

		w.Topic = missing
		w.Kafka.CreateTopic(t, missing, 2)
		second := append(w.ProduceNumbered(0, 3), w.ProduceNumbered(1, 3)...)
		w.expect(first, second)
		w.Topic = present
		w.expect(first, second, w.ProduceNumbered(0, 3))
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
			before := w.ProduceNumbered(0, 3)
			w.expect(before)

			refusal := w.Kafka.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{key}, Err: kerr.UnknownMemberID, Count: -1})
			w.DB.Exec(t, "UPDATE pawl_progress SET token = 42")
			after := w.ProduceNumbered(0, 3)
			w.Until("two refusals", func() bool { return refusal.Hits() >= 2 || len(w.applied()) > 3 })
			testenv.Equal(t, "token", w.DB.Int(t, "SELECT token FROM pawl_progress"), 42)
			testenv.Equal(t, "fences", m.Counts().Fenced, 1)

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
	late, eager := rig.NewGate(t), kgo.Balancers(kgo.RangeBalancer())
	all := append(w.ProduceNumbered(0, 3), w.ProduceNumbered(1, 3)...)
	var started, returned atomic.Int32
	first := w.joinCalling(w.Hasty(eager), func(_ context.Context, m pawl.Message[int]) error {
		if m.Offset == 1 && started.Add(1) <= 2 {
			late.Pass()
			returned.Add(1)
		}
		return nil
	})
	w.AwaitAtLeast("applied", 4)
	w.Until("both calls to start", func() bool { return started.Load() == 2 })

	second := w.joinCalling(w.Hasty(eager), holding(-1))
	w.Until("the moved call to be repeated", func() bool { return second.Counts().Handled == 1 })
	all = append(append(all, w.ProduceNumbered(0, 1)...), w.ProduceNumbered(1, 1)...)
	w.AwaitAtLeast("applied", 7)
	testenv.Equal(t, "calls beside the one that still runs", started.Load(), 2)

	late.Open()
	w.expect(all)
	w.Until("the late calls to return", func() bool { return returned.Load() == 2 })
	first.Stop()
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
	all := append(w.ProduceNumbered(0, 5), w.ProduceNumbered(1, 5)...)
	w.joinCalling(w.Hasty(eager), block)
	w.Until("a blocked call", func() bool { return blocked.Load() > 0 })

	var visited atomic.Bool
	visitor := w.joinCalling(w.Hasty(eager), func(ctx context.Context, _ pawl.Message[int]) error {
		visited.Store(true)
		<-ctx.Done()
		return ctx.Err()
	})
	w.Until("a partition to move", visited.Load)
	free.Store(true)
	visitor.Stop()
	w.expect(all)
}

func TestADuplicateInstanceIDWaitsUnderKIP848(t *testing.T) {
	t.Parallel()
	w := newWorld(t, kafka(t), 1)
	older := w.join(kgo.ServerSideBalancer(), kgo.InstanceID("same"))
	before := w.ProduceNumbered(0, 3)
	w.expect(before)
	w.join(kgo.ServerSideBalancer(), kgo.InstanceID("same"))
	w.AwaitLog("UNRELEASED_INSTANCE_ID")
	older.Stop()
	w.expect(before, w.ProduceNumbered(0, 3))
}

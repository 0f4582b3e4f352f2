package spring

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/lab/java"
	"github.com/pawl/pawl/lab/watch"
)

const note = "INSERT INTO journal (consumer, part, pos) VALUES ('pawl', ?, ?)"

var rangeOnly = map[string]string{"partition.assignment.strategy": "org.apache.kafka.clients.consumer.RangeAssignor"}

// A migration is a group whose Spring and pawl members note in one table each
// record that they apply.
type migration struct {
	*rig.Group
	t        *testing.T
	db       *testenv.Database
	app      java.App
	produced atomic.Int64
}

func newMigration(t *testing.T, partitions int) *migration {
	m := &migration{Group: rig.NewGroup(t, testenv.RealKafka(t), partitions), t: t, db: testenv.MySQL(t)}
	m.db.Exec(t, "CREATE TABLE journal (id SERIAL, consumer VARCHAR(8), part INT, pos BIGINT)")
	m.app = appFor(m.Group, java.Journal)
	m.app.Database = m.db.URL
	return m
}

// startPawl starts a member that never gets past a record with the value "stuck".
func (m *migration) startPawl(options ...kgo.Opt) (stop func()) {
	store, _ := rig.SQLStore(m.t, m.db, m.db.URL)
	consumer := rig.New(m.t, store, m.Config(options...))
	pawl.Apply(consumer, m.Topic, func(_ context.Context, tx *pawl.Tx[*sql.Tx], r pawl.Message[[]byte]) error {
		if string(r.Value) == "stuck" {
			return errors.New("not yet")
		}
		tx.Queue(note, r.Partition, r.Offset)
		return nil
	}, pawl.Options[[]byte]{Retry: pawl.Retry{Attempts: pawl.Forever}})
	return rig.Start(m.t, consumer.Run)
}

// produce writes each value under a key of its own.
func (m *migration) produce(values ...string) {
	var records []*kgo.Record
	for _, value := range values {
		records = append(records, m.Record(strconv.FormatInt(m.produced.Add(1), 10), value))
	}
	m.Kafka.Produce(m.t, records...)
}

// load produces to every partition, without a break, until it is stopped.
func (m *migration) load(partitions int32) (stop func()) {
	client := m.Kafka.NewClient(m.t, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	return rig.Start(m.t, func(ctx context.Context) error {
		for tick := time.Tick(50 * time.Millisecond); ctx.Err() == nil; <-tick {
			var records []*kgo.Record
			for partition := range partitions {
				records = append(records, &kgo.Record{Topic: m.Topic, Partition: partition, Key: fmt.Append(nil, partition), Value: []byte("x")})
			}
			if err := client.ProduceSync(context.Background(), records...).FirstErr(); err != nil {
				return err
			}
			m.produced.Add(int64(partitions))
		}
		return nil
	})
}

// settle waits until the group has so many members, and every partition has
// moved on under them.
func (m *migration) settle(members int, partitions int64) (protocol string) {
	m.t.Helper()
	protocol = watch.Settled(m.t, m.Group, members)
	last := m.db.Int(m.t, "SELECT MAX(id) FROM journal")
	testenv.Eventually(m.t, "every partition to move on", func() bool {
		return m.db.Int(m.t, "SELECT COUNT(*) FROM (SELECT part FROM journal WHERE id > ? GROUP BY part HAVING COUNT(*) >= 5) moved", last) == partitions
	})
	return protocol
}

// repeats lists the records that were applied more than once, and by whom.
func (m *migration) repeats() []string {
	return m.db.Strings(m.t, `SELECT CONCAT(part, '@', pos, ' ', GROUP_CONCAT(consumer ORDER BY id))
		FROM journal GROUP BY part, pos HAVING COUNT(*) > 1 ORDER BY part, pos`)
}

func (m *migration) wantRepeats(when string, want ...string) {
	m.t.Helper()
	if got := m.repeats(); !slices.Equal(got, want) {
		m.t.Errorf("%s: repeated %q, want %q", when, got, want)
	}
}

// wantUndisturbed is for a load that has one key on each partition.
func (m *migration) wantUndisturbed(when string) {
	m.t.Helper()
	m.wantRepeats(when)
	const steps = "SELECT pos - LAG(pos, 1, -1) OVER (PARTITION BY part ORDER BY id) AS step FROM journal"
	if n := m.db.Int(m.t, "SELECT COUNT(*) FROM ("+steps+") steps WHERE step <> 1"); n != 0 {
		m.t.Errorf("%s: %d records were applied out of order", when, n)
	}
}

func (m *migration) wantNothingLost() {
	m.t.Helper()
	watch.Drained(m.t, m.Group, int(m.produced.Load()))
	if applied := m.db.Int(m.t, "SELECT COUNT(DISTINCT part, pos) FROM journal"); applied != m.produced.Load() {
		m.t.Errorf("%d of %d records were applied", applied, m.produced.Load())
	}
}

func (m *migration) awaitRows(rows int64) {
	m.t.Helper()
	testenv.Eventually(m.t, "the journal to fill", func() bool { return m.db.Int(m.t, "SELECT COUNT(*) FROM journal") >= rows })
}

func TestRollingMigrationAndBackLosesNothing(t *testing.T) {
	t.Parallel()
	const partitions = 6
	for _, test := range []struct {
		name   string
		spring map[string]string
		pawl   []kgo.Opt
		// mixed is the protocol of two pawl members and one of Spring's.
		mixed string
	}{
		{"default assignors", nil, nil, "cooperative-sticky"},
		{"Spring on range only", rangeOnly, nil, "range"},
		{"pawl on range only", nil, []kgo.Opt{kgo.Balancers(kgo.RangeBalancer())}, "range"},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			m := newMigration(t, partitions)
			m.app.Consumer = test.spring
			spring1, spring2 := startSpring(t, m.app), startSpring(t, m.app)
			watch.Settled(t, m.Group, 2)
			stopLoad := m.load(partitions)
			if protocol := m.settle(2, partitions); protocol != "range" {
				t.Errorf("Spring alone chose %s, want range", protocol)
			}

			pawl1 := m.startPawl(test.pawl...)
			m.settle(3, partitions)
			spring1()
			m.settle(2, partitions)
			pawl2 := m.startPawl(test.pawl...)
			if protocol := m.settle(3, partitions); protocol != test.mixed {
				t.Errorf("the mixed group chose %s, want %s", protocol, test.mixed)
			}
			spring2()
			m.settle(2, partitions)
			m.wantUndisturbed("on the way to pawl")

			startSpring(t, m.app)
			m.settle(3, partitions)
			pawl1()
			m.settle(2, partitions)
			startSpring(t, m.app)
			m.settle(3, partitions)
			pawl2()
			m.settle(2, partitions)
			stopLoad()
			m.wantNothingLost()

			t.Logf("%d records; repeated on the way back: %q", m.produced.Load(), m.repeats())
			if test.pawl != nil {
				m.wantUndisturbed("on the way back")
			}
			// Otherwise the two may overlap when the group turns to range, but
			// pawl still applies nothing twice.
			if n := m.db.Int(t, "SELECT COUNT(*) - COUNT(DISTINCT part, pos) FROM journal WHERE consumer = 'pawl'"); n != 0 {
				t.Errorf("pawl repeated %d of its own records", n)
			}
		})
	}
}

func TestSpringRepeatsWhatPawlDidAboveItsWatermark(t *testing.T) {
	t.Parallel()
	m := newMigration(t, 1)
	m.produce("0", "1", "stuck", "3", "4")
	stop := m.startPawl()
	m.awaitRows(4)
	stop()

	stop = startSpring(t, m.app)
	m.wantNothingLost()
	m.wantRepeats("after the way back", "0@3 pawl,spring", "0@4 pawl,spring")

	// pawl's row is now out of date, and must yield to Spring's commit.
	stop()
	m.produce("5")
	m.startPawl()
	m.wantNothingLost()
	m.wantRepeats("after a second migration", "0@3 pawl,spring", "0@4 pawl,spring")
}

func TestPawlRepeatsWhatAKilledSpringHadNotCommitted(t *testing.T) {
	t.Parallel()
	m := newMigration(t, 1)
	m.app.Consumer = map[string]string{"session.timeout.ms": "6000", "max.poll.records": "3"}
	m.app.Service = serve(t, func(value []byte) {
		if string(value) == "5" {
			<-t.Context().Done()
		}
	})
	m.produce("0", "1", "2", "3", "4", "5", "6")
	peer := java.NewPeer(t)
	peer.Start(t, m.app)
	// The first poll is committed, and the second hangs on its last record.
	m.awaitRows(5)
	peer.Kill()

	m.startPawl()
	m.wantNothingLost()
	m.wantRepeats("after the kill", "0@3 spring,pawl", "0@4 spring,pawl")
}

// A cooperative member keeps its partitions while it rejoins, and learns too
// late that the group has turned to range, which hands them out at once.
func TestSpringOverlapsARunningCallUnlessPawlIsOnRange(t *testing.T) {
	t.Parallel()
	for name, balancers := range map[string][]kgo.Opt{"cooperative": nil, "range": {kgo.Balancers(kgo.RangeBalancer())}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMigration(t, 2)
			m.Kafka.ProduceTo(t, &kgo.Record{Topic: m.Topic, Value: []byte("x")}, &kgo.Record{Topic: m.Topic, Partition: 1, Value: []byte("x")})
			m.produced.Store(2)

			held, release := context.WithCancel(t.Context())
			defer release()
			var running atomic.Int64
			store, _ := rig.SQLStore(t, m.db, m.db.URL)
			config := m.Config(append(balancers, kgo.RebalanceTimeout(5*time.Minute))...)
			config.Grace = time.Minute
			consumer := rig.New(t, store, config)
			pawl.Call(consumer, m.Topic, func(_ context.Context, w *pawl.Writes, r pawl.Message[[]byte]) error {
				running.Add(1)
				<-held.Done()
				w.Queue(note, r.Partition, r.Offset)
				return nil
			})
			rig.Start(t, consumer.Run)
			testenv.Eventually(t, "both calls", func() bool { return running.Load() == 2 })

			m.app.Consumer = rangeOnly
			startSpring(t, m.app)
			want := 0
			if balancers == nil {
				m.awaitRows(1)
				want = 1
			} else {
				testenv.Eventually(t, "Spring to ask to join", func() bool {
					groups, err := m.Kafka.Admin.DescribeGroups(t.Context(), m.Name)
					return err == nil && len(groups[m.Name].Members) == 2
				})
				// The calls go on this much longer. Spring must wait for them.
				time.Sleep(3 * time.Second)
			}
			release()
			m.awaitRows(int64(2 + want))
			watch.Settled(t, m.Group, 2)
			m.wantNothingLost()
			if got := m.repeats(); len(got) != want {
				t.Errorf("repeated %q, want %d", got, want)
			}
		})
	}
}

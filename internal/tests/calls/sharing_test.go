package calls_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

func (m *member) awaitIn(topic string, handled int64) {
	m.w.t.Helper()
	m.w.until("the records of "+topic, func() bool { return m.Counts(topic).Handled == handled })
}

func TestTheRateLimitsAttemptsIncludingRetries(t *testing.T) {
	each(t, allKinds, fake, 2, func(t *testing.T, w *world) {
		w.produce(1, named("k", 20)...)
		w.start(func(_ context.Context, m message) error {
			if m.Attempt == 1 {
				return errBroken
			}
			return nil
		}, options{Rate: 30, Retry: quickly, BreakAfter: pawl.Never}).await(20, 0)
		// Forty attempts need 1.3 s, and the first may have begun late.
		if runs := w.all(); runs[len(runs)-1].began.Sub(runs[0].began) < 900*time.Millisecond {
			t.Errorf("%d attempts took %s", len(runs), runs[len(runs)-1].began.Sub(runs[0].began))
		}
	})
}

func TestAPausedTopicStartsNothingWhileAnotherFlows(t *testing.T) {
	each(t, allKinds, fake, 1, func(t *testing.T, w *world) {
		other, held := w.Kafka.Topic(t, 1), newGate(t)
		m := w.run(w.build(route{w.Topic, held.wait, options{Timeout: time.Minute}}, route{other, succeed, options{}}))
		w.produce(1, "running")
		w.until("the first handler", func() bool { return len(w.all()) == 1 })
		if err := m.Pause(w.Topic); err != nil {
			t.Fatal(err)
		}
		held.open()
		m.await(1, 0)
		w.produce(5, "waiting")
		for n := range int64(3) {
			w.Kafka.Produce(t, series(other, 1, "k")...)
			m.awaitIn(other, n+1)
		}
		if len(w.of("waiting", 0)) > 0 {
			t.Error("a handler started during the pause")
		}
		if err := m.Resume(w.Topic); err != nil {
			t.Fatal(err)
		}
		m.await(6, 0)
		if m.Pause("unknown") == nil || m.Resume("unknown") == nil {
			t.Error("an unknown topic was accepted")
		}
	})
}

func TestATopicCanBePausedBeforeRun(t *testing.T) {
	each(t, calls, fake, 1, func(t *testing.T, w *world) {
		other := w.Kafka.Topic(t, 1)
		c := w.build(route{w.Topic, succeed, options{}}, route{other, succeed, options{}})
		if err := c.Pause(w.Topic); err != nil {
			t.Fatal(err)
		}
		w.produce(1, "paused")
		w.Kafka.Produce(t, series(other, 50, "k")...)
		if w.run(c).awaitIn(other, 50); len(w.of("paused", 0)) > 0 {
			t.Error("a handler started during the pause")
		}
	})
}

func TestTenThousandRecordsPassOneStuckKey(t *testing.T) {
	each(t, calls, testenv.Kafka, 1, func(t *testing.T, w *world) {
		w.produce(2, "bad")
		w.produce(10, named("k", 1000)...)
		held := newGate(t)
		m := w.start(failKey(held.ignoringContext), options{Workers: 500})
		m.await(10_000, 0)
		held.open()
		m.await(10_002, 0)
		w.checkKeyOrder()
	})
}

// bulk writes about that many kilobytes of records under the key "bad".
func bulk(w *world, partition int32, kilobytes int) {
	records := series(w.Topic, kilobytes, "bad")
	for _, r := range records {
		r.Partition, r.Value = partition, append(r.Value, strings.Repeat(" ", 1000)...)
	}
	w.Kafka.ProduceTo(w.t, records...)
}

func TestATopicOutOfWorkersAndMemoryDoesNotHoldTheSameKeyInAnother(t *testing.T) {
	each(t, calls, testenv.Kafka, 1, func(t *testing.T, w *world) {
		bulk(w, 0, 1000)
		other, o := w.Kafka.Topic(t, 1), options{Workers: 1, BufferBytes: 64 << 10}
		m := w.run(w.build(route{w.Topic, newGate(t).wait, o}, route{other, succeed, o}))
		w.until("the stuck call", func() bool { return len(w.all()) == 1 })
		w.Kafka.Produce(t, series(other, 20, "bad")...)
		m.awaitIn(other, 20)
	})
}

func TestAFullPartitionDoesNotHoldAnother(t *testing.T) {
	each(t, calls, testenv.Kafka, 2, func(t *testing.T, w *world) {
		bulk(w, 0, 2000)
		m := w.start(failKey(newGate(t).wait), options{BufferBytes: 256 << 10, Timeout: time.Hour})
		w.until("the stuck call", func() bool { return len(w.all()) == 1 })
		for n := range 5 {
			record := w.Record("good", "0")
			record.Partition = 1
			w.Kafka.ProduceTo(t, record)
			m.await(n+1, 0)
		}
	})
}

func TestOnePartitionsBacklogDoesNotHoldUpAQuietOne(t *testing.T) {
	each(t, allKinds, fake, 2, func(t *testing.T, w *world) {
		// At this rate the backlog outlasts the test.
		w.Kafka.ProduceTo(t, series(w.Topic, 1, named("busy", 20_000)...)...)
		w.start(succeed, options{Rate: 20})
		w.until("the backlog to start", func() bool { return len(w.all()) > 0 })
		quiet := w.Record("quiet", "0")
		quiet.Partition = 1
		w.Kafka.ProduceTo(t, quiet)
		w.until("the quiet partition's record", func() bool { return len(w.of("quiet", 0)) > 0 })
	})
}

func TestASlowTopicLeavesConnectionsForAnother(t *testing.T) {
	each(t, []kind{apply}, testenv.Kafka, 6, func(t *testing.T, w *world) {
		w.db = testenv.Postgres(t)
		store, pool := rig.SQLStore(t, w.db, w.db.URL)
		pool.SetMaxOpenConns(4)
		other := w.Kafka.Topic(t, 1)
		w.produce(1, named("k", 60)...)
		m := w.run(build(w, store, []route{{w.Topic, newGate(t).wait, options{Timeout: time.Hour, BatchRecords: 1}}, {other, succeed, options{}}}))
		w.until("the slow topic to take what it can", func() bool { return settled(func() int64 { return int64(len(w.all())) }) > 0 })
		w.Kafka.Produce(t, series(other, 20, "k")...)
		m.awaitIn(other, 20)
	})
}

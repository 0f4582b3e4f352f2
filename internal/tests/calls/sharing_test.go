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

func TestTheRateLimitsAttemptsIncludingRetries(t *testing.T) {
	each(t, allKinds, fake, 2, func(t *testing.T, w *world) {
		w.ProduceSeries(1, rig.Names("k", 20)...)
		w.start(func(_ context.Context, m message) error {
			if m.Attempt == 1 {
				return errBroken
			}
			return nil
		}, options{Rate: 30, Retry: quickly, BreakAfter: pawl.Never}).Await(20, 0)
		// Forty attempts need 1.3 s, and the first may have begun late.
		if runs := w.runs.All(); runs[len(runs)-1].Began.Sub(runs[0].Began) < 900*time.Millisecond {
			t.Errorf("%d attempts took %s", len(runs), runs[len(runs)-1].Began.Sub(runs[0].Began))
		}
	})
}

func TestAPausedTopicStartsNothingWhileAnotherFlows(t *testing.T) {
	each(t, allKinds, fake, 1, func(t *testing.T, w *world) {
		other, held := w.Kafka.Topic(t, 1), rig.NewGate(t)
		m := w.Run(w.build(w.on(w.Topic, waitingAt(held), options{Timeout: time.Minute}), w.on(other, succeed, options{})))
		w.ProduceSeries(1, "running")
		w.Until("the first handler", func() bool { return len(w.runs.All()) == 1 })
		w.Must(m.Pause(w.Topic))
		held.Open()
		m.Await(1, 0)
		w.ProduceSeries(5, "waiting")
		for n := range int64(3) {
			w.Kafka.Produce(t, rig.Series(other, 1, "k")...)
			m.AwaitHandled(other, n+1)
		}
		if len(w.runs.Of("waiting", 0)) > 0 {
			t.Error("a handler started during the pause")
		}
		w.Must(m.Resume(w.Topic))
		m.Await(6, 0)
		if m.Pause("unknown") == nil || m.Resume("unknown") == nil {
			t.Error("an unknown topic was accepted")
		}
	})
}

func TestATopicCanBePausedBeforeRun(t *testing.T) {
	each(t, calls, fake, 1, func(t *testing.T, w *world) {
		other := w.Kafka.Topic(t, 1)
		c := w.build(w.on(w.Topic, succeed, options{}), w.on(other, succeed, options{}))
		w.Must(c.Pause(w.Topic))
		w.ProduceSeries(1, "paused")
		w.Kafka.Produce(t, rig.Series(other, 50, "k")...)
		if w.Run(c).AwaitHandled(other, 50); len(w.runs.Of("paused", 0)) > 0 {
			t.Error("a handler started during the pause")
		}
	})
}

func TestTenThousandRecordsPassOneStuckKey(t *testing.T) {
	each(t, calls, testenv.Kafka, 1, func(t *testing.T, w *world) {
		w.ProduceSeries(2, "bad")
		w.ProduceSeries(10, rig.Names("k", 1000)...)
		held := rig.NewGate(t)
		m := w.start(failKey(stuckAt(held)), options{Workers: 500})
		m.Await(10_000, 0)
		held.Open()
		m.Await(10_002, 0)
		w.runs.CheckKeyOrder(w.T)
	})
}

// bulk writes about that many kilobytes of records under the key "bad".
func bulk(w *world, partition int32, kilobytes int) {
	records := rig.Series(w.Topic, kilobytes, "bad")
	for _, r := range records {
		r.Partition, r.Value = partition, append(r.Value, strings.Repeat(" ", 1000)...)
	}
	w.Kafka.ProduceTo(w.T, records...)
}

func TestATopicOutOfWorkersAndMemoryDoesNotHoldTheSameKeyInAnother(t *testing.T) {
	each(t, calls, testenv.Kafka, 1, func(t *testing.T, w *world) {
		bulk(w, 0, 1000)
		other, o := w.Kafka.Topic(t, 1), options{Workers: 1, BufferBytes: 64 << 10}
		m := w.Run(w.build(w.on(w.Topic, waitingAt(rig.NewGate(t)), o), w.on(other, succeed, o)))
		w.Until("the stuck call", func() bool { return len(w.runs.All()) == 1 })
		w.Kafka.Produce(t, rig.Series(other, 20, "bad")...)
		m.AwaitHandled(other, 20)
	})
}

func TestAFullPartitionDoesNotHoldAnother(t *testing.T) {
	each(t, calls, testenv.Kafka, 2, func(t *testing.T, w *world) {
		bulk(w, 0, 2000)
		m := w.start(failKey(waitingAt(rig.NewGate(t))), options{BufferBytes: 256 << 10, Timeout: time.Hour})
		w.Until("the stuck call", func() bool { return len(w.runs.All()) == 1 })
		for n := range 5 {
			record := w.Record("good", "0")
			record.Partition = 1
			w.Kafka.ProduceTo(t, record)
			m.Await(n+1, 0)
		}
	})
}

func TestOnePartitionsBacklogDoesNotHoldUpAQuietOne(t *testing.T) {
	each(t, allKinds, fake, 2, func(t *testing.T, w *world) {
		// At this rate the backlog outlasts the test.
		w.Kafka.ProduceTo(t, rig.Series(w.Topic, 1, rig.Names("busy", 20_000)...)...)
		w.start(succeed, options{Rate: 20})
		w.Until("the backlog to start", func() bool { return len(w.runs.All()) > 0 })
		quiet := w.Record("quiet", "0")
		quiet.Partition = 1
		w.Kafka.ProduceTo(t, quiet)
		w.Until("the quiet partition's record", func() bool { return len(w.runs.Of("quiet", 0)) > 0 })
	})
}

func TestASlowTopicLeavesConnectionsForAnother(t *testing.T) {
	each(t, []rig.Kind{rig.Apply}, testenv.Kafka, 6, func(t *testing.T, w *world) {
		w.DB = testenv.Postgres(t)
		w.World = w.Via(w.DB.URL)
		w.Pool.SetMaxOpenConns(4)
		other := w.Kafka.Topic(t, 1)
		w.ProduceSeries(1, rig.Names("k", 60)...)
		m := w.Run(w.build(w.on(w.Topic, waitingAt(rig.NewGate(t)), options{Timeout: time.Hour, BatchRecords: 1}), w.on(other, succeed, options{})))
		w.Until("the slow topic to take what it can", func() bool { return settled(func() int64 { return int64(len(w.runs.All())) }) > 0 })
		w.Kafka.Produce(t, rig.Series(other, 20, "k")...)
		m.AwaitHandled(other, 20)
	})
}

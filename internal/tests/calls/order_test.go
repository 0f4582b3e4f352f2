package calls_test

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

func TestAKeyStaysInOrderThroughRetries(t *testing.T) {
	each(t, allKinds, testenv.Kafka, 3, func(_ *testing.T, w *world) {
		w.ProduceSeries(8, rig.Names("k", 25)...)
		w.start(func(_ context.Context, m message) error {
			if m.Offset%7 == 3 && m.Attempt == 1 {
				return errBroken
			}
			return nil
		}, options{Retry: quickly, BreakAfter: pawl.Never}).Await(200, 0)
		w.runs.CheckKeyOrder(w.T)
	})
}

func TestTheOrderSaysWhatWaitsForACall(t *testing.T) {
	t.Parallel()
	parity := func(m message) string { return strconv.Itoa(m.Value % 2) }
	for name, c := range map[string]struct {
		options options
		keys    [4][]byte
		// free is how many of the other three go on while the first is held.
		free int
	}{
		"ByKey":              {options{}, [4][]byte{{'a'}, {'b'}, {'a'}, {'a'}}, 1},
		"ByKey without keys": {options{}, [4][]byte{}, 3},
		"ByKey, empty keys":  {options{}, [4][]byte{{}, {}, {}, nil}, 1},
		"ByPartition":        {options{Order: pawl.ByPartition}, [4][]byte{{'a'}, {'b'}, nil, {'c'}}, 0},
		"Unordered":          {options{Order: pawl.Unordered}, [4][]byte{{'a'}, {'a'}, {'a'}, {'a'}}, 3},
		"OrderKey":           {options{OrderKey: parity}, [4][]byte{{'a'}, {'a'}, {'b'}, {'a'}}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, calls, fake, 1, func(t *testing.T, w *world) {
				var records []*kgo.Record
				for i, key := range c.keys {
					records = append(records, &kgo.Record{Topic: w.Topic, Key: key, Value: []byte(strconv.Itoa(i))})
				}
				w.Kafka.Produce(t, records...)
				held := rig.NewGate(t)
				m := w.start(func(ctx context.Context, m message) error {
					if m.Value == 0 {
						return held.Wait(ctx)
					}
					return nil
				}, c.options)
				m.Await(c.free, 0)
				w.Until("the held call", func() bool { return len(w.runs.Of(string(c.keys[0]), 0)) == 1 })
				released := time.Now()
				held.Open()
				m.Await(4, 0)
				early := 0
				for _, r := range w.runs.All() {
					if r.Value > 0 && r.Began.Before(released) {
						early++
					}
				}
				if early != c.free {
					t.Errorf("%d records went past the held one, want %d", early, c.free)
				}
			})
		})
	}
}

func TestThousandsOfCallsRunAtOnceOnThreePartitions(t *testing.T) {
	const workers = 2000
	each(t, calls, testenv.Kafka, 3, func(t *testing.T, w *world) {
		w.ProduceSeries(1, rig.Names("k", workers+300)...)
		var running atomic.Int64
		held := rig.NewGate(t)
		m := w.start(func(ctx context.Context, m message) error {
			defer running.Add(-1)
			if n := running.Add(1); n > workers {
				t.Errorf("%d calls run at once", n)
			}
			return held.Wait(ctx)
		}, options{Workers: workers})
		w.Until("every worker to be busy", func() bool { return running.Load() >= workers })
		held.Open()
		m.Await(workers+300, 0)
	})
}

func TestTheIdempotencyKeyFollowsTheRecordAcrossAttemptsAndInstances(t *testing.T) {
	each(t, calls, testenv.Kafka, 2, func(t *testing.T, w *world) {
		w.ProduceSeries(2, rig.Names("k", 6)...)
		first := w.start(failingUntil(rig.NewGate(t), errBroken), options{Retry: pawl.Retry{Attempts: pawl.Forever, Delay: quickly.Delay}})
		w.Until("a second attempt", func() bool { return len(w.runs.Of("k0", 0)) > 1 })
		first.Stop()
		w.start(succeed, options{}).Await(12, 0)

		records := map[string]string{}
		for _, r := range w.runs.All() {
			name := r.Key + "/" + strconv.Itoa(r.Value)
			if other, seen := records[r.IdempotencyKey]; seen && other != name {
				t.Errorf("%s and %s share an idempotency key", name, other)
			}
			records[r.IdempotencyKey] = name
		}
		if len(records) != 12 {
			t.Errorf("12 records had %d idempotency keys", len(records))
		}
	})
}

func TestScatteredBlockedCallsNeverOverflowTheCommitMetadata(t *testing.T) {
	each(t, noStore, testenv.RealKafka, 1, func(t *testing.T, w *world) { scatter(t, w, waitingAt(rig.NewGate(t))) })
}

func TestScatteredFailingKeysNeverOverflowTheCommitMetadata(t *testing.T) {
	each(t, noStore, testenv.RealKafka, 1, func(t *testing.T, w *world) {
		scatter(t, w, returning(pawl.RetryAfter(time.Hour, errBroken)))
	})
}

// scatter holds every second record, whose done ranges would take 5,300
// characters, and then lets another instance finish.
func scatter(t *testing.T, w *world, hold handler) {
	const records = 4000
	w.ProduceSeries(1, rig.Names("k", records)...)
	w.config.Grace = 10 * time.Millisecond
	var passed atomic.Int64
	first := w.start(func(ctx context.Context, m message) error {
		if m.Offset%2 == 0 {
			return hold(ctx, m)
		}
		passed.Add(1)
		return nil
	}, options{Workers: records})
	w.Until("hundreds of ranges, all committed", func() bool {
		return settled(passed.Load) > 500 && first.Counts().Handled == passed.Load()
	})
	t.Logf("%d ranges in %d characters", passed.Load(), len(w.Committed()[0].Metadata))
	first.Stop()
	w.start(succeed, options{}).Await(records-int(passed.Load()), 0)
	succeeded := map[string]bool{}
	for _, r := range w.runs.All() {
		if succeeded[r.Key] {
			t.Fatalf("%s was called again after it had succeeded", r.Key)
		}
		succeeded[r.Key] = r.Succeeded
	}
}

// settled returns a reading once it has stopped changing.
func settled(read func() int64) int64 {
	for last := read(); ; {
		time.Sleep(500 * time.Millisecond)
		now := read()
		if now == last {
			return now
		}
		last = now
	}
}

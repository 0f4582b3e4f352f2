package calls_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

var rebalanceTimeout = rig.Scale(2*time.Second, 10*time.Second)

func shortRebalances(c *pawl.Config) {
	c.Kafka = append(c.Kafka, kgo.RebalanceTimeout(rebalanceTimeout))
}

// members waits for a stable group of n that share the topic, and returns their IDs.
func (w *world) members(n int) (ids []string) {
	w.t.Helper()
	w.until("the members to have partitions", func() bool {
		groups, err := w.Kafka.Admin.DescribeGroups(w.t.Context(), w.Name)
		ids = nil
		for _, m := range groups[w.Name].Members {
			if assigned, ok := m.Assigned.AsConsumer(); ok && len(assigned.Topics) > 0 {
				ids = append(ids, m.MemberID)
			}
		}
		return err == nil && groups[w.Name].State == "Stable" && len(ids) == n
	})
	slices.Sort(ids)
	return ids
}

func TestACallThatOutlastsTheRebalanceTimeoutCostsNoMembershipAndIsMadeOnce(t *testing.T) {
	each(t, calls, testenv.RealKafka, 2, func(t *testing.T, w *world) {
		w.tune = shortRebalances
		other, held := w.Kafka.Topic(t, 2), newGate(t)
		routes := []route{{w.Topic, failKey(held.wait), options{Timeout: time.Hour}}, {other, succeed, options{}}}
		a, b := w.run(w.build(routes...)), w.run(w.build(routes...))
		handled := func(topic string) int64 { return a.Counts(topic).Handled + b.Counts(topic).Handled }
		before := w.members(2)
		w.produce(1, "bad")
		w.until("the slow call", func() bool { return len(w.all()) > 0 })

		var flowed int64
		for start := time.Now(); time.Since(start) < 4*rebalanceTimeout; time.Sleep(200 * time.Millisecond) {
			w.Kafka.Produce(t, append(series(w.Topic, 1, named("k", 8)...), series(other, 1, named("k", 8)...)...)...)
			flowed += 8
			w.until("other keys and topics to flow", func() bool { return handled(w.Topic) == flowed && handled(other) == flowed })
		}
		held.open()
		w.until("the slow call to commit", func() bool { return handled(w.Topic) == flowed+1 })
		if after := w.members(2); !slices.Equal(before, after) || len(w.of("bad", 0)) != 1 {
			t.Errorf("the members went from %v to %v, and the call was made %d times", before, after, len(w.of("bad", 0)))
		}
	})
}

func TestAnInstanceJoinsBesideBlockedCallsAndThoseThatMoveRepeatOnce(t *testing.T) {
	each(t, calls, testenv.RealKafka, 4, func(t *testing.T, w *world) {
		w.tune = shortRebalances
		keys, held := named("k", 4), newGate(t)
		records := series(w.Topic, 2, keys...)
		for i, r := range records {
			r.Partition = int32(i % 4)
		}
		w.Kafka.ProduceTo(t, records...)
		first := w.start(func(ctx context.Context, m message) error {
			_ = held.ignoringContext(ctx, m)
			return ctx.Err()
		}, options{Timeout: time.Hour})
		w.until("a blocked call in each partition", func() bool { return len(w.all()) == 4 })
		veteran := w.members(1)[0]

		w.start(succeed, options{}).await(4, 0)
		if !slices.Contains(w.members(2), veteran) {
			t.Error("the first instance was expelled")
		}
		held.open()
		first.await(4, 0)
		for _, key := range keys {
			if runs := w.of(key, 0); len(runs) > 2 || runs[0].idempotencyKey != runs[len(runs)-1].idempotencyKey {
				t.Errorf("the calls of %s were %+v", key, runs)
			}
		}
		if made := len(w.all()); made != 10 {
			t.Errorf("8 records, of which two calls moved, took %d calls", made)
		}
	})
}

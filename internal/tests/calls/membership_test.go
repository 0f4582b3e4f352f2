package calls_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

var rebalanceTimeout = rig.Scale(2*time.Second, 10*time.Second)

// members waits for a stable group of n that share the topic, and returns their IDs.
func (w *world) members(n int) (ids []string) {
	w.T.Helper()
	w.Until("the members to have partitions", func() bool {
		groups, err := w.Kafka.Admin.DescribeGroups(w.T.Context(), w.Name)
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
		w.config = w.Config(kgo.RebalanceTimeout(rebalanceTimeout))
		other, held := w.Kafka.Topic(t, 2), rig.NewGate(t)
		routes := []rig.Route[int]{w.on(w.Topic, failKey(waitingAt(held)), options{Timeout: time.Hour}), w.on(other, succeed, options{})}
		a, b := w.Run(w.build(routes...)), w.Run(w.build(routes...))
		handled := func(topic string) int64 { return a.CountsOf(topic).Handled + b.CountsOf(topic).Handled }
		before := w.members(2)
		w.ProduceSeries(1, "bad")
		w.Until("the slow call", func() bool { return len(w.runs.All()) > 0 })

		var flowed int64
		for start := time.Now(); time.Since(start) < 4*rebalanceTimeout; time.Sleep(200 * time.Millisecond) {
			w.Kafka.Produce(t, append(rig.Series(w.Topic, 1, rig.Names("k", 8)...), rig.Series(other, 1, rig.Names("k", 8)...)...)...)
			flowed += 8
			w.Until("other keys and topics to flow", func() bool { return handled(w.Topic) == flowed && handled(other) == flowed })
		}
		held.Open()
		w.Until("the slow call to commit", func() bool { return handled(w.Topic) == flowed+1 })
		if after := w.members(2); !slices.Equal(before, after) || len(w.runs.Of("bad", 0)) != 1 {
			t.Errorf("the members went from %v to %v, and the call was made %d times", before, after, len(w.runs.Of("bad", 0)))
		}
	})
}

func TestAnInstanceJoinsBesideBlockedCallsAndThoseThatMoveRepeatOnce(t *testing.T) {
	each(t, calls, testenv.RealKafka, 4, func(t *testing.T, w *world) {
		w.config = w.Config(kgo.RebalanceTimeout(rebalanceTimeout))
		keys, held := rig.Names("k", 4), rig.NewGate(t)
		records := rig.Series(w.Topic, 2, keys...)
		for i, r := range records {
			r.Partition = int32(i % 4)
		}
		w.Kafka.ProduceTo(t, records...)
		first := w.start(func(ctx context.Context, _ message) error {
			held.Pass()
			return ctx.Err()
		}, options{Timeout: time.Hour})
		w.Until("a blocked call in each partition", func() bool { return len(w.runs.All()) == 4 })
		veteran := w.members(1)[0]

		w.start(succeed, options{}).Await(4, 0)
		if !slices.Contains(w.members(2), veteran) {
			t.Error("the first instance was expelled")
		}
		held.Open()
		first.Await(4, 0)
		for _, key := range keys {
			if runs := w.runs.Of(key, 0); len(runs) > 2 || runs[0].IdempotencyKey != runs[len(runs)-1].IdempotencyKey {
				t.Errorf("the calls of %s were %+v", key, runs)
			}
		}
		if made := len(w.runs.All()); made != 10 {
			t.Errorf("8 records, of which two calls moved, took %d calls", made)
		}
	})
}

package groups

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

func TestARunningHandlerFinishesAtShutdownWithALiveContext(t *testing.T) {
	t.Parallel()
	w := newWorld(t, kafka(t), 1)
	var running atomic.Bool
	m := w.joinCalling(w.Config(), func(ctx context.Context, _ pawl.Message[int]) error {
		running.Store(true)
		select {
		case <-time.After(2 * time.Second):
		case <-ctx.Done():
		}
		return ctx.Err()
	})
	numbers := w.ProduceNumbered(0, 1)
	w.Until("the handler", running.Load)
	m.Stop()
	w.expect(numbers)
}

func TestAConsumerThatStopsWhileJoiningLeavesNoMemberBehind(t *testing.T) {
	t.Parallel()
	w := newWorld(t, kafka(t), 1)
	// A member that is busy with its assignment keeps the next rebalance open.
	busy := rig.NewGate(t)
	other, err := kgo.NewClient(kgo.SeedBrokers(w.Kafka.Addrs...), kgo.ConsumerGroup(w.Name), kgo.ConsumeTopics(w.Topic),
		kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) { busy.Pass() }))
	w.Must(err)
	defer other.Close()
	defer busy.Open()
	busy.AwaitReached("the other member")
	members := func() int {
		groups, err := w.Kafka.Admin.DescribeGroups(t.Context(), w.Name)
		w.Must(err)
		return len(groups[w.Name].Members)
	}
	joining := w.join()
	w.Until("the join", func() bool { return members() == 2 })
	joining.Stop()
	testenv.Equal(t, "members", members(), 1)
}

func TestAKeyStaysInOrderAcrossAShutdown(t *testing.T) {
	t.Parallel()
	w := newWorld(t, kafka(t), 1)
	records, numbers := w.Numbered(0, 20)
	for _, r := range records {
		r.Key = []byte("one")
	}
	w.Kafka.ProduceTo(t, records...)
	var mu sync.Mutex
	var calls []int
	noting := func(next hook) hook {
		return func(ctx context.Context, m pawl.Message[int]) error {
			err := next(ctx, m)
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				calls = append(calls, m.Value)
			}
			return err
		}
	}
	first := w.joinCalling(w.Hasty(), noting(holding(5)))
	w.AwaitAtLeast("applied", 5)
	first.Stop()
	w.joinCalling(w.Config(), noting(holding(-1)))
	w.expect(numbers)
	mu.Lock()
	defer mu.Unlock()
	if !slices.Equal(slices.Compact(calls), numbers) {
		t.Errorf("calls: %v", calls)
	}
}

var outages = map[string]func(*testenv.Proxy){"refusing": (*testenv.Proxy).Down, "silent": (*testenv.Proxy).Hang}

func TestShutdownEndsWhileTheBrokerIsUnreachable(t *testing.T) {
	rig.EachProtocol(t, func(t *testing.T, protocol ...kgo.Opt) {
		for name, begin := range outages {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				w := newWorld(t, kafka(t), 1)
				proxy, through := rig.BehindProxy(t, w.Kafka.Addrs[0])
				// No limit of the client's own can be what ends the wait.
				config := w.Hasty(append(protocol, through, kgo.RequestTimeoutOverhead(10*time.Minute), kgo.RetryTimeout(time.Hour), kgo.RequestRetries(1e6))...)
				running := rig.NewGate(t)
				m := w.joinCalling(config, func(context.Context, pawl.Message[int]) error { running.Pass(); return nil })
				w.ProduceNumbered(0, 1)
				running.AwaitReached("the handler")
				begin(proxy)
				running.Open()
				w.AwaitAtLeast("applied", 1)

				var stopped atomic.Bool
				go func() { m.Stop(); stopped.Store(true) }()
				defer proxy.Up()
				w.Until("Run to return", stopped.Load)
			})
		}
	})
}

func TestWorkResumesAfterABrokerOutage(t *testing.T) {
	rig.EachProtocol(t, func(t *testing.T, protocol ...kgo.Opt) {
		w := newWorld(t, kafka(t), 2)
		proxy, through := rig.BehindProxy(t, w.Kafka.Addrs[0])
		m := w.join(append(protocol, through, kgo.SessionTimeout(2*time.Second))...)
		before := w.ProduceNumbered(0, 5)
		w.expect(before)

		proxy.Down()
		during := append(w.ProduceNumbered(0, 5), w.ProduceNumbered(1, 5)...)
		w.AwaitLog("Kafka cannot be reached")
		if len(protocol) == 0 {
			w.Until("the group to expel the member", func() bool {
				groups, err := w.Kafka.Admin.DescribeGroups(t.Context(), w.Name)
				return err == nil && len(groups[w.Name].Members) == 0
			})
		}
		proxy.Up()
		w.expect(before, during)
		testenv.Equal(t, "dead letters", m.Counts().DeadLetters, 0)
	})
}

func TestTroubleThatHasPassedIsNoLongerReported(t *testing.T) {
	t.Parallel()
	for key, message := range map[kmsg.Key]string{kmsg.Fetch: "records cannot be fetched", kmsg.OffsetCommit: "offsets cannot be committed"} {
		t.Run(key.Name(), func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, fake(t), 1)
			fault := w.Kafka.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{key}, Err: kerr.TopicAuthorizationFailed, Count: -1})
			w.join()
			w.AwaitLog(message)
			fault.Remove()
			w.AwaitLog(`from="` + message)
		})
	}
}

// It runs alone, so every new goroutine is its own.
func TestNoGoroutineOutlivesRun(t *testing.T) {
	before := goleak.IgnoreCurrent()
	for name, options := range map[string][]kgo.Opt{"classic": nil, "kip848": {kgo.ServerSideBalancer()}} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, fake(t), 2)
			w.ProduceNumbered(0, 5)
			w.Kafka.Produce(t, w.Record("malformed", "x"))
			m := w.joinCalling(w.Hasty(options...), holding(2))
			w.Until("a dead letter", func() bool { return m.Counts().DeadLetters == 1 })
			m.Stop()

			w.Name = testenv.Name("group")
			m = w.joinWithoutStore(w.Hasty(options...), holding(2))
			w.Until("a dead letter", func() bool { return m.Counts().DeadLetters == 1 })
		})
	}
	t.Run("before Kafka answers", func(t *testing.T) {
		w := newWorld(t, fake(t), 1)
		proxy, through := rig.BehindProxy(t, w.Kafka.Addrs[0])
		proxy.Down()
		w.join(through)
		w.AwaitLog("Kafka cannot be reached", w.Kafka.Addrs[0], "refused")
	})
	goleak.VerifyNone(t, before)
}

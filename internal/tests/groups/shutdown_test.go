package groups

import (
	"context"
	"slices"
	"sync"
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
	running := newGate(t)
	m := w.joinCalling(w.Config(), func(ctx context.Context, _ pawl.Message[int]) error {
		running.reach()
		select {
		case <-time.After(2 * time.Second):
		case <-ctx.Done():
		}
		return ctx.Err()
	})
	numbers := w.produce(0, 1)
	await(t, "the handler", running.reached)
	m.stop()
	w.expect(numbers)
}

func TestAConsumerThatStopsWhileJoiningLeavesNoMemberBehind(t *testing.T) {
	t.Parallel()
	w := newWorld(t, kafka(t), 1)
	// A member that is busy with its assignment keeps the next rebalance open.
	busy := newGate(t)
	other, err := kgo.NewClient(kgo.SeedBrokers(w.Kafka.Addrs...), kgo.ConsumerGroup(w.Name), kgo.ConsumeTopics(w.Topic),
		kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) { busy.pass() }))
	w.must(err)
	defer other.Close()
	defer busy.open()
	await(t, "the other member", busy.reached)
	members := func() int {
		groups, err := w.Kafka.Admin.DescribeGroups(t.Context(), w.Name)
		w.must(err)
		return len(groups[w.Name].Members)
	}
	joining := w.join()
	testenv.Eventually(t, "the join", func() bool { return members() == 2 })
	joining.stop()
	testenv.Equal(t, "members", members(), 1)
}

func TestAKeyStaysInOrderAcrossAShutdown(t *testing.T) {
	t.Parallel()
	w := newWorld(t, kafka(t), 1)
	records, numbers := w.records(0, 20)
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
	first := w.joinCalling(w.hasty(), noting(holding(5)))
	w.awaitApplied(5)
	first.stop()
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
	eachProtocol(t, func(t *testing.T, protocol ...kgo.Opt) {
		for name, begin := range outages {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				w := newWorld(t, kafka(t), 1)
				proxy, through := behindProxy(t, w.Kafka.Addrs[0])
				// No limit of the client's own can be what ends the wait.
				config := w.hasty(append(protocol, through, kgo.RequestTimeoutOverhead(10*time.Minute), kgo.RetryTimeout(time.Hour), kgo.RequestRetries(1e6))...)
				running := newGate(t)
				m := w.joinCalling(config, func(context.Context, pawl.Message[int]) error { running.pass(); return nil })
				w.produce(0, 1)
				await(t, "the handler", running.reached)
				begin(proxy)
				running.open()
				w.awaitApplied(1)

				stopped := make(chan struct{})
				go func() { m.stop(); close(stopped) }()
				defer proxy.Up()
				await(t, "Run to return", stopped)
			})
		}
	})
}

func TestWorkResumesAfterABrokerOutage(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol ...kgo.Opt) {
		w := newWorld(t, kafka(t), 2)
		proxy, through := behindProxy(t, w.Kafka.Addrs[0])
		m := w.join(append(protocol, through, kgo.SessionTimeout(2*time.Second))...)
		before := w.produce(0, 5)
		w.expect(before)

		proxy.Down()
		during := append(w.produce(0, 5), w.produce(1, 5)...)
		w.awaitLog("Kafka cannot be reached")
		if len(protocol) == 0 {
			testenv.Eventually(t, "the group to expel the member", func() bool {
				groups, err := w.Kafka.Admin.DescribeGroups(t.Context(), w.Name)
				return err == nil && len(groups[w.Name].Members) == 0
			})
		}
		proxy.Up()
		w.expect(before, during)
		testenv.Equal(t, "dead letters", m.counts().DeadLetters, 0)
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
			w.awaitLog(message)
			fault.Remove()
			w.awaitLog(`from="` + message)
		})
	}
}

// It runs alone, so every new goroutine is its own.
func TestNoGoroutineOutlivesRun(t *testing.T) {
	before := goleak.IgnoreCurrent()
	for name, options := range map[string][]kgo.Opt{"classic": nil, "kip848": {kgo.ServerSideBalancer()}} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, fake(t), 2)
			w.produce(0, 5)
			w.Kafka.Produce(t, w.Record("malformed", "x"))
			m := w.joinCalling(w.hasty(options...), holding(2))
			testenv.Eventually(t, "a dead letter", func() bool { return m.counts().DeadLetters == 1 })
			m.stop()

			w.Name = testenv.Name("group")
			m = w.joinWithoutStore(w.hasty(options...), holding(2))
			testenv.Eventually(t, "a dead letter", func() bool { return m.counts().DeadLetters == 1 })
		})
	}
	t.Run("before Kafka answers", func(t *testing.T) {
		w := newWorld(t, fake(t), 1)
		proxy, through := behindProxy(t, w.Kafka.Addrs[0])
		proxy.Down()
		rig.Start(t, w.apply(w.consumer(w.Config(through)), w.Topic).Run)
		w.awaitLog("Kafka cannot be reached", w.Kafka.Addrs[0], "refused")
	})
	goleak.VerifyNone(t, before)
}

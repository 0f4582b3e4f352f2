package engine

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/exec"
	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/internal/sched"
	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

// counting returns a topic whose handler counts its calls.
func counting(group, name string, calls *atomic.Int64) TopicConfig {
	return TopicConfig{
		Sched: sched.Config{Mode: sched.Calls, Workers: 4, Transactions: sched.Transactions{Usual: 1}, BatchRecords: 100, BufferBytes: 1 << 20},
		Runner: &exec.Runner{Topic: store.Topic{Group: group, Name: name}, CallTimeout: time.Minute, Handler: exec.Handler{
			Decode: func(context.Context, *exec.Message) error { return nil },
			Call: func(context.Context, *exec.Writes, *exec.Message) error {
				calls.Add(1)
				return nil
			},
		}},
	}
}

func TestTopicsComeAndGoWhileTheEngineRuns(t *testing.T) {
	broker, group := testenv.Kafka(t), testenv.Name("group")
	stays, moves := broker.Topic(t, 1), broker.Topic(t, 2)
	start := func() *Engine {
		e := New(Config{
			Kafka: kafka.Options{Brokers: broker.Addrs, User: []kgo.Opt{kgo.HeartbeatInterval(250 * time.Millisecond)}},
			Group: group, Grace: time.Minute, Log: testenv.NewLogs(t).Logger(),
		})
		ctx, cancel := context.WithCancel(context.Background())
		ended := make(chan error)
		go func() { ended <- e.Run(ctx) }()
		t.Cleanup(func() {
			cancel()
			testenv.Check(t, <-ended)
		})
		return e
	}
	consume := func(e *Engine, topic string, want int64) {
		t.Helper()
		for range 10 {
			broker.Produce(t, &kgo.Record{Topic: topic})
		}
		testenv.Eventually(t, "the records are handled", func() bool { return e.Counts(topic).Handled == want })
	}
	var staying, first, second, again atomic.Int64
	a, b := start(), start()
	a.Add(counting(group, stays, &staying))
	consume(a, stays, 10)
	a.Add(counting(group, moves, &first))
	consume(a, moves, 10)

	hasLeft := func(e *Engine) func() bool {
		leaving := (*e.topics.Load())[len(*e.topics.Load())-2].source
		e.Remove(moves)
		return func() bool { return len(leaving.Partitions()) == 0 }
	}
	testenv.Eventually(t, "the first member lets the topic go", hasLeft(a))
	b.Add(counting(group, moves, &second))
	consume(b, moves, 10)
	testenv.Eventually(t, "the second member lets it go", hasLeft(b))
	a.Add(counting(group, moves, &again))
	consume(a, moves, 10)
	consume(a, stays, 20)
	testenv.Equal(t, "calls", []int64{staying.Load(), first.Load(), second.Load(), again.Load()}, []int64{20, 10, 10, 10})
}

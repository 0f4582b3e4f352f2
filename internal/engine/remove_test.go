package engine

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/exec"
	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/internal/sched"
	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

func callsOf(topic string, call func()) TopicConfig {
	return TopicConfig{
		Runner: &exec.Runner{Topic: store.Topic{Group: "group", Name: topic}, Timeout: time.Minute, CallTimeout: time.Minute, Handler: exec.Handler{
			Decode: func(context.Context, *exec.Message) error { return nil },
			Call: func(context.Context, *exec.Writes, *exec.Message) error {
				call()
				return nil
			},
		}},
		Sched: sched.Config{Mode: sched.Calls, Workers: 1, CallTime: time.Minute, Transactions: sched.Transactions{Usual: 1}, BatchRecords: 10, BufferBytes: 1 << 20},
	}
}

// run runs an engine without a store until the test ends.
func run(t *testing.T, broker *testenv.Broker, options []kgo.Opt, topics ...TopicConfig) *Engine {
	e := New(Config{Kafka: kafka.Options{Brokers: broker.Addrs, User: options}, Group: "group", Grace: 10 * time.Second, Log: slog.New(slog.DiscardHandler)})
	for _, topic := range topics {
		e.Add(topic)
	}
	ended := make(chan error, 1)
	go func() { ended <- e.Run(t.Context()) }()
	t.Cleanup(func() { testenv.Check(t, <-ended) })
	return e
}

func TestSlowCallOfARemovedTopicIsNotTakenForAPause(t *testing.T) {
	broker := testenv.FakeKafka(t)
	topic := broker.Topic(t, 1)
	// A pause of one second could end this membership.
	session := []kgo.Opt{kgo.SessionTimeout(6 * time.Second), kgo.HeartbeatInterval(5 * time.Second)}
	began := make(chan struct{})
	e := run(t, broker, session, callsOf(topic, func() {
		close(began)
		time.Sleep(2 * time.Second)
	}))
	broker.Produce(t, &kgo.Record{Topic: topic})
	<-began
	e.Remove(topic)
	testenv.Eventually(t, "the call to be committed", func() bool { return broker.Committed(t, "group", topic)[0].At == 1 })
}

package calls_test

import (
	"context"
	"testing"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

func TestADecoderThatIgnoresItsContextDoesNotHoldUpTheShutdown(t *testing.T) {
	t.Parallel()
	g := rig.NewGroup(t, testenv.Kafka(t), 1)
	g.Kafka.Produce(t, g.Record("k", "v"))
	entered, release := make(chan struct{}), make(chan struct{})
	defer close(release)
	consumer := rig.New(t, pawl.NoStore(), g.Config())
	pawl.Call(consumer, g.Topic, func(context.Context, *pawl.Writes, pawl.Message[string]) error { return nil }, pawl.Options[string]{
		OrderKey: func(m pawl.Message[string]) string { return m.Value },
		Decode: func(context.Context, *pawl.Record) (string, error) {
			close(entered)
			<-release
			return "", nil
		},
	})
	stop := rig.Start(t, consumer.Run)
	<-entered
	go stop()
	testenv.Eventually(t, "Run to return", func() bool { return !consumer.Status().Live() })
}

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
	w, decoding := rig.NewWorld[string](t, testenv.Kafka(t), nil, 1), rig.NewGate(t)
	w.Kafka.Produce(t, w.Record("k", "v"))
	m := w.Start(rig.CallWithoutStore, func(context.Context, *pawl.Writes, pawl.Message[string]) error { return nil }, pawl.Options[string]{
		OrderKey: func(m pawl.Message[string]) string { return m.Value },
		Decode: func(context.Context, *pawl.Record) (string, error) {
			decoding.Pass()
			return "", nil
		},
	})
	decoding.AwaitReached("the decoder")
	go m.Stop()
	w.Until("Run to return", func() bool { return !m.Status().Live() })
}

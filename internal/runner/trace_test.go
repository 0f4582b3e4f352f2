package runner

import (
	"context"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

// freeTracer allocates nothing, so whatever tracing allocates is the runner's.
type freeTracer struct{}

func (freeTracer) Begin(ctx context.Context, _ ...*Message) (context.Context, func(error)) {
	return ctx, func(error) {}
}

func (freeTracer) Inject(_ context.Context, headers []kgo.RecordHeader) []kgo.RecordHeader {
	return headers
}

func TestTracingAllocatesNothingWhenItIsOff(t *testing.T) {
	allocations := func(tracer Tracer) float64 {
		a := &attempt{run: &batchRun{Runner: &Runner{Tracer: tracer}}, ctx: context.Background()}
		w, m := &Writes{entries: []*entry{{Item: &Item{}}}}, &Message{}
		return testing.AllocsPerRun(100, func() {
			a.spans = nil
			a.trace(w, m)
			a.endSpans()
		})
	}
	if off, on := allocations(nil), allocations(freeTracer{}); off != 0 || on == 0 {
		t.Errorf("tracing a record allocates %v times when off, and %v times when on", off, on)
	}
}

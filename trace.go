package pawl

import (
	"context"

	"github.com/pawl/pawl/internal/exec"
)

// Tracer follows handlers. The package pawlotel has one for OpenTelemetry.
type Tracer interface {
	// Start begins one attempt at records: one record, or an [ApplyBatch]
	// handler's slice. The handler gets the context, and end gets its error.
	Start(ctx context.Context, group string, records []*Record, attempt int) (_ context.Context, end func(error))
	// Inject returns the headers of a record that is published in ctx. It must
	// not change the slice that it is given.
	Inject(ctx context.Context, headers []Header) []Header
}

// tracing is a Tracer as the runner calls it.
type tracing struct {
	Tracer
	group string
}

func (t tracing) Begin(ctx context.Context, messages ...*exec.Message) (context.Context, func(error)) {
	records := make([]*Record, len(messages))
	for i, m := range messages {
		records[i] = (*Record)(&m.Record.Data)
	}
	return t.Start(ctx, t.group, records, messages[0].Attempt)
}

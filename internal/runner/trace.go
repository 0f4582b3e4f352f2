package runner

import (
	"context"
	"slices"
)

// span is a handler's run in a transaction. It ends with the transaction's last
// statement, so that it shows the failure of one that the handler had queued.
type span struct {
	first *entry
	end   func(error)
}

// trace returns the context for w's handler.
func (a *attempt) trace(w *Writes, messages ...*Message) context.Context {
	if a.run.Tracer == nil {
		return a.ctx
	}
	ctx, end := a.run.Tracer.Begin(a.ctx, slices.Clone(messages)...)
	w.traced, a.spans = ctx, append(a.spans, span{w.entries[0], end})
	return ctx
}

func (a *attempt) endSpans() {
	for _, s := range a.spans {
		switch {
		case s.first.Failure != nil:
			s.end(s.first.Failure.Err)
		case a.doomed != nil && (len(a.spans) == 1 || slices.Contains(a.doomed.guilty, s.first.index)):
			s.end(a.doomed.failure.Err)
		default:
			s.end(nil)
		}
	}
}

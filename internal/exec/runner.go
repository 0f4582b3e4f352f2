// Package exec runs users' code: decoders, handlers, continuations and hooks. It
// holds them to their time limits, survives their panics, and collects what they
// ask for. It sends no statement of theirs.
package exec

import (
	"cmp"
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/histogram"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/store"
)

// Handler is a user's handler with its types erased. One of Apply, ApplyBatch
// and Call is set.
type Handler struct {
	// Decode fills in Value, InboxKey and OrderKey.
	Decode func(context.Context, *Message) error
	// DecodeWaits says that Decode has a decoder of the user's, which may block.
	DecodeWaits bool
	Apply       func(context.Context, *Writes, *Message) error
	ApplyBatch  func(context.Context, *Writes, []*Message) error
	Call        func(context.Context, *Writes, *Message) error
}

// Runner runs the handler of one topic. It is safe for concurrent use.
type Runner struct {
	Handler
	// Store is nil if there is none.
	Store *store.Store
	Topic store.Topic
	// Timeout limits what runs in a transaction, where it holds up other records.
	// CallTimeout limits a call, and is 0 for the other handlers.
	Timeout, CallTimeout time.Duration

	InboxScope      store.Scope
	MaxPublishBytes int

	// Tracer is nil if tracing is off.
	Tracer Tracer
	// HandlerTime counts each run of the handler.
	HandlerTime histogram.Histogram

	lookups lookups
}

// TimeLimit returns the limit of the handler, whichever kind it is.
func (r *Runner) TimeLimit() time.Duration { return cmp.Or(r.CallTimeout, r.Timeout) }

// Classify is policy.Classify for this topic's store.
func (r *Runner) Classify(err error, situation policy.Situation) *policy.Failure {
	return policy.Classify(err, situation, r.Store)
}

// Tracer follows handlers, and the records that they publish.
type Tracer interface {
	Begin(ctx context.Context, messages ...*Message) (_ context.Context, end func(error))
	Inject(ctx context.Context, headers []kgo.RecordHeader) []kgo.RecordHeader
}

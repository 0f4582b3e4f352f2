package exec

import (
	"context"
	"errors"
	"slices"

	"github.com/pawl/pawl/internal/outbox"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/store"
)

// Hook is work that runs after a commit.
type Hook func(context.Context) error

// Run runs the hook, and turns a panic into an error.
func (h Hook) Run(ctx context.Context) error { return Protect(func() error { return h(ctx) }) }

// Lender gives a handler the driver's transaction.
type Lender interface {
	// Lend sends the queued statements first.
	Lend() (handle any, err error)
	// Reclaim takes the handle back from code that has returned err, and returns
	// the error that counts.
	Reclaim(err error) error
}

// Writes is what one run of a handler has asked for. Its continuations add to it.
type Writes struct {
	// Statements are in the order in which they must reach the server.
	Statements []*Statement
	// Published holds encoded records.
	Published [][]byte
	Hooks     []Hook
	// Reordered says that a continuation's statement or record came behind one
	// that the handler asked for later. If the handler was looping over several
	// records, those are no longer one after another.
	Reordered bool

	runner  *Runner
	encoder *outbox.Encoder
	lender  Lender
	// traced carries the handler's span, and endSpan ends it. Both are nil if
	// tracing is off.
	traced  context.Context
	endSpan func(error)

	// open is true while the handler or one of its continuations runs.
	open bool
	// refusal is a Publish's or a Queue's, and fails the record even if ignored.
	refusal error
	// continued counts the statements that have had their turn to continue, and
	// pending the continuations that have yet to run.
	continued, pending int
	// beforeNative counts the statements that the native transaction came after.
	beforeNative int
	// unmarked is the first statement that a publish would now overtake.
	unmarked int

	// called is set for a call, which cannot be run again to undo its continuations.
	called *mark
	// scanned holds how to undo each Scan of a call's.
	scanned []func()
	torn    bool

	// Most handlers queue one statement and publish one record.
	oneStatement [1]*Statement
	onePublished [1][]byte
}

// mark is how much a Writes holds.
type mark struct{ statements, published, hooks, pending int }

// Init prepares w for a run of the handler, and returns the handler's context.
// lender is nil for a call.
func (w *Writes) Init(ctx context.Context, r *Runner, encoder *outbox.Encoder, lender Lender, messages ...*Message) context.Context {
	w.runner, w.encoder, w.lender = r, encoder, lender
	w.Statements, w.Published = w.oneStatement[:0], w.onePublished[:0]
	if r.Tracer == nil {
		return ctx
	}
	w.traced, w.endSpan = r.Tracer.Begin(ctx, slices.Clone(messages)...)
	return w.traced
}

// EndSpan ends the trace of the handler's run. Later calls do nothing.
func (w *Writes) EndSpan(err error) {
	if end := w.endSpan; end != nil {
		w.endSpan = nil
		end(err)
	}
}

func (w *Writes) checkOpen() {
	if !w.open {
		panic("pawl: the transaction was used after its handler had returned")
	}
}

// Queue adds a statement.
func (w *Writes) Queue(sql string, args []any) *Statement {
	w.checkOpen()
	s := &Statement{SQL: sql, Args: args, owner: w}
	if w.runner.Store != nil && w.runner.Store.Ends(sql) {
		w.refusal = store.ErrEnded
		return s
	}
	w.Statements = append(w.Statements, s)
	return s
}

// Publish adds a record.
func (w *Writes) Publish(r outbox.Record) error {
	w.checkOpen()
	if w.traced != nil {
		r.Headers = w.runner.Tracer.Inject(w.traced, r.Headers)
	}
	encoded, err := w.encoder.Publish(r, w.runner.MaxPublishBytes)
	if errors.Is(err, outbox.ErrTooLarge) {
		err = &policy.Marked{Kind: policy.Permanent, Err: err}
	}
	if err != nil {
		if w.refusal == nil {
			w.refusal = err
		}
		return err
	}
	w.Published = append(w.Published, encoded)
	for ; w.unmarked < len(w.Statements); w.unmarked++ {
		w.Statements[w.unmarked].overtaken = true
	}
	return nil
}

// AfterCommit adds a hook.
func (w *Writes) AfterCommit(hook Hook) {
	w.checkOpen()
	w.Hooks = append(w.Hooks, hook)
}

// Native returns the driver's transaction.
func (w *Writes) Native() (any, error) {
	w.checkOpen()
	if w.continued > 0 && w.isOvertaken(w.continued-1) {
		w.Reordered = true
	}
	w.beforeNative = len(w.Statements)
	return w.lender.Lend()
}

// Run runs a handler or a continuation that uses w.
func (w *Writes) Run(f func() error) error {
	w.open, w.unmarked = true, len(w.Statements)
	err := Protect(f)
	w.open = false
	if err == nil {
		err = w.refusal
	}
	if w.lender != nil {
		err = w.lender.Reclaim(err)
	}
	return err
}

// IsComplete reports whether no continuation is left that could add to w.
func (w *Writes) IsComplete() bool { return w.pending == 0 }

// IsQuiet reports whether sending the statements would run none of the user's code.
func (w *Writes) IsQuiet() bool {
	return w.pending == 0 && !slices.ContainsFunc(w.Statements, func(s *Statement) bool { return s.reads() && s.seen == nil })
}

// IsDue reports whether Continue has a continuation to run.
func (w *Writes) IsDue() bool {
	for w.pending > 0 && w.Statements[w.continued].then == nil {
		w.continued++
	}
	return w.pending > 0 && w.Statements[w.continued].seen != nil
}

// Continue runs the next continuation.
func (w *Writes) Continue() error {
	s, overtaken := w.Statements[w.continued], w.isOvertaken(w.continued)
	before := w.mark()
	w.continued++
	w.pending--
	// It may end its goroutine.
	w.torn = true
	err := w.Run(func() error { return s.then(s.seen.count) })
	w.torn = err != nil
	if overtaken && len(w.Statements) > before.statements || s.overtaken && len(w.Published) > before.published {
		w.Reordered = true
	}
	// What these statements' own continuations publish comes later still.
	for _, queued := range w.Statements[before.statements:] {
		queued.overtaken = queued.overtaken || s.overtaken
	}
	return err
}

// isOvertaken reports whether any SQL has come after the statement.
func (w *Writes) isOvertaken(statement int) bool {
	return statement < len(w.Statements)-1 || statement < w.beforeNative
}

func (w *Writes) mark() mark {
	return mark{len(w.Statements), len(w.Published), len(w.Hooks), w.pending}
}

// HasSeen reports whether the user's code has seen the result of any statement.
func (w *Writes) HasSeen() bool { return slices.ContainsFunc(w.Statements, (*Statement).IsSeen) }

// CanForget reports whether Reset would undo all that reading the results does.
func (w *Writes) CanForget() bool {
	return !slices.ContainsFunc(w.Statements, func(s *Statement) bool { return s.each != nil && s.seen == nil })
}

// IsTorn reports whether w cannot be sent again as it is, because a result has
// changed, or a reader or a continuation has not come to a good end.
func (w *Writes) IsTorn() bool {
	return w.torn || slices.ContainsFunc(w.Statements, func(s *Statement) bool { return s.started && s.seen == nil })
}

// Reset takes a call's writes back to where the call left them. It reports false if
// a reader has had rows, since only a new call can undo what that did with them.
func (w *Writes) Reset() bool {
	if slices.ContainsFunc(w.Statements, func(s *Statement) bool { return s.each != nil && s.started }) {
		return false
	}
	to := w.called
	w.Statements, w.Published, w.Hooks = w.Statements[:to.statements], w.Published[:to.published], w.Hooks[:to.hooks]
	w.continued, w.pending, w.refusal, w.torn = 0, to.pending, nil, false
	for _, s := range w.Statements {
		s.started, s.seen = false, nil
	}
	for _, restore := range slices.Backward(w.scanned) {
		restore()
	}
	w.scanned = nil
	return true
}

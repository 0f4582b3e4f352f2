package runner

import (
	"context"
	"errors"

	"github.com/pawl/pawl/internal/core"
	"github.com/pawl/pawl/internal/outbox"
	"github.com/pawl/pawl/internal/store"
)

// Hook is work that runs after a commit.
type Hook func(context.Context) error

// Run runs the hook, and turns a panic into an error.
func (h Hook) Run(ctx context.Context) error { return protect(func() error { return h(ctx) }) }

// effects is what handlers have asked for and has not happened yet.
type effects struct {
	queue     []*Queued
	published outbox.Buffer
	hooks     []Hook
}

// mark is a point to which effects can be undone.
type mark struct{ queue, published, hooks int }

func (e *effects) mark() mark { return mark{len(e.queue), e.published.Len(), len(e.hooks)} }

func (e *effects) undo(to mark) {
	e.queue, e.hooks = e.queue[:to.queue], e.hooks[:to.hooks]
	e.published.Truncate(to.published)
}

// Queued is a statement that waits for the next round trip.
type Queued struct {
	store.Statement
	owner *Writes
	then  func(int64) error
	sent  bool
}

func (q *Queued) checkUnsent() {
	if q.owner.checkOpen(); q.sent {
		panic("pawl: the statement has already been sent")
	}
}

// Each has f called for every row that the statement returns.
func (q *Queued) Each(f func(store.Row) error) {
	q.checkUnsent()
	q.Statement.Each = func(row store.Row) error {
		err := protect(func() error { return f(row) })
		if err != nil {
			q.owner.attempt.blame(q.owner, err)
		}
		return err
	}
}

// Then has f called with the statement's count once it has run.
func (q *Queued) Then(f func(int64) error) {
	q.checkUnsent()
	if q.then != nil {
		panic("pawl: a statement can have only one continuation")
	}
	q.then, q.Counted = f, true
	q.owner.pending++
}

// Writes is one handler's view of its transaction.
type Writes struct {
	runner *Runner
	// traced carries the handler's span. It is nil if tracing is off.
	traced context.Context
	// into is the attempt's effects or, during a call, the call's own.
	into *effects
	// called keeps a call's effects, which each attempt at its commit copies.
	called *effects

	attempt *attempt
	entries []*entry
	// open is true while the handler or one of its continuations runs.
	open bool
	// pending counts the continuations that have yet to run.
	pending int
	// refusal is a Publish's or a Queue's, and fails the record even if ignored.
	refusal error
	// touched says that some of the writes may have reached the database.
	touched bool

	native       any
	finishNative func() error
}

func (w *Writes) checkOpen() {
	if !w.open {
		panic("pawl: the transaction was used after its handler had returned")
	}
}

// Queue adds a statement.
func (w *Writes) Queue(sql string, args []any) *Queued {
	w.checkOpen()
	q := &Queued{Statement: store.Statement{SQL: sql, Args: args}, owner: w}
	if w.runner.Store != nil && w.runner.Store.Ends(sql) {
		w.refusal = store.ErrEnded
		return q
	}
	w.into.queue = append(w.into.queue, q)
	return q
}

// Publish adds a record.
func (w *Writes) Publish(r outbox.Record) error {
	w.checkOpen()
	if w.traced != nil {
		r.Headers = w.runner.Tracer.Inject(w.traced, r.Headers)
	}
	err := w.into.published.Publish(r, w.runner.MaxPublishBytes)
	if errors.Is(err, outbox.ErrTooLarge) {
		err = &Marked{Kind: core.Permanent, Err: err}
	}
	if w.refusal == nil {
		w.refusal = err
	}
	return err
}

// AfterCommit adds a hook.
func (w *Writes) AfterCommit(hook Hook) {
	w.checkOpen()
	w.into.hooks = append(w.into.hooks, hook)
}

// Native sends the queue and returns the driver's transaction.
func (w *Writes) Native() (any, error) {
	w.checkOpen()
	w.touched = true
	if err := w.attempt.sendFor(w); err != nil {
		return nil, err
	}
	if w.native == nil {
		handle, finish, err := w.attempt.tx.Native(w.attempt.ctx, &store.Loan{Rules: w.runner.Store})
		if err != nil {
			return nil, err
		}
		w.native, w.finishNative, w.attempt.native = handle, finish, true
	}
	return w.native, nil
}

// run runs a handler or a continuation.
func (w *Writes) run(f func() error) error {
	w.open = true
	err := protect(f)
	w.open = false
	if err == nil {
		err = w.refusal
	}
	if w.finishNative != nil {
		// Whatever a handler made of a deadlock, the deadlock is the cause.
		if unusable := w.finishNative(); err == nil || unusable != nil && w.runner.Store.Classify(unusable).IsPassing() {
			err = unusable
		}
		w.native, w.finishNative = nil, nil
	}
	return err
}

// replay hands a call's effects to an attempt at committing them.
func (w *Writes) replay() {
	for _, q := range w.called.queue {
		w.into.queue = append(w.into.queue, q)
		if q.then != nil {
			w.pending++
		}
	}
	w.into.published.AddAll(&w.called.published)
	w.into.hooks = append(w.into.hooks, w.called.hooks...)
}

package runner

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/pawl/pawl/internal/core"
	"github.com/pawl/pawl/internal/store"
)

// RunCall makes one attempt at a call, and passes its failure, or nil, to
// returned, even if the handler ends its goroutine. What the call wrote stays
// with the job, for a batch to commit.
func (r *Runner) RunCall(ctx context.Context, job *Job, attempt int, returned func(*core.Failure)) {
	failure := &core.Failure{Kind: core.Ordinary, Err: errGoexit}
	defer func() { returned(failure) }()
	failure = r.attemptCall(ctx, &Message{Job: job, Attempt: attempt})
}

// attemptCall gives each step a clock of its own, so that a slow schema registry
// or database does not run the handler out of time.
func (r *Runner) attemptCall(ctx context.Context, m *Message) *core.Failure {
	var failure *core.Failure
	if r.DecodeWaits {
		failure = r.limited(ctx, m, r.decode)
	} else {
		failure = r.decode(ctx, m)
	}
	if failure != nil {
		return failure
	}
	m.Job.inboxKey, m.Job.saved = m.claim, nil
	if m.claim != "" {
		seen, err := r.lookups.seen(ctx, r.Store, m.claim)
		if err != nil {
			return &core.Failure{Kind: core.Unavailable, Err: fmt.Errorf("looking in the inbox: %w", err)}
		}
		if seen {
			return nil
		}
	}
	if err := ctx.Err(); err != nil {
		// No outside call should start for a partition that has been given up.
		return &core.Failure{Kind: core.Unavailable, Err: err}
	}
	return r.limited(ctx, m, r.call)
}

// Step is the context of one run of the user's code in a call.
type Step struct{ context.Context }

// Step returns the step that the job's call is in, or nil. It is safe to call
// beside the call.
func (j *Job) Step() *Step { return j.step.Load() }

// limited runs a step of the user's under the time limit.
func (r *Runner) limited(ctx context.Context, m *Message, step func(context.Context, *Message) *core.Failure) *core.Failure {
	ctx, cancel := context.WithTimeout(ctx, r.CallTimeout)
	defer cancel()
	m.Job.step.Store(&Step{ctx})
	defer m.Job.step.Store(nil)
	return step(ctx, m)
}

func (r *Runner) call(ctx context.Context, m *Message) *core.Failure {
	own := &struct {
		Writes
		effects
	}{}
	w := &own.Writes
	w.runner, w.called, w.into = r, &own.effects, &own.effects
	end := func(error) {}
	if r.Tracer != nil {
		ctx, end = r.Tracer.Begin(ctx, m)
		w.traced = ctx
	}
	start := time.Now()
	err := w.run(func() error { return r.Call(ctx, w, m) })
	r.HandlerTime.Time(time.Since(start))
	switch {
	case err == nil && r.Store == nil && (len(w.called.queue) > 0 || w.called.published.Len() > 0):
		err = &Marked{Kind: core.Unavailable, Err: ErrNoStore}
	case err == nil:
		m.Job.saved = w
		end(nil)
		return nil
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		err = fmt.Errorf("%w of %s: %w", ErrTimeLimit, r.CallTimeout, err)
	}
	failure := r.classify(err)
	end(failure.Err)
	return failure
}

// Hooks returns what a call has asked to run after its progress is durable.
func (j *Job) Hooks() []Hook {
	if j.saved == nil {
		return nil
	}
	return j.saved.called.hooks
}

// lookups lets the calls that start together share one query of the inbox, so
// that thousands of workers need only one connection.
type lookups struct {
	turn sync.Mutex
	mu   sync.Mutex
	next *lookup
}

type lookup struct {
	keys, seen store.Keys
	err        error
	done       chan struct{}
}

func (l *lookups) seen(ctx context.Context, s *store.Store, key string) (bool, error) {
	l.mu.Lock()
	shared, leads := l.next, l.next == nil
	if leads {
		shared = &lookup{keys: store.Keys{}, done: make(chan struct{})}
		l.next = shared
	}
	shared.keys[key] = true
	l.mu.Unlock()

	if leads {
		l.turn.Lock()
		l.mu.Lock()
		l.next = nil
		l.mu.Unlock()
		// The others' calls do not end with the leader's.
		shared.seen, shared.err = s.Seen(context.WithoutCancel(ctx), shared.keys)
		l.turn.Unlock()
		close(shared.done)
	}
	<-shared.done
	return shared.seen[key], shared.err
}

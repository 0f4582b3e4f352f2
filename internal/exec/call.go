package exec

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/internal/outbox"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/record"
)

// Call is one attempt at an outside call, and afterwards what it leaves to commit.
type Call struct {
	Message Message
	Writes  Writes
	// Duplicate says that the inbox had the key, and no call was made.
	Duplicate bool

	encoder outbox.Encoder
	step    atomic.Pointer[Step]
}

// NewCall returns an attempt that has not run.
func NewCall(r *record.Record, attempt int) *Call {
	return &Call{Message: Message{Record: r, Attempt: attempt}}
}

// Step is the context of one run of the user's code in a call.
type Step struct{ context.Context }

// Step returns the step that the call is in, or nil. It is safe beside the call.
func (c *Call) Step() *Step { return c.step.Load() }

// RunCall makes the call, and passes its failure, or nil, to returned, even if the
// handler ends its goroutine.
func (r *Runner) RunCall(ctx context.Context, c *Call, returned func(*policy.Failure)) {
	var failure *policy.Failure
	exited := true
	defer func() {
		if exited {
			failure = r.Classify(errGoexit, policy.Handling)
		}
		if failure != nil {
			c.Writes.EndSpan(failure.Err)
		}
		c.Writes.EndSpan(nil)
		returned(failure)
	}()
	if situation, err := r.attemptCall(ctx, c); err != nil {
		failure = r.Classify(err, situation)
	}
	exited = false
}

// attemptCall gives each step a clock of its own, so that a slow schema registry
// or database does not run the handler out of time.
func (r *Runner) attemptCall(ctx context.Context, c *Call) (_ policy.Situation, err error) {
	m := &c.Message
	if r.DecodeWaits {
		err = r.limited(ctx, c, func(ctx context.Context) error { return r.RunDecoder(ctx, m) })
	} else {
		err = r.RunDecoder(ctx, m)
	}
	if err != nil {
		return policy.Decoding, err
	}
	if m.Claim != "" {
		if c.Duplicate, err = r.lookups.seen(ctx, r.Store, m.Claim); err != nil {
			err = fmt.Errorf("looking in the inbox: %w", err)
		}
	}
	// No outside call should start for a partition that has been given up.
	if err = errors.Join(err, ctx.Err()); err != nil {
		return policy.Handling, &policy.Marked{Kind: policy.Unavailable, Err: err}
	}
	if c.Duplicate {
		return policy.Handling, nil
	}
	return policy.Handling, r.limited(ctx, c, func(ctx context.Context) error { return r.call(ctx, c) })
}

// limited runs a step of the user's under the time limit.
func (r *Runner) limited(ctx context.Context, c *Call, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, r.CallTimeout)
	defer cancel()
	c.step.Store(&Step{ctx})
	defer c.step.Store(nil)
	return step(ctx)
}

func (r *Runner) call(ctx context.Context, c *Call) error {
	w := &c.Writes
	ctx = w.Init(ctx, r, &c.encoder, nil, &c.Message)
	start := time.Now()
	err := w.Run(func() error { return r.Call(ctx, w, &c.Message) })
	r.HandlerTime.Time(time.Since(start))
	switch {
	case err == nil && r.Store == nil && len(w.Statements)+len(w.Published) > 0:
		return &policy.Marked{Kind: policy.Unavailable, Err: ErrNoStore}
	case err == nil:
		w.called = new(w.mark())
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return fmt.Errorf("%w: %w", policy.TimeLimit(r.CallTimeout), err)
	}
	return err
}

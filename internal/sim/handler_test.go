package sim

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pawl/pawl/internal/exec"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/sched"
	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/internal/testkit/fakedb"
)

// nature is what a record does to its handler, whatever the data.
type nature uint8

const (
	good nature = iota
	slow
	// These strike once.
	flaky
	// fickle strikes at the second run, and so changes what later records have seen.
	fickle
	throttled
	contended
	interrupted
	overdue
	stuck
	// These strike every time.
	poison
	permanent
	malformed
	natures
)

var (
	errData  = errors.New("the handler does not like what it has read")
	failures = [natures]policy.Kind{
		flaky: policy.Ordinary, throttled: policy.Throttled, contended: policy.Contended, interrupted: policy.Interrupted,
		permanent: policy.Permanent, malformed: policy.Malformed,
	}
	inboxScope = store.NewScope("inbox")
)

// strike is an error that a record's nature or the supplier has caused.
type strike struct{ entry *entry }

func (s *strike) Error() string { return fmt.Sprint("the handler failed for record ", s.entry.id) }

// script is what one run of a handler is to do.
type script struct {
	err error
	// takes is how long the run takes, unless it hangs. Only a run that listens ends
	// with its context.
	takes          time.Duration
	hangs, listens bool
	// late puts all of that off until a continuation.
	late bool
	// fixed replaces the record's program with one that cannot fail.
	fixed bool
	// names says that an error in a slice names its record.
	names bool
}

func (c *consumer) newRunner() *exec.Runner {
	r := &exec.Runner{Store: c.store, Topic: topic, Timeout: timeLimit, InboxScope: inboxScope, MaxPublishBytes: 1000}
	r.Decode = c.decode
	one := func(ctx context.Context, w *exec.Writes, m *exec.Message) error { return c.handle(ctx, w, m, 0) }
	switch {
	case c.w.config.Mode == sched.Calls:
		r.Call, r.CallTimeout = one, timeLimit
	case c.w.inSlices:
		r.ApplyBatch = func(ctx context.Context, w *exec.Writes, messages []*exec.Message) error {
			for i, m := range messages {
				if err := c.handle(ctx, w, m, i); err != nil {
					return err
				}
			}
			return nil
		}
	default:
		r.Apply = one
	}
	return r
}

func (c *consumer) decode(ctx context.Context, m *exec.Message) error {
	e := c.w.entryOf(m.Record.Raw)
	m.Value, m.InboxKey = e, e.inboxKey
	if e.nature != malformed {
		return nil
	}
	return request(ctx, func(answer func(time.Duration, error)) {
		if c.hasFix() {
			answer(0, nil)
		} else {
			answer(0, &strike{e})
		}
	})
}

func (c *consumer) handle(ctx context.Context, writes *exec.Writes, m *exec.Message, index int) error {
	e, j := m.Value.(*entry), jobOf(ctx)
	s, err := ask(ctx, func(answer func(time.Duration, script)) {
		s := c.scriptFor(e)
		if c.w.config.Mode == sched.Calls {
			c.w.ledger.Called(e.id, m.IdempotencyKey())
			e.called = e.called || s.err == nil || s.late
		}
		c.w.note("handle", "job %d, %v: takes %s, hangs %v, late %v, %v", j.number, e, s.takes, s.hangs, s.late, s.err)
		answer(0, s)
	})
	if err != nil {
		return err
	}
	r := run{ctx: ctx, writes: writes, entry: e, blame: func(err error) error {
		if err != nil && s.names {
			return &exec.Named{Index: index, Err: err}
		}
		return err
	}}
	if s.late {
		writes.Queue(fakedb.Show, []any{label{entry: e}}).Then(func(int64) error { return r.blame(j.act(ctx, e, s)) })
	} else if err := j.act(ctx, e, s); err != nil {
		return r.blame(err)
	}
	writes.AfterCommit(func(ctx context.Context) error {
		jobOf(ctx).hooked = append(jobOf(ctx).hooked, e)
		return nil
	})
	if s.fixed {
		return r.publish(e.fixedMessage())
	}
	return r.blame(r.do(e.program, 0))
}

func (e *entry) fixedMessage() string { return fmt.Sprint(e.id, " is fixed") }

// hasFix reports whether only bad records are left, and somebody has answered the
// alert with a fix.
func (c *consumer) hasFix() bool {
	since, cause := c.sched.Breaker()
	return cause != nil && time.Since(since) > 20*time.Second
}

func (c *consumer) scriptFor(e *entry) script {
	w := c.w
	w.require(!c.running[e], "consumer %d starts %v beside a copy that still runs", c.id, e)
	isCall := w.config.Mode == sched.Calls
	s := script{names: w.inSlices && w.chance(0.5), listens: !isCall && w.chance(0.8)}
	if e.nature == slow {
		s.takes = w.upTo(4 * time.Second)
	} else if isCall {
		s.takes = w.latency()
	}
	fail := func(kind policy.Kind) error {
		return &policy.Marked{Kind: kind, Err: &strike{e}, After: w.upTo(2 * time.Second)}
	}
	switch {
	case e == w.held:
		s.err, s.hangs, s.listens = fail(policy.Contended), true, false
	case w.now < w.supplierDownUntil:
		s.err = fail(w.supplierFailure)
	case c.hasFix():
		s.fixed = canFail(e.program)
		e.fixed = e.fixed || s.fixed
	case e.nature == fickle && !e.ran:
		e.ran = true
	case e.nature <= slow, e.nature == malformed, e.nature < poison && e.struck:
	default:
		e.struck, s.err = true, fail(failures[e.nature])
		switch e.nature {
		case stuck:
			s.hangs, s.listens = true, false
		case overdue:
			s.takes, s.listens = 2*timeLimit, true
		}
		// A call's continuation would fail for ever with an error that keeps the call.
		keepsCall := e.nature == contended || e.nature == interrupted || e.nature == overdue
		s.late = w.hasStore && (!isCall || !keepsCall) && w.chance(0.4)
	}
	return s
}

// act takes the script's time, and returns its error.
func (j *job) act(ctx context.Context, e *entry, s script) error {
	if s.takes == 0 && !s.hangs {
		return s.err
	}
	if !s.listens {
		ctx = context.WithoutCancel(ctx)
	}
	_, err := ask(ctx, func(answer func(time.Duration, bool)) {
		j.running[e] = true
		if !s.hangs {
			answer(s.takes, true)
			return
		}
		j.w.note("stuck", "%v", e)
		j.resume(timeLimit+exec.StuckAfter, func() { j.hang(e, func() { answer(0, true) }) })
	})
	j.post(func() { delete(j.running, e) })
	return errors.Join(err, s.err)
}

// hang lets a handler return long after its time limit.
func (j *job) hang(e *entry, release func()) {
	w := j.w
	j.resume(w.upTo(10*time.Second), func() {
		// Records that share the handler's goroutine cannot go on without it. The held
		// one then hangs again in its next run, which it has to itself.
		if e == w.held && j.abandoned <= 1 {
			if w.heldUp() != nil {
				j.hang(e, release)
				return
			}
			w.note("held key is freed", "%v", e)
			w.held = nil
		}
		release()
	})
}

func (c *consumer) call(asked sched.Call) {
	w, e := c.w, c.w.entryOf(asked.Record.Raw)
	w.require(e.previous == nil || e.previous.done, "G3: %v is called before the progress of %v is durable", e, e.previous)
	w.require(c.calls < w.config.Workers, "more calls than workers")
	w.require(!c.paused && asked.Partition.Phase() == sched.Owned, "%v is called during a pause or a revoke", e)
	c.calls++
	j, made := c.newJob(c.tenures[asked.Partition.ID].ctx), exec.NewCall(asked.Record, asked.Attempt)
	// The calls of one runner queue for the inbox on a mutex, which would stop the
	// bubble's clock.
	go c.newRunner().RunCall(j.ctx, made, func(failure *policy.Failure) {
		j.finish(func() {
			c.calls--
			c.sched.Returned(time.Now(), asked, made, failure)
		})
	})
}

func (c *consumer) setPaused(paused bool) {
	c.paused = paused
	c.sched.SetPaused(paused)
}

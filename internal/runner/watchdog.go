package runner

import (
	"fmt"
	"sync"
	"time"

	"github.com/pawl/pawl/internal/core"
	"github.com/pawl/pawl/internal/store"
)

// StuckAfter is how long a handler has to return once its context has ended.
const StuckAfter = 500 * time.Millisecond

// watchdog holds the time limit of whatever an attempt is doing. One timer for
// the batch costs far less than a context for each record.
type watchdog struct {
	mu       sync.Mutex
	deadline time.Time
	// running is empty while statements are on their way, or pawl itself works.
	running []*entry
	expired bool
}

// watch starts the clock for the entries' handler, and returns the time.
func (w *watchdog) watch(limit time.Duration, running ...*entry) time.Time {
	now := time.Now()
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.expired {
		w.deadline, w.running = now.Add(limit), append(w.running[:0], running...)
	}
	return now
}

func (w *watchdog) remaining() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	return time.Until(w.deadline)
}

// expire stops the clock, and returns whose handler was running.
func (w *watchdog) expire() []int {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.expired = true
	return indexes(w.running)
}

// supervise runs a phase of the attempt on a goroutine of its own, which it
// leaves behind if a handler ignores its context.
func (a *attempt) supervise(phase func()) *fault {
	a.watch(store.OperationTime + sendSlack)
	returned := make(chan struct{})
	finished := false
	go func() {
		defer close(returned)
		phase()
		finished = true
	}()

	// A handler's limit may start at any time, so look again at least that often.
	timer := time.NewTimer(a.run.Timeout)
	defer timer.Stop()
	for a.ctx.Err() == nil {
		select {
		case <-returned:
			if !finished {
				return &fault{failure: &core.Failure{Kind: core.Ordinary, Err: errGoexit}, guilty: a.expire()}
			}
			if a.ctx.Err() == nil {
				return a.doomed
			}
		case <-a.ctx.Done():
		case <-timer.C:
			if left := a.remaining(); left > 0 {
				timer.Reset(min(left, a.run.Timeout))
				continue
			}
			return a.interrupt(returned)
		}
	}
	return a.interrupt(returned)
}

func (a *attempt) interrupt(returned chan struct{}) *fault {
	f := &fault{failure: &core.Failure{Kind: core.Ordinary, Err: a.run.timeLimit()}, guilty: a.expire()}
	if f.inStatement = len(f.guilty) == 0; f.inStatement {
		f.failure.Err = fmt.Errorf("its statements did not finish: %w", f.failure.Err)
	}
	if a.tx == nil {
		f.failure = &core.Failure{Kind: core.Unavailable, Err: fmt.Errorf("decoding the value: %w", f.failure.Err)}
	}
	a.cancel()
	grace := time.NewTimer(StuckAfter)
	defer grace.Stop()
	select {
	case <-returned:
		if f.inStatement && a.doomed != nil {
			f.guilty, f.own = a.doomed.guilty, a.doomed.own
		}
	case <-grace.C:
		f.stuck = returned
		if f.inStatement {
			// It is a callback that reads rows, and could be any record's.
			for i := range a.entries {
				f.guilty = append(f.guilty, i)
			}
		}
	}
	return f
}

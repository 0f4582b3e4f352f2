package exec

import (
	"context"
	"sync"
	"time"
)

// StuckAfter is how long a handler has to return once its context has ended.
const StuckAfter = 500 * time.Millisecond

// Watchdog holds the time limit of whatever a transaction is doing. One timer for
// a batch costs far less than a context for each record. It knows records by
// their indexes in the batch.
type Watchdog struct {
	origin time.Time

	mu       sync.Mutex
	deadline time.Duration
	// running is empty while statements are on their way, or pawl itself works.
	running []int
	expired bool
}

// NewWatchdog starts the clock that its methods read.
func NewWatchdog() *Watchdog { return &Watchdog{origin: time.Now()} }

// Now returns the time since the watchdog was made.
func (w *Watchdog) Now() time.Duration { return time.Since(w.origin) }

// Watch starts a limit for the records' code, and returns Now.
func (w *Watchdog) Watch(limit time.Duration, running []int) time.Duration {
	now := w.Now()
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.expired {
		w.deadline, w.running = now+limit, running
	}
	return now
}

// Enter says whose code runs, under the limit that is in force. It reports false
// if none may run any more.
func (w *Watchdog) Enter(running []int) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.expired {
		w.running = running
	}
	return !w.expired
}

// Suspend stops the clock of the running code while pawl works for it.
func (w *Watchdog) Suspend() (resume func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	remaining, running := w.deadline-w.Now(), w.running
	return func() { w.Watch(remaining, running) }
}

// Interruption is why a supervised function did not end by itself.
type Interruption struct {
	// Err is nil if the function ran out of time or its context ended.
	Err error
	// Running is whose code ran then.
	Running []int
	// Stuck is set if the function has not returned, and is closed when it does.
	Stuck <-chan struct{}
}

// Supervise runs f on a goroutine of its own. At a limit it calls cancel, which
// must end ctx, and it leaves f behind if that does not return. No limit that f
// sets may be below shortest. It returns nil if f ran to its end in time.
func (w *Watchdog) Supervise(ctx context.Context, cancel context.CancelFunc, shortest time.Duration, f func()) *Interruption {
	returned := make(chan struct{})
	finished := false
	go func() {
		defer close(returned)
		f()
		finished = true
	}()

	timer := time.NewTimer(shortest)
	defer timer.Stop()
	for left := shortest; left > 0 && ctx.Err() == nil; {
		select {
		case <-returned:
			if !finished {
				return w.expire(errGoexit)
			}
			if ctx.Err() == nil {
				return nil
			}
		case <-ctx.Done():
		case <-timer.C:
			left = w.remaining()
			timer.Reset(min(left, shortest))
		}
	}

	interruption := w.expire(nil)
	cancel()
	timer.Reset(StuckAfter)
	select {
	case <-returned:
	case <-timer.C:
		interruption.Stuck = returned
	}
	return interruption
}

func (w *Watchdog) remaining() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.deadline - w.Now()
}

func (w *Watchdog) expire(err error) *Interruption {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.expired = true
	return &Interruption{Err: err, Running: w.running}
}

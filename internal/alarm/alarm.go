// Package alarm reports lasting trouble without flooding the log.
package alarm

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

const repeatAfter = 10 * time.Second

// Alarm is one kind of trouble. It is safe for concurrent use.
type Alarm struct {
	log     *slog.Logger
	level   slog.Level
	message string

	mu       sync.Mutex
	cause    error
	since    time.Time
	logged   time.Time
	skipped  int
	reported bool
}

// New returns an alarm that logs message at the given level.
func New(log *slog.Logger, level slog.Level, message string) *Alarm {
	return &Alarm{log: log, level: level, message: message}
}

// Raise logs the cause at once, and then at most every ten seconds.
func (a *Alarm) Raise(cause error, attributes ...any) {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := time.Now()
	if a.cause == nil {
		a.since = now
	}
	a.cause = cause
	if now.Sub(a.logged) < repeatAfter {
		a.skipped++
		return
	}
	attributes = append(attributes, "error", cause.Error())
	if a.skipped > 0 {
		attributes = append(attributes, "unlogged", a.skipped)
	}
	a.log.Log(context.Background(), a.level, a.message, attributes...)
	a.logged, a.skipped, a.reported = now, 0, true
}

// Clear says that the trouble is over.
func (a *Alarm) Clear() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.reported {
		a.log.Info("recovered", "from", a.message, "after", time.Since(a.since).Round(time.Millisecond))
	}
	a.cause, a.reported = nil, false
}

// Set raises the alarm, or clears it if cause is nil. An error that comes from
// the end of ctx does neither.
func (a *Alarm) Set(ctx context.Context, cause error) {
	if cause == nil {
		a.Clear()
	} else if ctx.Err() == nil {
		a.Raise(cause)
	}
}

// State returns what the alarm is about, since when it is raised, and the
// latest cause, which is nil if it is not raised.
func (a *Alarm) State() (message string, since time.Time, cause error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.message, a.since, a.cause
}

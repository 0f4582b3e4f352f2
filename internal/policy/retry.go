package policy

import (
	"math"
	"time"
)

const (
	freeInterruptions = 3
	contentionWait    = 50 * time.Millisecond
	// MinFreeWait keeps what spends no attempt from spinning, however short the
	// retry delay.
	MinFreeWait = 100 * time.Millisecond
)

// History is what is known of a record that has failed. Other records have none.
type History struct {
	// Failure is the latest.
	Failure *Failure
	// Attempts counts those that were spent.
	Attempts int

	failures, interruptions int
	standing
}

// Retry says how often and when a failed record is tried again.
type Retry struct {
	// Attempts includes the first; 0 is without end.
	Attempts int
	Delay    time.Duration
	// MaxDelay, if above Delay, makes the delay double each time, with jitter.
	MaxDelay time.Duration
}

// Decision is what becomes of a record after a failure.
type Decision struct {
	DeadLetter bool
	// Wait is the time until the next attempt.
	Wait time.Duration
	// KeepCall says that only the commit is tried again: trouble in the database
	// is no reason to repeat an outside call that has succeeded.
	KeepCall bool
}

// Decide is a pure function. probing says that the breaker was or is open, and
// jitter is a random number from 0 to 1.
func (r Retry) Decide(h History, probing bool, jitter float64) Decision {
	kind := h.Failure.Kind
	spent := kind == Malformed || r.Attempts > 0 && h.Attempts >= r.Attempts
	if kind == Permanent || spent && !probing {
		return Decision{DeadLetter: true}
	}
	delay := r.Delay
	if r.MaxDelay > delay {
		ceiling := min(float64(r.MaxDelay), float64(delay)*math.Exp2(float64(min(h.failures-1, 62))))
		delay = time.Duration(ceiling * (1 + jitter) / 2)
	}
	switch kind {
	case Throttled:
		return Decision{Wait: max(h.Failure.After, time.Millisecond)}
	case Contended, Interrupted:
		return Decision{Wait: time.Duration(float64(contentionWait) * (1 + jitter)), KeepCall: true}
	case Unavailable, Unreachable:
		return Decision{Wait: max(delay, MinFreeWait), KeepCall: kind == Unavailable}
	default:
		return Decision{Wait: delay}
	}
}

package core

import (
	"math"
	"time"
)

// Kind says what a failure costs its record.
type Kind uint8

// The kinds of failure.
const (
	// Ordinary failures spend an attempt.
	Ordinary Kind = iota
	// Permanent failures are dead-lettered at once and ignored by the breaker.
	Permanent
	// Malformed values are dead-lettered at once, but a run of them opens the
	// breaker, since a producer may have changed its format.
	Malformed
	// Unavailable failures are the dependency's, and spend nothing.
	Unavailable
	// Unreachable is a failure to connect. It is Unavailable unless other
	// records have succeeded since this one last failed.
	Unreachable
	// Throttled records were told when to come back, and spend nothing.
	Throttled
	// Contended records lost a deadlock or a wait for a lock, and spend nothing.
	Contended
	// Interrupted records ran as their connection broke. That spends nothing
	// until it has happened so often that the record must be the cause.
	Interrupted
)

const (
	freeInterruptions = 3
	contentionWait    = 50 * time.Millisecond
	// Failures that spend nothing must not spin, however short the retry delay.
	minFreeWait = 100 * time.Millisecond
)

// Failure is why an attempt did not succeed.
type Failure struct {
	Kind Kind
	Err  error
	// After is how long a Throttled record waits.
	After time.Duration
}

// Retry says how often and when a failed record is tried again.
type Retry struct {
	// Attempts includes the first; 0 is without end.
	Attempts int
	Delay    time.Duration
	// MaxDelay, if above Delay, makes the delay double each time, with jitter.
	MaxDelay time.Duration
}

// history is what a record's earlier failures say about the next.
type history struct {
	failures      int
	interruptions int
	// period is the latest attempt, and lastFailed the latest that failed.
	period
	lastFailed period
	// ignoredBefore is the breaker's count of ignored failures at that time.
	ignoredBefore int
	// spentInRun is what opening the breaker gives back.
	spentInRun int
	// counted says that the record is among the distinct ones of the run.
	inRun, counted bool
	// doubt grows each time that the record fails again after others succeeded.
	doubt int
}

type failed[P any] struct {
	record  *Record[P]
	failure *Failure
}

// judge decides what becomes of records that failed together. succeeded is
// zero unless other records succeeded beside them.
func (t *Topic[P]) judge(now time.Time, failures []failed[P], succeeded period) {
	// A probe that fails beside a success was still a probe.
	probing := t.breaker.open
	for _, f := range failures {
		f.record.failure = f.failure
		t.charge(f.record, probing)
	}
	if succeeded != (period{}) {
		t.breaker.noteSuccess(now, succeeded)
	} else if len(failures) > 0 {
		t.considerOpening(now, failures)
	}
	for _, f := range failures {
		r := f.record
		// Trouble in the database is no reason to repeat an outside call.
		kind := f.failure.Kind
		r.called = r.called && (kind == Contended || kind == Interrupted || kind == Unavailable)
		if t.isSpent(r, probing || t.breaker.open) {
			r.called, r.dead = false, true
			t.makeFinished(r)
			continue
		}
		if !r.called {
			// Records that wait must not keep others out of the stamp.
			r.owner.release(r)
		}
		t.wait(r, now.Add(t.delay(r)))
	}
}

func (t *Topic[P]) wait(r *Record[P], due time.Time) {
	if r.owner.skips[r.Offset] != nil && !r.called && !r.dead {
		t.makeReady(r)
		return
	}
	if t.waiting.Len() == 0 {
		t.origin = due
	}
	r.state = Waiting
	t.waiting.add(r, int64(due.Sub(t.origin)))
}

func (t *Topic[P]) charge(r *Record[P], probing bool) {
	othersSucceeded := t.breaker.weigh(r)
	r.failures++

	var spends bool
	switch r.failure.Kind {
	case Permanent:
		r.attempts++
		t.breaker.ignored++
		return
	case Throttled, Contended:
		t.breaker.ignored++
		return
	case Ordinary, Malformed:
		spends = true
	case Unreachable:
		spends = othersSucceeded
	case Interrupted:
		r.interruptions++
		if spends = r.interruptions > freeInterruptions; !spends {
			return
		}
	case Unavailable:
	}
	t.joinRun(r)
	if spends && !probing {
		r.attempts++
		r.spentInRun++
	}
}

func (t *Topic[P]) isSpent(r *Record[P], probing bool) bool {
	switch kind := r.failure.Kind; {
	case kind == Permanent:
		return true
	case probing:
		return false
	case kind == Malformed:
		return true
	}
	return t.config.Retry.Attempts > 0 && r.attempts >= t.config.Retry.Attempts
}

func (t *Topic[P]) delay(r *Record[P]) time.Duration {
	retry := t.config.Retry
	delay := retry.Delay
	if retry.MaxDelay > delay {
		ceiling := min(float64(retry.MaxDelay), float64(delay)*math.Exp2(float64(min(r.failures-1, 62))))
		delay = time.Duration(ceiling * (1 + t.random.Float64()) / 2)
	}
	switch r.failure.Kind {
	case Throttled:
		return max(r.failure.After, time.Millisecond)
	case Contended, Interrupted:
		return contentionWait + time.Duration(t.random.Int64N(int64(contentionWait)))
	case Unavailable, Unreachable:
		return max(delay, minFreeWait)
	default:
		return delay
	}
}

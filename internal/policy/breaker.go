package policy

import (
	"slices"
	"time"
)

const (
	// ProbeEvery is how often an open breaker lets one record through.
	ProbeEvery = time.Second
	// A topic counts as succeeding for this long after a success.
	successWindow = time.Second
	// After this many isolated failures a record's failures are taken for its own.
	// Otherwise bad records that retry together would hold the breaker open for ever.
	provenBad = 2
)

// Moment orders events, many of which share one reading of the clock.
type Moment uint64

// Period is when an attempt began and ended.
type Period struct{ Began, Ended Moment }

// Latest returns the later beginning and the later end.
func (p Period) Latest(q Period) Period { return Period{max(p.Began, q.Began), max(p.Ended, q.Ended)} }

// standing is the breaker's part of a record's history.
type standing struct {
	lastFailed Period
	// ignoredBefore is the breaker's count of ignored failures at that time.
	ignoredBefore int
	// spentInRun is the attempts that opening the breaker gives back.
	spentInRun int
	// isolatedFailures grows each time that the record fails again after others succeeded.
	isolatedFailures int
	// counted says that the record is among the distinct ones of the run.
	inRun, counted bool
	// gone says that the record is done, or has left with its partition.
	gone bool
}

// InRun reports whether the record has failed since the last success.
func (h *History) InRun() bool { return h.inRun }

// CouldOpen reports whether a failure of the record would bring the breaker closer
// to opening. h is nil for a record that has never failed.
func (h *History) CouldOpen() bool { return h == nil || !h.inRun && h.isolatedFailures < provenBad }

// Breaker pauses a topic whose records all fail.
type Breaker struct {
	// After is the run of failed records that opens it; 0 is never.
	After int

	open     bool
	openedAt time.Time
	cause    error
	probeAt  time.Time

	// opened and recovered are when it last opened, and when a probe last closed it.
	now, opened, recovered Moment
	// succeeded holds the latest beginning and the latest end of any success.
	succeeded   Period
	lastSuccess time.Time
	// run holds the records that have failed since the last success, and
	// distinct counts those among them that are not known to be bad.
	run      []*History
	distinct int
	// pruneAt is the length at which the run sheds the records that are gone.
	pruneAt int
	// ignored counts the failures that join no run.
	ignored int
}

// Tick returns a new moment.
func (b *Breaker) Tick() Moment {
	b.now++
	return b.now
}

// IsOpen reports whether only probes may run.
func (b *Breaker) IsOpen() bool { return b.open }

// Cause returns since when the breaker is open, and why.
func (b *Breaker) Cause() (time.Time, error) { return b.openedAt, b.cause }

// ProbeAt returns when an open breaker lets the next record through.
func (b *Breaker) ProbeAt() time.Time { return b.probeAt }

// Probed notes that a probe has started.
func (b *Breaker) Probed(now time.Time) { b.probeAt = now.Add(ProbeEvery) }

// Failed adds the failure of an attempt to the record's history.
func (b *Breaker) Failed(h *History, failure *Failure, began Moment) {
	othersSucceeded := b.weigh(h, began)
	h.Failure = failure
	h.failures++

	var spends bool
	switch failure.Kind {
	case Permanent:
		h.Attempts++
		b.ignored++
		return
	case Throttled, Contended:
		b.ignored++
		return
	case Ordinary, Malformed:
		spends = true
	case Unreachable:
		spends = othersSucceeded
	case Interrupted:
		h.interruptions++
		spends = h.interruptions > freeInterruptions
		if !spends {
			return
		}
	case Unavailable:
	}
	b.join(h)
	if spends && !b.open {
		h.Attempts++
		h.spentInRun++
	}
}

// weigh reports whether others have succeeded since the record's last failure.
func (b *Breaker) weigh(h *History, began Moment) bool {
	last := h.lastFailed
	h.lastFailed, h.ignoredBefore = Period{began, b.now}, b.ignored
	if h.failures == 0 || !b.succeededSince(last) {
		return false
	}
	h.spentInRun = 0
	// The success that ends an outage says less about the records that failed
	// during it than a success beside them does.
	if b.recovered >= last.Ended {
		h.isolatedFailures++
	} else {
		h.isolatedFailures += provenBad
	}
	return true
}

// succeededSince leaves out a success that began or ended before the failed
// attempt did: it may be from before an outage, and shows nothing.
func (b *Breaker) succeededSince(failed Period) bool {
	return b.succeeded.Began >= failed.Began && b.succeeded.Ended >= failed.Ended
}

func (b *Breaker) join(h *History) {
	if h.inRun || b.After == 0 {
		return
	}
	if len(b.run) >= b.pruneAt {
		b.run = slices.DeleteFunc(b.run, func(member *History) bool { return member.gone })
		b.pruneAt = 2*len(b.run) + 16
	}
	h.counted = h.CouldOpen()
	h.inRun, b.run = true, append(b.run, h)
	if h.counted {
		b.distinct++
	}
}

// Done notes that the record is over. Its failure still counts in the run.
func (b *Breaker) Done(h *History) { h.gone = true }

// Forget takes out a record that leaves undone, or it would count again when its
// partition comes back.
func (b *Breaker) Forget(h *History) {
	if h.inRun && h.counted {
		b.distinct--
	}
	h.gone, h.counted = true, false
}

// Succeeded closes the breaker and ends the run.
func (b *Breaker) Succeeded(now time.Time, attempts Period) {
	b.succeeded, b.lastSuccess = b.succeeded.Latest(attempts), now
	if b.open && attempts.Began > b.opened {
		b.recovered = b.now
	}
	for _, h := range b.run {
		h.inRun = false
	}
	b.run, b.distinct, b.open, b.cause = nil, 0, false, nil
}

// ShouldOpen reports whether the record's failure, with no success beside it, is
// a reason for the breaker to be open.
func (b *Breaker) ShouldOpen(now time.Time, h *History) bool {
	succeeding := !b.lastSuccess.IsZero() && now.Sub(b.lastSuccess) < successWindow
	down := h.Failure.Kind == Unavailable || h.Failure.Kind == Unreachable
	return h.inRun && (b.open || b.Missing() <= 0 || down && !succeeding)
}

// Missing returns how many more records must fail for the breaker to open.
func (b *Breaker) Missing() int { return b.After - b.distinct }

// Open opens the breaker, and gives back the attempts that the run has spent.
// On an open breaker it only changes the cause.
func (b *Breaker) Open(now time.Time, cause error) {
	b.cause = cause
	if b.open {
		return
	}
	b.open, b.opened, b.openedAt, b.probeAt = true, b.now, now, now.Add(ProbeEvery)
	for _, h := range b.run {
		h.Attempts -= h.spentInRun
		h.spentInRun = 0
	}
}

// NeedsEvidence reports whether the record's next attempt is its last, and an
// outage may have caused the ones that it has spent.
func (b *Breaker) NeedsEvidence(h *History, retry Retry) bool {
	// Failures that the breaker ignores may take every turn for ever.
	inVain := b.ignored-h.ignoredBefore > b.After*retry.Attempts
	return h.Attempts == retry.Attempts-1 && b.After > 0 && !b.open && b.isUnexplained(h) && !inVain
}

func (b *Breaker) isUnexplained(h *History) bool {
	return h.spentInRun > 0 && h.isolatedFailures < provenBad && !b.succeededSince(h.lastFailed)
}

// Recall puts a record back in the run if a success from before an outage has
// cleared it out. Keeping such records all along would open the breaker for a few
// bad ones among many slow calls.
func (b *Breaker) Recall(h *History) {
	if b.isUnexplained(h) {
		b.join(h)
	}
}

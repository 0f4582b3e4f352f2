package core

import (
	"slices"
	"time"
)

// retry makes a record whose wait is over ready. A last attempt lets others go
// first, until one succeeds or enough fail to open the breaker. Retries have the
// lowest offsets, so where failing takes time they would take every turn, and an
// outage would dead-letter them before it was recognized.
func (t *Topic[P]) retry(now time.Time, r *Record[P]) {
	if t.needsEvidence(r) && t.expectEvidence(now, r) {
		t.wait(r, now.Add(minFreeWait))
	} else {
		t.makeReady(r)
	}
}

// expectEvidence reports whether waiting may settle whose fault r's failures
// are. It opens the breaker if there are enough of them already.
func (t *Topic[P]) expectEvidence(now time.Time, r *Record[P]) bool {
	inCalls, enough := t.witnessesInCalls(now), t.config.BreakAfter
	if t.paused || inCalls >= enough || t.hasWitnessInLine() {
		return true
	}
	t.joinRun(r)
	t.recallRun()
	if t.breaker.distinct >= enough {
		t.openBreaker(now, r.failure.Err)
		return false
	}
	return t.breaker.distinct+inCalls >= enough
}

func (t *Topic[P]) needsEvidence(r *Record[P]) bool {
	b, attempts := &t.breaker, t.config.Retry.Attempts
	// Failures that the breaker ignores may take every turn for ever.
	inVain := b.ignored-r.ignoredBefore > t.config.BreakAfter*attempts
	return r.attempts == attempts-1 && t.config.BreakAfter > 0 && !b.open && b.isUnexplained(r) && !inVain
}

// isUnexplained reports whether r has spent attempts that an outage may have caused.
func (b *breaker[P]) isUnexplained(r *Record[P]) bool {
	return r.spentInRun > 0 && !r.isProvenBad() && !b.succeededSince(r.lastFailed)
}

// recallRun takes back the failures that a success from before an outage has
// cleared from the run. Keeping them all along would open the breaker for a few
// bad records among many slow calls.
func (t *Topic[P]) recallRun() {
	for _, r := range t.waiting.records {
		if t.breaker.isUnexplained(r) {
			t.joinRun(r)
		}
	}
}

// isWitness reports whether a failure of r would bring the breaker closer to opening.
func (r *Record[P]) isWitness() bool { return !r.inRun && !r.isProvenBad() }

// hasWitnessInLine includes the open batches, which may put their records off.
func (t *Topic[P]) hasWitnessInLine() bool {
	for _, p := range t.partitions {
		if t.canStart(p) && slices.ContainsFunc(p.ready.records, (*Record[P]).isWitness) {
			return true
		}
	}
	for _, b := range t.batches {
		// The runner is writing the items' other fields, so none may be copied.
		for i := range b.Items {
			if b.Items[i].Step == Handle && b.Items[i].Record.isWitness() {
				return true
			}
		}
	}
	return false
}

// witnessesInCalls counts up to BreakAfter. It leaves out a call so far past its
// limit that it may never end.
func (t *Topic[P]) witnessesInCalls(now time.Time) (count int) {
	for _, r := range t.calls {
		if count == t.config.BreakAfter {
			break
		}
		if r.isWitness() && now.Sub(r.tried)/2 < t.config.CallTime {
			count++
		}
	}
	return count
}

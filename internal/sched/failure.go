package sched

import (
	"time"

	"github.com/pawl/pawl/internal/policy"
)

// failed is a lane whose first record has failed, and that has no home.
type failed struct {
	lane    *lane
	failure *policy.Failure
}

// judge decides what becomes of records that failed together. succeeded is
// zero unless other records succeeded beside them.
func (t *Topic) judge(now time.Time, failures []failed, succeeded policy.Period) {
	// A probe that fails beside a success was still a probe.
	probing := t.breaker.IsOpen()
	for _, f := range failures {
		t.breaker.Failed(f.lane.ownHistory(), f.failure, f.lane.period.Began)
	}
	if succeeded != (policy.Period{}) {
		t.breaker.Succeeded(now, succeeded)
	} else {
		for _, f := range failures {
			if t.breaker.ShouldOpen(now, f.lane.history) {
				t.openBreaker(now, f.failure.Err)
			}
		}
	}
	for _, f := range failures {
		l := f.lane
		t.changed.add(l.partition)
		decision := t.config.Retry.Decide(*l.history, probing || t.breaker.IsOpen(), t.random.Float64())
		if decision.DeadLetter {
			l.step, l.call, l.company = DeadLetter, nil, anyone
			t.resume(l)
			continue
		}
		if l.step != Save || !decision.KeepCall {
			l.step, l.call = Handle, nil
			// Records that wait must not keep others out of the stamp.
			l.partition.stamp.release(l)
		}
		t.wait(l, now.Add(decision.Wait))
	}
}

// Breaker returns why the breaker is open, or nil. A topic with no records has
// nothing to probe with, and nothing to raise an alert for.
func (t *Topic) Breaker() (since time.Time, cause error) {
	if !t.breaker.IsOpen() || t.pending == 0 {
		return time.Time{}, nil
	}
	return t.breaker.Cause()
}

func (t *Topic) openBreaker(now time.Time, cause error) {
	wasOpen := t.breaker.IsOpen()
	if !wasOpen {
		t.recallWaiting()
	}
	t.breaker.Open(now, cause)
	if !wasOpen {
		t.takeBackDeadLetters()
	}
}

// takeBackDeadLetters spares the records of the run that no batch has picked up.
func (t *Topic) takeBackDeadLetters() {
	for _, p := range t.partitions {
		for _, l := range p.finished.removeIf(func(l *lane) bool {
			return l.step == DeadLetter && l.history.InRun() && l.history.Failure.Kind != policy.Permanent
		}) {
			t.finished--
			l.step = Handle
			p.stamp.release(l)
			t.resume(l)
		}
	}
}

func (t *Topic) recallWaiting() {
	for _, waiting := range t.waiting.due {
		if h := waiting.item.history; h != nil {
			t.breaker.Recall(h)
		}
	}
}

// retry resumes a lane whose wait is over. Before a final attempt, other records
// are tried to see whether the dependency is down. Retries have the lowest offsets,
// so where failing takes time they would otherwise take every turn, and an outage
// would dead-letter them before it was recognized.
func (t *Topic) retry(now time.Time, l *lane) {
	if l.step == Handle && t.breaker.NeedsEvidence(l.history, t.config.Retry) {
		inCalls := t.untriedCalls(now)
		evidenceIsNear := t.paused || inCalls >= t.config.BreakAfter || t.hasUntriedInLine()
		if !evidenceIsNear {
			t.breaker.Recall(l.history)
			t.recallWaiting()
			if t.breaker.Missing() <= 0 {
				t.openBreaker(now, l.history.Failure.Err)
			} else {
				evidenceIsNear = inCalls >= t.breaker.Missing()
			}
		}
		if evidenceIsNear {
			t.wait(l, now.Add(policy.MinFreeWait))
			return
		}
	}
	t.resume(l)
}

// hasUntriedInLine reports whether a record whose failure would bring the breaker
// closer to opening is ready, or in an open batch, which may put it off.
func (t *Topic) hasUntriedInLine() bool {
	for _, plan := range t.plans {
		for _, item := range plan.Items {
			if item.Step == Handle && (item.Follows >= 0 || item.lane.history.CouldOpen()) {
				return true
			}
		}
	}
	for _, p := range t.partitions {
		if !p.canStart() {
			continue
		}
		for l := range p.ready.each {
			if l.history.CouldOpen() {
				return true
			}
		}
	}
	return false
}

// untriedCalls counts the running calls of such records, up to BreakAfter. It
// leaves out a call so far past its limit that it may never end.
func (t *Topic) untriedCalls(now time.Time) (count int) {
	for _, l := range t.calls {
		if count == t.config.BreakAfter {
			break
		}
		if l.history.CouldOpen() && now.Sub(l.tried)/2 < t.config.CallTime {
			count++
		}
	}
	return count
}

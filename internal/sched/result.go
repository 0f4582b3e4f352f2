package sched

import (
	"slices"
	"time"

	"github.com/pawl/pawl/internal/policy"
)

const (
	// A dead letter that Kafka has refused is sent again after this long.
	refusedWait = time.Second

	firstOutageWait = 50 * time.Millisecond
	maxOutageWait   = time.Second

	// A lost wait for a lock that took this long has blocked its partitions. Such
	// records get a quarter of the time, but pause no longer than maxBlockedPause.
	longLockWait    = 200 * time.Millisecond
	maxBlockedPause = 3 * time.Second
)

// pace says when the next plan may start.
type pace struct {
	planned time.Time
	// outages counts the plans in a row that did not reach the store.
	outages int
	retryAt time.Time
	// blockedAt is when a blocked lane may next be tried.
	blockedAt time.Time
}

// Outage reports whether the latest plan failed to reach the store.
func (t *Topic) Outage() bool { return t.pace.outages > 0 }

// Ended reports the result of a plan.
func (t *Topic) Ended(now time.Time, plan *Plan, result Result) {
	t.notePace(now, plan, result)
	t.advance(now, plan, result)
	t.plans = slices.DeleteFunc(t.plans, func(open *Plan) bool { return open == plan })
	for _, part := range plan.Parts {
		part.Partition.plan = nil
	}
	// Strays come first, so that no lane resumes past one.
	for i, item := range plan.Items {
		if result.Outcomes[i].Fate == Abandoned {
			t.addStray(item.partition, item.Record, plan.started).abandoned = true
		} else if item.Step != DeadLetter && item.partition.phase == Dropped {
			t.strayReturned(now, item.partition, item.Record.ID, nil)
		}
	}
	t.settle(now, plan, result)
}

func (t *Topic) notePace(now time.Time, plan *Plan, result Result) {
	// The end of a tenure cancels its plan, which says nothing of the store.
	cancelled := slices.ContainsFunc(plan.Parts, func(part Part) bool { return part.Partition.phase == Dropped })
	switch {
	case result.Committed:
		t.pace.outages, t.pace.retryAt = 0, time.Time{}
		t.size.learn(now, plan, result)
	case len(result.Fenced) == 0 && !cancelled:
		t.pace.retryAt = now.Add(min(maxOutageWait, firstOutageWait<<min(t.pace.outages, 8)))
		t.pace.outages++
	}
}

// advance moves each part to what the plan has committed, or drops it.
func (t *Topic) advance(now time.Time, plan *Plan, result Result) {
	if result.Committed {
		for i, committed := range plan.Progress(result.Outcomes) {
			p := plan.Parts[i].Partition
			p.token, p.durable, p.stored, p.touched = result.Token, committed, true, now
			p.base = p.base.Union(committed)
			p.stamp.measure(p.base)
			if p.touchDue {
				p.touchDue = false
				t.scheduleTouch(p)
			}
		}
	}
	for _, part := range plan.Parts {
		t.changed.add(part.Partition)
		if slices.Contains(result.Fenced, part.Partition.ID) {
			t.drop(part.Partition, true)
		}
	}
}

// settle retires the records that are done, and finds each lane of the plan a home.
func (t *Topic) settle(now time.Time, plan *Plan, result Result) {
	var failures []failed
	var succeeded policy.Period
	end, lastSuccess := t.breaker.Tick(), -1
	isFollowed := make([]bool, len(plan.Items))
	for i, item := range plan.Items {
		if item.Follows >= 0 {
			isFollowed[item.Follows] = true
		}
		if result.Outcomes[i].Fate == Succeeded && item.Step != DeadLetter {
			lastSuccess = i
		}
	}
	for i, item := range plan.Items {
		l, outcome := item.lane, result.Outcomes[i]
		switch {
		case item.partition.phase == Dropped:
		case l.first().Record != item.Record:
			// An earlier record of its key is not done, and has the lane.
		case result.Committed && outcome.IsDone():
			period := l.period
			if item.Step == Handle {
				period.Ended = end
			}
			if outcome.Fate == Succeeded && item.Step != DeadLetter {
				succeeded = succeeded.Latest(period)
			}
			if !t.retire(l) {
				continue
			}
			if isFollowed[i] {
				l.state, l.tried, l.period = InBatch, plan.started, period
			} else {
				t.resume(l)
			}
		case outcome.Fate == Failed && item.Step == DeadLetter:
			t.wait(l, now.Add(refusedWait))
		case result.Committed && outcome.Fate == Failed:
			// Only now is the failure known to be the record's and not the database's:
			// pawl's own write succeeded right after it. But an outage may have begun
			// within the batch, so the successes before it say nothing against it.
			if item.Step == Handle && i > lastSuccess {
				l.period.Began = end
			}
			l.company = t.companyAfter(now, plan, outcome)
			failures = append(failures, failed{l, outcome.Failure})
		default:
			t.resume(l)
		}
	}
	if plan.solo && result.Committed && result.Outcomes[0].IsDone() {
		// The lock that blocked others may be gone too.
		t.pace.blockedAt = time.Time{}
	}
	t.judge(now, failures, succeeded)
}

func (t *Topic) companyAfter(now time.Time, plan *Plan, outcome Outcome) company {
	switch took := now.Sub(plan.started); {
	case outcome.Failure.Kind == policy.Contended && took >= longLockWait:
		t.pace.blockedAt = now.Add(min(3*took, maxBlockedPause))
		return blocked
	// A probe that fails says nothing of its record.
	case outcome.Costly && !t.breaker.IsOpen():
		return alone
	}
	return anyone
}

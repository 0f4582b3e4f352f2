package core

import (
	"slices"
	"time"
)

// Actions is what the caller must do now.
type Actions[P any] struct {
	// Calls are to be started; each ends in Returned.
	Calls []*Record[P]
	// Batches are to be run; each ends in BatchEnded.
	Batches []*Batch[P]
	// Fetching lists the partitions whose Full has changed.
	Fetching []*Partition[P]
	// Dropped tenures are over: cancel what still runs for them.
	Dropped []Drop[P]
	// Hungry says whether more records should be fetched at all.
	Hungry bool
	// Wake is when to call Next if no event comes first; zero is never.
	Wake time.Time
}

// Drop is the end of a tenure.
type Drop[P any] struct {
	Partition *Partition[P]
	// Fenced says that the store holds another token.
	Fenced bool
}

// LastCommit is how long after a revoke's deadline the final commit may take.
const LastCommit = 2 * time.Second

func (a *Actions[P]) wakeAt(when time.Time) {
	if a.Wake.IsZero() || when.Before(a.Wake) {
		a.Wake = when
	}
}

// Next returns what to do at the given time.
func (t *Topic[P]) Next(now time.Time) Actions[P] {
	var actions Actions[P]
	for t.waiting.Len() > 0 {
		if due := t.origin.Add(time.Duration(t.waiting.ranks[0])); due.After(now) {
			actions.wakeAt(due)
			break
		}
		if r := t.waiting.take(0); r.called || r.dead {
			t.makeFinished(r)
		} else {
			t.retry(now, r)
		}
	}
	t.review(now, &actions)

	if now.Before(t.pace.retryAt) {
		actions.wakeAt(t.pace.retryAt)
	} else {
		t.startCalls(now, &actions)
		t.startBatches(now, &actions)
		t.wakeForAdmission(now, &actions)
	}
	t.reviewBuffers(now, &actions)
	actions.Dropped, t.dropped = t.dropped, nil
	return actions
}

// review looks after each partition's idle progress and its way out.
func (t *Topic[P]) review(now time.Time, actions *Actions[P]) {
	for i := len(t.partitions) - 1; i >= 0; i-- {
		p := t.partitions[i]
		p.passTrailingGap()
		if p.draining {
			t.drain(now, p, actions)
			continue
		}
		if t.config.TouchEvery > 0 && !p.inBatch && !t.touchDue(now, p) {
			actions.wakeAt(p.touched.Add(t.config.TouchEvery))
		}
	}
}

func (t *Topic[P]) touchDue(now time.Time, p *Partition[P]) bool {
	return t.config.TouchEvery > 0 && !p.draining && now.Sub(p.touched) >= t.config.TouchEvery
}

func (t *Topic[P]) drain(now time.Time, p *Partition[P], actions *Actions[P]) {
	p.expired = !now.Before(p.deadline)
	committed := !p.inBatch && len(p.finished) == 0 && !p.unwritten()
	end := p.deadline.Add(LastCommit)
	switch {
	case committed && (p.calls == 0 || p.expired), !now.Before(end):
		t.drop(p, false)
	case p.expired:
		actions.wakeAt(end)
	default:
		actions.wakeAt(p.deadline)
	}
}

// allowance returns how many records the pause and the rate limit let start.
func (t *Topic[P]) allowance(now time.Time, wanted int) int {
	switch {
	case t.paused:
		return 0
	case t.limit != nil:
		return min(wanted, int(t.limit.TokensAt(now)))
	}
	return wanted
}

// canStart reports whether p has a record that waits only for its turn, and not
// for room in a stamp.
func (t *Topic[P]) canStart(p *Partition[P]) bool {
	r := p.ready.first()
	return r != nil && !p.draining && p.fits(r, t.config.StampBytes)
}

func (t *Topic[P]) start(now time.Time, r *Record[P]) {
	r.state, r.tried, r.began = Running, now, t.breaker.moment
	if t.limit != nil {
		t.limit.AllowN(now, 1)
	}
}

// wakeForAdmission sets the time at which records that are held back only by
// the clock may start.
func (t *Topic[P]) wakeForAdmission(now time.Time, actions *Actions[P]) {
	if t.ready == 0 || t.paused {
		return
	}
	if t.breaker.open && t.breaker.probeAt.After(now) {
		actions.wakeAt(t.breaker.probeAt)
	}
	if t.limit != nil {
		if missing := 1 - t.limit.TokensAt(now); missing > 0 {
			actions.wakeAt(now.Add(time.Duration(missing/t.config.Rate*float64(time.Second)) + time.Microsecond))
		}
	}
}

func (t *Topic[P]) startCalls(now time.Time, actions *Actions[P]) {
	// Calls that cannot be committed would only be repeated after a crash.
	if t.ready == 0 || t.pace.failures > 0 || t.finished > t.config.Workers+t.config.BatchRecords {
		return
	}
	room := t.allowance(now, t.config.Workers-len(t.calls))
	call := func(r *Record[P]) {
		t.breaker.tick()
		t.start(now, r)
		r.owner.reserve(r, t.config.StampBytes)
		r.slot, t.calls = int32(len(t.calls)), append(t.calls, r)
		r.owner.calls++
		actions.Calls = append(actions.Calls, r)
	}
	if t.breaker.open {
		if room > 0 {
			if probe := t.takeProbe(now); probe != nil {
				call(probe)
			}
		}
		return
	}
	for idle := 0; len(actions.Calls) < room && idle < len(t.partitions); idle++ {
		t.callCursor = (t.callCursor + 1) % len(t.partitions)
		p := t.partitions[t.callCursor]
		if t.canStart(p) {
			call(t.takeReady(p, 0))
			idle = -1
		}
	}
}

// Returned reports the end of a call. failure is nil if it succeeded.
func (t *Topic[P]) Returned(now time.Time, r *Record[P], failure *Failure) {
	t.deactivate(r)
	last := len(t.calls) - 1
	t.calls[r.slot], t.calls[last].slot = t.calls[last], r.slot
	t.calls = slices.Delete(t.calls, last, last+1)
	r.owner.calls--
	end := t.breaker.tick()
	switch {
	case r.owner.dropped:
	case failure == nil:
		r.called, r.ended = true, end
		t.makeFinished(r)
	default:
		t.judge(now, []failed[P]{{r, failure}}, period{})
	}
}

// Unstuck reports that the handler of an Abandoned item has returned at last.
func (t *Topic[P]) Unstuck(now time.Time, r *Record[P], failure *Failure) {
	t.deactivate(r)
	t.breaker.tick()
	switch {
	case r.owner.dropped:
	case r.previous != nil:
		r.state = Queued
	case r.dead:
		t.makeFinished(r)
	default:
		t.judge(now, []failed[P]{{r, failure}}, period{})
	}
}

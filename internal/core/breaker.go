package core

import (
	"slices"
	"time"
)

const (
	// ProbeEvery is how often an open breaker lets one record through.
	ProbeEvery = time.Second
	// A topic counts as succeeding for this long after a success.
	successWindow = time.Second
	// At this doubt a record's failures are taken for its own. Without that,
	// bad records that retry together would hold the breaker open for ever.
	provenDoubt = 2
)

// period is when an attempt began and ended, in the breaker's moments.
type period struct{ began, ended uint64 }

func (p period) latest(q period) period { return period{max(p.began, q.began), max(p.ended, q.ended)} }

// breaker pauses a topic whose records all fail.
type breaker[P any] struct {
	open     bool
	openedAt time.Time
	cause    error
	probeAt  time.Time

	// moment orders events, many of which share one reading of the clock.
	// opened and recovered are when the breaker last opened, and when a probe
	// last closed it.
	moment, opened, recovered uint64
	// succeeded holds the latest beginning and the latest end of any success.
	succeeded   period
	lastSuccess time.Time
	// run holds the records that have failed since the last success, and
	// distinct counts those among them that are not known to be bad.
	run      []*Record[P]
	distinct int
	// pruneAt is the length at which the run sheds its done records.
	pruneAt int
	// ignored counts the failures that join no run.
	ignored int
}

func (b *breaker[P]) tick() uint64 {
	b.moment++
	return b.moment
}

// Breaker reports whether the breaker is open, since when, and why. A topic with
// no records has nothing to probe with, and nothing to raise an alert for.
func (t *Topic[P]) Breaker() (open bool, since time.Time, cause error) {
	open = t.breaker.open && slices.ContainsFunc(t.partitions, func(p *Partition[P]) bool { return p.pending > 0 })
	return open, t.breaker.openedAt, t.breaker.cause
}

func (r *Record[P]) isProvenBad() bool { return r.doubt >= provenDoubt }

func (t *Topic[P]) joinRun(r *Record[P]) {
	b := &t.breaker
	if r.inRun || t.config.BreakAfter == 0 {
		return
	}
	if len(b.run) >= b.pruneAt {
		b.run = slices.DeleteFunc(b.run, func(member *Record[P]) bool { return member.state == Done })
		b.pruneAt = 2*len(b.run) + 16
	}
	r.inRun, r.counted = true, !r.isProvenBad()
	b.run = append(b.run, r)
	if r.counted {
		b.distinct++
	}
}

// forget takes the undone records of p out of the run, or each would count
// again when the partition comes back.
func (b *breaker[P]) forget(p *Partition[P]) {
	b.run = slices.DeleteFunc(b.run, func(r *Record[P]) bool {
		if r.owner == p && r.state != Done && r.counted {
			b.distinct--
		}
		return r.owner == p
	})
}

func (b *breaker[P]) noteSuccess(now time.Time, succeeded period) {
	b.succeeded, b.lastSuccess = b.succeeded.latest(succeeded), now
	if b.open && succeeded.began > b.opened {
		b.recovered = b.moment
	}
	for _, r := range b.run {
		r.inRun = false
	}
	b.run, b.distinct, b.open, b.cause = nil, 0, false, nil
}

// succeededSince leaves out a success that began or ended before the failed
// attempt did: it may be from before an outage, and shows nothing.
func (b *breaker[P]) succeededSince(failed period) bool {
	return b.succeeded.began >= failed.began && b.succeeded.ended >= failed.ended
}

// weigh notes that r has failed, and reports whether others have succeeded
// since its last failure.
func (b *breaker[P]) weigh(r *Record[P]) (othersSucceeded bool) {
	last := r.lastFailed
	r.lastFailed, r.ignoredBefore = period{r.began, b.moment}, b.ignored
	if r.failures == 0 || !b.succeededSince(last) {
		return false
	}
	r.spentInRun = 0
	// The success that ends an outage says less about the records that failed
	// during it than a success beside them does.
	if b.recovered >= last.ended {
		r.doubt++
	} else {
		r.doubt += provenDoubt
	}
	return true
}

func (t *Topic[P]) considerOpening(now time.Time, failures []failed[P]) {
	b := &t.breaker
	if t.config.BreakAfter == 0 {
		return
	}
	succeeding := !b.lastSuccess.IsZero() && now.Sub(b.lastSuccess) < successWindow
	for _, f := range failures {
		if !f.record.inRun {
			continue
		}
		down := f.failure.Kind == Unavailable || f.failure.Kind == Unreachable
		if b.open || b.distinct >= t.config.BreakAfter || down && !succeeding {
			t.openBreaker(now, f.failure.Err)
		}
	}
}

func (t *Topic[P]) openBreaker(now time.Time, cause error) {
	b := &t.breaker
	b.cause = cause
	if b.open {
		return
	}
	b.open, b.opened, b.openedAt, b.probeAt = true, b.moment, now, now.Add(ProbeEvery)
	t.recallRun()
	for _, r := range b.run {
		r.attempts -= r.spentInRun
		r.spentInRun = 0
	}
	t.reprieve()
}

// reprieve takes back the dead letters of the run that no batch has picked up.
func (t *Topic[P]) reprieve() {
	for _, p := range t.partitions {
		finished := p.finished
		p.finished = nil
		for _, r := range finished {
			if r.dead && r.inRun && r.failure.Kind != Permanent {
				r.dead = false
				t.finished--
				p.release(r)
				t.makeReady(r)
			} else {
				p.finished = append(p.finished, r)
			}
		}
	}
}

// takeProbe returns the ready record that has gone longest without a try, or
// nil if no probe is due. Among equals it draws lots: bad records come in
// stretches, and walking one at a probe a second could take hours.
func (t *Topic[P]) takeProbe(now time.Time) *Record[P] {
	if now.Before(t.breaker.probeAt) {
		return nil
	}
	var probe *Record[P]
	var index, equals int
	for _, p := range t.partitions {
		if p.draining || p.inBatch && t.config.Workers == 0 {
			continue
		}
		for i, r := range p.ready.records {
			if probe != nil && r.tried.After(probe.tried) || !p.fits(r, t.config.StampBytes) {
				continue
			}
			if probe == nil || r.tried.Before(probe.tried) {
				equals = 0
			}
			if equals++; t.random.IntN(equals) == 0 {
				probe, index = r, i
			}
		}
	}
	if probe == nil {
		return nil
	}
	t.breaker.probeAt = now.Add(ProbeEvery)
	return t.takeReady(probe.owner, index)
}

package core

import "time"

const (
	// ProbeEvery is how often an open breaker lets one record through.
	ProbeEvery = time.Second
	// A topic counts as succeeding for this long after a success.
	successWindow = time.Second
	// At this doubt a record's failures are taken for its own. Without that,
	// bad records that retry together would hold the breaker open for ever.
	provenDoubt = 2
)

// breaker pauses a topic whose records all fail.
type breaker[P any] struct {
	open     bool
	openedAt time.Time
	cause    error
	probeAt  time.Time

	successes   uint64
	lastSuccess time.Time
	// run holds the records that have failed since the last success, and
	// distinct counts those among them that are not known to be bad.
	run      []*Record[P]
	distinct int
	// pruneAt is the length at which the run sheds its done records.
	pruneAt int
}

// Breaker reports whether the breaker is open, since when, and why.
func (t *Topic[P]) Breaker() (open bool, since time.Time, cause error) {
	return t.breaker.open, t.breaker.openedAt, t.breaker.cause
}

func (t *Topic[P]) joinRun(r *Record[P]) {
	b := &t.breaker
	if r.inRun || t.config.BreakAfter == 0 {
		return
	}
	if len(b.run) >= b.pruneAt {
		var live []*Record[P]
		for _, member := range b.run {
			if member.state != Done && !member.owner.dropped {
				live = append(live, member)
			}
		}
		b.run, b.pruneAt = live, 2*len(live)+16
	}
	r.inRun = true
	b.run = append(b.run, r)
	if r.doubt < provenDoubt {
		b.distinct++
	}
}

func (t *Topic[P]) noteSuccess(now time.Time) {
	b := &t.breaker
	b.successes++
	b.lastSuccess = now
	for _, r := range b.run {
		r.inRun, r.spentInRun = false, 0
		// The success that ends an outage says less about the records that
		// failed during it than a success beside them does.
		if b.open {
			r.doubt++
		} else {
			r.doubt += provenDoubt
		}
	}
	b.run, b.distinct, b.open, b.cause = nil, 0, false, nil
}

func (t *Topic[P]) considerOpening(now time.Time, failures []failed[P]) {
	b := &t.breaker
	if t.config.BreakAfter == 0 {
		return
	}
	succeeding := b.successes > 0 && now.Sub(b.lastSuccess) < successWindow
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
	b.open, b.openedAt, b.probeAt = true, now, now.Add(ProbeEvery)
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
				t.makeReady(r)
			} else {
				p.finished = append(p.finished, r)
			}
		}
	}
}

// takeProbe returns the ready record that has gone longest without a try, or
// nil if no probe is due.
func (t *Topic[P]) takeProbe(now time.Time) *Record[P] {
	if now.Before(t.breaker.probeAt) {
		return nil
	}
	var probe *Record[P]
	var index int
	for _, p := range t.partitions {
		if p.draining || p.inBatch && t.config.Workers == 0 {
			continue
		}
		for i, r := range p.ready.records {
			if (probe == nil || r.tried.Before(probe.tried)) && p.fits(r, t.config.StampBytes) {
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

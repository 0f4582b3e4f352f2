package sched

import (
	"time"

	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/record"
)

// stray is a handler that still runs though its batch or its tenure is over. No
// second copy of its record starts beside it.
type stray struct {
	record *record.Record
	// waiter is the lane, of any tenure, that the record is now the first of.
	waiter *lane
	since  time.Time
	// abandoned says that the handler has ignored the end of its context.
	abandoned bool
}

// position names a record across tenures.
type position struct {
	partition int32
	id        record.ID
}

func (t *Topic) strayOf(p *Partition, id record.ID) *stray {
	if len(t.strays) == 0 {
		return nil
	}
	return t.strays[position{p.ID, id}]
}

func (t *Topic) addStray(p *Partition, r *record.Record, since time.Time) *stray {
	s := t.strayOf(p, r.ID)
	if s == nil {
		s = &stray{record: r, since: since}
		t.strays[position{p.ID, r.ID}] = s
	}
	return s
}

// strand makes strays of the handlers that run for a partition as it is dropped.
func (t *Topic) strand(p *Partition) {
	for _, s := range t.strays {
		if s.waiter != nil && s.waiter.partition == p {
			s.waiter = nil
		}
	}
	for _, l := range t.calls {
		if l.partition == p {
			t.addStray(p, l.first().Record, l.tried)
		}
	}
	if p.plan == nil {
		return
	}
	for _, item := range p.plan.Items {
		// The continuations of a call run in the plan that saves it.
		if item.partition == p && item.Step != DeadLetter {
			t.addStray(p, item.Record, p.plan.started)
		}
	}
}

// strayReturned lets the record's lane go on. The failure counts only if that lane
// is of the tenure that the handler ran in.
func (t *Topic) strayReturned(now time.Time, ranIn *Partition, id record.ID, failure *policy.Failure) {
	s := t.strayOf(ranIn, id)
	if s == nil {
		return
	}
	delete(t.strays, position{ranIn.ID, id})
	switch l := s.waiter; {
	case l == nil:
	case l.partition != ranIn || l.step == DeadLetter:
		t.resume(l)
	default:
		l.company = alone
		t.judge(now, []failed{{l, failure}}, policy.Period{})
	}
}

// Unstuck reports that the code of an Abandoned item has returned at last.
func (t *Topic) Unstuck(now time.Time, item Item, failure *policy.Failure) {
	t.breaker.Tick()
	t.strayReturned(now, item.partition, item.Record.ID, failure)
}

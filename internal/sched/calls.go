package sched

import (
	"time"

	"github.com/pawl/pawl/internal/exec"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/record"
)

// Call is an attempt at an outside call.
type Call struct {
	Partition *Partition
	Record    *record.Record
	// Attempt counts from 1.
	Attempt int

	lane *lane
}

func (t *Topic) startCalls(now time.Time, actions *Actions) {
	// Calls that cannot be committed would only be repeated after a crash.
	if t.config.Mode != Calls || t.Outage() || t.finished > t.config.Workers+t.config.BatchRecords {
		return
	}
	room := t.allowance(now, t.config.Workers-len(t.calls))
	if room > 0 && t.breaker.IsOpen() {
		if probe := t.takeProbe(now); probe != nil {
			t.startCall(now, probe, actions)
		}
		return
	}
	for len(actions.Calls) < room {
		p := t.startable.next()
		if p == nil {
			return
		}
		if p.canStart() {
			t.startCall(now, p.ready.pop(), actions)
			t.startable.add(p)
		}
	}
}

func (t *Topic) startCall(now time.Time, l *lane, actions *Actions) {
	p := l.partition
	t.moment = t.breaker.Tick()
	t.start(now, l, Calling)
	p.stamp.reserve(l, p.base)
	l.slot, t.calls = int32(len(t.calls)), append(t.calls, l)
	p.calls++
	t.changed.add(p)
	actions.Calls = append(actions.Calls, Call{Partition: p, Record: l.first().Record, Attempt: l.attempts() + 1, lane: l})
}

// Returned reports the end of a call. failure is nil if it succeeded, and made is
// then what the call leaves to commit.
func (t *Topic) Returned(now time.Time, c Call, made *exec.Call, failure *policy.Failure) {
	l, p, last := c.lane, c.Partition, len(t.calls)-1
	t.calls[l.slot], t.calls[last].slot = t.calls[last], l.slot
	t.calls[last], t.calls = nil, t.calls[:last]
	p.calls--
	t.changed.add(p)
	end := t.breaker.Tick()
	switch {
	case p.phase == Dropped:
		t.strayReturned(now, p, c.Record.ID, nil)
	case failure == nil:
		l.step, l.call, l.period.Ended = Save, made, end
		t.resume(l)
	default:
		t.judge(now, []failed{{l, failure}}, policy.Period{})
	}
}

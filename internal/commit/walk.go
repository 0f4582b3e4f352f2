package commit

import (
	"slices"

	"github.com/pawl/pawl/internal/exec"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/sched"
)

// entry is an item in a transaction.
type entry struct {
	// message is nil once a handler has had it, since that may have changed its value.
	message *exec.Message
	// claim is the inbox key, and claimed says that this item has used it up.
	claim   string
	claimed bool
	// unit is the latest run that began at this item. It is kept over a rollback, to
	// be sent again, but counts only while placed.
	unit   *unit
	placed bool
	// stamped says that the item has written the transaction's time.
	stamped bool
}

// decodeAll decodes before a connection is taken.
func (t *transaction) decodeAll() {
	messages := make([]exec.Message, t.end)
	for i := 0; i < t.end && t.alive(); i++ {
		item, e := &t.items[i], &t.entries[i]
		switch n := &t.notes[i]; {
		case n.failure != nil && !n.onData:
		case item.Step == sched.Save && !item.Call.Duplicate:
			e.claim = item.Call.Message.Claim
		case item.Step != sched.Handle:
		case i > 0 && t.now > sched.BatchTime:
			t.cut(i)
		case t.decode(i, &messages[i]):
			e.claim = e.message.Claim
		}
	}
}

// decode gives the item a message, or else a failure.
func (t *transaction) decode(i int, m *exec.Message) bool {
	t.watch(t.runner.Timeout, t.batch.indexes[i:i+1])
	*m = exec.Message{Record: t.items[i].Record, Attempt: t.items[i].Attempts + 1}
	err := t.runner.RunDecoder(t.ctx, m)
	if err == nil {
		t.entries[i].message = m
	} else if t.alive() {
		t.fail(i, t.classify(err, policy.Decoding))
	}
	return err == nil
}

// unitAt returns the unit that is placed at an item, or nil.
func (t *transaction) unitAt(i int) *unit {
	if e := &t.entries[i]; e.placed {
		return e.unit
	}
	return nil
}

// prepare runs the handlers of as many items as one round trip may carry, and
// returns the index after the last.
func (t *transaction) prepare() int {
	i, units := t.next, 0
	// waiting is the first unit that needs its results, and behind counts from it.
	waiting, behind := -1, 0
	for t.alive() && i < t.end {
		if waiting >= 0 && (behind >= t.window() || t.notes[i].inOrder || t.deciding && t.items[i].Follows >= waiting) {
			break
		}
		// What follows a failure in its round trip is sent in vain.
		if waiting < 0 && t.spacing > 0 && units >= 2*t.spacing {
			break
		}
		if i == t.walked {
			moves := t.moves
			t.walk()
			if t.moves != moves {
				// The handler has used the database, or has failed.
				i, units, waiting, behind = t.next, 0, -1, 0
			}
			continue
		}
		u := t.unitAt(i)
		if u == nil {
			i++
			continue
		}
		if waiting < 0 && !u.isComplete() {
			waiting = i
		}
		if waiting >= 0 {
			behind++
		}
		i, units = u.to, units+1
		// The next handler could not have the native transaction before this unit is done.
		if t.native > 0 && !u.writes.IsQuiet() {
			break
		}
		// A unit that has the database must be examined before others follow it, and
		// a suspect is likely to fail.
		if u.native || t.notes[u.from].suspect && len(u.unsent()) > 0 || !u.isComplete() && (u.isTouched() || t.notes[u.from].inOrder) {
			break
		}
	}
	return min(i, t.end)
}

// walk moves over the next items, and runs their handler unless its last run can be
// sent again.
func (t *transaction) walk() {
	from := t.walked
	if from > 0 && from == t.reached && t.now > t.deadline {
		t.cut(from)
		return
	}
	var members []int
	if t.admit(from) {
		members = t.batch.indexes[from : from+1 : from+1]
	}
	t.walked++
	for members != nil && t.runner.ApplyBatch != nil && !t.singles && t.walked < t.end && !t.notes[t.walked].startsSlice {
		if t.admit(t.walked) {
			members = append(members, t.walked)
		}
		t.walked++
	}
	t.reached = max(t.reached, t.walked)
	if e := &t.entries[from]; e.unit != nil && slices.Equal(e.unit.members, members) && !e.unit.writes.IsTorn() {
		e.placed, e.unit.to = true, t.walked
	} else if len(members) > 0 {
		t.start(from, members)
	}
}

// admit gives the item its outcome, and reports whether it has anything to run.
func (t *transaction) admit(i int) bool {
	item, e, n, outcome := &t.items[i], &t.entries[i], &t.notes[i], &t.outcomes[i]
	switch {
	case item.Follows >= 0 && !t.outcomes[item.Follows].IsDone():
	case item.Step == sched.DeadLetter:
		outcome.Fate = sched.Succeeded
	case n.failure != nil:
		*outcome = sched.Outcome{Fate: sched.Failed, Failure: n.failure, Costly: n.costly}
	case item.Step == sched.Save && item.Call.Duplicate, e.claim != "" && !t.fresh[e.claim]:
		// Whoever holds the key has committed it, or is an earlier item.
		outcome.Fate = sched.Duplicate
	default:
		if e.claim != "" {
			delete(t.fresh, e.claim)
			e.claimed = true
		}
		outcome.Fate = sched.Succeeded
		return true
	}
	return false
}

// walkBack takes back the outcomes from the given item on. The database must hold
// nothing of those items.
func (t *transaction) walkBack(to int) {
	for i := to; i < t.walked; i++ {
		e := &t.entries[i]
		if e.claimed {
			t.fresh[e.claim] = true
		}
		if u := t.unitAt(i); u != nil && u.native {
			t.drop(u)
		} else if u != nil {
			u.sent, u.ended, u.began = 0, false, 0
		}
		e.claimed, e.placed, t.outcomes[i] = false, false, sched.Outcome{}
	}
	t.walked, t.next = min(t.walked, to), min(t.next, to)
}

// cutAt is cut for items that may have been walked, but not sent.
func (t *transaction) cutAt(item int) {
	t.walkBack(item)
	t.cut(item)
}

package check

import (
	"errors"
	"fmt"
)

// violations keeps the first of its kind and counts the rest.
type violations struct {
	first string
	count int
}

func (v *violations) add(format string, args ...any) {
	if v.count++; v.count == 1 {
		v.first = fmt.Sprintf(format, args...)
	}
}

func (v violations) as(guarantee string) error {
	if v.count == 0 {
		return nil
	}
	return fmt.Errorf("%s: %s (%d in all)", guarantee, v.first, v.count)
}

// find reports the produced records that are wrong in the way that what says.
func (l *Ledger) find(guarantee, what string, wrong func(entry) bool) error {
	var found violations
	for id, e := range l.records {
		if e.flags&produced != 0 && wrong(e) {
			found.add("record %d of key %q %s", id, l.keys[e.key].name, what)
		}
	}
	return found.as(guarantee)
}

// NothingLost is G1: every record was applied or dead-lettered, and nothing was
// seen that had not been produced. With no store, report a call's first success
// as Applied.
func (l *Ledger) NothingLost() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return errors.Join(l.strangers.as("G1"), l.find("G1", "was neither applied nor dead-lettered",
		func(e entry) bool { return e.applied == 0 && e.flags&(dead|excused) == 0 }))
}

// AppliedOnce is G2: no record has two effects, or an effect and a dead letter.
func (l *Ledger) AppliedOnce() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return errors.Join(
		l.find("G2", "was applied more than once", func(e entry) bool { return e.applied > 1 }),
		l.find("G2", "was both applied and dead-lettered", func(e entry) bool { return e.applied > 0 && e.flags&dead != 0 }))
}

// InOrder is G3 for effects: those of a key were committed in offset order.
func (l *Ledger) InOrder() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.effectOrder.as("G3")
}

// CalledInOrder is G3 for calls: a key repeats at most its last call. It does
// not hold where an owner is frozen and wakes, since an abandoned call may come late.
func (l *Ledger) CalledInOrder() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.callOrder.as("G3")
}

// OnlyHeldUp is G4: whatever is unfinished belongs to one of the keys
// whose handlers are stuck.
func (l *Ledger) OnlyHeldUp(stuckKeys ...string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	stuck := map[uint32]bool{}
	for _, name := range stuckKeys {
		if index, known := l.keyIndex[name]; known {
			stuck[index] = true
		}
	}
	return l.find("G4", "is held up though its key is not stuck",
		func(e entry) bool { return e.applied == 0 && e.flags&(dead|excused) == 0 && !stuck[e.key] })
}

// PublishedIfCommitted is G5, for a handler that publishes one record for each
// that it applies: it arrived if and only if the effect did, first in the order
// of its key, and always under one ID.
func (l *Ledger) PublishedIfCommitted() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return errors.Join(l.publishOrder.as("G5"), l.messageIDs.as("G5"),
		l.find("G5", "was applied but not published", func(e entry) bool { return e.applied > 0 && e.messageID == 0 }),
		l.find("G5", "was published but not applied", func(e entry) bool { return e.applied == 0 && e.messageID != 0 }))
}

// CalledWithOneKey is G6: every record that was not set aside was called, and
// always with the same idempotency key.
func (l *Ledger) CalledWithOneKey() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return errors.Join(l.callKeys.as("G6"),
		l.find("G6", "was never called", func(e entry) bool { return e.calls == 0 && e.flags&(dead|excused) == 0 }))
}

// MemoryBounded is G7.
func MemoryBounded(peakBytes, limitBytes int64) error {
	if peakBytes > limitBytes {
		return fmt.Errorf("G7: memory peaked at %d bytes, over the bound of %d", peakBytes, limitBytes)
	}
	return nil
}

// OnlyBadDeadLettered is G8. That work resumed after the outage is NothingLost.
func (l *Ledger) OnlyBadDeadLettered() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.find("G8", "is good but was dead-lettered", func(e entry) bool { return e.flags&(dead|bad|excused) == dead })
}

// ExactlyOnce joins what holds for every consumer with a store: G1, G2, G3 for
// effects, and G8.
func (l *Ledger) ExactlyOnce() error {
	return errors.Join(l.NothingLost(), l.AppliedOnce(), l.InOrder(), l.OnlyBadDeadLettered())
}

// Calls returns how often the record was called, up to 255.
func (l *Ledger) Calls(id int) (calls int) {
	l.observe(id, func(e *entry, _ *key) { calls = int(e.calls) })
	return calls
}

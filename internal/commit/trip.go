package commit

import (
	"slices"

	"github.com/pawl/pawl/internal/exec"
	"github.com/pawl/pawl/internal/store"
)

// trip is one round trip.
type trip struct {
	// legs has an element for each statement.
	legs []leg
	// units are those that the trip brings up to date, and to is the item after them.
	units []*unit
	to    int
	// ended lists the units whose record it ends.
	ended []*unit
	// savepoints holds those that it sets, by the index of their statements.
	savepoints []tripSavepoint
	// trusted counts the statements that are sure to be in the true order. It is
	// -1 while that is all of them.
	trusted int
	// checks says that a result must be the same as an earlier one, and observed that
	// the user's code learns of one.
	checks, observed bool
	// advance is the write of progress, if the trip closes the transaction.
	advance *store.Statement
}

// leg is a statement in a trip.
type leg struct {
	exec.Reading
	// own is set for a statement of pawl's.
	own *store.Statement
	// unit is whose failure an error would be, or nil.
	unit *unit
}

type tripSavepoint struct {
	statement int
	savepoint *savepoint
}

func (t *transaction) newTrip(statements int) *trip {
	return &trip{legs: make([]leg, 0, statements), trusted: -1}
}

func (p *trip) addOwn(u *unit, statements ...*store.Statement) {
	for _, s := range statements {
		p.legs = append(p.legs, leg{own: s, unit: u})
	}
}

// addUnsent adds what the unit has queued since it was last sent.
func (t *transaction) addUnsent(p *trip, u *unit) {
	for i, s := range u.unsent() {
		p.checks, p.observed = p.checks || s.IsSeen(), p.observed || s.IsObserved()
		p.legs = append(p.legs, leg{unit: u})
		l := &p.legs[len(p.legs)-1]
		l.Reading = s.Send(u)
		l.Barrier = slices.Contains(u.barriers, u.sent+i)
	}
}

// build returns the next round trip, for the walked items before stop. If final, the
// trip may close the transaction. It returns nil if it has had to move the cursors instead.
func (t *transaction) build(stop int, final bool) *trip {
	t.watch(t.sendTime(), nil)
	p := t.newTrip(stop - t.next + 8)
	if t.undoFirst {
		// The role or search path of a unit that ran ahead holds until this has run.
		rollback := store.RollbackToSavepoint()
		rollback.Barrier = t.changesNames
		p.addOwn(nil, rollback)
	}
	b := builder{transaction: t, trip: p, held: t.held, last: t.savepoint}
	moves := t.moves
	for p.to = t.next; p.to < min(stop, t.end, t.walked); {
		u := t.unitAt(p.to)
		if u == nil {
			p.to++
			continue
		}
		if !b.add(u, min(stop, t.end)) {
			break
		}
		p.units, p.to = append(p.units, u), u.to
	}
	if !t.alive() || t.moves != moves {
		return nil
	}
	if final && p.to >= t.end && b.waiting == nil && !p.observed {
		t.addClosing(p, b.held.footprint)
	}
	return p
}

// builder adds units to a trip.
type builder struct {
	*transaction
	trip *trip
	// held and last are the holdings and the savepoint as they will be by then.
	held holdings
	last *savepoint
	// waiting is the latest unit that needs its results to go on. Whatever is added
	// after it runs ahead.
	waiting *unit
}

// add reports false if the unit must wait for a later trip or transaction.
func (b *builder) add(u *unit, stop int) bool {
	if !u.isTouched() && !u.borrowing && len(u.writes.Statements) == 0 {
		u.before = b.held
		return true
	}
	if !b.examine(u) {
		return false
	}
	if u.isTouched() {
		b.held = u.before
	}
	if b.waiting != nil && (b.waiting.isIrreversible() || b.notes[u.from].suspect) {
		// Nothing runs ahead of the first, and the second needs its savepoint.
		return false
	}
	if b.trip.observed && (u.isIrreversible() || u.isCall() && !u.writes.CanForget()) {
		// An earlier result may yet lead to a rollback, which would not undo all of this.
		return false
	}
	if u.needsSplitting() {
		b.singles, b.keepSingles = true, b.keepSingles || u.isTouched()
		b.runAgain(u)
		return false
	}
	if b.putOffIfCrowded(u, b.held) {
		return false
	}
	if u.footprint.Has(store.Lasts) {
		b.cutAt(u.to)
	}
	if !u.isTouched() && !b.begin(u, !u.isComplete() && !u.isIrreversible() && u.to < stop) {
		return false
	}
	b.endWaiting()
	b.addUnsent(b.trip, u)
	b.held = u.before.with(u)
	if !u.isComplete() {
		b.waiting = u
	} else if u.needsEnding() {
		b.trip.addOwn(u, b.ending(u)...)
		b.trip.ended = append(b.trip.ended, u)
	}
	return true
}

// endWaiting ends the record of the unit before, which may well turn out complete.
func (b *builder) endWaiting() {
	p, u := b.trip, b.waiting
	if u == nil {
		return
	}
	if p.trusted < 0 {
		p.trusted = len(p.legs)
	}
	if u.needsEnding() && !slices.Contains(p.ended, u) {
		p.addOwn(u, b.ending(u)...)
		p.ended = append(p.ended, u)
	}
}

// begin adds what goes before a unit's first statement. leads says that other units
// will run ahead of its continuations.
func (b *builder) begin(u *unit, leads bool) bool {
	p, last := b.trip, b.last
	isFresh := last != nil && last.held.units == b.held.units
	needed := leads || b.notes[u.from].suspect || b.held.unrepeatable || last == nil && (u.writes.HasSeen() || u.borrowing && b.held.units > 0)
	due := b.spacing > 0 && len(b.items) > 1 && b.held.slots < maxSlots && (last == nil || u.from-last.item >= b.spacing)
	wanted := (needed || due) && !isFresh && b.waiting == nil
	switch {
	case wanted && p.checks:
		// A result that differs needs the savepoint that there is.
		return false
	case wanted && b.held.slots >= maxSlots:
		b.cutAt(u.from)
		return false
	}
	if b.held.units > 0 && !b.held.hurried {
		// From here on, a wait for a lock keeps other records' locks held.
		b.endWaiting()
		p.addOwn(nil, b.tx.Sharing.Hurry()...)
		b.held.hurried = true
	}
	if wanted {
		if last != nil {
			p.addOwn(nil, store.ReleaseSavepoint())
		}
		b.held.slots++
		b.held.unrepeatable = false
		b.last = &savepoint{item: u.from, held: b.held}
		p.savepoints = append(p.savepoints, tripSavepoint{len(p.legs), b.last})
		p.addOwn(nil, store.Savepoint())
	}
	u.before = b.held
	return true
}

package commit

import (
	"github.com/pawl/pawl/internal/store"
)

// holdings is what units have left in a transaction, apart from rows.
type holdings struct {
	// units counts those that have used the database.
	units     int
	footprint store.Footprint
	// slots counts subtransactions, and units with advisory locks.
	slots           int
	hurried, native bool
	// unrepeatable says that a unit since the savepoint has given different results
	// when it was sent again, as a generated ID does.
	unrepeatable bool
}

// with returns the holdings after a unit that uses the database.
func (h holdings) with(u *unit) holdings {
	h.units++
	// A record's settings end with it, unless it is the last.
	h.footprint = store.Footprint{Traits: h.footprint.Traits | u.footprint.Traits, Settings: u.footprint.Settings}
	h.native = h.native || u.native
	h.unrepeatable = h.unrepeatable || u.t.notes[u.from].inOrder
	if u.footprint.Has(store.TakesSlot | store.SetsSavepoint) {
		h.slots++
	}
	return h
}

// admits reports whether statements with the footprint would run as they do in a
// transaction of their own.
func (h holdings) admits(f store.Footprint) bool {
	switch left := h.footprint; {
	case left.Has(store.StampsTime) && f.Has(store.OrdersByTime),
		left.Has(store.DefersChecks) && f.Has(store.ChecksAtOnce),
		left.Has(store.SetsSavepoint) && f.Has(store.UsesSavepoint) && !f.Has(store.SetsSavepoint),
		h.slots >= maxSlots && f.Has(store.TakesSlot|store.SetsSavepoint):
		return false
	}
	return true
}

// isIrreversible reports whether a rollback might leave something of the unit's.
func (u *unit) isIrreversible() bool { return u.footprint.Has(store.Lasts | store.SurvivesRollback) }

// needsSplitting reports whether the unit is a slice whose records should each end by
// themselves. Statements that serve a whole slice at once mean what they say, so
// that is only so if the handler seems to go through its records one by one.
func (u *unit) needsSplitting() bool {
	f := u.footprint
	sensitive := u.isIrreversible() || len(f.Settings) > 0 || f.Has(store.DefersChecks|store.TakesSlot|store.UniqueByTime) ||
		f.Has(store.StampsTime) && f.Has(store.OrdersByTime)
	if len(u.members) == 1 || !sensitive {
		return false
	}
	texts := map[string]bool{}
	for _, s := range u.writes.Statements {
		texts[s.SQL] = true
	}
	sent := len(u.writes.Statements) + u.nativeSent
	return sent >= len(u.members) || sent > len(texts)+u.nativeTexts
}

// needsEnding reports whether a COMMIT would check or end anything of the unit's.
func (u *unit) needsEnding() bool {
	return !u.ended && (u.footprint.Has(store.DefersChecks|store.Lasts) || len(u.footprint.Settings) > 0)
}

func (t *transaction) ending(u *unit) []*store.Statement {
	if u.footprint.Has(store.Lasts) {
		check, _ := t.tx.Sharing.Reclaim(u.footprint)
		return check
	}
	return t.tx.Sharing.EndRecord(u.footprint)
}

// examine adds the unit's new statements to its footprint. If it cannot, the
// transaction is lost.
func (t *transaction) examine(u *unit) bool {
	add := func(sql string) store.Footprint {
		footprint, err := t.tx.Sharing.Footprint(t.ctx, t.tx.Conn, sql)
		if err != nil && t.lost == nil {
			// A handler that has left the connection busy is the likely cause.
			t.lost = &fault{err: err, suspects: u.members}
		}
		u.footprint = u.footprint.With(footprint)
		t.changesNames = t.changesNames || footprint.Has(store.ChangesNames)
		return footprint
	}
	for ; len(u.unexamined) > 0 && t.lost == nil; u.unexamined = u.unexamined[1:] {
		add(u.unexamined[0])
	}
	for ; u.examined < len(u.writes.Statements) && t.lost == nil; u.examined++ {
		if add(u.writes.Statements[u.examined].SQL).Has(store.ChangesNames) {
			u.barriers = append(u.barriers, u.examined)
		}
	}
	return t.lost == nil
}

// mayHaveCollided reports whether a unit's failure may come from the time that it
// shares with earlier ones.
func (u *unit) mayHaveCollided() bool {
	return u.footprint.Has(store.UniqueByTime) && u.before.footprint.Has(store.StampsTime)
}

// putOffIfCrowded ends the transaction before the unit, or before the first of its
// records that cannot share it, and reports whether it did.
func (t *transaction) putOffIfCrowded(u *unit, held holdings) bool {
	from := t.firstRestamped(u)
	t.onePerKey = t.onePerKey || from >= 0
	if !held.admits(u.footprint) {
		from = u.from
	}
	if from < 0 {
		return false
	}
	t.cut(from)
	if u.isPlaced() && (u.isTouched() || !u.isCall()) {
		t.runAgain(u)
	}
	t.walkBack(u.from)
	return true
}

// firstRestamped returns the first of the unit's items that would write the same
// time as an earlier record of its key, or -1. History is read in that order.
func (t *transaction) firstRestamped(u *unit) int {
	if !u.footprint.Has(store.StampsTime) {
		return -1
	}
	for _, i := range u.members {
		for earlier := t.items[i].Follows; earlier >= 0; earlier = t.items[earlier].Follows {
			if t.entries[earlier].stamped {
				return i
			}
		}
		t.entries[i].stamped = true
	}
	return -1
}

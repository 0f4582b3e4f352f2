package commit

import (
	"context"

	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/store"
)

// position is where the database stands, and where it can go back to.
type position struct {
	// held is what the settled units have left.
	held holdings
	// savepoint is nil if there is none.
	savepoint *savepoint
	// ranAhead says that the database holds statements of units that come after the
	// one whose code runs. undoFirst says that the next round trip takes them back.
	ranAhead, undoFirst bool
	// changesNames says that some unit has changed what names refer to.
	changesNames bool
	// moves counts the times that the cursors were moved under running code.
	moves int
}

// savepoint stands before an item.
type savepoint struct {
	item int
	held holdings
}

// rewindLater goes back to the savepoint with the next round trip.
func (t *transaction) rewindLater() {
	t.walkBack(t.savepoint.item)
	t.held, t.ranAhead, t.undoFirst = t.savepoint.held, false, true
	t.guessing.Store(false)
	t.moves++
}

// undo takes a unit out of the database, together with all since the savepoint.
// If it cannot, the transaction must be given up.
func (t *transaction) undo(u *unit) bool {
	touched := u.isTouched()
	t.drop(u)
	if !touched {
		t.walkBack(u.from)
		return true
	}
	if t.savepoint == nil || t.savepoint.item > u.from {
		return false
	}
	t.rewindLater()
	// It goes alone, since PostgreSQL prepares nothing else after an error.
	t.undoFirst = false
	t.watch(store.OperationTime+sendSlack, nil)
	ctx, cancel := context.WithTimeout(t.ctx, store.OperationTime)
	defer cancel()
	_, err := t.tx.Run(ctx, []*store.Statement{store.RollbackToSavepoint()}, false)
	return err == nil
}

// runAgain undoes a unit that is not at fault, so that it runs afresh.
func (t *transaction) runAgain(u *unit) {
	t.changedAt(u.from)
	if !t.undo(u) {
		t.lost = &fault{err: errRunAgain, suspects: u.members, unproven: true}
	}
}

// failUnit undoes a unit that has failed on true results.
func (t *transaction) failUnit(u *unit, err error) {
	f := &fault{
		err: err, suspects: u.members, together: true, untouched: !u.isTouched(), slow: t.watchdog.Now() > t.deadline,
		// A continuation that has not run may have been meant for an earlier record.
		nameable: !u.native || u.writes.IsComplete(),
	}
	if u.dropped == nil {
		u.dropped = err
	}
	if !f.untouched && u.mayHaveCollided() {
		t.cut(u.from)
		t.runAgain(u)
		return
	}
	if t.batch.store.Classify(err) == store.Stale || !t.undo(u) {
		t.lost = f
		return
	}
	// Native statements are examined only after they have run, and may have failed
	// for the very reason that they must not share a transaction.
	if u.native && (!t.examine(u) || t.putOffIfCrowded(u, u.before)) {
		return
	}
	if u.native && u.mayHaveCollided() {
		t.cut(u.from)
		return
	}
	failure := t.classify(err, policy.Handling)
	u.writes.EndSpan(failure.Err)
	next := t.blame(f, failure)
	if f.slow || !f.untouched && (failure.Kind == policy.Contended || failure.Kind == policy.Unavailable) {
		// Others may be waiting for this transaction's locks, so it commits what it has.
		t.cut(next)
	}
	t.contended = t.contended || failure.Kind == policy.Contended
}

// classify stops the handler's clock first: redacting a long error takes time,
// which is pawl's.
func (t *transaction) classify(err error, situation policy.Situation) *policy.Failure {
	t.watch(store.OperationTime, nil)
	return t.runner.Classify(err, situation)
}

package commit

import (
	"time"

	"github.com/pawl/pawl/internal/sched"
)

// maxGuessRounds is how deep continuations are followed out of order.
const maxGuessRounds = 8

// decide runs the continuations that a trip has made due, and settles each unit that
// needs no more statements. While no continuation queues any, the trip was in the
// true order even if it ran ahead.
func (t *transaction) decide(p *trip) {
	ranAhead, start := p.trusted >= 0, t.watchdog.Now()
	for i, u := range p.units {
		if !u.writes.IsComplete() {
			if ranAhead && t.putOffIfLate(u, start) {
				t.rewindLater()
				return
			}
			t.ranAhead = ranAhead && i < len(p.units)-1
			moves := t.moves
			err := t.runContinuations(u)
			behind := t.ranAhead
			t.ranAhead = false
			if !t.conclude(u, err) || t.moves != moves {
				return
			}
			if len(u.unsent()) > 0 && behind {
				t.deciding = true
				t.guess(p.units[i:])
				return
			}
			if len(u.unsent()) > 0 || u.needsEnding() {
				t.next = u.from
				return
			}
		}
		t.settle(u, ranAhead)
	}
	t.next = max(t.next, p.to)
	t.deciding = t.deciding && !ranAhead
}

// putOffIfLate ends the transaction before the unit if the continuations since start
// have used up a batch's time, and reports whether it did. Each has a limit of its own,
// so those of one trip could otherwise hold its locks for hundreds of limits.
func (t *transaction) putOffIfLate(u *unit, start time.Duration) bool {
	late := t.now-start > sched.BatchTime
	if late {
		t.cut(u.from)
	}
	return late
}

func (t *transaction) settle(u *unit, ranAhead bool) {
	if u.isTouched() {
		t.held = u.before.with(u)
	}
	if u.continued {
		t.accepted(ranAhead || u.guessed)
	}
	t.next = u.to
}

// guess lets the units' continuations run on results that are out of order, since
// the first unit has queued more. The next trip then has all of their statements.
func (t *transaction) guess(units []*unit) {
	// A call cannot be made again to undo what its continuations have done.
	if units[0].isCall() {
		t.guessedWrong(len(units))
		// The others' continuations have yet to run, so the deadline may put them off.
		t.reached = units[0].to
	} else {
		t.ranAhead = true
		t.guessing.Store(true)
		for round := 1; len(units) > 0; round++ {
			var goOn bool
			if units, goOn = t.guessRound(units, round); !goOn {
				return
			}
		}
	}
	t.rewindLater()
}

// guessRound returns the units that need another round. It reports false if the
// transaction is no longer ahead.
func (t *transaction) guessRound(units []*unit, round int) (waiting []*unit, ahead bool) {
	p := t.newTrip(len(units))
	p.trusted = 0
	start := t.watchdog.Now()
	for _, u := range units {
		if t.putOffIfLate(u, start) {
			return nil, true
		}
		moves := t.moves
		u.guessed = true
		err := t.runContinuations(u)
		switch {
		case !t.alive():
			return nil, false
		case t.moves != moves:
			// It has asked for the native transaction, and must run again in order.
			return nil, false
		case err != nil || u.isReordered():
			t.notes[u.from].inOrder = true
			t.drop(u)
			t.dropGuesses(u.to)
			return nil, true
		case u.isComplete():
			continue
		case !t.examine(u):
			return nil, false
		case round == maxGuessRounds || u.isIrreversible():
			t.notes[u.from].inOrder = true
			t.dropGuesses(u.to)
			return nil, true
		}
		t.addUnsent(p, u)
		p.units = append(p.units, u)
	}
	return p.units, t.send(p)
}

// rejectGuess undoes a unit that saw other results, or met an error, out of order.
// It runs again in order.
func (t *transaction) rejectGuess(u *unit, window int) {
	t.notes[u.from].inOrder = true
	t.guessedWrong(window)
	t.dropGuesses(u.to)
	t.runAgain(u)
}

// dropGuesses drops the units from the given item on whose continuations have run
// ahead. The check would catch a wrong one, but at the price of a rollback each.
func (t *transaction) dropGuesses(from int) {
	for i := from; i < t.walked; i++ {
		if u := t.unitAt(i); u != nil && u.guessed {
			t.drop(u)
		}
	}
}

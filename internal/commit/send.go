package commit

import (
	"errors"
	"time"

	"github.com/pawl/pawl/internal/exec"
	"github.com/pawl/pawl/internal/store"
)

// send makes the round trip. It reports whether every statement has run and given
// what its unit's code may already have seen. If not, it has moved the cursors back
// or lost the transaction.
func (t *transaction) send(p *trip) bool {
	if len(p.legs) == 0 {
		t.markSent(p)
		return true
	}
	statements := make([]*store.Statement, len(p.legs))
	for i := range p.legs {
		statements[i] = p.legs[i].statement()
	}
	t.trips++
	t.watch(t.sendTime(), nil)
	failed, returned := store.Unknown, false
	err := exec.Protect(func() (err error) {
		failed, err = t.tx.Run(t.ctx, statements, t.exact)
		returned = true
		return err
	})
	if t.ctx.Err() != nil || err != nil && failed == store.Unknown {
		t.loseTrip(p, failed, errors.Join(err, t.ctx.Err()), !returned)
		return false
	}

	ran := len(p.legs)
	if errors.Is(err, store.ErrNotPrepared) {
		// Only what stands before a barrier has been sent.
		for ran = failed; ran > 0 && !statements[ran-1].Barrier; {
			ran--
		}
	} else if err != nil {
		ran = failed
	}
	for _, s := range p.savepoints {
		if s.statement < ran {
			t.savepoint = s.savepoint
		}
	}
	t.markSent(p)
	// Readers have had the rows of every statement that ran, also after a bad one.
	bad := -1
	for i := range p.legs[:ran] {
		if !p.legs[i].Accept() && bad < 0 {
			bad = i
		}
	}
	if bad >= 0 {
		if l := &p.legs[bad]; l.Err() != nil {
			t.failLeg(p, bad, l.Err())
		} else {
			t.rejectGuess(l.unit, len(p.units))
		}
		return false
	}
	if err != nil && p.restsOnGuess(ran, failed) && !t.batch.store.Classify(err).IsPassing() {
		t.rejectGuess(p.legs[failed].unit, len(p.units))
		return false
	}
	if err != nil {
		t.failLeg(p, failed, err)
		return false
	}
	if p.advance != nil {
		t.close(p.advance)
	}
	return t.lost == nil
}

func (l *leg) statement() *store.Statement {
	if l.own != nil {
		return l.own
	}
	return &l.Statement
}

func (t *transaction) markSent(p *trip) {
	t.undoFirst = false
	for _, u := range p.units {
		u.sent = len(u.writes.Statements)
	}
	for _, u := range p.ended {
		u.ended = true
	}
}

func (p *trip) isTrusted(statement int) bool { return p.trusted < 0 || statement < p.trusted }

// restsOnGuess reports whether a statement that could not be prepared may have been
// queued because of a result that the trip has not got to check.
func (p *trip) restsOnGuess(ran, failed int) bool {
	u := p.legs[failed].unit
	return ran < failed && u != nil && u.guessed
}

// failLeg deals with the error of one statement.
func (t *transaction) failLeg(p *trip, statement int, err error) {
	u := p.legs[statement].unit
	switch {
	case u == nil && len(p.units) > 0 && p.units[len(p.units)-1].footprint.Has(store.Lasts):
		// It may have left the transaction unfit for pawl's statements.
		t.lost = &fault{err: err, suspects: p.units[len(p.units)-1].members}
	case u == nil:
		t.loseOwn(err, t.succeeded())
	// Waiting for the lock a second time would show nothing new.
	case p.isTrusted(statement) || t.batch.store.Classify(err).IsPassing():
		t.failUnit(u, err)
	default:
		t.rejectGuess(u, len(p.units))
	}
}

// loseTrip gives the transaction up over a trip that did not come back whole.
func (t *transaction) loseTrip(p *trip, waitedFor int, err error, driverPanicked bool) {
	t.lost = &fault{err: err, driverPanicked: driverPanicked, slow: t.watchdog.Now() > t.deadline}
	// Otherwise the statements before it have used the time up.
	if waitedFor != store.Unknown {
		l := &p.legs[waitedFor]
		if began := l.statement().Began; l.unit != nil && !began.IsZero() && time.Since(began) >= t.runner.Timeout {
			t.lost.suspects, t.lost.unproven = l.unit.members, !p.isTrusted(waitedFor)
			return
		}
	}
	var last *unit
	for i := range p.legs {
		if u := p.legs[i].unit; u != nil && u != last {
			t.lost.suspects, last = append(t.lost.suspects, u.members...), u
		}
	}
	// Halving must come down to statements that are in order.
	t.lost.unlocated, t.lost.unproven = !driverPanicked, p.trusted == 0 && t.exact
}

// Read implements exec.Guard.
func (u *unit) Read(read func() error) error {
	if !u.t.watchdog.Enter(u.members) {
		return errRunAgain
	}
	err := exec.Protect(read)
	// This is not deferred, so that a reader which ends its goroutine stays named.
	u.t.watchdog.Enter(nil)
	return err
}

package commit

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/pawl/pawl/internal/exec"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/sched"
	"github.com/pawl/pawl/internal/store"
)

// unitsAtOnce is how many units are allocated together.
const unitsAtOnce = 64

var (
	errRunAgain = errors.New("the transaction was rolled back, and the record runs again")
	// Like a throttled call, it is made again and spends nothing.
	errCallAgain = &policy.Marked{Kind: policy.Throttled, Err: errors.New("the rows that Each has read were rolled back, so the call is made again")}
)

// unit is one run of the handler: for a record, for an ApplyBatch slice, or that of
// a call which has returned.
type unit struct {
	t *transaction
	// The unit spans the items from from up to to, and members are those that it ran.
	from, to int
	members  []int
	writes   *exec.Writes
	own      exec.Writes

	// sent counts the statements that the database holds. ended says that those
	// which end the record have followed.
	sent  int
	ended bool
	// before is what the transaction held when the unit came to it.
	before holdings
	// footprint is that of the first examined statements, and of the native ones
	// apart from unexamined.
	footprint  store.Footprint
	examined   int
	unexamined []string
	// barriers lists the statements that change what names refer to.
	barriers []int
	// continued says that a continuation has run, and began is when the first one did
	// since the unit was placed.
	continued bool
	began     time.Duration
	// guessed says that its continuations have run on results that were out of order.
	guessed bool

	// running is true while the unit's code runs, and borrowing while that waits
	// for the native transaction.
	running, borrowing bool
	// native says that the database holds statements which cannot be sent again.
	native bool
	// nativeSent counts those statements, and nativeTexts about how many of them differ.
	nativeSent, nativeTexts int
	loan                    *loan
	// dropped is why the unit no longer counts.
	dropped error
}

// loan is the native transaction in the hands of a unit's code.
type loan struct {
	store.Loan
	handle any
	finish func() error
}

func (u *unit) isComplete() bool { return !u.running && u.writes.IsComplete() }
func (u *unit) isTouched() bool  { return u.sent > 0 || u.native }
func (u *unit) isCall() bool     { return u.writes != &u.own }
func (u *unit) isPlaced() bool   { return u.t.unitAt(u.from) == u }

func (u *unit) unsent() []*exec.Statement { return u.writes.Statements[u.sent:] }

// start makes a unit of the items that have just been walked.
func (t *transaction) start(from int, members []int) {
	if len(t.spare) == 0 {
		t.spare = make([]unit, min(unitsAtOnce, t.end-from))
	}
	u := &t.spare[0]
	t.spare = t.spare[1:]
	u.t, u.from, u.to, u.members, u.writes = t, from, t.walked, members, &u.own
	if call := t.items[from].Call; call != nil {
		u.writes = &call.Writes
		if u.writes.IsTorn() && !u.writes.Reset() {
			t.fail(from, t.classify(errCallAgain, policy.Handling))
			t.walkBack(from)
			return
		}
		t.entries[from].unit, t.entries[from].placed = u, true
		return
	}

	var one [1]*exec.Message
	messages := one[:0]
	for _, i := range members {
		e := &t.entries[i]
		if e.message == nil && !t.decode(i, new(exec.Message)) {
			t.walkBack(from)
			return
		}
		messages, e.message = append(messages, e.message), nil
	}
	t.entries[from].unit, t.entries[from].placed = u, true
	t.conclude(u, t.handle(u, messages))
}

func (t *transaction) handle(u *unit, messages []*exec.Message) error {
	w := u.writes
	ctx := w.Init(t.ctx, t.runner, &t.encoder, u, messages...)
	if t.runner.Tracer != nil {
		t.traced = append(t.traced, u)
	}
	t.watch(t.runner.Timeout, u.members)
	start := t.now
	u.running = true
	var err error
	if t.runner.Apply != nil {
		err = w.Run(func() error { return t.runner.Apply(ctx, w, messages[0]) })
	} else {
		all := append([]*exec.Message(nil), messages...)
		err = w.Run(func() error { return t.runner.ApplyBatch(ctx, w, all) })
	}
	u.running = false
	t.now = t.watchdog.Now()
	t.runner.HandlerTime.Time(t.now - start)
	return err
}

// runContinuations runs those that have their results, until one fails.
func (t *transaction) runContinuations(u *unit) (err error) {
	for err == nil && t.alive() && u.dropped == nil && !u.isReordered() && u.writes.IsDue() {
		t.watch(t.runner.Timeout, u.members)
		u.began, u.continued = cmp.Or(u.began, t.now), true
		// Each has a limit of its own, but a chain of them might never end.
		if t.now-u.began > sched.BatchTime+t.runner.Timeout+t.sendTime() {
			return fmt.Errorf("its continuations did not finish: %w", policy.TimeLimit(t.runner.Timeout))
		}
		u.running = true
		err = u.writes.Continue()
		u.running = false
	}
	return err
}

// isReordered reports whether the records of a slice have got in each other's way.
func (u *unit) isReordered() bool { return len(u.members) > 1 && u.writes.Reordered }

// conclude deals with what the unit's code has returned, after true results. It
// reports whether the unit goes on.
func (t *transaction) conclude(u *unit, err error) bool {
	switch {
	case !t.alive(), u.dropped != nil:
	case u.isReordered():
		t.singles, t.keepSingles = true, true
		t.runAgain(u)
	case err != nil:
		t.failUnit(u, err)
	default:
		return true
	}
	return false
}

// Lend implements exec.Lender.
func (u *unit) Lend() (any, error) {
	t := u.t
	defer t.watchdog.Suspend()()
	t.catchUp(u)
	switch {
	case t.lost != nil:
		return nil, fmt.Errorf("a queued statement of the batch has failed: %w", t.lost.err)
	case t.ctx.Err() != nil:
		return nil, t.ctx.Err()
	case u.dropped != nil:
		return nil, u.dropped
	}
	if u.loan == nil {
		l := &loan{Loan: store.Loan{Rules: t.batch.store}}
		var err error
		if l.handle, l.finish, err = t.tx.Native(t.ctx, &l.Loan); err != nil {
			return nil, err
		}
		u.loan, u.native = l, true
	}
	return u.loan.handle, nil
}

// catchUp makes the database hold every earlier unit whole, and then what u has
// queued, and nothing else. It drops u if that would mean running another unit's
// code, which could wait for a mutex that u's code holds.
func (t *transaction) catchUp(u *unit) {
	if !t.alive() || u.dropped != nil {
		return
	}
	t.moves++
	t.native = habitBatches
	if t.ranAhead {
		t.dropGuesses(t.next)
		t.rewindLater()
	}
	u.borrowing = true
	defer func() { u.borrowing = false }()
	for u.isPlaced() && t.isQuietBefore(u) {
		trip := t.build(u.to, false)
		if trip == nil || !t.send(trip) {
			break
		}
		for _, sent := range trip.units {
			if sent == u {
				t.next = u.from
				return
			}
			t.settle(sent, false)
		}
	}
	t.drop(u)
	t.walkBack(u.from)
}

// isQuietBefore reports whether the units before u can be sent without running any
// of their code.
func (t *transaction) isQuietBefore(u *unit) bool {
	for i := t.next; i < u.from; i++ {
		if earlier := t.unitAt(i); earlier != nil && !earlier.writes.IsQuiet() {
			return false
		}
	}
	return true
}

// Reclaim implements exec.Lender.
func (u *unit) Reclaim(err error) error {
	l := u.loan
	if l == nil {
		return err
	}
	u.loan = nil
	unusable := l.finish()
	texts := l.Statements()
	u.unexamined, u.nativeTexts, u.nativeSent = append(u.unexamined, texts...), u.nativeTexts+len(texts), u.nativeSent+l.Count()
	// Whatever a handler made of a deadlock, the deadlock is the cause.
	if err == nil || unusable != nil && u.t.batch.store.Classify(unusable).IsPassing() {
		return unusable
	}
	return err
}

// drop discards a unit, so that its items run afresh when they are walked again.
func (t *transaction) drop(u *unit) {
	if u.dropped == nil {
		u.dropped = errRunAgain
	}
	// Code that is still running must not reach the database any more.
	_ = u.Reclaim(nil)
	if e := &t.entries[u.from]; e.unit == u {
		e.unit, e.placed = nil, false
	}
}

package commit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/pawl/pawl/internal/exec"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/sched"
	"github.com/pawl/pawl/internal/store"
)

const (
	settleWait = 200 * time.Millisecond
	// maxRepeats is how often a batch starts over with nothing learned. Each
	// connection of the pool may have a stale statement of its own.
	maxRepeats = 32
)

// SQL commits to a store.
type SQL struct {
	Runner      *exec.Runner
	DeadLetters DeadLetters
	InboxKeep   time.Duration
	// Delayed is told why the outcome of a commit cannot be learned yet.
	Delayed func(context.Context, error)

	mu     sync.Mutex
	habits habits
}

// batch is the work on one plan. It outlives a transaction that is lost.
type batch struct {
	*SQL
	store  *store.Store
	plan   *sched.Plan
	fences []store.Fence
	// indexes counts from 0, so that a list of neighbouring items needs no memory.
	indexes []int
	findings
	// exact asks the store to say which statement fails.
	exact   bool
	repeats int
	// blamed is the item that was found to have lost the latest transaction, or 0.
	blamed int
	report Report
}

// Commit implements Committer. After a lost transaction it goes on with fewer
// items, and commits even with none: that write of its own is what shows that a
// failure was the record's and not the database's.
func (s *SQL) Commit(ctx context.Context, plan *sched.Plan) Report {
	b := s.newBatch(plan)
	for again := true; again; {
		t := b.newTransaction(ctx)
		f := b.try(ctx, t)
		t.cancel()
		var failure *policy.Failure
		if f != nil {
			failure = s.Runner.Classify(f.err, f.situation)
		}
		t.endSpans(f, failure)
		again = f != nil && b.recover(ctx, f, failure)
	}
	s.learn(b)
	return b.finish()
}

func (s *SQL) newBatch(plan *sched.Plan) *batch {
	n := len(plan.Items)
	b := &batch{SQL: s, store: s.Runner.Store, plan: plan, indexes: make([]int, n)}
	b.report.Outcomes = make([]sched.Outcome, n)
	b.findings = findings{notes: make([]note, n), end: n, approach: s.approach(n)}
	b.exact = b.spacing > 0
	for i := range plan.Items {
		b.indexes[i] = i
		if plan.Items[i].Failure != nil && plan.Items[i].Step != sched.DeadLetter {
			b.notes[i].suspect, b.exact = true, true
		}
	}
	for _, part := range plan.Parts {
		b.fences = append(b.fences, store.Fence{Partition: part.Partition.ID, Token: part.Token})
	}
	return b
}

func (b *batch) finish() Report {
	r := b.report
	r.CutShort, r.Contended, r.OnePerKey = b.end < len(b.plan.Items), b.contended, b.onePerKey
	for i, stuck := range r.Stuck {
		if !r.Committed {
			// The code may only be waiting for a database that hangs.
			r.Stuck[i].Failure = blameless(stuck.Failure)
		}
	}
	return r
}

// try runs one transaction. It returns nil if the batch is over.
func (b *batch) try(ctx context.Context, t *transaction) *fault {
	if f := t.supervise(t.decodeAll); f != nil {
		return f
	}
	tx, err := b.store.Begin(ctx, b.Runner.Topic, b.fences, b.Runner.Timeout, b.plan.LockWait)
	if errors.Is(err, store.ErrFenced) {
		verdict, readErr := b.store.ReadTokens(ctx, b.Runner.Topic, b.fences, store.NewToken())
		b.report.Fenced, b.report.Err = verdict.Fenced, readErr
		return nil
	}
	if err != nil {
		return &fault{err: err}
	}
	t.tx = tx
	if f := t.supervise(t.execute); f != nil {
		rollBack(ctx, tx, f)
		return f
	}
	return b.commit(ctx, t)
}

// rollBack ends a transaction, and notes in the fault if its connection was lost.
func rollBack(ctx context.Context, tx *store.Tx, f *fault) {
	if f.stuck != nil || f.driverPanicked {
		tx.Discard()
	} else if tx.Rollback(ctx) {
		return
	}
	// A time limit breaks the connection itself, but it also ends the wait for a
	// database that hangs.
	answered := tx.Free(ctx)
	if !f.driverPanicked && (!answered || !errors.Is(f.err, policy.ErrTimeLimit)) {
		f.situation = policy.Disconnected
	}
}

func (b *batch) commit(ctx context.Context, t *transaction) *fault {
	start := time.Now()
	alive, err := t.tx.Commit(ctx)
	b.report.CommitTime = time.Since(start)

	verdict := store.Verdict{Committed: true}
	if err != nil {
		verdict = b.settle(ctx, t.tx.Token)
	}
	b.report.Committed, b.report.Token, b.report.Fenced = verdict.Committed, t.tx.Token, verdict.Fenced
	switch {
	case verdict.Committed:
		copy(b.report.Outcomes, t.outcomes[:t.end])
		b.report.Hooks, b.report.Published, b.report.RoundTrips = t.hooks, t.published, t.paidRoundTrips()
		return nil
	case len(verdict.Fenced) > 0:
		b.report.DroppedHooks = len(t.hooks)
		return nil
	}
	f := &fault{err: fmt.Errorf("committing: %w", err), suspects: t.succeeded()}
	if !alive {
		f.situation = policy.Disconnected
	}
	return f
}

// settle asks until the database answers or the partitions are given up. Only a
// takeover can then tell where they stand, so they count as fenced.
func (b *batch) settle(ctx context.Context, token int64) (unknown store.Verdict) {
	for {
		verdict, err := b.store.Settle(ctx, b.Runner.Topic, b.fences, token)
		if err == nil {
			return verdict
		}
		b.Delayed(ctx, fmt.Errorf("finding out whether a commit went through: %w", err))
		if !store.Sleep(ctx, settleWait) {
			break
		}
	}
	for _, fence := range b.fences {
		unknown.Fenced = append(unknown.Fenced, fence.Partition)
	}
	return unknown
}

// fault is why a unit has failed, or a transaction was lost.
type fault struct {
	err       error
	situation policy.Situation
	// suspects holds the items of which one is the cause. It is empty if the cause
	// is none of theirs.
	suspects []int
	// together says that the suspects are one ApplyBatch slice, and nameable that
	// its handler's word on which of them failed can be taken.
	together, nameable bool
	// untouched says that nothing of theirs had reached the database, and slow
	// that the transaction had run past its time.
	untouched, slow bool
	// unlocated says that an exact transaction could name fewer suspects.
	unlocated bool
	// unproven says that it came about on data that was out of order.
	unproven bool
	// driverPanicked says that an argument's method panicked inside the driver.
	driverPanicked bool
	// stuck is closed when code that was left behind returns.
	stuck <-chan struct{}
}

// recover decides how the next transaction differs, and reports whether there is one.
// Its items are a prefix of the plan, which never holds a record without the
// earlier ones of its key.
func (b *batch) recover(ctx context.Context, f *fault, failure *policy.Failure) bool {
	b.contended = b.contended || b.store.Classify(f.err) == store.Conflict && len(f.suspects) > 0
	switch {
	case f.stuck != nil && len(f.suspects) > 0:
		if len(f.suspects) > 1 || f.unproven {
			failure = blameless(failure)
		}
		b.abandon(f.suspects, f.stuck, failure)
	case ctx.Err() != nil:
	case (f.unproven || b.store.Classify(f.err) == store.Stale) && b.repeats < maxRepeats:
		b.repeats++
		b.inOrder = b.inOrder || f.unproven
	case f.unlocated && !b.exact && len(f.suspects) > 0:
		b.exact = true
	case len(f.suspects) == 1 && f.suspects[0] > 0 && f.suspects[0] == b.blamed:
		// An earlier item has changed and withdrawn the blame, and may do so for ever.
		b.cut(b.blamed)
	case len(f.suspects) > 0:
		b.cut(b.blame(f, failure))
		if b.notes[b.end-1].failure != nil {
			b.blamed = b.end - 1
		}
	}
	if ctx.Err() != nil || len(f.suspects) == 0 {
		b.report.Err = errors.Join(ctx.Err(), failure.Err)
		return false
	}
	return true
}

// abandon leaves stuck code its records.
func (b *batch) abandon(items []int, returned <-chan struct{}, failure *policy.Failure) {
	stuck := Stuck{Returned: returned, Failure: failure}
	for _, i := range items {
		b.report.Outcomes[i].Fate = sched.Abandoned
		stuck.Items = append(stuck.Items, b.plan.Items[i])
	}
	b.report.Stuck = append(b.report.Stuck, stuck)
	b.cut(slices.Min(items))
}

// blameless returns the failure as one that spends no attempt.
func blameless(failure *policy.Failure) *policy.Failure {
	return &policy.Failure{Kind: policy.Contended, Err: failure.Err}
}

package runner

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pawl/pawl/internal/core"
	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/store"
)

const settleWait = 200 * time.Millisecond

// Report is how a batch ended.
type Report struct {
	core.Result
	// Err is why the batch did not commit, unless it was fenced.
	Err error
	// Hooks are due if the batch committed. If its outcome could not be
	// learned, they are dropped and counted in DroppedHooks.
	Hooks        []Hook
	DroppedHooks int
	Published    bool
	// CommitTime is how long the database took over the last COMMIT.
	CommitTime time.Duration
	Stuck      []Stuck
}

// Stuck is a handler that has ignored the end of its context.
type Stuck struct {
	Records []*Record
	// Returned is closed when it returns, and Failure is then its records'.
	Returned <-chan struct{}
	Failure  *core.Failure
}

// batchRun is the attempts that one batch takes.
type batchRun struct {
	*Runner
	ctx     context.Context
	batch   *Batch
	topicID progress.TopicID
	fences  []store.Fence
	report  Report
	// exact asks the store to say which statement fails.
	exact bool
	// todo is how many items, from the first, the next attempt takes. A prefix
	// never holds a record without the earlier ones of its key.
	todo int
}

// RunBatch commits as much of the batch as it can. After a rollback it goes on
// with fewer items, and commits even with none: that write of its own is what
// shows that a failure was the record's and not the database's.
func (r *Runner) RunBatch(ctx context.Context, batch *Batch, topicID progress.TopicID) Report {
	b := &batchRun{Runner: r, ctx: ctx, batch: batch, topicID: topicID, todo: len(batch.Items)}
	for _, part := range batch.Parts {
		b.fences = append(b.fences, store.Fence{Partition: part.Partition.ID, Token: part.Token})
	}
	for {
		a := newAttempt(b)
		fault := b.try(a)
		a.cancel()
		if fault == nil {
			return b.report
		}
		if fault.stuck != nil {
			b.abandon(fault)
		}
		if fault.own || b.todo == 0 || ctx.Err() != nil {
			b.report.Err = errors.Join(ctx.Err(), fault.failure.Err)
			return b.report
		}
		b.narrow(fault)
	}
}

// fault is why an attempt did not commit.
type fault struct {
	failure *core.Failure
	// guilty holds the indexes of the items to blame, if they are known.
	guilty []int
	// own says that pawl's own statement failed, which is no record's fault.
	own bool
	// inStatement says that an exact attempt could tell whose fault it is.
	inStatement bool
	// driverPanicked says that an argument's method panicked inside the driver.
	driverPanicked bool
	// stuck is closed when a handler that was left behind returns.
	stuck <-chan struct{}
}

func (b *batchRun) ownFault(err error) *fault {
	failure := b.classify(err)
	// Waiting for another transaction's inbox key is not an outage.
	return &fault{failure: failure, own: failure.Kind != core.Contended}
}

// try makes one attempt. It returns nil if the batch is over.
func (b *batchRun) try(a *attempt) *fault {
	if fault := a.supervise(a.decodeAll); fault != nil {
		return fault
	}
	tx, err := b.Store.Begin(b.ctx, b.Topic, b.fences, b.Timeout, b.Timeout)
	if errors.Is(err, store.ErrFenced) {
		verdict, lookErr := b.Store.Look(b.ctx, b.Topic, b.fences, store.NewToken())
		b.report.Fenced, b.report.Err = verdict.Fenced, lookErr
		return nil
	}
	if err != nil {
		return &fault{failure: b.classify(err), own: true}
	}
	a.tx = tx

	if fault := a.supervise(a.execute); fault != nil {
		b.rollBack(tx, fault)
		return fault
	}
	return b.commit(a)
}

func (b *batchRun) rollBack(tx *store.Tx, f *fault) {
	if f.stuck != nil || f.driverPanicked {
		tx.Discard()
	} else if tx.Rollback(b.ctx) {
		return
	}
	// A time limit or a bad argument breaks the connection itself, but a time
	// limit also ends the wait for a database that hangs.
	badArgument := f.driverPanicked || b.Store.Classify(f.failure.Err) == store.BadArgument
	if answered := tx.Free(b.ctx); !badArgument && (!answered || !errors.Is(f.failure.Err, ErrTimeLimit)) {
		f.connectionBroke()
	}
}

// connectionBroke withdraws the blame: whatever a handler made of the error,
// the likely cause is the network.
func (f *fault) connectionBroke() {
	if f.failure.Kind != core.Contended {
		f.failure.Kind = core.Interrupted
	}
}

func (b *batchRun) commit(a *attempt) *fault {
	a.writeOutcomes(b.batch.Items)
	start := time.Now()
	alive, err := a.tx.Commit(b.ctx)
	b.report.CommitTime = time.Since(start)

	verdict := store.Verdict{Committed: true}
	if err != nil {
		var settleErr error
		verdict, settleErr = b.settle(a.tx.Token)
		if settleErr != nil {
			// Only a takeover can tell now where these partitions stand.
			for _, fence := range b.fences {
				verdict.Fenced = append(verdict.Fenced, fence.Partition)
			}
		}
	}
	b.report.Committed, b.report.Token, b.report.Fenced = verdict.Committed, a.tx.Token, verdict.Fenced
	switch {
	case verdict.Committed:
		b.report.Hooks, b.report.Published = a.hooks, a.enqueued
		b.report.Native = a.native
		return nil
	case len(verdict.Fenced) > 0:
		b.report.DroppedHooks = len(a.hooks)
		return nil
	}
	for i := range b.todo {
		b.batch.Items[i].Outcome = core.PutOff
	}
	// A COMMIT that the server refuses is a deferred constraint's doing.
	fault := &fault{failure: b.classify(fmt.Errorf("committing: %w", err))}
	if !alive {
		fault.connectionBroke()
	}
	return fault
}

// settle asks until the database answers or the partitions are given up.
func (b *batchRun) settle(token int64) (store.Verdict, error) {
	for {
		verdict, err := b.Store.Settle(b.ctx, b.Topic, b.fences, token)
		if err == nil {
			return verdict, nil
		}
		if b.ctx.Err() == nil {
			b.Unsettled(fmt.Errorf("finding out whether a commit went through: %w", err))
		}
		if !store.Sleep(b.ctx, settleWait) {
			return store.Verdict{}, err
		}
	}
}

// narrow chooses the items of the next attempt: those before the guilty one,
// which are known to work, or else the first half. The others are put off, so a
// batch full of bad records costs a few rollbacks and not one for each.
func (b *batchRun) narrow(f *fault) {
	b.report.RolledBack = true
	b.report.Deadlocked = b.report.Deadlocked || f.failure.Kind == core.Contended
	if len(f.guilty) == 0 && b.todo == 1 {
		f.guilty = []int{0}
	}
	switch {
	case f.stuck != nil:
		b.todo = f.guilty[0]
	case len(f.guilty) == 1:
		// The records before it are known to work, and being exact is slow.
		b.todo, b.exact = f.guilty[0], false
		if item := &b.batch.Items[b.todo]; item.Step != core.DeadLetter {
			item.Outcome, item.Failure, item.Spoiled = core.Failed, f.failure, true
		}
	case f.inStatement && !b.exact:
		b.exact = true
	default:
		b.todo /= 2
	}
}

// abandon leaves a stuck handler its records.
func (b *batchRun) abandon(f *fault) {
	stuck := Stuck{Returned: f.stuck, Failure: f.failure}
	if len(f.guilty) > 1 {
		stuck.Failure = &core.Failure{Kind: core.Contended, Err: f.failure.Err}
	}
	for _, i := range f.guilty {
		b.batch.Items[i].Outcome = core.Abandoned
		stuck.Records = append(stuck.Records, b.batch.Items[i].Record)
	}
	b.report.Stuck = append(b.report.Stuck, stuck)
}

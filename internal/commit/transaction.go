package commit

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/internal/exec"
	"github.com/pawl/pawl/internal/outbox"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/sched"
	"github.com/pawl/pawl/internal/store"
)

// sendSlack lets a server that limits statements answer first, since it can say
// which one was slow.
const sendSlack = time.Second

// transaction is one try at a batch. Its users' code runs on a goroutine that may
// be left behind, so it changes nothing of the batch's.
//
// Two cursors move over the items: next <= walked. Those before next are settled:
// all of their statements have run, in order, and gave what their code saw. Those
// before walked have an outcome for now, and a unit if they need one.
type transaction struct {
	batch *batch
	findings
	runner *exec.Runner
	items  []sched.Item
	exact  bool

	ctx      context.Context
	cancel   context.CancelFunc
	watchdog *exec.Watchdog
	// now is the watchdog's latest reading. No new item starts after the deadline.
	now, deadline time.Duration
	tx            *store.Tx

	entries  []entry
	outcomes []sched.Outcome
	// fresh holds the claimed inbox keys that no record has used yet.
	fresh store.Keys
	// reached is the furthest that walked has been.
	next, walked, reached int
	spare                 []unit
	traced                []*unit
	encoder               outbox.Encoder

	position
	// guessing says that the code which runs has been given results out of order.
	guessing atomic.Bool
	trips    int
	// lost is set once the transaction cannot commit.
	lost *fault

	closing
}

func (b *batch) newTransaction(ctx context.Context) *transaction {
	t := &transaction{
		batch: b, findings: b.clone(), runner: b.Runner, items: b.plan.Items, exact: b.exact, watchdog: exec.NewWatchdog(),
		entries: make([]entry, b.end), outcomes: make([]sched.Outcome, len(b.plan.Items)), encoder: outbox.Encoder{Expected: b.end},
	}
	t.ctx, t.cancel = context.WithCancel(ctx)
	return t
}

func (t *transaction) alive() bool { return t.lost == nil && t.ctx.Err() == nil }

// watch starts a time limit for the items' code, or for pawl's own work.
func (t *transaction) watch(limit time.Duration, items []int) { t.now = t.watchdog.Watch(limit, items) }

func (t *transaction) sendTime() time.Duration {
	return store.StatementTime(t.runner.Timeout) + sendSlack
}

// supervise runs a phase of the transaction under the watchdog.
func (t *transaction) supervise(phase func()) *fault {
	t.watch(store.OperationTime+sendSlack, nil)
	items := len(t.entries)
	stop := t.watchdog.Supervise(t.ctx, t.cancel, min(t.runner.Timeout, time.Second), phase)
	if stop == nil || stop.Stuck == nil {
		t.batch.findings = t.clone()
	}
	if stop == nil {
		return t.lost
	}

	f := &fault{err: stop.Err, suspects: stop.Running, slow: stop.Err == nil, unproven: t.guessing.Load(), stuck: stop.Stuck}
	if f.err == nil {
		f.err = policy.TimeLimit(t.runner.Timeout)
	}
	switch {
	case t.tx == nil:
		f.err, f.situation = fmt.Errorf("decoding the value: %w", f.err), policy.Decoding
	case len(f.suspects) > 0 && f.stuck == nil && t.lost != nil && t.lost.unlocated:
		// A round trip has one limit, which need not end in the reader that used it up.
		f.suspects, f.unlocated, f.unproven = t.lost.suspects, true, t.lost.unproven
	case len(f.suspects) > 0:
	case f.stuck != nil:
		// The driver hangs in an argument's method, which could be any record's.
		f.suspects = t.batch.indexes[:items]
	case t.lost != nil:
		f.err = fmt.Errorf("its statements did not finish: %w", f.err)
		f.suspects, f.unlocated, f.unproven = t.lost.suspects, t.lost.unlocated, t.lost.unproven
	}
	return f
}

// execute does everything between the fence and COMMIT.
func (t *transaction) execute() {
	t.claim()
	t.watch(store.OperationTime, nil)
	t.deadline = t.now + sched.BatchTime
	for t.alive() && !t.closed {
		t.step()
	}
}

// step makes one round trip, and runs the continuations that it makes due.
func (t *transaction) step() {
	stop := t.prepare()
	if !t.alive() {
		return
	}
	if trip := t.build(stop, true); trip != nil && t.send(trip) {
		t.decide(trip)
	}
}

func (t *transaction) claim() {
	keys := store.Keys{}
	for i := range t.entries[:t.end] {
		if key := t.entries[i].claim; key != "" {
			keys[key] = true
		}
	}
	if len(keys) == 0 {
		return
	}
	var err error
	if t.fresh, err = t.tx.Claim(t.ctx, keys, t.batch.InboxKeep); err != nil {
		t.loseOwn(err, slices.DeleteFunc(slices.Clone(t.batch.indexes[:t.end]), func(i int) bool { return t.entries[i].claim == "" }))
		// A failure that rests on no data keeps its item's key out of the next claim.
		t.lost.untouched = true
	}
}

// loseOwn gives the transaction up over a statement of pawl's own. That is an outage,
// unless it met another transaction, which fewer of the given items might not.
func (t *transaction) loseOwn(err error, involved []int) {
	t.lost = &fault{err: err}
	if t.runner.Classify(err, policy.Handling).Kind == policy.Contended {
		t.lost.suspects = involved
	}
}

// succeeded returns the items whose writes the transaction holds.
func (t *transaction) succeeded() (items []int) {
	for i := range t.end {
		if t.outcomes[i].Fate == sched.Succeeded && t.items[i].Step != sched.DeadLetter {
			items = append(items, i)
		}
	}
	return items
}

func (t *transaction) paidRoundTrips() bool {
	return t.held.native || t.held.footprint.Has(store.Lasts) || t.trips > 2 && t.trips > t.held.units/2
}

// endSpans ends the traces of the handlers' runs. They last as long as the
// transaction, so that they show the failure of a statement that was only queued.
func (t *transaction) endSpans(f *fault, failure *policy.Failure) {
	end := func() {
		for _, u := range t.traced {
			if f != nil && slices.Equal(f.suspects, u.members) {
				u.writes.EndSpan(failure.Err)
			}
			u.writes.EndSpan(nil)
		}
	}
	if f == nil || f.stuck == nil {
		end()
		return
	}
	go func() {
		<-f.stuck
		end()
	}()
}

package runner

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/core"
	"github.com/pawl/pawl/internal/outbox"
	"github.com/pawl/pawl/internal/store"
)

// attempt is one transaction of a batch. Its users' code runs on a goroutine
// that may be left behind, so it works on copies of the items.
type attempt struct {
	effects
	watchdog
	run     *batchRun
	ctx     context.Context
	cancel  context.CancelFunc
	entries []entry
	items   []Item
	tx      *store.Tx
	exact   bool
	// native says that a handler has taken the driver's transaction.
	native bool
	// enqueued says that the transaction adds to the outbox.
	enqueued bool

	// fresh holds the claimed inbox keys that no record has used yet.
	fresh store.Keys
	// due holds the statements that have run, and whose continuations have not.
	due   []*Queued
	spans []span
	// doomed is the first fault; the transaction cannot commit after it.
	doomed *fault
}

// entry is an item in an attempt.
type entry struct {
	*Item
	index   int
	follows *entry
	message Message
	writes  *Writes
	// settled says that the entry has run, or will not in this attempt.
	settled bool
}

func newAttempt(b *batchRun) *attempt {
	a := &attempt{run: b, entries: make([]entry, b.todo), items: slices.Clone(b.batch.Items), exact: b.exact}
	a.ctx, a.cancel = context.WithCancel(b.ctx)
	a.published.Expected = b.todo
	for i := range a.entries {
		e := &a.entries[i]
		e.Item, e.index = &a.items[i], i
		if e.Follows >= 0 {
			e.follows = &a.entries[e.Follows]
		}
	}
	return a
}

func (a *attempt) writeOutcomes(items []Item) {
	for i, e := range a.entries {
		items[i].Outcome, items[i].Failure = e.Outcome, e.Failure
	}
}

func (e *entry) fail(failure *core.Failure) {
	e.Outcome, e.Failure, e.settled = core.Failed, failure, true
}

// decodeAll decodes before a connection is taken, and anew for each attempt,
// since a handler may have changed its value before a rollback.
func (a *attempt) decodeAll() {
	start := time.Now()
	for i := range a.entries {
		e := &a.entries[i]
		job := &e.Record.Payload
		switch e.Step {
		case core.Save:
			if job.saved != nil {
				e.message.claim = job.inboxKey
			}
		case core.Handle:
			if e.settled = a.watch(a.run.Timeout, e).Sub(start) > core.BatchTime && i > 0; e.settled {
				continue
			}
			e.message = Message{Job: job, Attempt: e.Attempts + 1}
			if failure := a.run.decodeWith(a.ctx, &e.message, a.classify); failure != nil {
				e.message.claim = ""
				e.fail(failure)
			}
		case core.DeadLetter:
		}
		if a.ctx.Err() != nil {
			return
		}
	}
}

// execute does everything between the fence and COMMIT.
func (a *attempt) execute() {
	defer a.endSpans()
	if a.claim(); a.doomed != nil {
		return
	}
	a.runEntries(time.Now())
	if a.alive() {
		a.finish()
	}
}

func (a *attempt) alive() bool { return a.doomed == nil && a.ctx.Err() == nil }

func (a *attempt) claim() {
	keys := store.Keys{}
	for i := range a.entries {
		if key := a.entries[i].message.claim; key != "" {
			keys[key] = true
		}
	}
	if len(keys) == 0 {
		return
	}
	var err error
	if a.fresh, err = a.tx.Claim(a.ctx, keys, a.run.InboxKeep); err != nil {
		a.doomed = a.run.ownFault(err)
	}
}

// complete runs a handler's continuations, so that all of its statements reach
// the server before the next record's first.
func (a *attempt) complete(w *Writes, start time.Time) {
	for a.alive() && w.pending > 0 {
		// Each step has a limit of its own, but a chain of them might never end.
		if time.Since(start) > core.BatchTime+a.run.Timeout+a.sendTime() {
			a.doomed = &fault{failure: a.run.classify(fmt.Errorf("its continuations did not finish: %w", a.run.timeLimit()))}
			return
		}
		a.send(nil)
		a.runContinuations()
	}
}

// runEntries runs the entries one after another.
func (a *attempt) runEntries(start time.Time) {
	var together []*entry
	for i := range a.entries {
		e := &a.entries[i]
		previous := e.follows
		if !a.alive() {
			return
		}
		if e.settled {
			continue
		}
		e.settled = true
		switch {
		case previous != nil && !previous.IsDone():
		case e.Step == core.DeadLetter:
			a.published.Add(a.run.DeadLetter(e.Item))
			e.Outcome = core.Succeeded
		case e.Step == core.Handle && e.index > 0 && time.Since(start) > core.BatchTime:
		case e.Step == core.Save && e.Record.Payload.saved == nil, e.message.claim != "" && !a.fresh[e.message.claim]:
			// Whoever holds the key has committed it, or commits with this
			// record: a failure after its handler has returned rolls all back.
			e.Outcome = core.Duplicate
		default:
			delete(a.fresh, e.message.claim)
			e.Outcome = core.Succeeded
			if a.run.ApplyBatch != nil {
				together = append(together, e)
			} else {
				a.handleOne(e)
				a.complete(e.writes, start)
			}
		}
	}
	if len(together) > 0 {
		a.handleTogether(together)
		a.complete(together[0].writes, start)
	}
}

func (a *attempt) bind(w *Writes, entries ...*entry) *Writes {
	w.runner, w.into, w.attempt, w.entries, w.pending, w.refusal = a.run.Runner, &a.effects, a, entries, 0, nil
	for _, e := range entries {
		e.writes = w
	}
	return w
}

func (a *attempt) handleOne(e *entry) {
	if e.Step == core.Save {
		a.bind(e.Record.Payload.saved, e).replay()
		return
	}
	w, before := a.bind(&Writes{}, e), a.mark()
	ctx := a.trace(w, &e.message)
	start := a.watch(a.run.Timeout, e)
	err := w.run(func() error { return a.run.Apply(ctx, w, &e.message) })
	a.run.HandlerTime.Time(time.Since(start))
	switch {
	case err == nil:
	case w.touched:
		a.blame(w, err)
	default:
		// Nothing of this record has left the process, so the others go on.
		a.undo(before)
		w.pending = 0
		e.fail(a.classify(err))
		if e.message.claim != "" {
			a.fresh[e.message.claim] = true
		}
	}
}

func (a *attempt) handleTogether(entries []*entry) {
	messages := make([]*Message, len(entries))
	for i, e := range entries {
		messages[i] = &e.message
	}
	w := a.bind(&Writes{}, entries...)
	ctx := a.trace(w, messages...)
	start := a.watch(a.run.Timeout, entries...)
	err := w.run(func() error { return a.run.ApplyBatch(ctx, w, messages) })
	a.run.HandlerTime.Time(time.Since(start))
	if err != nil {
		a.blame(w, err)
	}
}

// classify stops the handler's clock first: redacting a long error takes time,
// which is pawl's.
func (a *attempt) classify(err error) *core.Failure {
	a.watch(store.OperationTime)
	return a.run.classify(err)
}

// blame dooms the attempt for an error of w's handler, unless it is doomed
// already: a handler passes on the error of another record's statement.
func (a *attempt) blame(w *Writes, err error) {
	if a.doomed != nil {
		return
	}
	failure, guilty := a.classify(err), w.entries
	if named, ok := errors.AsType[*Named](err); ok && named.Index >= 0 && named.Index < len(guilty) {
		guilty = guilty[named.Index : named.Index+1]
	} else if failure.Kind == core.Unavailable || failure.Kind == core.Throttled {
		guilty = guilty[:1]
	}
	a.doomed = &fault{failure: failure, guilty: indexes(guilty)}
}

func indexes(entries []*entry) []int {
	all := make([]int, len(entries))
	for i, e := range entries {
		all[i] = e.index
	}
	return all
}

func (a *attempt) runContinuations() {
	for len(a.due) > 0 && a.alive() {
		q := a.due[0]
		a.due = a.due[1:]
		w := q.owner
		a.watch(a.run.Timeout, w.entries...)
		if err := w.run(func() error { return q.then(q.Count) }); err != nil {
			a.blame(w, err)
		}
		w.pending--
	}
}

// finish sends the last of the queue together with pawl's own statements.
func (a *attempt) finish() {
	own := a.tx.Unclaim(a.fresh)
	for _, e := range a.entries {
		if origin := e.Record.Payload.Replay; origin != nil && e.IsDone() {
			state := store.ReplayDone
			if e.Step == core.DeadLetter {
				state = store.ReplayFailed
			}
			own = append(own, a.run.Store.Resolve(origin, state))
		}
	}
	for _, bundle := range a.published.Bundles() {
		own, a.enqueued = append(own, a.run.Store.Enqueue(bundle)), true
	}
	// The round trip is most of a batch's life, and needs only the bundles.
	a.published = outbox.Buffer{}
	batch := Batch{Parts: a.run.batch.Parts, Items: a.items}
	advance := a.tx.Advance(a.run.topicID, batch.Progress())
	if a.send(append(own, advance)); a.doomed != nil {
		return
	}
	if err := a.tx.Advanced(advance); err != nil {
		a.doomed = a.run.ownFault(err)
	}
}

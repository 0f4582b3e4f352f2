package sim

import (
	"slices"
	"time"

	"github.com/pawl/pawl/internal/core"
	"github.com/pawl/pawl/internal/progress"
)

// transaction is a batch on its way: handlers, the commit at the server, the reply.
type transaction struct {
	*consumer
	*batch
	tenures  []*tenure
	result   core.Result
	progress []progress.Progress
	// abandoned starts the wait for a handler that was left behind.
	abandoned func()
}

func (c *consumer) startBatch(b *batch) {
	tx := &transaction{consumer: c, batch: b}
	for _, part := range b.Parts {
		t := c.tenures[part.Partition.ID]
		c.w.require(!t.inBatch, "partition %d is in two open batches", t.ID)
		t.inBatch, tx.tenures = true, append(tx.tenures, t)
	}
	c.w.require(len(b.Items) <= c.w.config.BatchRecords, "a batch has %d records", len(b.Items))
	c.resume(c.w.latency(), tx.execute)
}

func (tx *transaction) isCancelled() bool {
	return slices.ContainsFunc(tx.tenures, func(t *tenure) bool { return t.Dropped() })
}

// fenced lists the parts whose rows hold neither their token nor the new one.
func (tx *transaction) fenced() (ids []int32) {
	for _, part := range tx.Parts {
		if token := tx.w.partitions[part.Partition.ID].token; tx.w.hasStore && token != part.Token && token != tx.result.Token {
			ids = append(ids, part.Partition.ID)
		}
	}
	return ids
}

func (tx *transaction) execute() {
	w := tx.w
	if tx.isCancelled() || w.now < w.storeDownUntil {
		tx.after(w.latency(), tx.end)
		return
	}
	for i := range tx.Items {
		if item := &tx.Items[i]; (item.Follows < 0 || tx.Items[item.Follows].IsDone()) && !tx.run(item) {
			w.note("rolled back", "%v", item.Record.Payload)
			tx.result.RolledBack, item.Spoiled = true, true
			break
		}
	}
	tx.progress = tx.Progress()
	// The commit is on the wire now, so it arrives whatever becomes of the process.
	w.after(w.latency(), tx.commit)
}

// run sets the item's outcome, and returns false if the rest are put off.
func (tx *transaction) run(item *core.Item[*entry]) bool {
	w, r := tx.w, item.Record
	e := r.Payload
	item.Outcome = core.Succeeded
	switch item.Step {
	case core.DeadLetter:
		if !w.hasStore && w.chance(w.lossy) {
			item.Outcome = core.Failed
		}
	case core.Save:
		w.require(e.called, "G1: %v is saved though no call has succeeded", e)
		if w.hasStore && w.chance(w.lossy/4) {
			item.Outcome, item.Failure = core.Failed, &core.Failure{Kind: core.Contended, Err: errHandler}
		}
	case core.Handle:
		failure, hangs := tx.handle(e)
		if hangs {
			w.note("stuck", "%v", e)
			item.Outcome, tx.running[e] = core.Abandoned, true
			tx.abandoned = func() {
				tx.hang(e, func() {
					delete(tx.running, e)
					tx.core.Unstuck(w.clock(), r, failure)
				})
			}
			return false
		}
		if failure != nil {
			item.Outcome, item.Failure = core.Failed, failure
			tx.result.Deadlocked = tx.result.Deadlocked || failure.Kind == core.Contended
		}
	}
	return item.Outcome != core.Failed || w.chance(0.5)
}

// commit is the server's side.
func (tx *transaction) commit() {
	w := tx.w
	lost := w.now < healAt && w.chance(w.lossy)
	switch {
	case w.now < w.storeDownUntil, lost && w.chance(0.5):
		w.note("lost commit", "consumer %d", tx.id)
	case w.hasStore:
		tx.commitToStore()
	default:
		tx.commitToKafka()
	}
	if !lost {
		tx.after(w.latency(), tx.end)
		return
	}
	w.note("lost reply", "consumer %d", tx.id)
	tx.after(w.upTo(time.Second)+max(0, w.storeDownUntil-w.now), func() {
		tx.settle()
		tx.end()
	})
}

func (tx *transaction) commitToStore() {
	w := tx.w
	if tx.result.Fenced = tx.fenced(); len(tx.result.Fenced) > 0 {
		return
	}
	w.tokens++
	tx.result.Committed, tx.result.Token = true, w.tokens
	for i, t := range tx.tenures {
		p, done := w.partitions[t.ID], tx.progress[i]
		p.token, p.row = w.tokens, &row{done.Watermark, done.Epoch, done.EncodeRanges()}
		tx.takeEffect(p, done)
	}
}

func (tx *transaction) commitToKafka() {
	w := tx.w
	tx.result.Committed = true
	for i, t := range tx.tenures {
		p, done := w.partitions[t.ID], tx.progress[i]
		size := len(done.EncodeRanges())
		w.require(size <= w.config.StampBytes, "the ranges take %d bytes of a stamp", size)
		if w.commitOffset(p, t.generation, progress.Commit{Progress: done, TopicID: topicID}) {
			tx.takeEffect(p, done)
		} else {
			tx.result.Committed = false
		}
	}
}

// takeEffect makes the items of p durable, with the progress that says so.
func (tx *transaction) takeEffect(p *partition, done progress.Progress) {
	w := tx.w
	w.note("commit", "consumer %d, partition %d at %v", tx.id, p.id, done)
	for i := range tx.Items {
		item := &tx.Items[i]
		e := item.Record.Payload
		// With no store, a commit whose reply was lost is simply made again.
		if e.partition != p || !item.IsDone() || e.done && !w.hasStore {
			continue
		}
		if e.done = true; item.Step == core.DeadLetter {
			w.note("dead letter", "%v", e)
			w.ledger.DeadLettered(e.id)
		} else {
			w.ledger.Applied(e.id)
		}
	}
	p.watermark = done.Watermark
	for _, e := range p.log[:p.visible] {
		if has := done.Has(e.offset); e.id >= 0 && has != e.done {
			w.require(!has, "G1: progress %v passes over %v", done, e)
			w.require(!w.hasStore, "G2: progress %v leaves out %v, which has taken effect", done, e)
		}
	}
}

// settle replaces the lost reply with what the process can find out.
func (tx *transaction) settle() {
	if !tx.w.hasStore {
		tx.result.Committed = false
		return
	}
	if tx.result.Fenced = tx.fenced(); tx.isCancelled() || tx.result.Committed && len(tx.result.Fenced) > 0 {
		tx.result.Committed, tx.result.Fenced = false, nil
		for _, t := range tx.tenures {
			tx.result.Fenced = append(tx.result.Fenced, t.ID)
		}
	}
}

func (tx *transaction) end() {
	w := tx.w
	tx.core.BatchEnded(w.clock(), tx.batch, tx.result)
	for _, t := range tx.tenures {
		t.inBatch = false
		if held, stored := t.Progress(); w.hasStore && stored && w.chance(0.3) {
			p := w.partitions[t.ID]
			if w.commitOffset(p, t.generation, progress.Commit{Progress: progress.At(held.Watermark), HasStore: true, TopicID: topicID}) {
				w.require(held.Watermark <= p.watermark, "the mirror of partition %d is ahead of its row", p.id)
			}
		}
	}
	if tx.abandoned != nil {
		tx.abandoned()
	}
}

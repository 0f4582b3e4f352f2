package core

import (
	"slices"
	"time"
)

// transactions returns how many batches may be open while all is well.
func (t *Topic[P]) transactions() int {
	if t.pace.native {
		return max(t.config.Transactions, t.config.NativeTransactions)
	}
	return t.config.Transactions
}

func (t *Topic[P]) startBatches(now time.Time, actions *Actions[P]) {
	limit := t.transactions()
	if t.pace.failures > 0 || now.Before(t.pace.soloUntil) {
		limit = 1
	}
	// While every worker is busy and more records are ready, nothing waits for a
	// commit, so fewer and larger ones leave the processor to the calls.
	saturated := t.config.Workers > 0 && len(t.calls) >= t.config.Workers && t.ready > 0 && t.finished < t.config.BatchRecords/2
	wait := maxSaturatedWait
	if t.finished >= t.config.Workers/2 {
		wait = minSaturatedWait
	}
	if due := t.pace.planned.Add(wait); saturated && now.Before(due) {
		actions.wakeAt(due)
		return
	}
	for len(t.batches) < limit {
		b := t.plan(now)
		if b == nil {
			return
		}
		t.batches, t.pace.planned = append(t.batches, b), now
		actions.Batches = append(actions.Batches, b)
	}
}

// plan takes as much as it can from one partition before the next, which keeps
// the other partitions free for other transactions.
func (t *Topic[P]) plan(now time.Time) *Batch[P] {
	f := filler[P]{topic: t, now: now, room: t.pace.records, bytes: maxBatchBytes}
	if t.config.Workers == 0 {
		f.starts = t.allowance(now, f.room)
	}
	t.breaker.tick()
	if t.breaker.open && f.starts > 0 {
		f.starts = 0
		if probe := t.takeProbe(now); probe != nil {
			f.handle(probe, -1)
			f.join(probe.owner)
		}
	}
	first := t.batchCursor + 1
	for i := range t.partitions {
		if f.closed || f.isFull() || len(f.batch.Parts) == maxBatchPartitions {
			break
		}
		at := (first + i) % len(t.partitions)
		p := t.partitions[at]
		if p.inBatch {
			continue
		}
		before := len(f.batch.Items)
		f.takeFinished(p)
		if !p.draining {
			f.takeReady(p)
		}
		// Only a commit shows that an outage is over, and the work that met it
		// may have left with its partition.
		tryStore := t.Outage() && len(f.batch.Parts) == 0 && !p.draining
		if len(f.batch.Items) > before || p.unwritten() || t.touchDue(now, p) || tryStore {
			f.join(p)
		}
		if len(f.batch.Items) > before {
			t.batchCursor = at
		}
	}
	if len(f.batch.Parts) == 0 {
		return nil
	}
	batch := f.batch
	batch.started, batch.full = now, f.isFull()
	return &batch
}

// filler fills one batch.
type filler[P any] struct {
	topic               *Topic[P]
	now                 time.Time
	batch               Batch[P]
	room, starts, bytes int
	// closed ends the batch before it is full.
	closed bool
}

func (f *filler[P]) isFull() bool { return f.room <= 0 || f.bytes <= 0 }

func (f *filler[P]) join(p *Partition[P]) {
	p.inBatch = true
	f.batch.Parts = append(f.batch.Parts, Part[P]{Partition: p, Token: p.token, base: p.base})
}

func (f *filler[P]) add(item Item[P]) {
	if f.batch.Items == nil {
		f.batch.Items = make([]Item[P], 0, min(f.room, 1+f.topic.ready+f.topic.finished))
	}
	item.Attempts = item.Record.attempts
	f.batch.Items = append(f.batch.Items, item)
	f.room--
	f.bytes -= item.Record.Size
}

func (f *filler[P]) handle(r *Record[P], follows int) {
	f.topic.start(f.now, r)
	f.starts--
	f.add(Item[P]{Record: r, Step: Handle, Follows: follows})
}

func (f *filler[P]) takeFinished(p *Partition[P]) {
	taken := 0
	for ; taken < len(p.finished) && !f.isFull(); taken++ {
		r := p.finished[taken]
		r.state = Committing
		item := Item[P]{Record: r, Step: Save, Follows: -1}
		if r.dead {
			item.Step, item.Failure = DeadLetter, r.failure
		}
		f.add(item)
	}
	p.finished = slices.Delete(p.finished, 0, taken)
	f.topic.finished -= taken
}

// takeReady takes records in offset order. A record may join the batch behind
// the earlier records of its key.
func (f *filler[P]) takeReady(p *Partition[P]) {
	var followers queue[P]
	for f.starts > 0 && !f.isFull() && !f.closed {
		r, follower := p.ready.first(), followers.first()
		follows := -1
		switch {
		case follower != nil && (r == nil || follower.Offset < r.Offset):
			r, follows = followers.take(0), follower.follows
		case r != nil && r.spoiled:
			// It would probably have its neighbours rolled back again.
			if f.closed = true; len(f.batch.Items) > 0 {
				return
			}
			f.batch.trial = true
			f.topic.takeReady(p, 0)
		case r != nil:
			f.topic.takeReady(p, 0)
		default:
			return
		}
		// A record that has failed is likely to fail again, so its key stays out.
		if r.next != nil && r.failure == nil && f.topic.active[r.next.position()] == nil && p.skips[r.next.Offset] == nil {
			r.next.follows = len(f.batch.Items)
			followers.add(r.next, r.next.Offset)
		}
		f.handle(r, follows)
	}
}

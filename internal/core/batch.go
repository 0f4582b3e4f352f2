package core

import (
	"slices"
	"time"

	"github.com/pawl/pawl/internal/progress"
)

const (
	firstBatchRecords = 64
	maxBatchBytes     = 4 << 20
	// Each partition costs a transaction one lock in the server's lock table.
	maxBatchPartitions = 48
	// BatchTime is how long a batch should hold its locks.
	BatchTime = 500 * time.Millisecond
	// While all workers are busy, a batch waits for half of them to finish a
	// call, but within these times from the last.
	minSaturatedWait = 10 * time.Millisecond
	maxSaturatedWait = 50 * time.Millisecond
	// After a deadlock, batches run one at a time for this long.
	soloTime = 10 * time.Second

	// A dead letter that Kafka has refused is sent again after this long.
	refusedWait = time.Second

	firstOutageWait = 50 * time.Millisecond
	maxOutageWait   = time.Second
)

// Batch is one transaction's worth of work. Whoever runs it sets each item's
// Outcome, Spoiled and Failure, and may read every exported field without a lock.
type Batch[P any] struct {
	Parts []Part[P]
	// Items are in the order of their parts, and in offset order within a key.
	Items []Item[P]

	started time.Time
	full    bool
	// trial says that the batch is for one record that has spoiled another.
	trial bool
}

// Part is a partition's share of a batch.
type Part[P any] struct {
	Partition *Partition[P]
	// Token is what the partition's row must hold.
	Token int64
	base  progress.Progress
}

// Step is what a batch does for a record.
type Step uint8

// The steps.
const (
	// Handle runs the record's handler.
	Handle Step = iota
	// Save commits the writes of a call that has succeeded.
	Save
	// DeadLetter writes the record's dead letter.
	DeadLetter
)

// Outcome is what became of an item.
type Outcome uint8

// The outcomes.
const (
	// PutOff items did not run, or were rolled back through no fault of theirs.
	PutOff Outcome = iota
	Succeeded
	// Duplicate items were skipped by the inbox.
	Duplicate
	Failed
	// Abandoned items have a handler that has not returned. Unstuck follows.
	Abandoned
)

// Item is a record in a batch.
type Item[P any] struct {
	Record *Record[P]
	Step   Step
	// Follows is the index of the item before this one in its key, or -1.
	Follows  int
	Attempts int
	Outcome  Outcome
	// Spoiled says that the item's failure cost the batch a rollback.
	Spoiled bool
	// Failure is the cause of a Failed outcome or of a DeadLetter step.
	Failure *Failure
}

// IsDone reports whether a commit makes the item's record done.
func (i *Item[P]) IsDone() bool { return i.Outcome == Succeeded || i.Outcome == Duplicate }

func (i *Item[P]) isSuccess() bool { return i.Outcome == Succeeded && i.Step != DeadLetter }

// lastSuccess returns an index of Items, or -1.
func (b *Batch[P]) lastSuccess() int {
	i := len(b.Items) - 1
	for i >= 0 && !b.Items[i].isSuccess() {
		i--
	}
	return i
}

// Progress returns what to store for each part, given the outcomes so far.
func (b *Batch[P]) Progress() []progress.Progress {
	all := make([]progress.Progress, len(b.Parts))
	var spans []progress.Range
	j := 0
	for i, part := range b.Parts {
		spans = spans[:0]
		epoch, highest := progress.NoEpoch, int64(-1)
		for ; j < len(b.Items) && b.Items[j].Record.owner == part.Partition; j++ {
			r := b.Items[j].Record
			if !b.Items[j].IsDone() {
				continue
			}
			if last := len(spans) - 1; last >= 0 && spans[last].To == r.span.From {
				spans[last].To = r.span.To
			} else {
				spans = append(spans, r.span)
			}
			if r.Offset > highest {
				epoch, highest = r.Epoch, r.Offset
			}
		}
		all[i] = part.base.With(epoch, spans...)
	}
	return all
}

// Result is how a batch ended.
type Result struct {
	Committed bool
	// Token is what the rows hold after a commit.
	Token int64
	// Fenced lists the partitions whose rows hold an unexpected token. A batch
	// that is neither committed nor fenced has met an outage.
	Fenced []int32
	// RolledBack says that a first try failed because of a record.
	RolledBack bool
	// Deadlocked says that a try lost a deadlock or a wait for a lock.
	Deadlocked bool
	// Native says that a handler used the driver's transaction.
	Native bool
}

// pace adapts batches to how the store is doing.
type pace struct {
	records int
	// overhead is about what a batch takes however small it is. Shrinking
	// batches for that would leave a distant store with one record in each.
	overhead  time.Duration
	soloUntil time.Time
	planned   time.Time
	failures  int
	retryAt   time.Time
	native    bool
}

// BatchEnded reports the result of a batch.
func (t *Topic[P]) BatchEnded(now time.Time, b *Batch[P], result Result) {
	t.batches = slices.DeleteFunc(t.batches, func(open *Batch[P]) bool { return open == b })
	t.adapt(now, b, result)
	t.advance(now, b, result)

	var failures []failed[P]
	var succeeded period
	end, lastSuccess := t.breaker.tick(), b.lastSuccess()
	for i := range b.Items {
		item := &b.Items[i]
		r := item.Record
		if item.Step == Handle && r.owner.dropped && item.Outcome != Abandoned {
			t.deactivate(r)
		}
		switch {
		case item.Outcome == Abandoned:
			r.state, t.active[r.position()] = Stuck, r
		case r.owner.dropped:
		case result.Committed && item.IsDone():
			if item.Step == Handle {
				r.ended = end
			}
			if item.isSuccess() {
				succeeded = succeeded.latest(r.period)
			}
			t.makeDone(r)
		case item.Outcome == Failed && item.Step == DeadLetter:
			t.wait(r, now.Add(refusedWait))
		case result.Committed && item.Outcome == Failed && r.previous == nil:
			// Only now is the failure known to be the record's and not the
			// database's: pawl's own write succeeded right after it.
			failures = append(failures, failed[P]{r, item.Failure})
			// An outage may have begun within the batch, so the successes before this
			// failure say nothing against it. A rollback has run them again after it.
			if item.Step == Handle && i > lastSuccess && (lastSuccess < 0 || !item.Spoiled) {
				r.began = end
			}
			// A probe that fails says nothing of its record.
			r.spoiled = item.Spoiled && item.Failure.Kind == Ordinary && !t.breaker.open
		case item.Step != Handle:
			t.makeFinished(r)
		case r.previous == nil:
			t.makeReady(r)
		default:
			r.state = Queued
		}
	}
	t.judge(now, failures, succeeded)
}

// advance moves each part to what the batch has committed, or drops it.
func (t *Topic[P]) advance(now time.Time, b *Batch[P], result Result) {
	var committed []progress.Progress
	if result.Committed {
		committed = b.Progress()
	}
	for i, part := range b.Parts {
		p := part.Partition
		p.inBatch = false
		if result.Committed {
			p.token, p.durable, p.stored, p.touched = result.Token, committed[i], true, now
			p.base = p.base.Union(p.durable)
			if t.config.StampBytes > 0 {
				p.rangeBytes = len(p.base.EncodeRanges())
			}
		}
		if slices.Contains(result.Fenced, p.ID) {
			t.drop(p, true)
		}
	}
}

func (t *Topic[P]) adapt(now time.Time, b *Batch[P], result Result) {
	pace := &t.pace
	if result.Deadlocked {
		pace.soloUntil = now.Add(soloTime)
	}
	if !result.Committed {
		// The end of a tenure cancels its batch, which says nothing of the store.
		cancelled := slices.ContainsFunc(b.Parts, func(part Part[P]) bool { return part.Partition.dropped })
		if len(result.Fenced) == 0 && !cancelled {
			pace.retryAt = now.Add(min(maxOutageWait, firstOutageWait<<min(pace.failures, 8)))
			pace.failures++
		}
		return
	}
	pace.failures, pace.retryAt = 0, time.Time{}
	if b.trial {
		return
	}
	if len(b.Items) > 0 {
		pace.native = result.Native
	}
	done := 0
	for i := range b.Items {
		if b.Items[i].IsDone() {
			done++
		}
	}
	took := now.Sub(b.started)
	if len(b.Items) <= 1 || took < pace.overhead {
		pace.overhead = took
	}
	switch took -= pace.overhead; {
	case result.RolledBack:
		// Aim for about the distance between two bad records.
		pace.records = (pace.records + 2*done) / 3
	case took > BatchTime && done > 0:
		// One hiccup of the store must not undo all the growth.
		pace.records = min(pace.records, max(pace.records/10, int(int64(done)*int64(BatchTime)/int64(took))))
	case b.full:
		pace.records *= 2
	}
	pace.records = max(1, min(pace.records, t.config.BatchRecords))
}

// Outage reports whether the latest batch failed to reach the store.
func (t *Topic[P]) Outage() bool { return t.pace.failures > 0 }

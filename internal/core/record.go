package core

import (
	"container/heap"
	"time"

	"github.com/pawl/pawl/internal/progress"
)

// State is where a record stands on its way to done.
type State uint8

// The states of a record.
const (
	// Queued records wait for an earlier record of their key.
	Queued State = iota
	// Ready records may start.
	Ready
	// Running records are in a call, or in a batch that runs their handler.
	Running
	// Waiting records have failed and wait for their next attempt.
	Waiting
	// Stuck records wait for a handler that ignores its cancelled context.
	Stuck
	// Finished records need only a commit: of a call's writes, or a dead letter.
	Finished
	// Committing records are finished ones in an open batch.
	Committing
	// Done records are durable and forgotten.
	Done
)

// Record is one record as the scheduler sees it. P is what the caller needs to
// handle it. The caller fills in the exported fields before Arrive.
type Record[P any] struct {
	Payload P
	Offset  int64
	Epoch   int32
	// Key orders the record among those of its partition, if Keyed.
	Key   string
	Keyed bool
	// Size is the memory that the record holds, in bytes.
	Size int

	owner *Partition[P]
	// span is the record's offset and the undelivered offsets just before it,
	// which become done together, so that gaps never fragment progress. It is
	// empty for an injected record.
	span progress.Range
	// previous and next link the undone records of one key.
	previous, next *Record[P]
	state          State
	// follows is the index of previous in the batch that is being filled.
	follows int

	failure *Failure
	// called says that the record's call has succeeded; dead, that its dead
	// letter is to be written.
	called, dead bool
	attempts     int
	due          time.Time
	tried        time.Time
	// reserved is the room that the record has been promised in a stamp.
	reserved int
	history
}

// Partition returns the tenure of the partition that the record arrived in.
func (r *Record[P]) Partition() *Partition[P] { return r.owner }

// State returns where the record stands.
func (r *Record[P]) State() State { return r.state }

// Attempts returns how many attempts the record has spent.
func (r *Record[P]) Attempts() int { return r.attempts }

// Failure returns the record's latest failure, or nil.
func (r *Record[P]) Failure() *Failure { return r.failure }

// Tried returns when the record was last started.
func (r *Record[P]) Tried() time.Time { return r.tried }

// queue is a priority queue of records.
type queue[P any] struct {
	records []*Record[P]
	before  func(a, b *Record[P]) bool
}

func byOffset[P any]() queue[P] {
	return queue[P]{before: func(a, b *Record[P]) bool { return a.Offset < b.Offset }}
}

func byDue[P any]() queue[P] {
	return queue[P]{before: func(a, b *Record[P]) bool { return a.due.Before(b.due) }}
}

func (q *queue[P]) Len() int           { return len(q.records) }
func (q *queue[P]) Less(i, j int) bool { return q.before(q.records[i], q.records[j]) }
func (q *queue[P]) Swap(i, j int)      { q.records[i], q.records[j] = q.records[j], q.records[i] }
func (q *queue[P]) Push(r any)         { q.records = append(q.records, r.(*Record[P])) }

func (q *queue[P]) Pop() any {
	last := len(q.records) - 1
	r := q.records[last]
	q.records[last], q.records = nil, q.records[:last]
	return r
}

func (q *queue[P]) add(r *Record[P])      { heap.Push(q, r) }
func (q *queue[P]) take(i int) *Record[P] { return heap.Remove(q, i).(*Record[P]) }

// first returns nil if the queue is empty.
func (q *queue[P]) first() *Record[P] {
	if len(q.records) == 0 {
		return nil
	}
	return q.records[0]
}

// removeIf returns the records that it took out.
func (q *queue[P]) removeIf(match func(*Record[P]) bool) []*Record[P] {
	var kept, removed []*Record[P]
	for _, r := range q.records {
		if match(r) {
			removed = append(removed, r)
		} else {
			kept = append(kept, r)
		}
	}
	q.records = kept
	heap.Init(q)
	return removed
}

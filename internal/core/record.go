package core

import (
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
	// Size is the memory that the record holds, in bytes.
	Size int
	// Key orders the record among those of its partition, if Keyed.
	Key   string
	Epoch int32
	Keyed bool

	state State
	// called says that the record's call has succeeded; dead, that its dead
	// letter is to be written.
	called, dead bool
	// spoiled says that its latest failure cost its batch a rollback.
	spoiled bool
	// slot is a running call's index among the calls.
	slot int32

	owner *Partition[P]
	// span is the record's offset and the undelivered offsets just before it,
	// which become done together, so that gaps never fragment progress. It is
	// empty for an injected record.
	span progress.Range
	// previous and next link the undone records of one key.
	previous, next *Record[P]
	// follows is the index of previous in the batch that is being filled.
	follows int

	failure  *Failure
	attempts int
	tried    time.Time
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

package sched

import (
	"slices"
	"time"

	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/record"
)

// Snapshot is a topic at one moment. It shares nothing that changes.
type Snapshot struct {
	Partitions map[int32]*PartitionSnapshot
	// Busy holds, in no order, the records whose code runs and those that have
	// failed and wait for another attempt.
	Busy []Busy
}

// PartitionSnapshot is a tenure at one moment.
type PartitionSnapshot struct {
	Phase Phase
	Full  bool
	// Watermark counts what the takeover decided, even if the store lacks it yet.
	Watermark int64
	// Taken holds the offsets that need no fetch: they are done, or in memory.
	Taken progress.Progress
	// Records and Bytes have arrived and are not done.
	Records, Bytes int
	// Oldest is the first of them in the log, or nil.
	Oldest *record.Record
}

// Busy is a record that runs or has failed.
type Busy struct {
	Record   *record.Record
	State    State
	Attempts int
	Failure  *policy.Failure
	// Tried is when the record was last started.
	Tried time.Time
}

// Snapshot takes time for every lane.
func (t *Topic) Snapshot() Snapshot {
	s := Snapshot{Partitions: make(map[int32]*PartitionSnapshot, len(t.partitions))}
	for _, p := range t.partitions {
		s.Partitions[p.ID] = &PartitionSnapshot{
			Phase: p.phase, Full: p.window.full, Watermark: p.base.Watermark,
			Taken: p.base.With(progress.NoEpoch, progress.Range{To: p.fetched}), Records: p.pending, Bytes: p.window.bytes,
		}
	}
	for _, l := range t.lanes(t.partitions...) {
		if l.partition.phase == Dropped {
			continue
		}
		p, r := s.Partitions[l.partition.ID], l.first().Record
		if r.ID.Source == record.Log && (p.Oldest == nil || r.ID.Number < p.Oldest.ID.Number) {
			p.Oldest = r
		}
		if l.state == Calling || l.state == Waiting || l.state == Ready && l.history != nil {
			s.Busy = append(s.Busy, Busy{r, l.state, l.attempts(), l.failure(), l.tried})
		}
	}
	for _, plan := range t.plans {
		for _, item := range plan.Items {
			if item.Step == Handle && item.partition.phase != Dropped {
				s.Busy = append(s.Busy, Busy{item.Record, InBatch, item.Attempts, item.Failure, plan.started})
			}
		}
	}
	for _, stray := range t.strays {
		busy := Busy{Record: stray.record, State: InBatch, Tried: stray.since}
		if stray.abandoned {
			busy.State = Stuck
		} else if t.config.Mode == Calls {
			busy.State = Calling
		}
		if l := stray.waiter; l != nil {
			busy.Attempts, busy.Failure = l.attempts(), l.failure()
		}
		s.Busy = append(s.Busy, busy)
	}
	return s
}

// lanes returns every lane of the partitions once, and some lanes of others.
func (t *Topic) lanes(partitions ...*Partition) (all []*lane) {
	for _, p := range partitions {
		all = append(slices.AppendSeq(all, p.ready.each), p.finished.all()...)
	}
	for _, waiting := range t.waiting.due {
		all = append(all, waiting.item)
	}
	for _, stray := range t.strays {
		if stray.waiter != nil {
			all = append(all, stray.waiter)
		}
	}
	for _, plan := range t.plans {
		for _, item := range plan.Items {
			if item.Follows < 0 {
				all = append(all, item.lane)
			}
		}
	}
	return append(all, t.calls...)
}

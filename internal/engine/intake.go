package engine

import (
	"fmt"
	"time"

	"github.com/pawl/pawl/internal/deadletter"
	"github.com/pawl/pawl/internal/group"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/record"
	"github.com/pawl/pawl/internal/sched"
	"github.com/pawl/pawl/internal/store"
)

// Order says which records of a partition wait for each other.
type Order uint8

// The orders.
const (
	ByKey Order = iota
	ByPartition
	Unordered
	// ByValue uses the key that decoding gives.
	ByValue
)

// held is a partition as the group and the scheduler each know it.
type held struct {
	tenure    *group.Tenure
	partition *sched.Partition
	// replays holds the tickets of the replays that were handed to the scheduler,
	// and for each whether it is done.
	replays map[int64]bool
}

// partitionOf returns nil if the tenure has ended.
func (t *topic) partitionOf(tenure *group.Tenure) *sched.Partition {
	if h := t.held[tenure.ID]; h != nil && h.tenure == tenure {
		return h.partition
	}
	return nil
}

// Begin implements group.Consumer.
func (t *topic) Begin(tenures []*group.Tenure, commands store.Commands) {
	t.update(func(now time.Time) {
		for _, tenure := range tenures {
			t.held[tenure.ID] = &held{tenure: tenure, replays: map[int64]bool{}, partition: t.sched.Assign(now, sched.Tenure{
				ID: tenure.ID, TopicID: tenure.TopicID, Token: tenure.Token, Start: tenure.Start, Stored: tenure.StartIsStored,
			})}
		}
		t.applyCommands(commands)
	})
}

// Revoke implements group.Consumer.
func (t *topic) Revoke(tenures []*group.Tenure, deadline time.Time) {
	t.updateEach(tenures, func(p *sched.Partition) { t.sched.Revoke(p, deadline) })
}

// Lose implements group.Consumer.
func (t *topic) Lose(tenures []*group.Tenure) { t.updateEach(tenures, t.sched.Lose) }

func (t *topic) updateEach(tenures []*group.Tenure, event func(*sched.Partition)) {
	t.update(func(time.Time) {
		for _, tenure := range tenures {
			if p := t.partitionOf(tenure); p != nil {
				event(p)
			}
		}
	})
}

// Receive implements group.Consumer.
func (t *topic) Receive(arrivals []group.Arrival) (pollBytes int) {
	for i := range arrivals {
		a := &arrivals[i]
		if a.Record != nil && t.source.Optional && !restoreOrigin(a.Record) {
			a.Record = nil
		}
		if a.Record != nil {
			t.setLane(a.Tenure, a.Record)
		}
	}
	t.update(func(time.Time) {
		for _, a := range arrivals {
			switch p := t.partitionOf(a.Tenure); {
			case p == nil || a.Tenure.Context().Err() != nil:
			case a.Record == nil:
				t.sched.Pass(p, a.Offset, a.Epoch)
			default:
				t.sched.Arrive(p, a.Record)
			}
		}
		pollBytes = t.sched.PollBytes()
	})
	return pollBytes
}

// setLane says which records r is ordered with. While a decoder's dependency is
// down it waits, since no later record can be placed before this one is.
func (t *topic) setLane(tenure *group.Tenure, r *record.Record) {
	switch t.Order {
	case Unordered:
	case ByKey:
		if r.Key != nil {
			r.Lane = record.LaneOf(r.Key)
		}
	case ByPartition:
		r.Lane = record.LaneOf(nil)
	case ByValue:
		for ctx := tenure.Context(); ctx.Err() == nil; {
			key, err := t.Runner.OrderKey(ctx, r)
			if err == nil {
				if key != "" {
					r.Lane = record.LaneOf([]byte(key))
				}
				return
			}
			failure := t.Runner.Classify(err, policy.Decoding)
			if failure.Kind == policy.Malformed || failure.Kind == policy.Permanent {
				r.Undecodable = err
				return
			}
			t.source.ReportDelay(ctx, fmt.Errorf("partition %d offset %d: %w", tenure.ID, r.Offset, failure.Err))
			store.Sleep(ctx, max(retryWait, failure.After))
		}
	}
}

// restoreOrigin makes a record of a replay topic the record that it replays,
// and reports whether it is one: a discard only leaves a note there.
func restoreOrigin(r *record.Record) bool {
	origin, ok := deadletter.Parse(r.Headers)
	if _, discarded := record.Header(r.Headers, deadletter.DiscardedHeader); !ok || discarded {
		return false
	}
	r.Topic, r.Partition, r.Offset, r.Timestamp = origin.Topic, origin.Partition, origin.Offset, origin.Timestamp
	r.TopicID, _ = progress.ParseTopicID(origin.TopicID)
	r.Headers = deadletter.Strip(r.Headers)
	return true
}

package monitor

import (
	"time"

	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/sched"
	"github.com/pawl/pawl/status"
)

// lag follows one partition for as long as it is this member's.
type lag struct {
	// log is nil until Kafka has answered.
	log *kafka.Log
	// committed is the group's commit. It stands in for the store's progress
	// until the partition is taken over, and is nil until Kafka has answered.
	committed *progress.Progress

	// watermark and end are those of the last look.
	watermark, end int64
	// moved is when the watermark last moved or had nothing to move over, and
	// behind is the time of the oldest undone record.
	moved, behind time.Time
}

// measure takes the partition as it is now. tenure is nil if it has not been taken over.
func (l *lag) measure(now time.Time, id int32, tenure *sched.PartitionSnapshot) status.Partition {
	var oldest time.Time
	p := status.Partition{ID: id, State: status.Assigned, Watermark: -1, End: -1}
	taken := l.committed
	if tenure != nil {
		taken = &tenure.Taken
		p.State, p.Watermark, p.End = partitionState(tenure), tenure.Watermark, taken.End()
		p.Buffered, p.BufferedBytes = tenure.Records, tenure.Bytes
		if tenure.Oldest != nil {
			oldest = tenure.Oldest.Timestamp
		}
		l.committed = new(progress.At(p.Watermark))
	} else if taken != nil {
		p.Watermark = taken.Watermark
	}
	p.Lag = int64(p.Buffered)
	if l.log != nil && taken != nil {
		p.End, p.Expired = max(p.End, l.log.End), taken.PendingBelow(l.log.Start)
		p.Lag += taken.PendingBelow(l.log.End) - p.Expired
	}

	// All that the last look saw is done, so whatever waits has come since.
	caughtUp := p.Lag == 0 || p.Watermark >= l.end || l.behind.IsZero()
	if caughtUp || p.Watermark != l.watermark {
		l.moved = now
	}
	if caughtUp {
		l.behind = now
	}
	// Kafka's timestamp for none is -1, and a producer's clock may run ahead.
	if oldest.Unix() > 0 && oldest.Before(now) {
		l.behind = oldest
	}
	l.watermark, l.end = p.Watermark, p.End
	p.StalledSeconds = seconds(now, l.moved)
	p.LagSeconds = seconds(now, l.behind)
	return p
}

func partitionState(tenure *sched.PartitionSnapshot) status.PartitionState {
	switch {
	case tenure.Phase == sched.Draining:
		return status.Leaving
	case tenure.Full:
		return status.Full
	}
	return status.Active
}

// seconds is 0 for a time that is to come, or missing: Kafka's is then -1.
func seconds(now, since time.Time) float64 {
	if since.Unix() <= 0 {
		return 0
	}
	return float64(max(0, now.Sub(since).Milliseconds())) / 1000
}

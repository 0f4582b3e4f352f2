package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/core"
	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/record"
	"github.com/pawl/pawl/internal/runner"
	"github.com/pawl/pawl/internal/store"
)

// recordOverhead is about what the scheduler keeps for a record, beside its bytes.
const recordOverhead = 512

// arrival is a fetched offset. record is nil for a transaction's marker.
type arrival struct {
	tenure *tenure
	record *runner.Record
	offset int64
	epoch  int32
}

// receive hands a poll's records to the core, and then deals with its errors.
func (f *fetcher) receive(ctx context.Context, fetches kgo.Fetches) {
	t := f.topic
	troubled := f.troubles(ctx, fetches)
	arrivals := make([]arrival, 0, fetches.NumRecords())
	for _, fetch := range fetches {
		for _, topic := range fetch.Topics {
			if id := progress.TopicID(topic.TopicID); id != (progress.TopicID{}) && id != f.topicID {
				// Either the tenures or the client are of a deleted topic.
				f.disconnect()
				t.retake(func(tenure *tenure) bool { return tenure.topicID == f.topicID })
				return
			}
			for _, partition := range topic.Partitions {
				c := f.cursors[partition.Partition]
				// After a truncation the client reads on by itself. What it finds
				// would be applied now, and again when progress is cut back.
				if _, truncated := errors.AsType[*kgo.ErrDataLoss](troubled[c]); c == nil || truncated {
					continue
				}
				for _, fetched := range partition.Records {
					a := arrival{tenure: c.tenure, offset: fetched.Offset, epoch: fetched.LeaderEpoch}
					if !fetched.Attrs.IsControl() {
						a.record = t.newRecord(c.tenure, fetched)
					}
					arrivals, c.next = append(arrivals, a), fetched.Offset+1
				}
			}
		}
	}
	if len(arrivals) > 0 {
		f.pollBytes = t.arrive(arrivals)
	}
	if len(troubled) > 0 {
		f.recover(ctx, troubled)
	} else if len(arrivals) > 0 {
		t.alarms.fetch.Clear()
	}
}

// troubles returns a poll's errors by cursor, and reports those that have none.
func (f *fetcher) troubles(ctx context.Context, fetches kgo.Fetches) map[*cursor]error {
	troubled := map[*cursor]error{}
	fetches.EachError(func(topic string, partition int32, err error) {
		c := f.cursors[partition]
		_, truncated := errors.AsType[*kgo.ErrDataLoss](troubled[c])
		switch {
		case truncated, errors.Is(err, errOverBudget):
		case c != nil && topic == f.topic.name:
			troubled[c] = err
		default:
			f.report(ctx, err)
		}
	})
	return troubled
}

func (t *topic) newRecord(tenure *tenure, fetched *kgo.Record) *runner.Record {
	copied, size := record.Copy(fetched)
	r := &runner.Record{
		Payload: runner.Job{Record: copied, TopicID: tenure.topicID, LogAppendTime: fetched.Attrs.TimestampType() == 1},
		Offset:  fetched.Offset, Epoch: fetched.LeaderEpoch, Size: size + len(fetched.Key) + recordOverhead,
	}
	if t.replaysFor != nil && !restoreOrigin(&r.Payload) {
		return nil
	}
	return r
}

// arrive returns how many bytes the next poll may take. A partition is paused
// only between polls, so they shrink as the buffer fills: otherwise a few
// blocked partitions would overshoot their shares and take the others' room.
func (t *topic) arrive(arrivals []arrival) (pollBytes int) {
	for _, a := range arrivals {
		if a.record != nil {
			t.setKey(a.tenure, a.record)
		}
	}
	t.update(func(time.Time) {
		for _, a := range arrivals {
			switch {
			case a.tenure.ctx.Err() != nil:
			case a.record == nil:
				t.core.Pass(a.tenure.Partition, a.offset, a.epoch)
			default:
				t.core.Arrive(a.tenure.Partition, a.record)
			}
		}
		spare := t.Core.BufferBytes / 2
		for _, tenure := range t.tenures {
			_, bytes := tenure.Buffered()
			spare -= bytes
		}
		pollBytes = max(spare, t.Core.BufferBytes/max(1, len(t.tenures))/4)
	})
	return pollBytes
}

// setKey says which records r is ordered with. While a decoder's dependency is
// down it waits, since no later record can be placed before this one is.
func (t *topic) setKey(tenure *tenure, r *runner.Record) {
	switch t.Order {
	case Unordered:
	case ByKey:
		r.Key, r.Keyed = string(r.Payload.Key), r.Payload.Key != nil
	case ByPartition:
		r.Keyed = true
	case ByValue:
		for tenure.ctx.Err() == nil {
			key, failure := t.Runner.OrderKey(tenure.ctx, &r.Payload)
			if failure == nil || failure.Kind == core.Malformed || failure.Kind == core.Permanent {
				r.Key, r.Keyed, r.Payload.Undecodable = key, key != "", failure
				r.Size += len(key)
				return
			}
			t.fetcher.report(tenure.ctx, fmt.Errorf("partition %d offset %d: %w", tenure.ID, r.Payload.Offset, failure.Err))
			store.Sleep(tenure.ctx, max(retryWait, failure.After))
		}
	}
}

// recover deals with partitions that the client has stopped fetching, or has
// rewound by itself.
func (f *fetcher) recover(ctx context.Context, troubled map[*cursor]error) {
	t := f.topic
	var outOfRange []int32
	for c, err := range troubled {
		loss, truncated := errors.AsType[*kgo.ErrDataLoss](err)
		switch {
		case truncated:
			t.retakeTruncated(c.tenure, loss.ResetTo)
		case errors.Is(err, kerr.OffsetOutOfRange):
			outOfRange = append(outOfRange, c.tenure.ID)
		default:
			// A deleted topic ends here too; watchTopic notices its successor.
			f.report(ctx, fmt.Errorf("partition %d: %w", c.tenure.ID, err))
		}
	}
	if len(outOfRange) > 0 {
		for id, log := range kafka.Logs(ctx, t.engine.member.client, t.name, outOfRange) {
			f.backInRange(ctx, f.cursors[id], log)
		}
	}
	// An error that comes back at once must not spin the goroutine.
	store.Sleep(ctx, 50*time.Millisecond)
}

func (f *fetcher) backInRange(ctx context.Context, c *cursor, log kafka.Log) {
	t := f.topic
	switch {
	case log.Err != nil:
		f.report(ctx, fmt.Errorf("partition %d: offset %d is out of range: %w", c.tenure.ID, c.next, log.Err))
		f.move(c, c.next)
	case log.Start > c.next:
		// The tenure goes on, so that deleted records which are already in
		// memory are still handled.
		t.update(func(time.Time) {
			held, _ := c.tenure.Progress()
			t.reportLost(c.tenure.ID, held.With(progress.NoEpoch, progress.Range{To: c.next}).PendingBelow(log.Start))
			t.core.Pass(c.tenure.Partition, log.Start-1, progress.NoEpoch)
		})
		f.move(c, log.Start)
	default:
		t.retakeTruncated(c.tenure, noLimit)
	}
}

func (t *topic) retakeTruncated(truncated *tenure, validEnd int64) {
	t.retake(func(tenure *tenure) bool {
		if a := t.assignments[tenure.ID]; tenure == truncated && a != nil {
			a.validEnd = validEnd
		}
		return tenure == truncated
	})
}

package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/record"
	"github.com/pawl/pawl/internal/store"
)

// receive hands a poll's records to the consumer, and then deals with its errors.
func (f *fetcher) receive(ctx context.Context, fetches kgo.Fetches) {
	t := f.topic
	troubled := f.troubles(ctx, fetches)
	arrivals := make([]Arrival, 0, fetches.NumRecords())
	for _, fetch := range fetches {
		for _, topic := range fetch.Topics {
			if id := progress.TopicID(topic.TopicID); id != (progress.TopicID{}) && id != f.topicID {
				// Either the tenures or the client are of a deleted topic.
				f.disconnect()
				t.retake(func(tenure *Tenure) bool { return tenure.TopicID == f.topicID })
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
					a := Arrival{Tenure: c.tenure, Offset: fetched.Offset, Epoch: fetched.LeaderEpoch}
					if !fetched.Attrs.IsControl() {
						a.Record = record.Fetched(fetched, c.tenure.TopicID)
					}
					arrivals, c.next = append(arrivals, a), fetched.Offset+1
				}
			}
		}
	}
	if len(arrivals) > 0 {
		f.pollBytes = t.Consumer.Receive(arrivals)
	}
	if len(troubled) > 0 {
		f.recover(ctx, troubled)
	} else if len(arrivals) > 0 {
		t.Health.Fetch.Clear()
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
		case c != nil && topic == f.topic.Name:
			troubled[c] = err
		default:
			f.report(ctx, err)
		}
	})
	return troubled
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
			// A deleted topic ends here too; watch notices its successor.
			f.report(ctx, fmt.Errorf("partition %d: %w", c.tenure.ID, err))
		}
	}
	if len(outOfRange) > 0 {
		for id, log := range kafka.Logs(ctx, t.member.client, t.Name, outOfRange) {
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
		held := cmp.Or(c.tenure.stored.Load(), &c.tenure.Start)
		t.reportLost(c.tenure.ID, held.With(progress.NoEpoch, progress.Range{To: c.next}).PendingBelow(log.Start))
		t.Consumer.Receive([]Arrival{{Tenure: c.tenure, Offset: log.Start - 1, Epoch: progress.NoEpoch}})
		f.move(c, log.Start)
	default:
		t.retakeTruncated(c.tenure, noLimit)
	}
}

func (t *Topic) retakeTruncated(truncated *Tenure, validEnd int64) {
	t.retake(func(tenure *Tenure) bool {
		if a := t.assignments[tenure.ID]; tenure == truncated && a != nil {
			a.validEnd = validEnd
		}
		return tenure == truncated
	})
}

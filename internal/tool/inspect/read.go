package inspect

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/kafka"
)

// silence is how long a read waits for the next record before it gives up.
const silence = 10 * time.Second

// ErrEnough is what a visitor returns to be done with a partition.
var ErrEnough = errors.New("enough of this partition")

// Read visits the committed records of each partition from its Start up to its
// End, in order within a partition, and holds only a fetch in memory at a time.
func (c *Cluster) Read(ctx context.Context, partitions []Partition, visit func(*kgo.Record) error) error {
	starts, ends := map[string]map[int32]kgo.Offset{}, map[Place]int64{}
	for _, p := range partitions {
		if p.Start >= p.End {
			continue
		}
		if starts[p.Topic] == nil {
			starts[p.Topic] = map[int32]kgo.Offset{}
		}
		starts[p.Topic][p.ID], ends[p.Place] = kgo.NewOffset().At(p.Start), p.End
	}
	if len(ends) == 0 {
		return nil
	}
	// A partition may end in a transaction's marker, which must be seen too.
	client, err := c.Options.Client(kafka.Fetcher, nil, kgo.ConsumePartitions(starts), kgo.KeepControlRecords(),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxBytes(1<<20), kgo.FetchMaxWait(100*time.Millisecond), kgo.MaxConcurrentFetches(1))
	if err != nil {
		return err
	}
	defer client.Close()

	for len(ends) > 0 {
		polling, cancel := context.WithTimeout(ctx, silence)
		fetches := client.PollFetches(polling)
		cancel()
		if err := fetches.Err(); errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
			return fmt.Errorf("Kafka has sent nothing for %s, with %d partitions still to read", silence, len(ends)) //nolint:staticcheck // a name
		} else if err != nil {
			return fmt.Errorf("reading records: %w", err)
		}
		for r := range fetches.RecordsAll() {
			place := Place{r.Topic, r.Partition}
			end, wanted := ends[place]
			if !wanted {
				continue
			}
			var err error
			if r.Offset < end && !r.Attrs.IsControl() {
				err = visit(r)
			}
			if err != nil && !errors.Is(err, ErrEnough) {
				return err
			}
			if err != nil || r.Offset >= end-1 {
				delete(ends, place)
				client.PauseFetchPartitions(map[string][]int32{r.Topic: {r.Partition}})
			}
		}
	}
	return nil
}

// Unread is the oldest record of a partition that a group has not committed.
type Unread struct {
	Offset    int64
	Timestamp time.Time
}

// OldestUnread leaves out the partitions in which only markers are left.
func (c *Cluster) OldestUnread(ctx context.Context, partitions []Partition) (map[Place]Unread, error) {
	var from []Partition
	for _, p := range partitions {
		from = append(from, Partition{Place: p.Place, Start: p.Next(), End: p.End})
	}
	oldest := map[Place]Unread{}
	err := c.Read(ctx, from, func(r *kgo.Record) error {
		oldest[Place{r.Topic, r.Partition}] = Unread{r.Offset, r.Timestamp}
		return ErrEnough
	})
	return oldest, err
}

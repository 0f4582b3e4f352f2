package trial

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// An outlet is what a topic gains during a trial.
type outlet struct {
	rig   *Rig
	topic string
	start kadm.ListedOffsets
}

func (r *Rig) openOutlet(ctx context.Context, topic string) (outlet, error) {
	start, err := r.admin.ListEndOffsets(ctx, topic)
	return outlet{r, topic, start}, errors.Join(err, start.Error())
}

func (o outlet) count(ctx context.Context) (int, error) {
	ends, err := o.rig.admin.ListEndOffsets(ctx, o.topic)
	var count int64
	ends.Each(func(end kadm.ListedOffset) { count += end.Offset - o.start[o.topic][end.Partition].Offset })
	return int(count), errors.Join(err, ends.Error())
}

// await goes by offsets, because reading along would cost more than the contestant's writing.
func (o outlet) await(ctx context.Context, records int) error {
	if records == 0 {
		return nil
	}
	err := until(ctx, func() (bool, error) {
		count, err := o.count(ctx)
		return count >= records, err
	})
	if err != nil {
		return fmt.Errorf("wait for %d records in %s: %w", records, o.topic, err)
	}
	return nil
}

func (o outlet) reconcile(ctx context.Context, events []event) error {
	versions, err := o.read(ctx)
	if err == nil {
		err = reconcileDeliveries(versions, events)
	}
	if err != nil {
		return fmt.Errorf("topic %s: %w", o.topic, err)
	}
	return nil
}

func (o outlet) read(ctx context.Context) ([]int64, error) {
	count, err := o.count(ctx)
	if err != nil || count == 0 {
		return nil, err
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(o.rig.servers.Broker), kgo.ConsumePartitions(o.start.KOffsets()))
	if err != nil {
		return nil, err
	}
	defer client.Close()
	var versions []int64
	for len(versions) < count {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return nil, err
		}
		fetches.EachRecord(func(r *kgo.Record) { versions = append(versions, versionOf(r.Value)) })
	}
	return versions, nil
}

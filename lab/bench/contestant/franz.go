package contestant

import (
	"context"
	"log"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
)

func joinGroup(job Job) (*kgo.Client, error) {
	return kgo.NewClient(
		kgo.SeedBrokers(job.Broker),
		kgo.ConsumerGroup(job.Group),
		kgo.ConsumeTopics(job.Topic),
		kgo.AutoCommitMarks())
}

// poll hands over each partition's records until ctx ends or handle fails.
func poll(ctx context.Context, client *kgo.Client, handle func([]*kgo.Record) error) error {
	for {
		fetches := client.PollFetches(ctx)
		err := fetches.Err()
		fetches.EachPartition(func(p kgo.FetchTopicPartition) {
			if err == nil && len(p.Records) > 0 {
				err = handle(p.Records)
			}
		})
		if err != nil {
			return err
		}
	}
}

// consumeInLanes spreads partitions over job.Workers goroutines, and marks
// records for commit once they are handled. A partition keeps to one lane, so
// its order holds.
func consumeInLanes(ctx context.Context, client *kgo.Client, job Job, handle func(context.Context, []*kgo.Record) error) error {
	group, ctx := errgroup.WithContext(ctx)
	lanes := make([]chan []*kgo.Record, job.Workers)
	for i := range lanes {
		// Room for two whole fetches, so that a busy lane does not starve the rest.
		lane := make(chan []*kgo.Record, 2*(job.Partitions/job.Workers+1))
		lanes[i] = lane
		group.Go(func() error {
			for {
				select {
				case <-ctx.Done():
					return nil
				case records := <-lane:
					if err := handle(ctx, records); err != nil {
						return err
					}
					client.MarkCommitRecords(records[len(records)-1])
				}
			}
		})
	}
	group.Go(func() error {
		// Lanes take turns, which loads them evenly whichever partitions this member has.
		laneOf := map[int32]chan []*kgo.Record{}
		return poll(ctx, client, func(records []*kgo.Record) error {
			partition := records[0].Partition
			if laneOf[partition] == nil {
				laneOf[partition] = lanes[len(laneOf)%len(lanes)]
			}
			select {
			case laneOf[partition] <- records:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		})
	})
	return group.Wait()
}

// runFranzLoop is the consumer that a careful Go programmer writes by hand.
func runFranzLoop(ctx context.Context, job Job, meter *Meter) error {
	db, err := openPool(ctx, job)
	if err != nil {
		return err
	}
	defer db.Close()
	client, err := joinGroup(job)
	if err != nil {
		return err
	}
	defer client.Close()

	handler := perRecord{job, db, meter}
	send := func(topic string, r *kgo.Record) {
		client.Produce(ctx, &kgo.Record{Topic: topic, Key: r.Key, Value: r.Value}, func(_ *kgo.Record, err error) {
			if err != nil && ctx.Err() == nil {
				log.Printf("produce to %s: %v", topic, err)
			}
		})
	}
	return consumeInLanes(ctx, client, job, func(ctx context.Context, records []*kgo.Record) error {
		for _, r := range records {
			switch publish, err := handler.handle(r.Value); {
			case err != nil:
				send(job.DeadLetters, r)
			case publish:
				send(job.Output, r)
			}
		}
		return ctx.Err()
	})
}

// runFranzBare only fetches, which is the most that a consumer on franz-go can do.
func runFranzBare(ctx context.Context, job Job, meter *Meter) error {
	client, err := joinGroup(job)
	if err != nil {
		return err
	}
	defer client.Close()
	return poll(ctx, client, func(records []*kgo.Record) error {
		for _, r := range records {
			meter.Tally(r.Offset)
		}
		client.MarkCommitRecords(records[len(records)-1])
		return nil
	})
}

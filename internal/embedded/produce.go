package embedded

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
)

// ProduceTogether writes each topic's records as one Kafka batch, as far as a
// batch's size allows. A consumer then fetches all of them or none.
func (b *Broker) ProduceTogether(ctx context.Context, records []*kgo.Record) error {
	// A client that has flushed before may still be sending, and would take the
	// first record ahead of the rest. So this one is new.
	placed := make(placements, len(records))
	client, err := kgo.NewClient(kgo.SeedBrokers(b.Options.Brokers...), kgo.WithHooks(placed),
		kgo.ManualFlushing(), kgo.MaxBufferedRecords(len(records)))
	if err != nil {
		return err
	}
	defer client.Close()
	results := make(chan error, len(records))
	for _, r := range records {
		client.Produce(ctx, r, func(r *kgo.Record, err error) {
			if err != nil {
				err = fmt.Errorf("producing to %s: %w", r.Topic, err)
			}
			results <- err
		})
	}
	// The client places the records one by one once it knows their topic, and a
	// flush that began before the last would split them.
	for range records {
		select {
		case <-placed:
		case err := <-results: // Before the flush, a result is a failure.
			return err
		}
	}
	err = client.Flush(ctx)
	for i := 0; err == nil && i < len(records); i++ {
		err = <-results
	}
	return err
}

// placements gets a value for each record that the client has put in a batch.
type placements chan struct{}

func (p placements) OnProduceRecordPartitioned(*kgo.Record, int32) { p <- struct{}{} }

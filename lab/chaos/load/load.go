package load

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/record"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/lab/bench/orders"
	"github.com/pawl/pawl/lab/chaos/process"
	"github.com/pawl/pawl/lab/chaos/servers"
)

// A Load is the events of one topic. Only Delivered may be called concurrently.
type Load struct {
	Shape
	Ledger check.Ledger
	// Records counts all that was produced, Events each event once, and Good the
	// events that are not poison.
	Records, Events, Good int

	client    *kgo.Client
	sent      kgo.FirstErrPromise
	following sync.WaitGroup
	delivered atomic.Int64

	mu sync.Mutex
	// read holds the next offset of each partition that is being followed.
	read map[partition]int64
}

type partition struct {
	topic string
	id    int32
}

// New returns a load that has produced nothing yet. The caller must Close it.
func New(brokers []string, shape Shape) (*Load, error) {
	client, err := servers.Client(brokers, kgo.UnknownTopicRetries(-1))
	return &Load{Shape: shape, client: client, read: map[partition]int64{}}, err
}

// Close stops producing and following.
func (l *Load) Close() {
	l.client.Close()
	l.following.Wait()
}

// Produce sends more events, without waiting for Kafka's answer.
func (l *Load) Produce(ctx context.Context, events int) {
	for range events {
		id := l.Events
		l.Events++
		l.Ledger.Produced(id, orders.ID(l.order(id)))
		if l.poison(id) {
			l.Ledger.Bad(id)
		} else {
			l.Good++
		}
		l.send(ctx, id)
		if earlier, ok := l.repeat(id); ok {
			l.send(ctx, earlier)
		}
	}
}

func (l *Load) send(ctx context.Context, id int) {
	l.Records++
	l.client.Produce(ctx, &kgo.Record{Topic: l.Topic, Key: []byte(orders.ID(l.order(id))), Value: l.encode(id)}, l.sent.Promise())
}

// Flush waits until Kafka has everything that was produced.
func (l *Load) Flush(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, process.Patience)
	defer cancel()
	err := l.client.Flush(ctx)
	if err == nil {
		err = l.sent.Err()
	}
	if err != nil {
		return fmt.Errorf("produce to %s: %w", l.Topic, err)
	}
	return nil
}

func (l *Load) downstream() []string {
	if l.Output == "" {
		return []string{l.DeadLetters()}
	}
	return []string{l.DeadLetters(), l.Output}
}

// Follow reads the output and the dead letters into the ledger, until Close.
func (l *Load) Follow() {
	l.client.AddConsumeTopics(l.downstream()...)
	l.following.Go(func() {
		for {
			// The client retries after an error, and CatchUp fails if that does not help.
			fetches := l.client.PollFetches(context.Background())
			if fetches.IsClientClosed() {
				return
			}
			l.mu.Lock()
			fetches.EachRecord(l.note)
			l.mu.Unlock()
		}
	})
}

func (l *Load) note(r *kgo.Record) {
	l.read[partition{r.Topic, r.Partition}] = r.Offset + 1
	if r.Topic != l.Output {
		l.Ledger.DeadLettered(idOf(r.Value))
		return
	}
	messageID, _ := record.Header(r.Headers, pawl.IDHeader)
	l.Ledger.Published(idOf(r.Value), string(messageID))
	l.delivered.Add(1)
}

// Delivered returns how many records Follow has read from the output.
func (l *Load) Delivered() int64 { return l.delivered.Load() }

// CatchUp waits until Follow has read all that is downstream now.
func (l *Load) CatchUp(ctx context.Context) error {
	unread := map[partition]int64{}
	err := process.Retry(ctx, func() error {
		ends, err := kadm.NewClient(l.client).ListEndOffsets(ctx, l.downstream()...)
		ends.Each(func(end kadm.ListedOffset) { unread[partition{end.Topic, end.Partition}] = end.Offset })
		return errors.Join(err, ends.Error())
	})
	if err != nil {
		return fmt.Errorf("list the offsets of %v: %w", l.downstream(), err)
	}
	return Drain(ctx, "records to read downstream", func() (left int64, _ error) {
		l.mu.Lock()
		defer l.mu.Unlock()
		maps.DeleteFunc(unread, func(p partition, end int64) bool { return l.read[p] >= end })
		for p, end := range unread {
			left += end - l.read[p]
		}
		return left, nil
	})
}

// Drain waits until nothing is left, for as long as the amount keeps changing.
func Drain(ctx context.Context, what string, count func() (int64, error)) error {
	for last := int64(-1); ; process.Sleep(ctx, 50*time.Millisecond) {
		err := process.Retry(ctx, func() error {
			left, err := count()
			if err != nil {
				return err
			}
			if left == last {
				return fmt.Errorf("%d %s are left", left, what)
			}
			last = left
			return nil
		})
		if err != nil || last == 0 {
			return err
		}
	}
}

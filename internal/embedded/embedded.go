// Package embedded is an in-process broker, for trying a consumer without servers.
package embedded

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/internal/record"
	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/internal/tool/inspect"
)

// Broker creates topics as they are needed. Each has one partition, so that
// records are read back in the order in which they were written.
type Broker struct {
	*inspect.Cluster
	fake *kfake.Cluster
}

// Start starts a broker on loopback.
func Start(ctx context.Context) (*Broker, error) {
	fake, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.AllowAutoTopicCreation(), kfake.DefaultNumPartitions(1))
	if err != nil {
		return nil, err
	}
	cluster, err := inspect.Connect(ctx, kafka.Options{Brokers: fake.ListenAddrs(), User: []kgo.Opt{kgo.AllowAutoTopicCreation()}})
	if err != nil {
		fake.Close()
		return nil, err
	}
	return &Broker{cluster, fake}, nil
}

// Close stops the broker.
func (b *Broker) Close() {
	b.Client.Close()
	b.fake.Close()
}

// Create creates the topic unless it exists.
func (b *Broker) Create(ctx context.Context, topic string) error {
	if _, err := b.Admin.CreateTopic(ctx, 1, 1, nil, topic); !errors.Is(err, kerr.TopicAlreadyExists) {
		return err
	}
	return nil
}

// Records returns all that a topic holds.
func (b *Broker) Records(ctx context.Context, topic string) ([]pawl.Record, error) {
	partitions, err := b.Partitions(ctx, topic)
	if err != nil {
		return nil, err
	}
	var records []pawl.Record
	err = b.Read(ctx, partitions, func(r *kgo.Record) error {
		copied, _ := record.Copy(r)
		records = append(records, pawl.Record(copied))
		return nil
	})
	return records, err
}

// Settle waits until the group has done every record of the topics, and all that
// it published has arrived and, where it went to one of the topics, is done too.
// s is nil with no store.
func (b *Broker) Settle(ctx context.Context, s *store.Store, group string, topics []string) error {
	for {
		settled, err := b.isSettled(ctx, s, group, topics)
		if settled || err != nil {
			return err
		}
		if !store.Sleep(ctx, 5*time.Millisecond) {
			return ctx.Err()
		}
	}
}

func (b *Broker) isSettled(ctx context.Context, s *store.Store, name string, topics []string) (bool, error) {
	group, err := b.Group(ctx, name, topics...)
	if err != nil || s == nil {
		return err == nil && group.Lag() == 0, err
	}
	// The store is asked, since Kafka's copy of progress comes later.
	rows, err := s.Rows(ctx, store.Topic{Group: name})
	if err != nil {
		return false, err
	}
	for _, p := range group.Partitions {
		done := slices.ContainsFunc(rows, func(row store.ProgressRow) bool {
			return row.Topic == p.Topic && row.Partition == p.ID && row.Position != nil && row.Position.Watermark >= p.End
		})
		if !done && p.End > 0 {
			return false, nil
		}
	}
	if backlog, err := s.Backlog(ctx); err != nil || backlog.Waiting+backlog.Held > 0 {
		return false, err
	}
	now, err := b.Partitions(ctx, topics...)
	return slices.EqualFunc(now, group.Partitions, func(a, b inspect.Partition) bool { return a.End == b.End }), err
}

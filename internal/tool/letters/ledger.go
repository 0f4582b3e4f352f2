package letters

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/deadletter"
	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/internal/outbox"
	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/record"
	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/internal/tool/inspect"
)

// Ledger carries a group's replays to it, and remembers them and the discards.
type Ledger interface {
	// Decide replays (Queued) or discards (Discarded) letters that have an origin.
	Decide(ctx context.Context, letters []*Letter, state State) error
	// look sets the state of each letter.
	look(ctx context.Context, letters []*Letter) error
}

// distinct leaves out the second copies of a record.
func distinct(group string, letters []*Letter) map[identity]*Letter {
	byIdentity := map[identity]*Letter{}
	for _, l := range letters {
		if l.HasOrigin() {
			byIdentity[identify(group, l.Origin)] = l
		}
	}
	return byIdentity
}

// InStore is the ledger of a group with a store: the table pawl_replays.
type InStore struct {
	Store *store.Store
	Group string
}

func (s InStore) look(ctx context.Context, letters []*Letter) error {
	var origins [][]byte
	for id := range distinct(s.Group, letters) {
		origins = append(origins, id[:])
	}
	if len(origins) == 0 {
		return nil
	}
	rows, err := s.Store.Resolutions(ctx, origins)
	if err != nil {
		return fmt.Errorf("reading pawl_replays: %w", err)
	}
	known := map[identity]store.Resolution{}
	for _, row := range rows {
		known[identity(row.Origin)] = row
	}
	for _, l := range letters {
		row := known[identify(s.Group, l.Origin)]
		l.ticket = row.Ticket
		switch {
		case row.State == store.ReplayQueued:
			l.State = Queued
		case row.State == store.ReplayDone:
			l.State = Replayed
		case row.State == store.ReplayDiscarded:
			l.State = Discarded
		case l.wasSeen(row.Seen):
			l.State = Superseded
		}
	}
	return nil
}

// Decide implements Ledger.
func (s InStore) Decide(ctx context.Context, letters []*Letter, state State) error {
	var decisions []store.Decision
	for id, l := range distinct(s.Group, letters) {
		topicID, _ := progress.ParseTopicID(l.Origin.TopicID)
		d := store.Decision{
			Topic: store.Topic{Group: s.Group, Name: l.Origin.Topic}, State: store.ReplayDiscarded, Seen: l.seen(), Replaces: l.ticket,
			Replay: store.Replay{
				Ticket: 1 + rand.Int64N(math.MaxInt64-1), Origin: id[:], TopicID: topicID[:], Timestamp: l.Origin.Timestamp.UnixMilli(),
				Place: store.Place{Partition: l.Origin.Partition, Offset: l.Origin.Offset},
			},
		}
		if state == Queued {
			d.State, d.Body = store.ReplayQueued, outbox.Pack(outbox.Record{Key: l.Key, Value: l.Value, Headers: deadletter.Strip(l.Headers)})
		}
		decisions = append(decisions, d)
	}
	if err := s.Store.Decide(ctx, decisions); err != nil {
		return fmt.Errorf("writing pawl_replays: %w", err)
	}
	return nil
}

const seenHeader = "pawl-dlt-seen"

// InKafka is the ledger of a group without a store: its replay topics.
type InKafka struct {
	cluster *inspect.Cluster
	group   string
	// notes holds the latest note about each record, for the source topics in loaded.
	notes  map[identity]note
	loaded map[string]bool
	sender *outbox.Sender
}

type note struct {
	seen      string
	discarded bool
}

// NewInKafka returns the ledger, which must be closed.
func NewInKafka(cluster *inspect.Cluster, group string) *InKafka {
	return &InKafka{cluster: cluster, group: group, notes: map[identity]note{}, loaded: map[string]bool{}, sender: outbox.NewSender(cluster.Options)}
}

// Close closes its connections.
func (k *InKafka) Close() { k.sender.Close() }

func (k *InKafka) load(ctx context.Context, source string) error {
	if k.loaded[source] || kafka.CheckTopic(source) != nil {
		return nil //nolint:nilerr // a header that names no topic has no replays
	}
	k.loaded[source] = true
	partitions, err := k.cluster.Partitions(ctx, deadletter.ReplayTopic(k.group, source))
	if err != nil {
		return err
	}
	return k.cluster.Read(ctx, partitions, func(r *kgo.Record) error {
		origin, _ := deadletter.Parse(r.Headers)
		seen, _ := record.Header(r.Headers, seenHeader)
		_, discarded := record.Header(r.Headers, deadletter.DiscardedHeader)
		k.notes[identify(k.group, origin)] = note{string(seen), discarded}
		return nil
	})
}

func (k *InKafka) look(ctx context.Context, letters []*Letter) error {
	for _, l := range letters {
		if err := k.load(ctx, l.Origin.Topic); err != nil {
			return err
		}
		if noted := k.notes[identify(k.group, l.Origin)]; l.wasSeen(noted.seen) && noted.discarded {
			l.State = Discarded
		} else if l.wasSeen(noted.seen) {
			l.State = Replayed
		}
	}
	return nil
}

// Decide implements Ledger.
func (k *InKafka) Decide(ctx context.Context, letters []*Letter, state State) error {
	var records []outbox.Record
	copies := distinct(k.group, letters)
	for _, l := range letters {
		id := identify(k.group, l.Origin)
		if copies[id] != l {
			continue
		}
		// Sent as a dead letter is, it keeps its partition and creates its topic.
		r := outbox.Record{
			ID: outbox.NewID(), Topic: deadletter.ReplayTopic(k.group, l.Origin.Topic), DeadLetterOf: l.Origin.Topic, Partition: l.Origin.Partition,
			Key: l.Key, Value: l.Value, Headers: append(l.Headers, kgo.RecordHeader{Key: seenHeader, Value: []byte(l.seen())}),
		}
		if state == Discarded {
			r.Value, r.Headers = nil, append(r.Headers, kgo.RecordHeader{Key: deadletter.DiscardedHeader})
		}
		records, k.notes[id] = append(records, r), note{l.seen(), state == Discarded}
	}
	results, err := k.sender.Send(ctx, records)
	for i, result := range results {
		if err == nil && result != nil {
			err = fmt.Errorf("writing to %s: %w", records[i].Topic, result)
		}
	}
	if errors.Is(err, kerr.TopicAuthorizationFailed) {
		err = fmt.Errorf("%w (a group without a store gets its replays through that topic)", err)
	}
	return err
}

package outbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/deadletter"
	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/internal/record"
)

const (
	// A wave is small enough to make one batch for each partition, which a
	// broker takes or refuses whole. So no record can overtake a refused one.
	waveBytes = 900_000
	// deliveryTime outlasts the election of a partition's new leader.
	deliveryTime = 15 * time.Second
)

// ErrBehind is the result of a record whose key has a refused record before it.
var ErrBehind = errors.New("an earlier record of the key was refused")

// Sender produces records in order per key. It is for one goroutine at a time.
type Sender struct {
	options kafka.Options
	client  *kgo.Client
	topics  map[string]*topicState
}

// NewSender returns a sender that connects on first use.
func NewSender(options kafka.Options) *Sender { return &Sender{options: options} }

// Close closes the connections. The sender can be used again.
func (s *Sender) Close() {
	if s.client != nil {
		s.client.Close()
		s.client = nil
	}
}

func (s *Sender) connect() (err error) {
	if s.topics == nil {
		s.topics = map[string]*topicState{}
	}
	if s.client == nil {
		s.client, err = s.options.Client(kafka.Producer, nil,
			kgo.RequiredAcks(kgo.AllISRAcks()), kgo.ManualFlushing(), kgo.RecordPartitioner(partitioner{}),
			kgo.ProducerBatchMaxBytes(64<<20), kgo.MaxBufferedRecords(waveBytes), kgo.MaxBufferedBytes(0),
			kgo.RecordDeliveryTimeout(deliveryTime), kgo.AllowIdempotentProduceCancellation())
	}
	return err
}

// sending is one call of Send.
type sending struct {
	*Sender
	records []Record
	results []error
	blocked map[[16]byte]bool
}

// Send returns each record's result: nil once Kafka has it, ErrBehind, or the
// reason for its refusal. An error means that Kafka is not answering, and that
// any of the records may or may not have arrived.
func (s *Sender) Send(ctx context.Context, records []Record) ([]error, error) {
	if err := s.connect(); err != nil {
		return nil, err
	}
	call := sending{Sender: s, records: records, results: make([]error, len(records)), blocked: map[[16]byte]bool{}}
	var wave []int
	size := 0
	for i := range records {
		if size += records[i].Size(); size > waveBytes && len(wave) > 0 {
			if err := call.send(ctx, wave); err != nil {
				return nil, err
			}
			wave, size = wave[:0], records[i].Size()
		}
		wave = append(wave, i)
	}
	return call.results, call.send(ctx, wave)
}

func (s *sending) refuse(i int, cause error) {
	if lane := s.records[i].Lane(); s.blocked[lane] {
		s.results[i] = ErrBehind
	} else {
		s.results[i], s.blocked[lane] = cause, true
	}
}

func (s *sending) send(ctx context.Context, wave []int) error {
	var admitted []int
	for _, i := range wave {
		r := &s.records[i]
		refusal, err := s.admit(ctx, r)
		switch {
		case err != nil:
			return err
		case refusal != nil || len(s.blocked) > 0 && s.blocked[r.Lane()]:
			s.refuse(i, refusal)
		default:
			admitted = append(admitted, i)
		}
	}
	if err := s.produce(ctx, admitted); err != nil {
		return err
	}

	var suspects []int
	for _, i := range admitted {
		switch err := s.results[i]; {
		case err == nil:
			s.topics[s.records[i].Topic].timeouts = 0
		case isAboutRecord(err):
			suspects = append(suspects, i)
		default:
			if err := s.topicFailed(ctx, s.records[i].Topic, err); err != nil {
				return err
			}
			s.refuse(i, err)
		}
	}
	if len(suspects) == 0 {
		return nil
	}
	if len(admitted) > 1 {
		// The broker refused whole batches, so halve until the guilty stand alone.
		half := (len(suspects) + 1) / 2
		if err := s.send(ctx, suspects[:half]); err != nil {
			return err
		}
		return s.send(ctx, suspects[half:])
	}
	if r := &s.records[suspects[0]]; r.DeadLetterOf != "" {
		if shorter, ok := deadletter.Shorten(r.Headers); ok {
			r.Headers = shorter
			return s.send(ctx, suspects)
		}
	}
	s.refuse(suspects[0], s.results[suspects[0]])
	return nil
}

func isAboutRecord(err error) bool {
	refusal, ok := errors.AsType[*kerr.Error](err)
	return ok && slices.Contains([]*kerr.Error{
		kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidRecord, kerr.CorruptMessage, kerr.InvalidTimestamp, kerr.PolicyViolation,
	}, refusal)
}

func (s *sending) produce(ctx context.Context, wave []int) error {
	if len(wave) == 0 {
		return nil
	}
	var answered sync.WaitGroup
	answered.Add(len(wave))
	produced := make([]kgo.Record, len(wave))
	for n, i := range wave {
		produced[n] = s.records[i].toKafka()
		s.client.Produce(context.Background(), &produced[n], func(_ *kgo.Record, err error) {
			s.results[i] = err
			answered.Done()
		})
	}
	flushing, cancel := context.WithTimeout(ctx, deliveryTime+kafka.RequestTime)
	defer cancel()
	err := s.client.Flush(flushing)
	if err != nil {
		// Nothing else ends a request whose outcome is unknown.
		s.Close()
		err = fmt.Errorf("waiting for Kafka to acknowledge records: %w", err)
	}
	answered.Wait()
	return err
}

// toKafka gives a record its ID. A dead letter keeps the ID that it came with,
// so that an inbox knows it when it is replayed.
func (r *Record) toKafka() kgo.Record {
	out := kgo.Record{Topic: r.Topic, Key: r.Key, Value: r.Value, Headers: r.Headers, Partition: anyPartition}
	_, hasID := record.Header(r.Headers, IDHeader)
	if r.DeadLetterOf != "" {
		out.Partition = r.Partition
	} else if hasID {
		hasID = false
		out.Headers = slices.DeleteFunc(slices.Clone(r.Headers), func(h kgo.RecordHeader) bool { return h.Key == IDHeader })
	}
	if !hasID {
		out.Headers = append(slices.Clip(out.Headers), kgo.RecordHeader{Key: IDHeader, Value: []byte(r.ID.String())})
	}
	return out
}

const anyPartition = -1

// partitioner keeps a dead letter's partition number where that exists, and
// otherwise places keys by murmur2, as Java's producer does.
type partitioner struct{ kgo.TopicPartitioner }

func (partitioner) ForTopic(topic string) kgo.TopicPartitioner {
	return partitioner{kgo.StickyKeyPartitioner(nil).ForTopic(topic)}
}

func (p partitioner) RequiresConsistency(r *kgo.Record) bool {
	return r.Partition != anyPartition || p.TopicPartitioner.RequiresConsistency(r)
}

func (p partitioner) Partition(r *kgo.Record, n int) int {
	if r.Partition >= 0 && int(r.Partition) < n {
		return int(r.Partition)
	}
	return p.TopicPartitioner.Partition(r, n)
}

// OnNewBatch moves records without a key on to another partition.
func (p partitioner) OnNewBatch() {
	if sticky, ok := p.TopicPartitioner.(kgo.TopicPartitionerOnNewBatch); ok {
		sticky.OnNewBatch()
	}
}

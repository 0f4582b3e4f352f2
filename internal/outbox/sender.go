package outbox

import (
	"context"
	"errors"
	"math"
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
	// broker with default settings takes whole.
	waveBytes = 900_000
	// deliveryTime outlasts the election of a partition's new leader.
	deliveryTime = 15 * time.Second
)

// ErrBehind is the result of a record whose key has a refused record before it.
var ErrBehind = errors.New("an earlier record of the key was refused")

// Sender produces records in order per key. It is for one goroutine at a time.
//
// When Kafka refuses a batch, the client fails whatever it holds for that
// partition, and then takes new records as if nothing had happened. So no answer
// may be read until the whole wave is in its partitions' buffers: see gate and
// Sender.load.
type Sender struct {
	options      kafka.Options
	deliveryTime time.Duration
	client       *kgo.Client
	gate         gate
	topics       map[string]*topicState
}

// gate is shut while a wave is being buffered. ManualFlushing is not enough,
// since the client's sending loop can outlive a Flush and take half of the next
// wave. The client reads a request's answer only after this hook has returned.
type gate struct{ sync.RWMutex }

// OnBrokerWrite implements kgo.HookBrokerWrite.
func (g *gate) OnBrokerWrite(kgo.BrokerMetadata, int16, int, time.Duration, time.Duration, error) {
	g.RLock()
	defer g.RUnlock()
}

// NewSender returns a sender that connects on first use.
func NewSender(options kafka.Options) *Sender {
	return &Sender{options: options, deliveryTime: deliveryTime, topics: map[string]*topicState{}}
}

// Close closes the connections. The sender can be used again.
func (s *Sender) Close() {
	if s.client != nil {
		s.client.Close()
		s.client = nil
	}
	for _, topic := range s.topics {
		topic.loaded = false
	}
}

func (s *Sender) connect() (err error) {
	if s.client == nil {
		s.client, err = s.options.Client(kafka.Producer, nil,
			kgo.RequiredAcks(kgo.AllISRAcks()), kgo.ManualFlushing(), kgo.WithHooks(&s.gate), kgo.RecordPartitioner(partitioner{}),
			kgo.ProducerBatchMaxBytes(64<<20), kgo.BrokerMaxWriteBytes(100<<20), kgo.MaxBufferedRecords(waveBytes), kgo.MaxBufferedBytes(0),
			kgo.RecordDeliveryTimeout(s.deliveryTime), kgo.RecordRetries(math.MaxInt), kgo.AllowIdempotentProduceCancellation())
	}
	return err
}

// outgoing is a record of a wave, in the client's form.
type outgoing struct {
	kgo.Record
	index int
	topic *topicState
	err   error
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
	admitted := make([]outgoing, 0, len(wave))
	for _, i := range wave {
		r := &s.records[i]
		topic, err := s.look(ctx, r)
		if err != nil {
			return err
		}
		out := outgoing{Record: r.toKafka(), index: i, topic: topic}
		if refusal := topic.admit(&out.Record); refusal != nil || len(s.blocked) > 0 && s.blocked[r.Lane()] {
			s.refuse(i, refusal)
		} else {
			admitted = append(admitted, out)
		}
	}
	if err := s.produce(ctx, admitted); err != nil {
		return err
	}

	var suspects []int
	var failed []*outgoing
	for n := range admitted {
		out := &admitted[n]
		switch s.results[out.index] = out.err; {
		case out.err == nil:
			delete(out.topic.troubled, out.Partition)
		case isAboutRecord(out.err):
			suspects = append(suspects, out.index)
		default:
			failed = append(failed, out)
			s.refuse(out.index, out.err)
		}
	}
	if err := s.blame(ctx, failed); err != nil || len(suspects) == 0 {
		return err
	}
	if len(admitted) == 1 {
		return s.refusedAlone(ctx, suspects[0])
	}
	// The broker refused whole batches, so halve until the guilty stand alone.
	half := (len(suspects) + 1) / 2
	if err := s.send(ctx, suspects[:half]); err != nil {
		return err
	}
	return s.send(ctx, suspects[half:])
}

// refusedAlone tries a dead letter again with a shorter error. The record keeps
// the whole text, for the day that its topic is cured.
func (s *sending) refusedAlone(ctx context.Context, i int) error {
	r := &s.records[i]
	if shorter, ok := deadletter.Shorten(r.Headers); ok && r.DeadLetterOf != "" {
		whole := r.Headers
		defer func() { r.Headers = whole }()
		r.Headers = shorter
		return s.send(ctx, []int{i})
	}
	s.refuse(i, s.results[i])
	return nil
}

func isAboutRecord(err error) bool {
	refusal, ok := errors.AsType[*kerr.Error](err)
	return ok && slices.Contains([]*kerr.Error{
		kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidRecord, kerr.CorruptMessage, kerr.InvalidTimestamp, kerr.PolicyViolation,
	}, refusal)
}

// produce sets each record's err. It returns an error only if ctx has ended.
func (s *Sender) produce(ctx context.Context, wave []outgoing) error {
	if len(wave) == 0 {
		return nil
	}
	var answered sync.WaitGroup
	answered.Add(len(wave))
	s.gate.Lock()
	for n := range wave {
		out := &wave[n]
		s.client.Produce(context.Background(), &out.Record, func(_ *kgo.Record, err error) {
			if out.err = err; errors.Is(err, kgo.ErrClientClosed) {
				out.err = kgo.ErrRecordTimeout
			}
			answered.Done()
		})
	}
	s.gate.Unlock()
	defer answered.Wait()
	flushing, cancel := context.WithTimeout(ctx, s.deliveryTime+kafka.RequestTime)
	defer cancel()
	if s.client.Flush(flushing) == nil {
		return nil
	}
	// Nothing else ends a request whose outcome is unknown.
	s.Close()
	return ctx.Err()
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

// probe is the context of a record that the partitioner refuses to place. It
// learns how many partitions the client knows.
type probe struct {
	context.Context
	partitions int
}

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
	if probe, ok := r.Context.(*probe); ok {
		probe.partitions = n
		return -1
	}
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

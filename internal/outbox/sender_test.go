package outbox

import (
	"crypto/rand"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

func newSender(t *testing.T, broker *testenv.Broker, opts ...kgo.Opt) *Sender {
	s := NewSender(kafka.Options{Brokers: broker.Addrs, User: opts})
	t.Cleanup(s.Close)
	return s
}

// slowly stands for a busy machine: Kafka can answer between two records.
type slowly struct{}

func (slowly) OnProduceRecordPartitioned(*kgo.Record, int32) { time.Sleep(2 * time.Millisecond) }

// refusedFirst returns records of one key, of which Kafka refuses the first.
func refusedFirst(topic string) []Record {
	records := make([]Record, 100)
	for i := range records {
		records[i] = Record{ID: NewID(), Topic: topic, Key: []byte("k"), Value: []byte(strconv.Itoa(i))}
	}
	records[0].Value = make([]byte, 50_000)
	_, _ = rand.Read(records[0].Value)
	return records
}

func requireNoneOvertakes(t *testing.T, s *Sender, broker *testenv.Broker, topic string) {
	t.Helper()
	results, err := s.Send(t.Context(), refusedFirst(topic))
	if err != nil {
		t.Fatal(err)
	}
	if !errors.Is(results[0], kerr.MessageTooLarge) || !errors.Is(results[len(results)-1], ErrBehind) {
		t.Errorf("the first result is %v, and the last %v", results[0], results[len(results)-1])
	}
	for _, r := range broker.ReadAll(t, topic) {
		if string(r.Key) == "k" {
			t.Fatalf("record %s overtook the refused one", r.Value)
		}
	}
}

func TestNoRecordOvertakesARefusedOneInANewTopic(t *testing.T) {
	t.Parallel()
	broker := testenv.Kafka(t)
	requireNoneOvertakes(t, newSender(t, broker, kgo.WithHooks(slowly{})), broker, broker.Topic(t, 1, "max.message.bytes=20000"))
}

func TestNoRecordOvertakesARefusedOneWhileTheClientIsStillFlushing(t *testing.T) {
	t.Parallel()
	broker := testenv.Kafka(t)
	topic := broker.Topic(t, 1, "max.message.bytes=20000")
	early := &earlyFlush{}
	s := newSender(t, broker, kgo.WithHooks(slowly{}, early))
	if _, err := s.Send(t.Context(), []Record{{ID: NewID(), Topic: topic}}); err != nil {
		t.Fatal(err)
	}
	client := s.client
	early.flush = func() { _ = client.Flush(t.Context()) }
	requireNoneOvertakes(t, s, broker, topic)
}

// earlyFlush stands for the client's sending loop, which can outlive a Flush.
type earlyFlush struct{ flush func() }

func (e *earlyFlush) OnProduceRecordBuffered(r *kgo.Record) {
	if e.flush != nil && string(r.Value) == "1" {
		go e.flush()
		e.flush = nil
	}
}

func TestAPartitionThatTakesNoWritesHoldsOnlyItsOwnRecords(t *testing.T) {
	t.Parallel()
	broker := testenv.FakeKafka(t)
	topic := broker.Topic(t, 2)
	fault := broker.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Partitions: []int32{1}, Err: kerr.NotEnoughReplicas, Count: -1})
	s := newSender(t, broker)
	s.deliveryTime = 2 * time.Second
	// murmur2 puts the first key in partition 0, and the second in 1.
	records := []Record{{ID: NewID(), Topic: topic, Key: []byte("21")}, {ID: NewID(), Topic: topic, Key: []byte("abc")}}
	if _, err := s.Send(t.Context(), records); err == nil {
		t.Fatal("the partition got no second chance")
	}
	results, err := s.Send(t.Context(), records)
	if err != nil || results[0] != nil || results[1] == nil {
		t.Fatalf("results %v, error %v", results, err)
	}

	before := fault.Hits()
	for range 20 {
		records = append(records, Record{ID: NewID(), Topic: topic})
	}
	results, err = s.Send(t.Context(), records)
	if err != nil || results[0] != nil || results[1] == nil || errors.Join(results[2:]...) != nil || fault.Hits() != before {
		t.Fatalf("while it rests: results %v, error %v, %d more tries", results, err, fault.Hits()-before)
	}

	fault.Remove()
	testenv.Eventually(t, "the partition to be tried again", func() bool {
		results, err := s.Send(t.Context(), records[1:2])
		return err == nil && results[0] == nil
	})
}

package registry_test

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hamba/avro/v2"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/lab/examples/registry"
)

func TestMain(m *testing.M) { rig.Main(m) }

const (
	avroID, newerAvroID, protobufID, unknownID = 1, 2, 3, 99

	avroSchema      = `{"type": "record", "name": "Order", "fields": [{"name": "id", "type": "string"}]}`
	newerAvroSchema = `{"type": "record", "name": "Order", "fields": [{"name": "cents", "type": "long"}, {"name": "id", "type": "string"}]}`
	protobufSchema  = `syntax = "proto3"; message StringValue { string value = 1; }`
)

type order struct {
	ID string `avro:"id"`
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func frame(id int, body []byte, index ...int) []byte {
	return append(must(new(sr.ConfluentHeader).AppendEncode(nil, id, index)), body...)
}

func avroValue(id string) []byte {
	return frame(avroID, must(avro.Marshal(avro.MustParse(avroSchema), order{id})))
}

func protobufValue(id string, index int) []byte {
	return frame(protobufID, must(proto.Marshal(wrapperspb.String(id))), index)
}

// setup is a registry behind a proxy, and a topic of each format.
type setup struct {
	*rig.Group
	mock           *srfake.Registry
	proxy          *testenv.Proxy
	avro, protobuf string
	consumer       *pawl.Consumer[pawl.NoTx]

	mu      sync.Mutex
	handled map[string][]string
}

func newSetup(t *testing.T) *setup {
	s := &setup{Group: rig.NewGroup(t, testenv.Kafka(t), 1), mock: srfake.New(), handled: map[string][]string{}}
	t.Cleanup(s.mock.Close)
	s.mock.SeedSchema("avro", 1, avroID, sr.Schema{Schema: avroSchema})
	s.mock.SeedSchema("avro", 2, newerAvroID, sr.Schema{Schema: newerAvroSchema})
	s.mock.SeedSchema("protobuf", 1, protobufID, sr.Schema{Schema: protobufSchema, Type: sr.TypeProtobuf})
	s.proxy = testenv.NewProxy(t, strings.TrimPrefix(s.mock.URL(), "http://"))
	client := must(sr.NewClient(sr.URLs("http://"+s.proxy.Addr()), sr.HTTPClient(&http.Client{Timeout: 500 * time.Millisecond})))

	s.avro, s.protobuf, s.consumer = s.Topic, s.Kafka.Topic(t, 1), rig.New(t, pawl.NoStore(), s.Config())
	// With one attempt, any failure that counted would be a dead letter.
	once := pawl.Retry{Attempts: 1, Delay: 10 * time.Millisecond}
	pawl.Call(s.consumer, s.avro, func(_ context.Context, _ *pawl.Writes, m pawl.Message[order]) error {
		return s.note(m.Topic, m.Value.ID)
	}, pawl.Options[order]{Decode: registry.Avro[order](client), Retry: once})
	pawl.Call(s.consumer, s.protobuf, func(_ context.Context, _ *pawl.Writes, m pawl.Message[*wrapperspb.StringValue]) error {
		return s.note(m.Topic, m.Value.GetValue())
	}, pawl.Options[*wrapperspb.StringValue]{Decode: registry.Protobuf[wrapperspb.StringValue](client, 0), Retry: once})
	return s
}

func (s *setup) note(topic, id string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handled[topic] = append(s.handled[topic], id)
	return nil
}

func (s *setup) produce(t *testing.T, topic string, values ...[]byte) {
	for _, value := range values {
		s.Kafka.Produce(t, &kgo.Record{Topic: topic, Key: []byte("k"), Value: value})
	}
}

// require waits for "a" and "b" on both topics.
func (s *setup) require(t *testing.T, deadLetters int64) {
	t.Helper()
	for _, topic := range []string{s.avro, s.protobuf} {
		var counts pawl.Counts
		testenv.Eventually(t, "the records to be done", func() bool {
			counts = s.consumer.Counts(topic)
			return counts.Handled+counts.DeadLetters >= 2+deadLetters
		})
		s.mu.Lock()
		if counts.DeadLetters != deadLetters || !slices.Equal(s.handled[topic], []string{"a", "b"}) {
			t.Errorf("handled %q with %d dead letters", s.handled[topic], counts.DeadLetters)
		}
		s.mu.Unlock()
	}
}

func TestFramedValuesAreDecodedAndBadOnesDeadLettered(t *testing.T) {
	t.Parallel()
	s := newSetup(t)
	newer := frame(newerAvroID, must(avro.Marshal(avro.MustParse(newerAvroSchema), map[string]any{"cents": int64(5), "id": "b"})))
	unframed, unknown := []byte(`{"id": "a"}`), frame(unknownID, nil)
	s.produce(t, s.avro, avroValue("a"), unframed, unknown, protobufValue("x", 0), frame(avroID, nil), newer)
	s.produce(t, s.protobuf, protobufValue("a", 0), unframed, unknown, avroValue("x"), protobufValue("x", 1), protobufValue("b", 0))
	rig.Start(t, s.consumer.Run)
	s.require(t, 4)
}

func TestARegistryInTroubleDeadLettersNothing(t *testing.T) {
	t.Parallel()
	answering := func(status int) func(*setup) func() {
		return func(s *setup) func() {
			var cured atomic.Bool
			s.mock.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
				failing := !cured.Load()
				if failing {
					http.Error(w, http.StatusText(status), status)
				}
				return failing
			})
			return func() { cured.Store(true) }
		}
	}
	for name, trouble := range map[string]func(*setup) (cure func()){
		"down": func(s *setup) func() { s.proxy.Down(); return s.proxy.Up },
		"hung": func(s *setup) func() { s.proxy.Hang(); return s.proxy.Up },
		"500":  answering(500), "503": answering(503), "401": answering(401), "404 from a proxy": answering(404),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSetup(t)
			cure := trouble(s)
			s.produce(t, s.avro, avroValue("a"), avroValue("b"))
			s.produce(t, s.protobuf, protobufValue("a", 0), protobufValue("b", 0))
			rig.Start(t, s.consumer.Run)
			testenv.Eventually(t, "both topics to fail twice", func() bool {
				return min(s.consumer.Counts(s.avro).Failures, s.consumer.Counts(s.protobuf).Failures) >= 2
			})
			cure()
			s.require(t, 0)
		})
	}
}

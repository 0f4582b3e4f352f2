package outbox_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

// failing is a group whose members are of one kind.
type failing struct {
	*rig.World[[]byte]
	kind rig.Kind
}

// start runs a member whose handler returns what decide does.
func (f failing) start(topic string, decide func(message) error) *rig.Member {
	handle := func(_ context.Context, _ *pawl.Writes, m message) error { return decide(m) }
	return f.Run(f.Build(f.kind, f.Config(), rig.On(topic, handle, options{Retry: quickRetry})))
}

// withAndWithoutAStore runs an Apply handler on each database, and a Call
// handler on none.
func withAndWithoutAStore(t *testing.T, test func(*testing.T, failing)) {
	onEveryStore(t, func(t *testing.T, a *app) { test(t, failing{a.World, rig.Apply}) })
	t.Run("no store", func(t *testing.T) {
		t.Parallel()
		test(t, failing{rig.NewWorld[[]byte](t, testenv.Kafka(t), nil, 2), rig.CallWithoutStore})
	})
}

func always(err error) func(message) error { return func(message) error { return err } }

func TestOnlyTheSeventhOfTenIsDeadLetteredWithSpringsHeaders(t *testing.T) {
	withAndWithoutAStore(t, func(t *testing.T, f failing) {
		source := f.Kafka.Topic(t, 2, "retention.ms=-1", "max.message.bytes=3000000")
		records := rig.OfKey(source, "k", numbers(10)...)
		for _, r := range records {
			r.Partition, r.Timestamp = 1, time.Now().AddDate(0, -1, 0).Truncate(time.Millisecond)
		}
		bad := records[6]
		bad.Value, bad.Headers = []byte("\x00\xff"), []pawl.Header{{Key: "trace", Value: []byte("1")}, {Key: "trace"}}
		f.Kafka.ProduceTo(t, records...)
		member := f.start(source, func(m message) error {
			if m.Offset == 6 {
				return fmt.Errorf("charging: %w", context.Canceled)
			}
			return nil
		})
		member.AwaitHandled(source, 9)
		testenv.Equal(t, "dead letters", member.CountsOf(source).DeadLetters, 1)

		letter := f.Kafka.AwaitRecords(t, source+".DLT", 1)[0]
		testenv.Equal(t, "the record", []any{letter.Partition, letter.Key, letter.Value, letter.Headers[:2]}, []any{bad.Partition, bad.Key, bad.Value, bad.Headers})
		for name, want := range map[string]string{
			"original-topic": source, "original-consumer-group": f.Name,
			"original-partition": "\x00\x00\x00\x01", "original-offset": "\x00\x00\x00\x00\x00\x00\x00\x06",
			"original-timestamp":      string(binary.BigEndian.AppendUint64(nil, uint64(bad.Timestamp.UnixMilli()))),
			"original-timestamp-type": "CreateTime",
			"exception-fqcn":          "pawl.RetriesExhausted", "exception-cause-fqcn": "*errors.errorString",
			"exception-message": "charging: context canceled",
		} {
			testenv.Equal(t, name, rig.Header(letter, "kafka_dlt-"+name), want)
		}
		// Retention counts from the timestamp, and the record is a month old.
		testenv.Equal(t, "the dead letter is new", time.Since(letter.Timestamp) < time.Hour, true)

		described, err := f.Kafka.Admin.DescribeTopicConfigs(t.Context(), source+".DLT")
		testenv.Check(t, err)
		configs := map[string]string{}
		for _, config := range described[0].Configs {
			configs[config.Key] = config.MaybeValue()
		}
		testenv.Equal(t, "the size limit", configs["max.message.bytes"], "3016384")
		testenv.Equal(t, "the cleanup policy", configs["cleanup.policy"], "delete")
	})
}

func TestADeadLetterArrivesInATopicWithFewerPartitions(t *testing.T) {
	withAndWithoutAStore(t, func(t *testing.T, f failing) {
		f.Kafka.CreateTopic(t, f.Topic+".DLT", 1)
		f.Kafka.ProduceTo(t, &kgo.Record{Topic: f.Topic, Partition: 1}, &kgo.Record{Topic: f.Topic, Partition: 1, Key: []byte{}, Value: []byte{}})
		f.start(f.Topic, always(pawl.Permanent(errors.New("no"))))
		for _, letter := range f.AwaitDeadLetters(2) {
			wasNull := strings.HasSuffix(rig.Header(letter, "kafka_dlt-original-offset"), "\x00")
			testenv.Equal(t, "null key and value", []bool{letter.Key == nil, letter.Value == nil}, []bool{wasNull, wasNull})
		}
	})
}

func TestARecordNearTheSizeLimitIsKeptWholeAndItsErrorIsCut(t *testing.T) {
	withAndWithoutAStore(t, func(t *testing.T, f failing) {
		const limit = "max.message.bytes=100000"
		source := f.Kafka.Topic(t, 1, limit)
		f.Kafka.CreateTopic(t, source+".DLT", 1, limit)
		value, text := noise(99_000), fmt.Sprintf("%x", noise(50_000))
		f.Kafka.Produce(t, &kgo.Record{Topic: source, Value: value})
		f.start(source, always(errors.New(text)))
		letter := f.Kafka.AwaitRecords(t, source+".DLT", 1)[0]
		testenv.Equal(t, "the value", letter.Value, value)
		testenv.Equal(t, "the error", rig.Header(letter, "kafka_dlt-exception-message"), text[:120])
	})
}

func TestADeadLetterThatIsRefusedIsReportedAndNotLost(t *testing.T) {
	withAndWithoutAStore(t, func(t *testing.T, f failing) {
		f.Kafka.CreateTopic(t, f.Topic+".DLT", 1, smallLimit)
		bad := large(f.Topic, "bad")
		f.Kafka.ProduceTo(t, bad)
		member := f.start(f.Topic, func(m message) error {
			if m.Offset == 0 {
				return errors.New("the reason")
			}
			return nil
		})
		f.AwaitLog("MESSAGE_TOO_LARGE")
		f.Kafka.ProduceTo(t, f.Record("good", "v"))
		testenv.Eventually(t, "another key to go on", func() bool { return member.Counts().Handled == 1 })
		if f.kind == rig.CallWithoutStore {
			testenv.Equal(t, "the committed offset", f.Committed()[0].At, 0)
		}

		setConfig(t, f.Kafka, f.Topic+".DLT", "max.message.bytes", "100000")
		letter := f.AwaitDeadLetters(1)[0]
		testenv.Equal(t, "the value", letter.Value, bad.Value)
		testenv.Equal(t, "the error", rig.Header(letter, "kafka_dlt-exception-message"), "the reason")
	})
}

func TestAMalformedValueIsDeadLetteredOnceMoreByAConsumerOfDeadLetters(t *testing.T) {
	t.Parallel()
	g := rig.NewGroup(t, testenv.Kafka(t), 1)
	letters, twice := g.Topic+".DLT", g.Topic+".DLT.DLT"
	g.Kafka.CreateTopic(t, letters, 1)
	var origin atomic.Pointer[pawl.Origin]
	consumer := rig.New(t, pawl.NoStore(), g.Config())
	pawl.Call(consumer, g.Topic, func(context.Context, *pawl.Writes, pawl.Message[int]) error { return nil })
	pawl.Call(consumer, letters, func(_ context.Context, _ *pawl.Writes, m message) error {
		o, _ := m.Origin()
		origin.Store(&o)
		panic("again")
	}, options{Retry: quickRetry})
	bad := g.Record("k", "{secret")
	g.Kafka.Produce(t, g.Record("k", "1"), bad)
	rig.Start(t, consumer.Run)

	last := g.Kafka.AwaitRecords(t, twice, 1)[0]
	first := *origin.Load()
	testenv.Equal(t, "the origin", []any{first.Group, first.Topic, first.Offset, first.Timestamp.UnixMilli(), first.ErrorType, first.Attempts},
		[]any{g.Name, g.Topic, int64(1), bad.Timestamp.UnixMilli(), "pawl.Malformed", 1})
	second := rig.Origin(last)
	testenv.Equal(t, "the second failure", []any{second.Topic, second.Offset, second.ErrorType, second.Stack != "", last.Value},
		[]any{g.Topic, int64(1), "pawl.Panic", true, bad.Value})
	testenv.Equal(t, "the log holds the value", g.Logs.Contains("secret"), false)
}

func TestDeadLetterTopicsThatFormACircleAreRefused(t *testing.T) {
	t.Parallel()
	for _, route := range []map[string]string{{"a": "a"}, {"a": "", "a.DLT": "a"}, {"a": "b", "b": "c", "c": "a"}} {
		consumer := rig.New(t, pawl.NoStore(), pawl.Config{Brokers: testenv.Kafka(t).Addrs, Group: testenv.Name("group")})
		for topic, letters := range route {
			pawl.Call(consumer, topic, func(context.Context, *pawl.Writes, message) error { return nil }, options{DeadLetterTopic: letters})
		}
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		if err := consumer.Run(ended); err == nil || !strings.Contains(err.Error(), "without end") {
			t.Errorf("%v: %v", route, err)
		}
	}
}

func TestHeadersDoNotGrowOverFiftyRounds(t *testing.T) {
	withAndWithoutAStore(t, func(t *testing.T, f failing) {
		f.Kafka.CreateTopic(t, f.Topic+".DLT", 1)
		reader := f.Kafka.NewClient(t, kgo.ConsumeTopics(f.Topic+".DLT"))
		f.start(f.Topic, always(pawl.Permanent(errors.New("no"))))
		ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second)
		defer cancel()
		var first, headers []pawl.Header
		for round := range 50 {
			f.Kafka.Produce(t, &kgo.Record{Topic: f.Topic, Key: []byte("k"), Headers: headers})
			fetches := reader.PollRecords(ctx, 1)
			testenv.Check(t, fetches.Err())
			if headers = fetches.Records()[0].Headers; round == 0 {
				first = headers
			}
		}
		testenv.Equal(t, "headers", len(headers), len(first))
		for _, h := range first {
			testenv.Equal(t, h.Key, rig.Header(&kgo.Record{Headers: headers}, h.Key), string(h.Value))
		}
	})
}

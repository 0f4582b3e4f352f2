package pawlotel_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel/codes"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/record"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/pawlotel"
)

func TestMain(m *testing.M) { rig.Main(m) }

const producerSpan = "00f067aa0ba902b7"

type (
	message = pawl.Message[[]byte]
	tx      = pawl.Tx[*sql.Tx]
)

func traceID(n int) string { return fmt.Sprintf("%032x", n) }

func traced(n int) []pawl.Header {
	return []pawl.Header{{Key: "traceparent", Value: []byte("00-" + traceID(n) + "-" + producerSpan + "-01")}}
}

func traceparent(headers []pawl.Header) string {
	value, _ := record.Header(headers, "traceparent")
	return string(value)
}

func newTracer() (pawl.Tracer, *tracetest.SpanRecorder) {
	spans := tracetest.NewSpanRecorder()
	return pawlotel.New(pawlotel.Config{Provider: sdk.NewTracerProvider(sdk.WithSpanProcessor(spans))}), spans
}

func attributeOf(span sdk.ReadOnlySpan, key string) string {
	for _, a := range span.Attributes() {
		if string(a.Key) == key {
			return fmt.Sprint(a.Value.AsInterface())
		}
	}
	return ""
}

type fixture struct {
	*rig.Group
	consumer *pawl.Consumer[*sql.Tx]
	spans    *tracetest.SpanRecorder
	output   string
}

// newFixture produces a record for each key. The first is in trace 1, and so on.
func newFixture(t *testing.T, keys ...string) fixture {
	f := fixture{Group: rig.NewGroup(t, testenv.Kafka(t), 1)}
	d := testenv.SQLite(t)
	store, _ := rig.SQLStore(t, d, d.URL)
	store.Tracer, f.spans = newTracer()
	f.consumer, f.output = rig.New(t, store, f.Config()), f.Kafka.Topic(t, 1)
	var records []*kgo.Record
	for i, key := range keys {
		records = append(records, &kgo.Record{Topic: f.Topic, Key: []byte(key), Value: []byte("v"), Headers: traced(i + 1)})
	}
	f.Kafka.Produce(t, records...)
	return f
}

func (f fixture) spansOf(trace int) []sdk.ReadOnlySpan {
	return slices.DeleteFunc(f.spans.Ended(), func(s sdk.ReadOnlySpan) bool { return s.SpanContext().TraceID().String() != traceID(trace) })
}

func TestTheTraceRunsThroughRetriesToTheOutboxAndTheDeadLetter(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"Apply", "Call"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, "flaky", "poison")
			handle := func(ctx context.Context, w *pawl.Writes, m message) error {
				if got := trace.SpanContextFromContext(ctx).TraceID().String(); got != traceID(int(m.Offset)+1) {
					t.Errorf("the handler of offset %d runs in trace %s", m.Offset, got)
				}
				if m.Attempt == 1 || string(m.Key) == "poison" {
					return errors.New("refused")
				}
				return w.Publish(f.output, m.Key, m.Raw, m.Headers...)
			}
			options := pawl.Options[[]byte]{Retry: pawl.Retry{Attempts: 2, Delay: time.Millisecond}}
			if kind == "Call" {
				pawl.Call(f.consumer, f.Topic, handle, options)
			} else {
				pawl.Apply(f.consumer, f.Topic, func(ctx context.Context, tx *tx, m message) error { return handle(ctx, tx.Writes, m) }, options)
			}
			rig.Start(t, f.consumer.Run)
			published, letter := f.Kafka.AwaitRecords(t, f.output, 1)[0], f.Kafka.AwaitRecords(t, f.Topic+".DLT", 1)[0]

			flaky := f.spansOf(1)
			if len(flaky) < 2 {
				t.Fatalf("%d spans for two attempts", len(flaky))
			}
			failed, succeeded := flaky[0], flaky[len(flaky)-1]
			if failed.Status() != (sdk.Status{Code: codes.Error, Description: "refused"}) || attributeOf(failed, "error.type") == "" || succeeded.Status().Code == codes.Error {
				t.Errorf("the attempts ended as %v and %v", failed.Status(), succeeded.Status())
			}
			for _, span := range append(flaky, f.spansOf(2)...) {
				if span.Parent().SpanID().String() != producerSpan || span.SpanKind() != trace.SpanKindConsumer || span.Name() != "process "+f.Topic {
					t.Errorf("span %q of kind %v has the parent %v", span.Name(), span.SpanKind(), span.Parent().SpanID())
				}
			}
			for key, want := range map[string]string{
				"messaging.system": "kafka", "messaging.operation.type": "process", "messaging.operation.name": "process",
				"messaging.destination.name": f.Topic, "messaging.consumer.group.name": f.Name, "messaging.destination.partition.id": "0",
				"messaging.kafka.offset": "0", "messaging.kafka.message.key": "flaky", "pawl.attempt": "2",
			} {
				if got := attributeOf(succeeded, key); got != want {
					t.Errorf("%s is %q, want %q", key, got, want)
				}
			}
			if got, want := traceparent(published.Headers), "00-"+traceID(1)+"-"+succeeded.SpanContext().SpanID().String()+"-01"; got != want {
				t.Errorf("the published record has traceparent %q, want %q", got, want)
			}
			if got := traceparent(letter.Headers); !strings.Contains(got, traceID(2)) {
				t.Errorf("the dead letter has traceparent %q", got)
			}
		})
	}
}

func TestAQueuedStatementThatFailsShowsInItsRecordsSpanOnly(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "good", "bad")
	pawl.Apply(f.consumer, f.Topic, func(_ context.Context, tx *tx, m message) error {
		if string(m.Key) == "bad" {
			tx.Queue("DELETE FROM nowhere")
		}
		return nil
	}, pawl.Options[[]byte]{Retry: pawl.Retry{Attempts: 1}})
	rig.Start(t, f.consumer.Run)
	f.Kafka.AwaitRecords(t, f.Topic+".DLT", 1)
	failed := func(s sdk.ReadOnlySpan) bool { return strings.Contains(s.Status().Description, "nowhere") }
	if slices.ContainsFunc(f.spansOf(1), failed) || !slices.ContainsFunc(f.spansOf(2), failed) {
		t.Error("the error is not on the span of the record that queued the statement, and on that alone")
	}
	if started, ended := len(f.spans.Started()), len(f.spans.Ended()); started != ended {
		t.Errorf("%d spans began and %d ended", started, ended)
	}
}

func TestABatchLinksToItsRecordsWhichCanKeepTheirTraces(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "a", "b", "c")
	pawl.ApplyBatch(f.consumer, f.Topic, func(_ context.Context, tx *tx, messages []message) (err error) {
		for _, m := range messages {
			err = errors.Join(err, tx.Publish(f.output, nil, m.Key, m.Headers...))
		}
		return err
	})
	rig.Start(t, f.consumer.Run)
	for _, published := range f.Kafka.AwaitRecords(t, f.output, 3) {
		if got := traceparent(published.Headers); !strings.Contains(got, traceID(int(published.Value[0]-'a')+1)) {
			t.Errorf("%s has traceparent %q", published.Value, got)
		}
	}
	linked := map[trace.TraceID]bool{}
	for _, span := range f.spans.Ended() {
		for _, link := range span.Links() {
			linked[link.SpanContext.TraceID()] = true
		}
		if n := len(span.Links()); n > 1 && (span.Parent().IsValid() || attributeOf(span, "messaging.batch.message_count") != fmt.Sprint(n)) {
			t.Errorf("a batch of %d has the parent %v and the attributes %v", n, span.Parent(), span.Attributes())
		}
	}
	if len(linked) != 3 {
		t.Errorf("%d of 3 traces are linked", len(linked))
	}
}

func TestARecordWithoutAUsableContextStartsATrace(t *testing.T) {
	t.Parallel()
	tracer, spans := newTracer()
	running, _ := tracer.Start(context.Background(), "g", []*pawl.Record{{Topic: "startup"}}, 1)
	_, end := tracer.Start(running, "g", []*pawl.Record{{Topic: "t", Key: []byte{0xff}, Headers: []pawl.Header{{Key: "traceparent", Value: []byte("junk")}}}}, 1)
	end(nil)
	span := spans.Ended()[0]
	if span.Parent().IsValid() || attributeOf(span, "messaging.kafka.message.key") != "" || attributeOf(span, "messaging.kafka.message.tombstone") != "true" {
		t.Errorf("the parent is %v and the attributes are %v", span.Parent(), span.Attributes())
	}
}

func TestInjectLeavesTheCallersHeadersAlone(t *testing.T) {
	t.Parallel()
	tracer, _ := newTracer()
	headers := append(traced(1), pawl.Header{Key: "other"})
	ctx, _ := tracer.Start(context.Background(), "g", []*pawl.Record{{Headers: headers}}, 1)
	injected := tracer.Inject(ctx, headers)
	if len(injected) != 2 || traceparent(injected) == traceparent(traced(1)) || headers[1].Key != "other" || traceparent(headers) != traceparent(traced(1)) {
		t.Errorf("injecting turned %s into %s", headers, injected)
	}
	if got := tracer.Inject(context.Background(), nil); got != nil {
		t.Errorf("with no span it added %s", got)
	}
}

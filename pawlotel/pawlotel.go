// Package pawlotel traces handlers with OpenTelemetry, by the semantic
// conventions for messaging.
//
//	store.Tracer = pawlotel.New(pawlotel.Config{})
//
// Each attempt at a record is a span whose parent is the trace context in the
// record's headers. What the handler publishes carries that span on, and a dead
// letter keeps its record's trace context.
package pawlotel

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"unicode/utf8"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.40.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/record"
)

const maxKeyBytes = 256

// Config holds a tracer's settings.
type Config struct {
	// Provider defaults to the global one.
	Provider trace.TracerProvider
	// Propagator defaults to W3C trace context, and not to the global one, which
	// does nothing unless the program has set it.
	Propagator propagation.TextMapPropagator
}

// New returns a value for [pawl.Store.Tracer].
func New(config Config) pawl.Tracer {
	if config.Provider == nil {
		config.Provider = otel.GetTracerProvider()
	}
	if config.Propagator == nil {
		config.Propagator = propagation.TraceContext{}
	}
	return &tracer{
		spans:      config.Provider.Tracer("github.com/pawl/pawl/pawlotel", trace.WithSchemaURL(semconv.SchemaURL)),
		propagator: config.Propagator,
	}
}

type tracer struct {
	spans      trace.Tracer
	propagator propagation.TextMapPropagator
}

func (t *tracer) Start(ctx context.Context, group string, records []*pawl.Record, attempt int) (context.Context, func(error)) {
	// A span in the context of Run is no parent: its trace would never end.
	ctx = trace.ContextWithSpanContext(ctx, trace.SpanContext{})
	attributes := []attribute.KeyValue{
		semconv.MessagingSystemKafka, semconv.MessagingOperationTypeProcess, semconv.MessagingOperationName("process"),
		semconv.MessagingDestinationName(records[0].Topic), semconv.MessagingConsumerGroupName(group),
		attribute.Int("pawl.attempt", attempt),
	}
	var links []trace.Link
	for _, r := range records {
		if creation := t.creation(r.Headers); creation.IsValid() {
			links = append(links, trace.Link{SpanContext: creation, Attributes: place(r)})
		}
	}
	if r := records[0]; len(records) == 1 {
		ctx = t.propagator.Extract(ctx, &carrier{r.Headers})
		attributes = append(attributes, place(r)...)
		if r.Key != nil && len(r.Key) <= maxKeyBytes && utf8.Valid(r.Key) {
			attributes = append(attributes, semconv.MessagingKafkaMessageKey(string(r.Key)))
		}
		if r.Raw == nil {
			attributes = append(attributes, semconv.MessagingKafkaMessageTombstone(true))
		}
	} else {
		attributes = append(attributes, semconv.MessagingBatchMessageCount(len(records)))
	}
	ctx, span := t.spans.Start(ctx, "process "+records[0].Topic,
		trace.WithSpanKind(trace.SpanKindConsumer), trace.WithAttributes(attributes...), trace.WithLinks(links...))
	return ctx, func(err error) {
		if err != nil {
			span.SetAttributes(semconv.ErrorTypeKey.String(errorType(err)))
			span.SetStatus(codes.Error, err.Error())
		}
		span.End()
	}
}

// Inject leaves the context of another trace in place, so that a batch handler
// can keep each record in its own trace by passing its headers on.
func (t *tracer) Inject(ctx context.Context, headers []pawl.Header) []pawl.Header {
	current, given := trace.SpanContextFromContext(ctx), t.creation(headers)
	if !current.IsValid() || given.IsValid() && given.TraceID() != current.TraceID() {
		return headers
	}
	fields := t.propagator.Fields()
	injected := &carrier{slices.DeleteFunc(slices.Clone(headers), func(h pawl.Header) bool { return slices.Contains(fields, h.Key) })}
	t.propagator.Inject(ctx, injected)
	return injected.headers
}

func (t *tracer) creation(headers []pawl.Header) trace.SpanContext {
	return trace.SpanContextFromContext(t.propagator.Extract(context.Background(), &carrier{headers}))
}

func place(r *pawl.Record) []attribute.KeyValue {
	return []attribute.KeyValue{
		semconv.MessagingDestinationPartitionID(strconv.Itoa(int(r.Partition))),
		semconv.MessagingKafkaOffsetKey.Int64(r.Offset),
	}
}

// errorType is that of the innermost cause; the outer ones are pawl's wrappers.
func errorType(err error) string {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return fmt.Sprintf("%T", err)
}

type carrier struct{ headers []pawl.Header }

func (c *carrier) Get(key string) string {
	value, _ := record.Header(c.headers, key)
	return string(value)
}

func (c *carrier) Set(key, value string) {
	c.headers = append(c.headers, pawl.Header{Key: key, Value: []byte(value)})
}

func (c *carrier) Keys() []string {
	keys := make([]string, len(c.headers))
	for i, header := range c.headers {
		keys[i] = header.Key
	}
	return keys
}

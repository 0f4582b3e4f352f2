package pawl

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/pawl/pawl/internal/deadletter"
	"github.com/pawl/pawl/internal/engine"
	"github.com/pawl/pawl/internal/exec"
	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/store"
)

// Apply handles a topic's records inside a transaction, which also stores their
// progress: what the handler writes commits exactly once.
//
// Records share the transaction, with the result that they would have in one
// each. The handler may run again after a rollback, so it must touch nothing but
// the database. It takes at most one Options.
// [Consumer.Run] returns any mistake in them.
func Apply[T, V any](c *Consumer[T], topic string, handler func(context.Context, *Tx[T], Message[V]) error, options ...Options[V]) {
	add(c, topic, handler != nil, options, exec.Handler{
		Apply: func(ctx context.Context, w *exec.Writes, m *exec.Message) error {
			return handler(ctx, newTx[T](w), typed[V](m))
		},
	})
}

// ApplyBatch is [Apply] with a slice, for set-based SQL or COPY. A key may be in
// the slice several times, in order. After an error pawl halves the slice until
// it has found the record at fault, unless [FailedAt] names it.
func ApplyBatch[T, V any](c *Consumer[T], topic string, handler func(context.Context, *Tx[T], []Message[V]) error, options ...Options[V]) {
	add(c, topic, handler != nil, options, exec.Handler{
		ApplyBatch: func(ctx context.Context, w *exec.Writes, decoded []*exec.Message) error {
			messages := make([]Message[V], len(decoded))
			for i, m := range decoded {
				messages[i] = typed[V](m)
			}
			return handler(ctx, newTx[T](w), messages)
		},
	})
}

// Call handles a topic's records outside any transaction, on many goroutines,
// for outside calls and read-only work. However slow it is, it holds up only its
// own key.
//
// A call happens at least once; [Message.IdempotencyKey] makes a repeat
// harmless. What it adds to its [Writes] commits exactly once, with its progress.
func Call[T, V any](c *Consumer[T], topic string, handler func(context.Context, *Writes, Message[V]) error, options ...Options[V]) {
	add(c, topic, handler != nil, options, exec.Handler{
		Call: func(ctx context.Context, w *exec.Writes, m *exec.Message) error {
			return handler(ctx, &Writes{w}, typed[V](m))
		},
	})
}

func typed[V any](m *exec.Message) Message[V] { return *m.Value.(*Message[V]) }

func (o *Options[V]) decode(ctx context.Context, decoded *exec.Message) (err error) {
	m := &Message[V]{Record: (*Record)(&decoded.Record.Data), Attempt: decoded.Attempt, decoded: decoded}
	switch raw, wantsRaw := any(&m.Value).(*[]byte); {
	case m.Tombstone():
	case o.Decode != nil:
		m.Value, err = o.Decode(ctx, m.Record)
	case wantsRaw:
		*raw = m.Raw
	default:
		err = withoutValue(json.Unmarshal(m.Raw, &m.Value))
	}
	if err != nil {
		return err
	}
	decoded.Value = m
	if o.InboxKey != nil {
		decoded.InboxKey = o.InboxKey(*m)
	}
	if o.OrderKey != nil {
		decoded.OrderKey = o.OrderKey(*m)
	}
	return nil
}

// withoutValue keeps the parts of a payload that a JSON error quotes out of the log.
func withoutValue(err error) error {
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		mismatch.Value, _, _ = strings.Cut(mismatch.Value, " ")
	} else if badTime, ok := errors.AsType[*time.ParseError](err); ok {
		return fmt.Errorf("a time is not of the form %s", badTime.Layout)
	}
	return err
}

func add[T, V any](c *Consumer[T], topic string, hasHandler bool, options []Options[V], handler exec.Handler) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.started {
		panic("pawl: a handler was added after Run")
	}
	var o Options[V]
	if len(options) > 0 {
		o = options[0]
	}
	isCall, deadLetters := handler.Call != nil, cmp.Or(o.DeadLetterTopic, topic+deadletter.Suffix)
	err := errors.Join(c.checkTopics(topic, deadLetters), o.check(isCall, c.store.tables() != nil))
	if !hasHandler || len(options) > 1 {
		err = errors.Join(err, errors.New("it takes one handler and at most one Options"))
	}
	if c.store.MaxPublishBytes < 0 {
		err = errors.Join(err, errors.New("Store.MaxPublishBytes is negative"))
	}
	if err != nil {
		c.mistakes = append(c.mistakes, fmt.Errorf("topic %q: %w", topic, err))
		return
	}
	c.deadLetters[topic] = deadLetters

	handler.Decode, handler.DecodeWaits = o.decode, o.Decode != nil
	config := engine.TopicConfig{
		Sched: o.schedule(isCall), Order: o.order(), StartAtEnd: o.StartAtEnd, DeadLetterTopic: deadLetters,
		Runner: &exec.Runner{
			Handler: handler, Store: c.store.tables(), Topic: store.Topic{Group: c.group, Name: topic},
			Timeout: cmp.Or(o.Timeout, transactionTimeout), MaxPublishBytes: c.store.maxPublishBytes(),
			InboxScope: store.NewScope(c.group, topic),
		},
	}
	if isCall {
		// A call's statements share a transaction with other keys' progress, so
		// they do not get the call's limit.
		config.Runner.Timeout, config.Runner.CallTimeout = transactionTimeout, cmp.Or(o.Timeout, callTimeout)
		config.Sched.CallTime = config.Runner.CallTimeout
	}
	if c.store.Tracer != nil {
		config.Runner.Tracer = tracing{c.store.Tracer, c.group}
	}
	if o.InboxScope != "" {
		config.Runner.InboxScope = store.NewScope(o.InboxScope)
	}
	if o.InboxKey != nil {
		config.InboxKeep = cmp.Or(o.InboxKeep, 14*24*time.Hour)
	}
	if c.store.tables() == nil {
		config.Sched.StampBytes = progress.MaxStampedRanges
	} else {
		config.Sched.TouchEvery = store.TouchEvery
	}
	c.engine.Add(config)
}

func (c *Consumer[T]) checkTopics(topic, deadLetters string) error {
	if err := kafka.CheckTopic(topic); err != nil {
		return err
	}
	if err := kafka.CheckTopic(deadLetters); err != nil {
		return fmt.Errorf("DeadLetterTopic: %w", err)
	}
	if c.deadLetters[topic] != "" {
		return errors.New("it has a handler already")
	}
	for next := deadLetters; next != ""; next = c.deadLetters[next] {
		if next == topic {
			return errors.New("its dead letters would come back to it without end")
		}
	}
	return nil
}

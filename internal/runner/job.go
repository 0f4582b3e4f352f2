// Package runner runs users' code: a call, or a batch in a transaction. It finds
// out whose fault a failure is, and leaves what follows from that to the core.
package runner

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/core"
	"github.com/pawl/pawl/internal/deadletter"
	"github.com/pawl/pawl/internal/histogram"
	"github.com/pawl/pawl/internal/outbox"
	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/record"
	"github.com/pawl/pawl/internal/store"
)

// The core's types, carrying jobs.
type (
	Record = core.Record[Job]
	Batch  = core.Batch[Job]
	Item   = core.Item[Job]
)

// Job is a record and what is kept about it between attempts.
type Job struct {
	record.Record
	TopicID       progress.TopicID
	LogAppendTime bool
	// Replay is the key of the job's row in pawl_replays, if it has one.
	Replay []byte
	// Undecodable is set if decoding for the order key has already failed.
	Undecodable *core.Failure

	// inboxKey and saved are what a call leaves for its commit. saved is nil if
	// the inbox had the key and no call was made.
	inboxKey string
	saved    *Writes
	step     atomic.Pointer[Step]
}

// Message is a decoded record.
type Message struct {
	Job *Job
	// Value is the handler's typed message.
	Value any
	// InboxKey and OrderKey are empty if the topic or the record has none.
	InboxKey, OrderKey string
	Attempt            int

	runner *Runner
	// claim is the inbox key in its stored form.
	claim string
}

// Handler is a user's handler with its types erased. One of Apply, ApplyBatch
// and Call is set.
type Handler struct {
	// Decode fills in Value, InboxKey and OrderKey.
	Decode func(context.Context, *Message) error
	// DecodeWaits says that Decode has a decoder of the user's, which may block.
	DecodeWaits bool
	Apply       func(context.Context, *Writes, *Message) error
	ApplyBatch  func(context.Context, *Writes, []*Message) error
	Call        func(context.Context, *Writes, *Message) error
}

// Runner runs the handler of one topic. It is safe for concurrent use.
type Runner struct {
	Handler
	// Store is nil if there is none.
	Store *store.Store
	Topic store.Topic
	// Timeout limits what runs in a transaction, where it holds up other records.
	// CallTimeout limits a call, and is 0 for the other handlers.
	Timeout, CallTimeout time.Duration

	InboxScope      store.Scope
	InboxKeep       time.Duration
	DeadLetterTopic string
	MaxPublishBytes int
	// Unsettled is told why the outcome of a commit cannot be learned yet.
	Unsettled func(error)

	// Tracer is nil if tracing is off.
	Tracer Tracer
	// HandlerTime counts each run of the handler.
	HandlerTime histogram.Histogram

	lookups lookups
}

// TimeLimit returns the limit of the handler, whichever kind it is.
func (r *Runner) TimeLimit() time.Duration { return cmp.Or(r.CallTimeout, r.Timeout) }

// Tracer follows handlers, and the records that they publish.
type Tracer interface {
	Begin(ctx context.Context, messages ...*Message) (_ context.Context, end func(error))
	Inject(ctx context.Context, headers []kgo.RecordHeader) []kgo.RecordHeader
}

// idempotencySpace is the namespace of the name-based UUIDs. It must never change.
var idempotencySpace = uuid.MustParse("5d0f7b0e-7061-476c-9a3b-6f1c2e8d4b57")

// IdempotencyKey is the same for every attempt at the record, on any instance,
// and for every record with the same inbox key.
func (m *Message) IdempotencyKey() string {
	name := []byte(m.claim)
	if m.claim == "" {
		name = fmt.Appendf(nil, "%q %s %s %d %d", m.runner.Topic.Group, m.Job.Topic, m.Job.TopicID, m.Job.Partition, m.Job.Offset)
	}
	return uuid.NewSHA1(idempotencySpace, name).String()
}

// decode runs the user's decoder and key functions.
func (r *Runner) decode(ctx context.Context, m *Message) *core.Failure {
	return r.decodeWith(ctx, m, r.classify)
}

func (r *Runner) decodeWith(ctx context.Context, m *Message, classify func(error) *core.Failure) *core.Failure {
	if m.Job.Undecodable != nil {
		return m.Job.Undecodable
	}
	m.runner = r
	err := protect(func() error { return r.Decode(ctx, m) })
	if err == nil {
		if m.InboxKey != "" {
			m.claim = r.InboxScope.Key(m.InboxKey)
		}
		return nil
	}
	late := ctx.Err() != nil
	failure := classify(fmt.Errorf("decoding the value: %w", err))
	switch {
	case late || failure.Kind == core.Unreachable || isTimeout(err):
		// A decoder waits only for a schema registry, which is not the record's fault.
		failure.Kind = core.Unavailable
	case failure.Kind == core.Ordinary:
		failure.Kind = core.Malformed
	}
	return failure
}

// OrderKey decodes the job to learn its order key.
func (r *Runner) OrderKey(ctx context.Context, job *Job) (string, *core.Failure) {
	m := Message{Job: job}
	if !r.DecodeWaits {
		failure := r.decode(ctx, &m)
		return m.OrderKey, failure
	}
	// A decoder that ignores its context must not outlast its partition, or it
	// would hold up the shutdown.
	decoded := make(chan *core.Failure, 1)
	go func() {
		failure := &core.Failure{Kind: core.Malformed, Err: errGoexit}
		defer func() { decoded <- failure }()
		ctx, cancel := context.WithTimeout(ctx, r.TimeLimit())
		defer cancel()
		failure = r.decode(ctx, &m)
	}()
	select {
	case failure := <-decoded:
		return m.OrderKey, failure
	case <-ctx.Done():
		return "", &core.Failure{Kind: core.Unavailable, Err: ctx.Err()}
	}
}

// DeadLetter returns the dead letter of an item.
func (r *Runner) DeadLetter(item *Item) outbox.Record {
	job := &item.Record.Payload
	origin := deadletter.Origin{
		Group: r.Topic.Group, Topic: job.Topic, TopicID: job.TopicID.String(), Partition: job.Partition, Offset: job.Offset,
		Timestamp: job.Timestamp, Attempts: item.Attempts,
	}
	describe(item.Failure, &origin)
	return outbox.Record{
		ID: outbox.NewID(), Topic: r.DeadLetterTopic, Key: job.Key, Value: job.Raw,
		Headers: deadletter.Headers(job.Headers, origin, job.LogAppendTime), DeadLetterOf: job.Topic, Partition: job.Partition,
	}
}

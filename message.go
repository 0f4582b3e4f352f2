package pawl

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/deadletter"
	"github.com/pawl/pawl/internal/exec"
	"github.com/pawl/pawl/internal/record"
)

// Header is a record's header: a Key and a Value.
type Header = kgo.RecordHeader

// IDHeader names the header that holds a published record's globally unique ID,
// which is the same each time that the record is sent.
const IDHeader = "pawl-id"

// Record is a record as it came from Kafka. Its bytes must not be changed: a
// retry and the dead letter use them too.
type Record struct {
	Topic     string
	Partition int32
	Offset    int64
	Timestamp time.Time
	// Key is nil for a record without a key.
	Key []byte
	// Raw is the value before decoding, and nil for a tombstone.
	Raw     []byte
	Headers []Header
}

// Header returns the value of the last header with the given name, or nil.
func (r *Record) Header(name string) []byte {
	value, _ := record.Header(r.Headers, name)
	return value
}

// ID returns the ID that pawl's outbox gave the record, or "". It makes a good
// inbox key downstream.
func (r *Record) ID() string { return string(r.Header(IDHeader)) }

// Tombstone reports whether the value is null. It is then not decoded, and the
// message's Value is zero.
func (r *Record) Tombstone() bool { return r.Raw == nil }

// Origin is where a dead letter first failed, and its latest error.
type Origin struct {
	Group string
	Topic string
	// TopicID is empty in a dead letter of Spring Kafka's.
	TopicID   string
	Partition int32
	Offset    int64
	Timestamp time.Time
	// ErrorType is Spring's exception class, or one of pawl.RetriesExhausted,
	// pawl.Permanent, pawl.Malformed and pawl.Panic.
	ErrorType string
	// CauseType is the class or Go type of the innermost cause.
	CauseType string
	Error     string
	Stack     string
	Attempts  int
}

// Origin reads the headers of a dead letter from pawl or Spring Kafka. It
// returns false for any other record.
func (r *Record) Origin() (Origin, bool) {
	origin, ok := deadletter.Parse(r.Headers)
	return Origin(origin), ok
}

// Message is a record with its decoded value.
type Message[V any] struct {
	*Record
	Value V
	// Attempt counts from 1. Running again after another record's failure, or
	// after an outage, is the same attempt.
	Attempt int

	decoded *exec.Message
}

// IdempotencyKey returns a UUID that is the same for every attempt at this
// record, on any instance, and for every record with the same inbox key. Send
// it with outside calls.
func (m Message[V]) IdempotencyKey() string { return m.decoded.IdempotencyKey() }

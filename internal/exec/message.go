package exec

import (
	"context"
	"fmt"

	"github.com/google/uuid"

	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/record"
)

// Message is a decoded record.
type Message struct {
	Record *record.Record
	// Value is the handler's typed message.
	Value any
	// InboxKey and OrderKey are empty if the topic or the record has none.
	InboxKey, OrderKey string
	Attempt            int
	// Claim is the inbox key in its stored form.
	Claim string

	runner *Runner
}

// idempotencySpace is the namespace of the name-based UUIDs. It must never change.
var idempotencySpace = uuid.MustParse("5d0f7b0e-7061-476c-9a3b-6f1c2e8d4b57")

// IdempotencyKey is the same for every attempt at the record, on any instance,
// and for every record with the same inbox key.
func (m *Message) IdempotencyKey() string {
	name := []byte(m.Claim)
	if r := m.Record; m.Claim == "" {
		name = fmt.Appendf(nil, "%q %s %s %d %d", m.runner.Topic.Group, r.Topic, r.TopicID, r.Partition, r.Offset)
	}
	return uuid.NewSHA1(idempotencySpace, name).String()
}

// RunDecoder fills in a message that has its Record and Attempt. Its error is to
// be classified as policy.Decoding.
func (r *Runner) RunDecoder(ctx context.Context, m *Message) error {
	if m.Record.Undecodable != nil {
		return m.Record.Undecodable
	}
	m.runner = r
	if err := Protect(func() error { return r.Decode(ctx, m) }); err != nil {
		err = fmt.Errorf("decoding the value: %w", err)
		if ctx.Err() != nil {
			// The decoder was waiting for something, whatever it made of that.
			return &policy.Marked{Kind: policy.Unavailable, Err: err}
		}
		return err
	}
	if m.InboxKey != "" {
		m.Claim = r.InboxScope.Key(m.InboxKey)
	}
	return nil
}

// OrderKey decodes a record to learn its order key.
func (r *Runner) OrderKey(ctx context.Context, rec *record.Record) (string, error) {
	m := Message{Record: rec}
	if !r.DecodeWaits {
		err := r.RunDecoder(ctx, &m)
		return m.OrderKey, err
	}
	// A decoder that ignores its context must not outlast its partition, or it
	// would hold up the shutdown.
	decoded := make(chan error, 1)
	go func() {
		err := errGoexit
		defer func() { decoded <- err }()
		ctx, cancel := context.WithTimeout(ctx, r.TimeLimit())
		defer cancel()
		err = r.RunDecoder(ctx, &m)
	}()
	select {
	case err := <-decoded:
		return m.OrderKey, err
	case <-ctx.Done():
		return "", &policy.Marked{Kind: policy.Unavailable, Err: ctx.Err()}
	}
}

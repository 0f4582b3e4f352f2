package main

import (
	"context"
	"errors"

	"github.com/pawl/pawl"
)

const (
	eventTopic   = "order-event"
	appliedTopic = "order-applied"
)

// Event is the value of a record in order-event.
type Event struct {
	OrderID     string `json:"order_id"`
	Status      string `json:"status"`
	Version     int64  `json:"version"`
	AmountCents int64  `json:"amount_cents"`
	EventID     string `json:"event_id,omitempty"`
}

// newConsumer applies each event to its order exactly once, and passes it on.
// upsert is the statement for the store's database, from schema.go.
func newConsumer[T any](store *pawl.Store[T], upsert string, config pawl.Config) (*pawl.Consumer[T], error) {
	consumer, err := pawl.New(store, config)
	if err != nil {
		return nil, err
	}
	pawl.Apply(consumer, eventTopic, func(_ context.Context, tx *pawl.Tx[T], m pawl.Message[Event]) error {
		event := m.Value
		if m.Tombstone() {
			return nil
		}
		if event.OrderID == "" {
			return pawl.Permanent(errors.New("the event has no order_id"))
		}
		tx.Queue(upsert, event.OrderID, event.Status, event.Version, event.AmountCents)
		return tx.Publish(appliedTopic, m.Key, m.Raw)
	}, pawl.Options[Event]{
		InboxKey: func(m pawl.Message[Event]) string { return m.Value.EventID },
	})
	return consumer, nil
}

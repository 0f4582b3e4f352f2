package rig

import (
	"context"
	"testing"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/status"
)

// Kind says how a consumer runs its handlers.
type Kind string

// The kinds. All but CallWithoutStore need the world's database.
const (
	Call             Kind = "Call"
	CallWithoutStore Kind = "CallWithoutStore"
	Apply            Kind = "Apply"
	ApplyBatch       Kind = "ApplyBatch"
)

// Handler can run as any kind, on any store.
type Handler[V any] = func(context.Context, *pawl.Writes, pawl.Message[V]) error

// Route is a topic with its handler.
type Route[V any] struct {
	topic   string
	handle  Handler[V]
	options []pawl.Options[V]
}

// On returns a topic's route.
func On[V any](topic string, handle Handler[V], options ...pawl.Options[V]) Route[V] {
	return Route[V]{topic, handle, options}
}

// Consumer is a pawl.Consumer, whatever the type of its transactions.
type Consumer interface {
	Run(context.Context) error
	Pause(topic string) error
	Resume(topic string) error
	Counts(topic string) pawl.Counts
	Status() status.Consumer
}

// Build returns a consumer that is not running yet.
func (w *World[V]) Build(kind Kind, config pawl.Config, routes ...Route[V]) Consumer {
	w.T.Helper()
	if kind == CallWithoutStore {
		return BuildOn(w.T, pawl.NoStore(), kind, config, routes...)
	}
	store := w.Store
	if store == nil {
		store, _ = SQLStore(w.T, w.DB, w.DB.URL)
	}
	return BuildOn(w.T, store, kind, config, routes...)
}

// BuildOn is Build on a store that the test has made, such as one for pgx.
func BuildOn[T, V any](t testing.TB, store *pawl.Store[T], kind Kind, config pawl.Config, routes ...Route[V]) Consumer {
	t.Helper()
	c := New(t, store, config)
	for _, r := range routes {
		switch kind {
		case Call, CallWithoutStore:
			pawl.Call(c, r.topic, r.handle, r.options...)
		case Apply:
			pawl.Apply(c, r.topic, func(ctx context.Context, tx *pawl.Tx[T], m pawl.Message[V]) error {
				return r.handle(ctx, tx.Writes, m)
			}, r.options...)
		case ApplyBatch:
			pawl.ApplyBatch(c, r.topic, func(ctx context.Context, tx *pawl.Tx[T], batch []pawl.Message[V]) error {
				for i, m := range batch {
					if err := r.handle(ctx, tx.Writes, m); err != nil {
						return pawl.FailedAt(i, err)
					}
				}
				return nil
			}, r.options...)
		}
	}
	return c
}

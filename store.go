package pawl

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/pawl/pawl/internal/engine"
	"github.com/pawl/pawl/internal/outbox"
	"github.com/pawl/pawl/internal/store"
)

// Store is the database that holds progress, the inbox and the outbox beside
// the application's tables. T is the driver's transaction type. The packages
// pgxstore, mysqlstore and sqlitestore make one; consumers may share it.
type Store[T any] struct {
	// MaxPublishBytes is the size above which Publish refuses a record. The
	// default, 1,000,000, suits a broker's default max.message.bytes, and 60 MiB
	// is the most that counts. Set it before the store is used.
	MaxPublishBytes int

	// Tracer, if set, follows the handlers of every consumer on this store, and
	// passes trace context on to what is published. Set it before the store is used.
	Tracer Tracer

	holder
}

type holder = store.Holder

// tables returns nil for NoStore.
func (s *Store[T]) tables() *store.Store { return store.Of(&s.holder) }

// NoTx is the transaction type of a consumer without a store.
type NoTx struct{}

// NoStore keeps progress in the metadata of the group's offset commits. It
// serves [Call] handlers that write nothing through pawl. A group can move to a
// store later and loses nothing.
func NoStore() *Store[NoTx] { return &Store[NoTx]{} }

var errNoStore = errors.New("pawl: there is no store")

func (s *Store[T]) maxPublishBytes() int { return cmp.Or(s.MaxPublishBytes, outbox.DefaultMaxBytes) }

// Migrate creates or updates pawl's tables, as a consumer does when it starts.
// Instances may call it at the same time.
func (s *Store[T]) Migrate(ctx context.Context) error {
	if s.tables() == nil {
		return errNoStore
	}
	return s.tables().Migrate(ctx)
}

// Publish adds a record to the outbox in the application's own transaction, such
// as an HTTP handler's. It reaches Kafka if and only if tx commits. Inside a
// handler, use [Writes.Publish].
func (s *Store[T]) Publish(ctx context.Context, tx T, topic string, key, value []byte, headers ...Header) error {
	if s.tables() == nil {
		return errNoStore
	}
	if s.Tracer != nil {
		headers = s.Tracer.Inject(ctx, headers)
	}
	encoded, err := new(outbox.Encoder).Publish(outbox.Record{Topic: topic, Key: key, Value: value, Headers: headers}, s.maxPublishBytes())
	if err == nil {
		err = store.ExecIn(ctx, s, tx, s.tables().Enqueue(outbox.Bundles(encoded)[0]))
	}
	if err != nil {
		return fmt.Errorf("pawl: publishing: %w", err)
	}
	return nil
}

// Relay sends the outbox to Kafka until ctx ends. A consumer does that by
// itself; this is for a process that only publishes. Any number may run, and one
// works at a time. Of config it uses Brokers, Kafka, SkipMigrations and Logger.
func (s *Store[T]) Relay(ctx context.Context, config Config) error {
	if s.tables() == nil {
		return errNoStore
	}
	if err := config.kafka().Check(); err != nil {
		return fmt.Errorf("pawl: %w", err)
	}
	relay := outbox.NewRelay(s.tables(), config.kafka(), config.logger())
	if err := engine.OpenStore(ctx, s.tables(), !config.SkipMigrations, relay.Failing, config.logger()); err != nil {
		return fmt.Errorf("pawl: %w", err)
	}
	if ctx.Err() == nil {
		relay.Run(ctx)
	}
	return nil
}

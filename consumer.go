package pawl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/engine"
	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/status"
)

// Config holds a consumer's settings. Brokers and Group are required; the zero
// value of every other field is a safe default.
type Config struct {
	// Brokers are HOST:PORT addresses.
	Brokers []string
	// Group is the consumer group, and the name under which progress is stored.
	Group string
	// Kafka passes options to every client: TLS, SASL, kgo.InstanceID for
	// static membership, kgo.ServerSideBalancer for KIP-848 groups, and so on.
	// Options that would break a guarantee are overridden or refused.
	Kafka []kgo.Opt
	// Grace is how long running handlers may go on after a shutdown or a
	// revoke before their contexts are cancelled. The default is 10 seconds.
	Grace time.Duration
	// SkipMigrations makes an outdated schema an error instead of changing it.
	SkipMigrations bool
	// SkipRelay leaves the outbox, which also carries dead letters, to another
	// process that calls [Store.Relay].
	SkipRelay bool
	// Logger defaults to slog.Default().
	Logger *slog.Logger
}

const maxGroupBytes = 255

func (c Config) kafka() kafka.Options { return kafka.Options{Brokers: c.Brokers, User: c.Kafka} }
func (c Config) logger() *slog.Logger { return cmp.Or(c.Logger, slog.Default()) }

func (c Config) check() error {
	switch {
	case c.Group == "":
		return errors.New("Config.Group is empty")
	case len(c.Group) > maxGroupBytes || !utf8.ValidString(c.Group) || strings.ContainsRune(c.Group, 0):
		return fmt.Errorf("Config.Group must be UTF-8 text of at most %d bytes, without NUL", maxGroupBytes)
	case c.Grace < 0:
		return errors.New("Config.Grace is negative")
	}
	return c.kafka().Check()
}

// Consumer is one member of a consumer group. T is its store's native
// transaction type. Add handlers with [Apply], [ApplyBatch] and [Call], then
// call [Consumer.Run].
type Consumer[T any] struct {
	store  *Store[T]
	group  string
	engine *engine.Engine

	mu      sync.Mutex
	started bool
	// deadLetters maps each topic to its dead-letter topic.
	deadLetters map[string]string
	mistakes    []error
}

// New returns a consumer. It connects to nothing until [Consumer.Run].
func New[T any](store *Store[T], config Config) (*Consumer[T], error) {
	if store == nil {
		return nil, errors.New("pawl: the store is nil; pass pawl.NoStore() to run without one")
	}
	if err := config.check(); err != nil {
		return nil, fmt.Errorf("pawl: %w", err)
	}
	return &Consumer[T]{store: store, group: config.Group, deadLetters: map[string]string{}, engine: engine.New(engine.Config{
		Kafka: config.kafka(), Group: config.Group, Store: store.tables(),
		Migrate: !config.SkipMigrations, Relay: !config.SkipRelay,
		Grace: cmp.Or(config.Grace, 10*time.Second), Log: config.logger(),
	})}, nil
}

// Run consumes until ctx ends. It then lets running handlers finish within
// [Config.Grace], commits, leaves the group and returns nil.
//
// It returns an error for what no retry can cure: a mistake in a handler's
// options, refused credentials, a schema that it may not create. A server that
// is down, or a topic that does not exist yet, is logged and waited for. A
// consumer runs once.
func (c *Consumer[T]) Run(ctx context.Context) error {
	err := c.start()
	if err == nil {
		err = c.engine.Run(ctx)
	}
	if err != nil {
		return fmt.Errorf("pawl: %w", err)
	}
	return nil
}

func (c *Consumer[T]) start() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.started {
		return errors.New("the consumer has already run; make a new one")
	}
	c.started = true
	if len(c.deadLetters)+len(c.mistakes) == 0 {
		return errors.New("the consumer has no handler")
	}
	return errors.Join(c.mistakes...)
}

// Pause stops this instance from starting handlers for a topic. Those that are
// running finish and commit, and the partitions stay with this instance.
func (c *Consumer[T]) Pause(topic string) error { return c.setPaused(topic, true) }

// Resume undoes [Consumer.Pause].
func (c *Consumer[T]) Resume(topic string) error { return c.setPaused(topic, false) }

func (c *Consumer[T]) setPaused(topic string, paused bool) error {
	if !c.engine.SetPaused(topic, paused) {
		return fmt.Errorf("pawl: the consumer has no handler for topic %q", topic)
	}
	return nil
}

// Counts is what has happened to a topic's records on this instance.
type Counts = status.Counts

// Counts returns the counts of a topic.
func (c *Consumer[T]) Counts(topic string) Counts { return c.engine.Counts(topic) }

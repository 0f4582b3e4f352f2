// Package pawltest tests handlers without servers, on a real consumer, an
// in-process broker and SQLite.
//
//	kit := pawltest.New(t)
//	kit.Exec(`CREATE TABLE paid (cents INTEGER)`)
//	kit.Start(func(c *pawl.Consumer[*sql.Tx]) { pawl.Apply(c, "payments", applyPayment) })
//	kit.Send("payments", "order-1", Payment{Cents: 500})
//	kit.Wait()
//	// Look in kit.DB, kit.Published("receipts") and kit.DeadLetters("payments").
package pawltest

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/deadletter"
	"github.com/pawl/pawl/internal/embedded"
	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/sqlitestore"
)

const defaultPatience = 30 * time.Second

// Kit is a consumer with a broker of its own. Its methods fail the test on an
// error, and are for the test's goroutine.
type Kit[T any] struct {
	// DB is the SQLite database of a kit from [New], and nil in one from [With].
	DB *sql.DB
	// Patience is how long Wait waits. It starts as 30 seconds.
	Patience time.Duration

	t      testing.TB
	store  *pawl.Store[T]
	broker *embedded.Broker
	sender *sender
	faults *faults
	group  string
	topics []string
	// created spares Send a request, which on a busy machine could outlast the quiet time.
	created map[string]bool

	register func(*pawl.Consumer[T])
	stop     func()
	// failed ends with the error of a consumer's Run.
	failed context.Context

	mu       sync.Mutex
	consumer *pawl.Consumer[T]
}

// New returns a kit on a fresh SQLite database.
func New(t testing.TB) *Kit[*sql.Tx] {
	t.Helper()
	db, err := sqlitestore.Open(filepath.Join(t.TempDir(), "pawltest.db"))
	if err != nil {
		t.Fatalf("pawltest: %v", err)
	}
	t.Cleanup(func() { _ = db.Close() })
	kit := With(t, sqlitestore.New(db))
	kit.DB = db
	return kit
}

// With returns a kit on the given store, for SQL that needs PostgreSQL or MySQL.
// No other kit or consumer may use the database at the same time, since they
// would share its outbox.
func With[T any](t testing.TB, s *pawl.Store[T]) *Kit[T] {
	t.Helper()
	k := &Kit[T]{Patience: defaultPatience, t: t, store: s, group: "pawltest-" + uuid.NewString(), stop: func() {}, created: map[string]bool{}}
	k.must(s.Migrate(t.Context()))
	broker, err := embedded.Start(t.Context())
	k.must(err)
	k.broker, k.sender, k.faults = broker, &sender{broker: broker}, install(t, s)
	t.Cleanup(func() {
		defer broker.Close()
		defer k.stop()
		k.flush()
	})
	return k
}

func (k *Kit[T]) must(err error) {
	k.t.Helper()
	if err != nil {
		k.t.Fatalf("pawltest: %v", err)
	}
}

// flush produces the records that Send has held back.
func (k *Kit[T]) flush() {
	k.t.Helper()
	k.sender.flush()
	k.must(k.sender.takeError())
}

// Exec runs a statement on [Kit.DB]. It is only for a kit from [New].
func (k *Kit[T]) Exec(query string, args ...any) {
	k.t.Helper()
	if k.DB == nil {
		k.t.Fatal("pawltest: Exec is for a kit from New; use the store's own pool")
	}
	k.flush()
	_, err := k.DB.ExecContext(k.t.Context(), query, args...)
	k.must(err)
}

// Start runs a consumer with the handlers that register adds, in place of any
// that is running. register is called again after a crash, as main would be.
func (k *Kit[T]) Start(register func(*pawl.Consumer[T])) {
	k.t.Helper()
	k.flush()
	k.stop()
	k.register, k.topics = register, nil
	consumer, err := k.newConsumer()
	k.must(err)
	for _, topic := range consumer.Status().Topics {
		k.must(k.broker.Create(k.t.Context(), topic.Name))
		k.topics, k.created[topic.Name] = append(k.topics, topic.Name), true
	}
	ctx, cancel := context.WithCancel(context.Background())
	var fail context.CancelCauseFunc
	k.failed, fail = context.WithCancelCause(context.Background())
	var running sync.WaitGroup
	running.Go(func() { fail(k.runUntil(ctx, consumer)) })
	k.stop = func() {
		cancel()
		running.Wait()
	}
	// A mistake in the handlers' options is to fail the test here.
	k.await("the consumer has not started", func(ctx context.Context) error {
		for !k.Consumer().Status().Ready() {
			if !store.Sleep(ctx, time.Millisecond) {
				return ctx.Err()
			}
		}
		return nil
	})
}

// Stop shuts the consumer down, which also lets its after-commit hooks finish.
func (k *Kit[T]) Stop() {
	k.t.Helper()
	k.flush()
	k.stop()
}

func (k *Kit[T]) newConsumer() (*pawl.Consumer[T], error) {
	log := slog.New(slog.NewTextHandler(k.t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	consumer, err := pawl.New(k.store, pawl.Config{Brokers: k.broker.Options.Brokers, Group: k.group, Grace: time.Second, Logger: log})
	if err != nil {
		return nil, err
	}
	k.register(consumer)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.consumer = consumer
	return consumer, nil
}

// runUntil replaces each consumer that crashes.
func (k *Kit[T]) runUntil(ctx context.Context, consumer *pawl.Consumer[T]) (err error) {
	for err == nil {
		life, die := context.WithCancel(ctx)
		k.faults.revive(die)
		err = consumer.Run(life)
		if die(); err != nil || ctx.Err() != nil {
			break
		}
		consumer, err = k.newConsumer()
	}
	return err
}

// Consumer returns the running consumer, for its Status, Pause and Resume.
func (k *Kit[T]) Consumer() *pawl.Consumer[T] {
	// A handler may call this, so a failure is left for the next method to report.
	k.sender.flush()
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.consumer
}

// Send produces a record. A []byte or string value is sent as it is, nil as a
// tombstone, and anything else as JSON. An empty key is no key.
//
// Records that are sent one after another share a transaction, as they do on a
// busy topic. For that, Send holds them until another method of the kit is
// called, or until nothing has been sent for 100 milliseconds.
func (k *Kit[T]) Send(topic, key string, value any, headers ...pawl.Header) {
	k.t.Helper()
	// The caller may reuse its bytes while the record is held.
	r := &kgo.Record{Topic: topic, Timestamp: time.Now()}
	for _, h := range headers {
		r.Headers = append(r.Headers, pawl.Header{Key: h.Key, Value: bytes.Clone(h.Value)})
	}
	if key != "" {
		r.Key = []byte(key)
	}
	switch value := value.(type) {
	case nil:
	case []byte:
		r.Value = bytes.Clone(value)
	case string:
		r.Value = []byte(value)
	default:
		var err error
		r.Value, err = json.Marshal(value)
		k.must(err)
	}
	if k.register != nil && !slices.Contains(k.topics, topic) {
		k.t.Fatalf("pawltest: no handler reads %q, only %q", topic, k.topics)
	}
	if !k.created[topic] {
		k.must(k.broker.Create(k.t.Context(), topic))
		k.created[topic] = true
	}
	k.sender.hold(r)
}

// Wait returns when every record that was sent is handled or dead-lettered, and
// all that was published has arrived. Retries take their real time.
func (k *Kit[T]) Wait() {
	k.t.Helper()
	if k.register == nil {
		k.t.Fatal("pawltest: call Start before Wait")
	}
	k.flush()
	k.await("the records are not done", func(ctx context.Context) error { return k.broker.Settle(ctx, k.faults.unharmed, k.group, k.topics) })
}

// await fails the test if the consumer stops, or if wait outlasts the patience.
func (k *Kit[T]) await(complaint string, wait func(context.Context) error) {
	k.t.Helper()
	ctx, cancel := context.WithTimeout(k.failed, k.Patience)
	defer cancel()
	err := wait(ctx)
	if k.failed.Err() != nil {
		err = fmt.Errorf("the consumer has stopped: %w", context.Cause(k.failed))
	} else if ctx.Err() != nil && err != nil {
		err = fmt.Errorf("%s after %s: %v", complaint, k.Patience, k.Consumer().Status().Problems)
	}
	k.must(err)
}

// Published returns the records of a topic in order. A record that the relay
// sent twice, as it may after a crash, is returned once.
func (k *Kit[T]) Published(topic string) []pawl.Record {
	k.t.Helper()
	k.flush()
	records, err := k.broker.Records(k.t.Context(), topic)
	k.must(err)
	seen := map[string]bool{}
	return slices.DeleteFunc(records, func(r pawl.Record) bool {
		origin, _ := r.Origin()
		id := fmt.Sprint(r.ID(), origin.Topic, origin.Offset)
		repeat := r.ID() != "" && seen[id]
		seen[id] = true
		return repeat
	})
}

// DeadLetters returns the records in a source topic's default dead-letter topic.
// Each one's Origin has its error.
func (k *Kit[T]) DeadLetters(topic string) []pawl.Record {
	k.t.Helper()
	return k.Published(topic + deadletter.Suffix)
}

// Rerun rolls back each transaction in which an Apply or ApplyBatch handler sees
// a record for the first time, from now on. Every such handler then runs at least
// twice, which exposes one that touches anything but the database.
func (k *Kit[T]) Rerun() {
	k.t.Helper()
	k.faults.change(func() { k.faults.rerun = true })
	k.flush()
}

// Crash kills the consumer after the next handler has run and before its commit,
// and starts another. A Call is then made twice, which exposes one that does not
// use its idempotency key. Call it before Send.
func (k *Kit[T]) Crash() {
	k.t.Helper()
	k.faults.change(func() { k.faults.crash = true })
	k.flush()
}

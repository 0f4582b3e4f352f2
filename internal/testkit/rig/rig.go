// Package rig runs consumers in tests, through the public API, on every store.
//
// A test makes a [World], produces records, starts members, and waits:
//
//	w := rig.NewWorld[int](t, testenv.Kafka(t), testenv.SQLite(t), 1)
//	w.ProduceSeries(3, "a", "b")
//	w.Start(rig.Apply, handler).Await(6, 0)
package rig

import (
	"context"
	"database/sql"
	"flag"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/mysqlstore"
	"github.com/pawl/pawl/pgxstore"
	"github.com/pawl/pawl/sqlitestore"
)

// SQLStore returns the database/sql store for d, on a pool of its own. url is
// d.URL, or another way to the same database.
func SQLStore(t testing.TB, d *testenv.Database, url string) (*pawl.Store[*sql.Tx], *sql.DB) {
	t.Helper()
	open, newStore := sqlitestore.Open, sqlitestore.New
	switch d.Kind {
	case "mysql":
		open, newStore = mysqlstore.Open, mysqlstore.New
	case "postgres":
		open, newStore = func(url string) (*sql.DB, error) { return sql.Open("pgx", url) }, pgxstore.NewSQL
	}
	db, err := open(url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	return newStore(db), db
}

// PgxStore returns the pgx store for a PostgreSQL URL, on a pool of its own.
func PgxStore(t testing.TB, url string) (*pawl.Store[pgx.Tx], *pgxpool.Pool) {
	t.Helper()
	pool, err := pgxpool.New(context.Background(), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(pool.Close)
	return pgxstore.New(pool), pool
}

// Group is a consumer group with a topic of its own.
type Group struct {
	Kafka *testenv.Broker
	Name  string
	Topic string
	Logs  *testenv.Logs
}

// NewGroup creates a topic and names a group for it.
func NewGroup(t testing.TB, broker *testenv.Broker, partitions int, configs ...string) *Group {
	t.Helper()
	return &Group{Kafka: broker, Name: testenv.Name("group"), Topic: broker.Topic(t, partitions, configs...), Logs: testenv.NewLogs(t)}
}

// Config returns a member's settings. They are the defaults but for a quick
// heartbeat, which is how soon a member learns of a rebalance.
func (g *Group) Config(options ...kgo.Opt) pawl.Config {
	return pawl.Config{
		Brokers: g.Kafka.Addrs, Group: g.Name, Logger: g.Logs.Logger(),
		Kafka: append([]kgo.Opt{kgo.HeartbeatInterval(250 * time.Millisecond)}, options...),
	}
}

// Record returns a record for the group's topic.
func (g *Group) Record(key, value string) *kgo.Record {
	return To(g.Topic, key, value)
}

// New is pawl.New for a test.
func New[T any](t testing.TB, store *pawl.Store[T], config pawl.Config) *pawl.Consumer[T] {
	t.Helper()
	consumer, err := pawl.New(store, config)
	if err != nil {
		t.Fatal(err)
	}
	return consumer
}

// Start calls run, such as a consumer's Run, in the background. The function
// that it returns stops it and waits, as the end of the test does; an error from
// run fails the test.
func Start(t testing.TB, run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := run(ctx); err != nil {
			t.Errorf("Run: %v", err)
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// WantRunError checks that run gives up by itself, with an error that holds text.
func WantRunError(t testing.TB, run func(context.Context) error, text string) error {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	err := run(ctx)
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("Run returned %v, want an error with %q", err, text)
	}
	return err
}

// Main is a TestMain for tests that mostly wait: it runs eight of them at once,
// however few cores there are, unless -parallel says otherwise.
func Main(m *testing.M) {
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// Scale returns quick, or full if PAWL_TEST_FULL is set. It is for tests whose
// full size takes minutes.
func Scale[T any](quick, full T) T {
	if os.Getenv("PAWL_TEST_FULL") != "" {
		return full
	}
	return quick
}

// Package outbox_test tests the inbox, the outbox and its relay, after-commit
// hooks and dead letters through the public API.
package outbox_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/record"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

func TestMain(m *testing.M) { rig.Main(m) }

type (
	tx      = pawl.Tx[*sql.Tx]
	message = pawl.Message[[]byte]
	options = pawl.Options[[]byte]
)

var quickRetry = pawl.Retry{Attempts: 2, Delay: time.Millisecond}

// app is one instance of an application: a group with a topic of two
// partitions, and a store on a pool of its own.
type app struct {
	*rig.Group
	db    *testenv.Database
	store *pawl.Store[*sql.Tx]
	pool  *sql.DB
}

func newApp(t *testing.T, d *testenv.Database) *app {
	t.Helper()
	a := app{Group: rig.NewGroup(t, testenv.Kafka(t), 2), db: d}.via(t, d.URL)
	// Migrate allows a connection 3 seconds, which a busy machine can exceed.
	var err error
	testenv.Eventually(t, "a connection", func() bool {
		err = a.store.Migrate(t.Context())
		return !errors.Is(err, context.DeadlineExceeded)
	})
	testenv.Check(t, err)
	return a
}

// via returns another instance, which reaches the database at url.
func (a app) via(t *testing.T, url string) *app {
	a.store, a.pool = rig.SQLStore(t, a.db, url)
	return &a
}

func parallel(test func(*testing.T, *app)) func(*testing.T, *testenv.Database) {
	return func(t *testing.T, d *testenv.Database) {
		t.Parallel()
		test(t, newApp(t, d))
	}
}

func onEveryStore(t *testing.T, test func(*testing.T, *app)) {
	t.Parallel()
	testenv.EachDatabase(t, parallel(test))
}

func onEveryServer(t *testing.T, test func(*testing.T, *app)) {
	t.Parallel()
	testenv.EachServerDatabase(t, parallel(test))
}

// onSQLite is for behaviour that the database has no part in.
func onSQLite(t *testing.T) *app {
	t.Parallel()
	return newApp(t, testenv.SQLite(t))
}

func (a *app) apply(t *testing.T, handler func(context.Context, *tx, message) error, o options) *pawl.Consumer[*sql.Tx] {
	consumer := rig.New(t, a.store, a.Config())
	pawl.Apply(consumer, a.Topic, handler, o)
	rig.Start(t, consumer.Run)
	return consumer
}

func (a *app) relay(t *testing.T, opts ...kgo.Opt) (stop func()) {
	return rig.Start(t, func(ctx context.Context) error { return a.store.Relay(ctx, a.Config(opts...)) })
}

// begin publishes the records in a transaction that it leaves open.
func (a *app) begin(t *testing.T, records ...*kgo.Record) *sql.Tx {
	t.Helper()
	own, err := a.pool.BeginTx(t.Context(), nil)
	testenv.Check(t, err)
	for _, r := range records {
		testenv.Check(t, a.store.Publish(t.Context(), own, r.Topic, r.Key, r.Value, r.Headers...))
	}
	return own
}

func (a *app) publish(t *testing.T, records ...*kgo.Record) {
	t.Helper()
	testenv.Check(t, a.begin(t, records...).Commit())
}

func (a *app) rows(t *testing.T, table string) int64 {
	return a.db.Int(t, "SELECT COUNT(*) FROM "+table)
}

func (a *app) awaitRows(t *testing.T, table string, n int64) {
	t.Helper()
	testenv.Eventually(t, fmt.Sprint(n, " rows in ", table), func() bool { return a.rows(t, table) == n })
}

// relayed waits for an empty outbox, and returns what the topic holds then.
func (a *app) relayed(t *testing.T, topic string) []*kgo.Record {
	t.Helper()
	a.awaitRows(t, "pawl_outbox", 0)
	a.awaitRows(t, "pawl_outbox_held", 0)
	return a.Kafka.ReadAll(t, topic)
}

func awaitLog(t *testing.T, g *rig.Group, text string) {
	t.Helper()
	testenv.Eventually(t, "the log to say "+text, func() bool { return g.Logs.Contains(text) })
}

// awaitDone waits until the consumers are done with n records between them.
func awaitDone[T any](t *testing.T, topic string, n int64, consumers ...*pawl.Consumer[T]) (sum pawl.Counts) {
	t.Helper()
	testenv.Eventually(t, fmt.Sprint(n, " records to be done"), func() bool {
		sum = pawl.Counts{}
		for _, consumer := range consumers {
			counts := consumer.Counts(topic)
			sum.Handled += counts.Handled
			sum.Duplicates += counts.Duplicates
			sum.DeadLetters += counts.DeadLetters
		}
		return sum.Handled+sum.Duplicates+sum.DeadLetters >= n
	})
	return sum
}

func setConfig(t *testing.T, broker *testenv.Broker, topic, name, value string) {
	t.Helper()
	altered, err := broker.Admin.AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: name, Value: &value}}, topic)
	testenv.Check(t, err)
	testenv.Check(t, altered[0].Err)
}

func to(topic, key, value string) *kgo.Record {
	return &kgo.Record{Topic: topic, Key: []byte(key), Value: []byte(value)}
}

// noise returns bytes that no compression makes smaller.
func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b)
	return b
}

func header(r *kgo.Record, name string) string {
	value, _ := record.Header(r.Headers, name)
	return string(value)
}

// firstDeliveries returns the values of each key, without repeats of an ID. A
// long value is given as its length.
func firstDeliveries(records []*kgo.Record) map[string][]string {
	byKey, seen := map[string][]string{}, map[string]bool{}
	for _, r := range records {
		value := string(r.Value)
		if len(value) > 100 {
			value = fmt.Sprint(len(value), " bytes")
		}
		if id := header(r, pawl.IDHeader); !seen[id] {
			seen[id], byKey[string(r.Key)] = true, append(byKey[string(r.Key)], value)
		}
	}
	return byKey
}

func numbers(n int) []string {
	all := make([]string, n)
	for i := range all {
		all[i] = strconv.Itoa(i)
	}
	return all
}

func series(topic, key string, values ...string) (records []*kgo.Record) {
	for _, value := range values {
		records = append(records, to(topic, key, value))
	}
	return records
}

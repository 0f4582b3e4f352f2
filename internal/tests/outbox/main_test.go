// Package outbox_test tests the inbox, the outbox and its relay, after-commit
// hooks and dead letters through the public API.
package outbox_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

func TestMain(m *testing.M) { rig.Main(m) }

type (
	message = pawl.Message[[]byte]
	options = pawl.Options[[]byte]
)

var quickRetry = pawl.Retry{Attempts: 2, Delay: time.Millisecond}

// app is one instance of an application: a group with a topic of two
// partitions, and a store on a pool of its own.
type app struct{ *rig.World[[]byte] }

func newApp(t *testing.T, d *testenv.Database) *app {
	t.Helper()
	a := &app{rig.NewWorld[[]byte](t, testenv.Kafka(t), d, 2).Via(d.URL)}
	// Migrate allows a connection 3 seconds, which a busy machine can exceed.
	var err error
	testenv.Eventually(t, "a connection", func() bool {
		err = a.Store.Migrate(t.Context())
		return !errors.Is(err, context.DeadlineExceeded)
	})
	testenv.Check(t, err)
	return a
}

// another returns a second instance of the application.
func (a *app) another() *app { return &app{a.Via(a.DB.URL)} }

func onEveryStore(t *testing.T, test func(*testing.T, *app)) {
	rig.EachDatabase(t, func(t *testing.T, d *testenv.Database) { test(t, newApp(t, d)) })
}

func onEveryServer(t *testing.T, test func(*testing.T, *app)) {
	rig.EachServer(t, func(t *testing.T, d *testenv.Database) { test(t, newApp(t, d)) })
}

// onSQLite is for behaviour that the database has no part in.
func onSQLite(t *testing.T) *app {
	t.Parallel()
	return newApp(t, testenv.SQLite(t))
}

func (a *app) relay(t *testing.T, opts ...kgo.Opt) (stop func()) {
	return rig.Start(t, func(ctx context.Context) error { return a.Store.Relay(ctx, a.Config(opts...)) })
}

// begin publishes the records in a transaction that it leaves open.
func (a *app) begin(t *testing.T, records ...*kgo.Record) *sql.Tx {
	t.Helper()
	own, err := a.Pool.BeginTx(t.Context(), nil)
	testenv.Check(t, err)
	for _, r := range records {
		testenv.Check(t, a.Store.Publish(t.Context(), own, r.Topic, r.Key, r.Value, r.Headers...))
	}
	return own
}

func (a *app) publish(t *testing.T, records ...*kgo.Record) {
	t.Helper()
	testenv.Check(t, a.begin(t, records...).Commit())
}

// relayed waits for an empty outbox, and returns what the topic holds then.
func (a *app) relayed(t *testing.T, topic string) []*kgo.Record {
	t.Helper()
	a.AwaitRows("pawl_outbox", 0)
	a.AwaitRows("pawl_outbox_held", 0)
	return a.Kafka.ReadAll(t, topic)
}

func setConfig(t *testing.T, broker *testenv.Broker, topic, name, value string) {
	t.Helper()
	altered, err := broker.Admin.AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: name, Value: &value}}, topic)
	testenv.Check(t, err)
	testenv.Check(t, altered[0].Err)
}

// noise returns bytes that no compression makes smaller.
func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b)
	return b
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
		if id := rig.Header(r, pawl.IDHeader); !seen[id] {
			seen[id], byKey[string(r.Key)] = true, append(byKey[string(r.Key)], value)
		}
	}
	return byKey
}

func numbers(n int) []string { return rig.Names("", n) }

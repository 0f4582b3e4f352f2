package rig

import (
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

// World is one test's group, topic and database. V is the type of the values
// that its handlers get. Its methods fail the test on an error.
type World[V any] struct {
	*Group
	T testing.TB
	// DB is nil in a world without a database.
	DB *testenv.Database
	// Store and Pool are set by Via, and members then share them. Otherwise
	// each member has a pool of its own, as a process would.
	Store *pawl.Store[*sql.Tx]
	Pool  *sql.DB
	// Produced is how many records Numbered has made.
	Produced int
}

// NewWorld creates a topic and names a group for it. db may be nil.
func NewWorld[V any](t testing.TB, broker *testenv.Broker, db *testenv.Database, partitions int) *World[V] {
	t.Helper()
	return &World[V]{Group: NewGroup(t, broker, partitions), T: t, DB: db}
}

// Via returns a copy of the world with a new pool, which reaches the database at url.
func (w *World[V]) Via(url string) *World[V] {
	w.T.Helper()
	other := *w
	other.Store, other.Pool = SQLStore(w.T, w.DB, url)
	return &other
}

// Hasty is Config with almost no grace, for a member that stops while a handler runs.
func (w *World[V]) Hasty(options ...kgo.Opt) pawl.Config {
	config := w.Config(options...)
	config.Grace = time.Millisecond
	return config
}

// ConfigAt is Config for another way to the broker, such as a proxy or a secure listener.
func (w *World[V]) ConfigAt(addr string, options ...kgo.Opt) pawl.Config {
	config := w.Config(options...)
	config.Brokers = []string{addr}
	return config
}

// Env returns the variables that point the pawl command at this world.
func (w *World[V]) Env() map[string]string {
	env := map[string]string{"PAWL_BROKERS": strings.Join(w.Kafka.Addrs, ","), "PAWL_GROUP": w.Name}
	if w.DB != nil {
		env["PAWL_DB"] = w.DB.URL
	}
	return env
}

// Must ends the test if any of the errors is not nil.
func (w *World[V]) Must(errs ...error) {
	w.T.Helper()
	testenv.Check(w.T, errors.Join(errs...))
}

// Until waits for a condition.
func (w *World[V]) Until(what string, condition func() bool) {
	w.T.Helper()
	testenv.Eventually(w.T, what, condition)
}

// AwaitLog waits until the members have logged each of the texts.
func (w *World[V]) AwaitLog(texts ...string) {
	w.T.Helper()
	for _, text := range texts {
		w.Until("the log to say "+text, func() bool { return w.Logs.Contains(text) })
	}
}

// Rows counts the rows of a table.
func (w *World[V]) Rows(table string) int64 {
	w.T.Helper()
	return w.DB.Int(w.T, "SELECT COUNT(*) FROM "+table)
}

// AwaitRows waits until a table has exactly n rows.
func (w *World[V]) AwaitRows(table string, n int64) {
	w.T.Helper()
	w.Until(fmt.Sprint(n, " rows in ", table), func() bool { return w.Rows(table) == n })
}

// AwaitAtLeast waits until a table has n rows or more.
func (w *World[V]) AwaitAtLeast(table string, n int64) {
	w.T.Helper()
	w.Until(fmt.Sprint("at least ", n, " rows in ", table), func() bool { return w.Rows(table) >= n })
}

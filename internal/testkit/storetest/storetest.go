// Package storetest drives a store's transactions without a consumer.
package storetest

import (
	"database/sql"
	"testing"
	"time"

	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

// Tx is a transaction that fails its test on an error, and ends with the test.
type Tx struct {
	*store.Tx
	t     testing.TB
	ended bool
}

// Begin migrates the store and opens a transaction on a topic of its own. The
// time limit is 10 s, and a brief wait for a lock 50 ms.
func Begin(t testing.TB, tables *store.Store) *Tx {
	t.Helper()
	_, err := tables.Open(t.Context(), true)
	testenv.Check(t, err)
	topic := store.Topic{Group: "group", Name: testenv.Name("topic")}
	testenv.Check(t, tables.Reset(t.Context(), topic, progress.TopicID{}, store.Place{}))
	rows, err := tables.Rows(t.Context(), topic)
	testenv.Check(t, err)
	opened, err := tables.Begin(t.Context(), topic, []store.Fence{{Token: rows[0].Token}}, 10*time.Second, 50*time.Millisecond)
	testenv.Check(t, err)
	tx := &Tx{Tx: opened, t: t}
	t.Cleanup(func() {
		if !tx.ended {
			tx.Discard()
		}
	})
	return tx
}

// Statements returns a statement for each text, as a handler would queue it.
func Statements(sqls ...string) []*store.Statement {
	statements := make([]*store.Statement, len(sqls))
	for i, sql := range sqls {
		statements[i] = &store.Statement{SQL: sql}
	}
	return statements
}

// Try runs the statements, and asks for the index of a failure.
func (tx *Tx) Try(statements ...*store.Statement) (failed int, err error) {
	return tx.Run(tx.t.Context(), statements, true)
}

// Do runs statements that must succeed.
func (tx *Tx) Do(statements ...*store.Statement) {
	tx.t.Helper()
	if failed, err := tx.Try(statements...); err != nil {
		tx.t.Fatalf("statement %d: %v", failed, err)
	}
}

// Record runs one record's statements, and returns their footprint.
func (tx *Tx) Record(sqls ...string) store.Footprint {
	tx.t.Helper()
	var all store.Footprint
	statements := Statements(sqls...)
	for _, s := range statements {
		f := tx.Footprint(s.SQL)
		all, s.Barrier = all.With(f), f.Has(store.ChangesNames)
	}
	tx.Do(statements...)
	return all
}

// Footprint returns a statement's footprint.
func (tx *Tx) Footprint(sql string) store.Footprint {
	tx.t.Helper()
	f, err := tx.Sharing.Footprint(tx.t.Context(), tx.Conn, sql)
	if err != nil {
		tx.t.Fatalf("the footprint of %s: %v", sql, err)
	}
	return f
}

// Text returns the one value that a query selects.
func (tx *Tx) Text(query string) string {
	tx.t.Helper()
	var value sql.NullString
	tx.Do(&store.Statement{SQL: query, Each: func(row store.Row) error { return row.Scan(&value) }})
	return value.String
}

// Commit ends the transaction.
func (tx *Tx) Commit() {
	tx.t.Helper()
	tx.ended = true
	_, err := tx.Tx.Commit(tx.t.Context())
	testenv.Check(tx.t, err)
}

// Rollback ends the transaction, and expects the connection to be alive.
func (tx *Tx) Rollback() {
	tx.t.Helper()
	tx.ended = true
	if !tx.Tx.Rollback(tx.t.Context()) {
		tx.t.Error("the rollback lost the connection")
	}
}

package sqlitestore

import (
	"testing"

	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/internal/testkit/storetest"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

func begin(t *testing.T) *storetest.Tx {
	d := testenv.SQLite(t)
	d.Exec(t, "CREATE TABLE parent (id INT PRIMARY KEY)")
	d.Exec(t, "CREATE TABLE child (id INT REFERENCES parent DEFERRABLE INITIALLY DEFERRED)")
	return storetest.Begin(t, store.Of(New(testenv.Open(t, d.URL+"?_pragma=foreign_keys(1)"))))
}

func TestFootprints(t *testing.T) {
	tx := begin(t)
	for sql, want := range map[string]store.Trait{
		"SELECT replace(a, 'b', 'c') FROM t;":                0,
		"WITH replace AS (SELECT 1) SELECT * FROM replace":   0,
		"WITH w (a) AS (SELECT 1) INSERT INTO t SELECT 1":    store.DefersChecks,
		"SELECT 1; DELETE FROM t":                            store.DefersChecks,
		"PRAGMA defer_foreign_keys = 1":                      store.Lasts,
		"CREATE TRIGGER a DELETE ON t BEGIN SELECT 1; END; ": store.Lasts,
	} {
		testenv.Equal(t, sql, tx.Footprint(sql).Traits, want)
	}
}

func TestDeferredKeysAreCheckedAtTheEndOfEachRecord(t *testing.T) {
	tx := begin(t)
	tx.Do(tx.Sharing.EndRecord(tx.Record("INSERT INTO child VALUES (1)", "INSERT INTO parent VALUES (1)"))...)
	tx.Do(store.Savepoint())
	end := tx.Sharing.EndRecord(tx.Record("INSERT INTO child VALUES (2)"))
	if _, err := tx.Try(end...); err == nil {
		t.Error("a child without a parent passed")
	}
	tx.Do(store.RollbackToSavepoint())
	tx.Do(end...)
	tx.Commit()
}

func TestOrRollbackTakesTheSavepointButNotTheConnection(t *testing.T) {
	tx := begin(t)
	tx.Do(store.Savepoint())
	if _, err := tx.Try(storetest.Statements("INSERT OR ROLLBACK INTO parent VALUES (1), (1)")...); err == nil {
		t.Fatal("the rows were accepted")
	}
	if _, err := tx.Try(store.RollbackToSavepoint()); err == nil {
		t.Error("the savepoint outlived its transaction")
	}
	tx.Rollback()
}

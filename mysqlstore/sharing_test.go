package mysqlstore

import (
	"database/sql"
	"errors"
	"strings"
	"testing"

	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/internal/testkit/storetest"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

const pipelining = "?multiStatements=true&interpolateParams=true&clientFoundRows=true"

func TestAProcedureThatFailsAfterItsResultFails(t *testing.T) {
	d := newDatabase(t)
	d.Exec(t, `CREATE PROCEDURE debit(results INT) BEGIN
		INSERT INTO serial (n) VALUES (1);
		WHILE results > 0 DO SELECT 1; SET results = results - 1; END WHILE;
		SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'overdrawn';
	END`)
	for _, options := range []string{"", pipelining} {
		tx := storetest.Begin(t, store.Of(New(testenv.Open(t, d.URL+options))))
		for results := range 3 {
			for _, each := range []func(store.Row) error{nil, func(row store.Row) error { return row.Scan(new(int)) }} {
				failed, err := tx.Try(store.Savepoint(), &store.Statement{SQL: "CALL debit(?)", Args: []any{results}, Each: each}, store.Savepoint())
				if failed != 1 || err == nil || !strings.Contains(err.Error(), "overdrawn") {
					t.Errorf("%q, %d results: statement %d: %v", options, results, failed, err)
				}
			}
			loan := &store.Loan{Rules: &mysqlDriver{}}
			handle, finish, err := tx.Native(t.Context(), loan)
			testenv.Check(t, err)
			err = handle.(*sql.Tx).QueryRow("CALL debit(?)", results).Scan(new(int))
			if err = errors.Join(err, finish()); err == nil {
				t.Errorf("%q, %d results: the native call succeeded", options, results)
			}
		}
		tx.Rollback()
	}
}

func TestRowCountSeesTheStatementBeforeIt(t *testing.T) {
	d := newDatabase(t)
	d.Exec(t, "INSERT INTO t (id) VALUES (1), (2), (3)")
	db := testenv.Open(t, d.URL+pipelining)
	update := func() []*store.Statement { return storetest.Statements("SELECT 1", "UPDATE t SET n = n + 1") }

	tx := storetest.Begin(t, store.Of(New(db)))
	tx.Do(append(update(), storetest.Statements("SET @a = ROW_COUNT()", "SELECT id FROM t", "SET @b = FOUND_ROWS()")...)...)
	testenv.Equal(t, "in one run", tx.Text("SELECT CONCAT(@a, @b)"), "33")
	tx.Rollback()

	for name, read := range map[string]func(*store.Store, *storetest.Tx) (int, error){
		"in the next run": func(_ *store.Store, tx *storetest.Tx) (n int, err error) {
			_, err = tx.Try(&store.Statement{SQL: "SELECT row_count()", Each: func(row store.Row) error { return row.Scan(&n) }})
			return n, err
		},
		"natively": func(tables *store.Store, tx *storetest.Tx) (n int, err error) {
			handle, finish, err := tx.Native(t.Context(), &store.Loan{Rules: tables})
			testenv.Check(t, err)
			testenv.Check(t, handle.(*sql.Tx).QueryRow("SELECT ROW_COUNT()").Scan(&n))
			return n, finish()
		},
	} {
		tables := store.Of(New(db))
		tx := storetest.Begin(t, tables)
		tx.Do(update()...)
		_, err := read(tables, tx)
		testenv.Equal(t, name+", the first time", tables.Classify(err), store.Stale)
		tx.Do(update()...)
		n, err := read(tables, tx)
		testenv.Check(t, err)
		testenv.Equal(t, name, n, 3)
		tx.Rollback()
	}
}

func TestNamedLocksEndWithTheTransaction(t *testing.T) {
	d := newDatabase(t)
	tx := storetest.Begin(t, store.Of(New(testenv.Open(t, d.URL+pipelining))))
	tx.Record("DO GET_LOCK(DATABASE(), 0)", "DO GET_LOCK(DATABASE(), 0)", "DO RELEASE_LOCK(DATABASE())")
	tx.Commit()
	testenv.Equal(t, "free", d.Int(t, "SELECT IS_FREE_LOCK(DATABASE())"), 1)
}

func TestADeadlockTakesTheSavepointWithIt(t *testing.T) {
	d := newDatabase(t)
	d.Exec(t, "INSERT INTO t (id) VALUES (1), (2)")
	tables := store.Of(New(testenv.Open(t, d.URL+pipelining)))
	txs := []*storetest.Tx{storetest.Begin(t, tables), storetest.Begin(t, tables)}
	lock := func(i int) *store.Statement {
		return &store.Statement{SQL: "UPDATE t SET n = n + 1 WHERE id = ?", Args: []any{1 + i%2}}
	}
	for i, tx := range txs {
		tx.Do(store.Savepoint(), lock(i), &store.Statement{SQL: "SET innodb_lock_wait_timeout = 30"})
	}
	victims := make(chan *storetest.Tx, 2)
	for i, tx := range txs {
		go func() {
			if _, err := tx.Try(lock(i + 1)); err == nil {
				victims <- nil
			} else {
				victims <- tx
			}
		}()
	}
	victim := <-victims
	if other := <-victims; other != nil {
		victim = other
	}
	if _, err := victim.Try(store.RollbackToSavepoint()); err == nil {
		t.Error("the savepoint outlived the deadlock")
	}
	victim.Rollback()
}

package store_test

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/internal/testkit/storetest"
	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/mysqlstore"
	"github.com/pawl/pawl/pgxstore"
	"github.com/pawl/pawl/sqlitestore"
)

// TestConnContract holds every driver to the comments of Conn and Statement.
func TestConnContract(t *testing.T) {
	onPool := func(t *testing.T, url string) *store.Store {
		pool, err := pgxpool.New(t.Context(), url)
		testenv.Check(t, err)
		t.Cleanup(pool.Close)
		return store.Of(pgxstore.New(pool))
	}
	inMode := func(mode string) func(*testing.T, string) *store.Store {
		return func(t *testing.T, url string) *store.Store { return onPool(t, url+"&default_query_exec_mode="+mode) }
	}
	for _, driver := range []struct {
		name      string
		database  func(testing.TB) *testenv.Database
		open      func(t *testing.T, url string) *store.Store
		pipelined bool
	}{
		{"pgx", testenv.Postgres, onPool, true},
		{"cache_describe", testenv.Postgres, inMode("cache_describe"), true},
		{"describe_exec", testenv.Postgres, inMode("describe_exec"), true},
		{"simple_protocol", testenv.Postgres, inMode("simple_protocol"), true},
		{"pgbouncer", testenv.PgBouncer, onPool, true},
		{"stdlib", testenv.Postgres, func(t *testing.T, url string) *store.Store { return store.Of(pgxstore.NewSQL(testenv.Open(t, url))) }, true},
		{"mysql", testenv.MySQL, func(t *testing.T, url string) *store.Store {
			return store.Of(mysqlstore.New(testenv.Open(t, url+"?multiStatements=true&interpolateParams=true&clientFoundRows=true")))
		}, true},
		{"plain mysql", testenv.MySQL, func(t *testing.T, url string) *store.Store { return store.Of(mysqlstore.New(testenv.Open(t, url))) }, false},
		{"sqlite", testenv.SQLite, func(t *testing.T, url string) *store.Store { return store.Of(sqlitestore.New(testenv.Open(t, url))) }, false},
	} {
		t.Run(driver.name, func(t *testing.T) {
			t.Parallel()
			d := driver.database(t)
			d.Exec(t, "CREATE TABLE t (id INT PRIMARY KEY, a VARCHAR(9), b VARCHAR(9))")
			d.Exec(t, "INSERT INTO t VALUES (1, 'a', 'b')")
			tables := driver.open(t, d.URL)
			for name, test := range map[string]func(*testing.T, *store.Store, *storetest.Tx){
				"refused row": testRefusedRow, "bad statement": testBadStatement, "error from Each": testErrorFromEach,
				"digest": testDigest, "loan": testLoan,
			} {
				t.Run(name, func(t *testing.T) {
					tx := storetest.Begin(t, tables)
					test(t, tables, tx)
					tx.Rollback()
				})
			}
			testenv.Equal(t, "pipelined", tables.Pipelined(), driver.pipelined)
		})
	}
}

func query(sql string, args ...any) *store.Statement {
	return &store.Statement{SQL: sql, Args: args, Each: func(store.Row) error { return nil }}
}

func testRefusedRow(t *testing.T, _ *store.Store, tx *storetest.Tx) {
	read, unchanged := query("SELECT * FROM t"), &store.Statement{SQL: "UPDATE t SET a = a", Counted: true}
	after := &store.Statement{SQL: "INSERT INTO t (id) VALUES (2)", Counted: true, Count: 7, Digest: 7}
	failed, err := tx.Try(store.Savepoint(), read, unchanged, &store.Statement{SQL: "INSERT INTO t (id) VALUES (1)"}, after)
	if failed != 3 || err == nil || errors.Is(err, store.ErrNotPrepared) {
		t.Fatalf("statement %d: %v", failed, err)
	}
	testenv.Equal(t, "counts", []int64{read.Count, unchanged.Count, after.Count}, []int64{1, 1, 0})
	testenv.Equal(t, "have digests", []bool{read.Digest != 0, after.Digest != 0}, []bool{true, false})
	tx.Do(store.RollbackToSavepoint())
	tx.Do(after, store.RollbackToSavepoint(), after, store.ReleaseSavepoint())
}

func testBadStatement(t *testing.T, _ *store.Store, tx *storetest.Tx) {
	for _, bad := range []string{"SELEC 1", "SELECT 1 FROM missing"} {
		tx.Do(store.Savepoint())
		before := query("SELECT 1")
		failed, err := tx.Try(before, &store.Statement{SQL: bad}, query("SELECT 2"))
		if err == nil || failed != store.Unknown && (failed != 1 || before.Count == 0 && !errors.Is(err, store.ErrNotPrepared)) {
			t.Errorf("%s: statement %d, after %d rows: %v", bad, failed, before.Count, err)
		}
		tx.Do(store.RollbackToSavepoint(), query("SELECT 3"))
	}
}

func testErrorFromEach(t *testing.T, _ *store.Store, tx *storetest.Tx) {
	unwanted := errors.New("unwanted")
	failed, err := tx.Try(query("SELECT 1"), &store.Statement{SQL: "SELECT 2", Each: func(store.Row) error { return unwanted }},
		&store.Statement{SQL: "DELETE FROM t"})
	if left := tx.Text("SELECT COUNT(*) FROM t"); !errors.Is(err, unwanted) || failed != store.Unknown && (failed != 1 || left != "1") {
		t.Errorf("statement %d, with %s rows left: %v", failed, left, err)
	}
}

func testDigest(t *testing.T, tables *store.Store, tx *storetest.Tx) {
	read := query(tables.Bind("SELECT a, b, 1.5, 1e0 / 3 FROM t WHERE id > ? ORDER BY id"), int8(0))
	var seen []uint64
	for _, change := range []string{
		"UPDATE t SET a = 'ab', b = ''", "UPDATE t SET a = '', b = 'ab'", "UPDATE t SET a = NULL",
		"INSERT INTO t VALUES (2, 'c', 'd')", "UPDATE t SET id = 3 WHERE id = 1", "DELETE FROM t",
	} {
		tx.Do(&store.Statement{SQL: change}, read, store.Savepoint())
		joined := read.Digest
		tx.Do(read)
		if read.Digest != joined || slices.Contains(seen, joined) {
			t.Errorf("after %s: %x joined and %x alone, after %x", change, joined, read.Digest, seen)
		}
		seen = append(seen, joined)
	}
	testenv.Equal(t, "arguments", read.Args, []any{int8(0)})
}

func testLoan(t *testing.T, tables *store.Store, tx *storetest.Tx) {
	ctx, loan := t.Context(), &store.Loan{Rules: tables}
	handle, finish, err := tx.Native(ctx, loan)
	testenv.Check(t, err)
	want := []string{"SELECT 1", "DELETE FROM t"}
	for _, text := range []string{want[0], want[1], want[0]} {
		testenv.Check(t, exec(ctx, handle, text))
	}
	if native, ok := handle.(pgx.Tx); ok {
		_, err = native.CopyFrom(ctx, pgx.Identifier{"t"}, []string{"id"}, pgx.CopyFromRows([][]any{{5}}))
		testenv.Check(t, err)
		_, err = native.Begin(ctx)
		testenv.Check(t, err)
		native.Conn()
		want = append(want, `COPY "t" FROM STDIN`, "SAVEPOINT nested", store.UnseenSQL)
	}
	testenv.Check(t, finish())
	testenv.Equal(t, "statements", loan.Statements(), want)
	testenv.Equal(t, "unseen", tx.Footprint(store.UnseenSQL).Traits, store.Opaque)
	testenv.Equal(t, "savepoint", tx.Footprint("savepoint a").Traits&^store.TakesSlot, store.SetsSavepoint)
	testenv.Equal(t, "rollback", tx.Footprint("SELECT 1; ROLLBACK TO a").Traits, store.UsesSavepoint)
}

func exec(ctx context.Context, handle any, text string) (err error) {
	if native, ok := handle.(pgx.Tx); ok {
		_, err = native.Exec(ctx, text)
	} else {
		_, err = handle.(*sql.Tx).ExecContext(ctx, text)
	}
	return err
}

func TestEnds(t *testing.T) {
	postgres, mysql, sqlite := store.Of(pgxstore.New(nil)), store.Of(mysqlstore.New(nil)), store.Of(sqlitestore.New(nil))
	for _, c := range []struct {
		rules      store.Rules
		ends, goes []string
	}{
		{postgres,
			[]string{"; commit", "/* /* */ */ END", "SELECT 1; COMMIT", "ROLLBACK; TO", "PREPARE TRANSACTION 'a'", "CREATE FUNCTION f() BEGIN ATOMIC SELECT 1; END; END"},
			[]string{"", "SELECT ';COMMIT', $$;END$$;", "ROLLBACK WORK TO a", "CREATE FUNCTION f() BEGIN ATOMIC SELECT 1; END", "commits"}},
		{mysql,
			[]string{"/*! COMMIT */", "/*!80000COMMIT*/", "/*!99999 DO */ COMMIT", "DO 1 /*! ; COMMIT */", "# a\nUSE b", "DO 1; DROP TABLE t", "SET @@session.`autocommit` = 1"},
			[]string{"/* COMMIT */ DO 1", "DO '/*! COMMIT */'", "CREATE TEMPORARY TABLE t (a INT)", "SET @a = 'autocommit'"}},
		{sqlite, []string{"DELETE FROM t; END"}, []string{"CREATE TRIGGER a AFTER DELETE ON t BEGIN SELECT 1; END;", "SELECT [;END]"}},
	} {
		for _, sql := range slices.Concat(c.ends, c.goes) {
			testenv.Equal(t, sql, c.rules.Ends(sql), slices.Contains(c.ends, sql))
		}
		allocations := testing.AllocsPerRun(10, func() { c.rules.Ends("/* a */ update t set a = ';' where b = 1;") })
		testenv.Equal(t, "allocations", allocations, 0)
	}
}

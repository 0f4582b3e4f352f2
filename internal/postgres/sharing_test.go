package postgres_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/internal/testkit/storetest"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

func oneConnection(config *pgxpool.Config) { config.MaxConns = 1 }

func TestASettingEndsWithItsRecord(t *testing.T) {
	t.Parallel()
	d := testenv.Postgres(t)
	d.Exec(t, "CREATE SCHEMA app")
	const show = `SELECT concat_ws(' ', session_user, current_user, current_setting('search_path'), current_setting('app.tenant'),
		current_setting('app.pool'), current_setting('timezone'), current_setting('statement_timeout'), current_setting('lock_timeout'))`
	for _, mode := range []string{"cache_statement", "exec", "simple_protocol"} {
		var pooled *pgx.Conn
		tables := open(t, d.URL+"&default_query_exec_mode="+mode, oneConnection, func(config *pgxpool.Config) {
			config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
				pooled = conn
				_, err := conn.Exec(ctx, "SET search_path = app; SET app.tenant = 'none'; SET app.pool = 'a'; SET statement_timeout = '20s'")
				return err
			}
		})
		outside := func() (state string) {
			testenv.Check(t, pooled.QueryRow(t.Context(), show).Scan(&state))
			return state
		}
		tx := storetest.Begin(t, tables)
		want := tx.Text(show)
		tx.Commit()
		wantOutside := outside()

		for sql, alwaysLasts := range map[string]bool{
			"SET LOCAL ROLE pg_monitor": false, "SET ROLE pg_monitor": false, "SET LOCAL search_path = ''": false, "SET search_path = ''": false,
			"SELECT set_config('app.tenant', 'a', true)": false, "SET app.tenant = 'b'": false, "SET TIME ZONE 'Asia/Tokyo'": false,
			"SET statement_timeout = 0": false, "SET LOCAL lock_timeout = 0": false,
			"RESET ALL": true, "RESET search_path": true, "SET SESSION AUTHORIZATION pg_monitor": true,
			"SELECT set_config('app.' || 'pool', 'b', false)": true, "DO $$ BEGIN SET ROLE pg_monitor; SET search_path = ''; END $$": true,
		} {
			for round := range 2 {
				tx := storetest.Begin(t, tables)
				f := tx.Record(sql)
				if round > 0 {
					testenv.Equal(t, sql+" lasts", f.Has(store.Lasts), alwaysLasts)
				}
				if !f.Has(store.Lasts) {
					tx.Do(tx.Sharing.EndRecord(f)...)
					testenv.Equal(t, "the record after "+sql, strings.Replace(tx.Text(show), "50ms", "1s", 1), want)
					f = store.Footprint{}
				}
				check, restore := tx.Sharing.Reclaim(f)
				// The statement is new, so it is prepared in the batch that restores.
				own := storetest.Statements("UPDATE pawl_progress SET commits = 1 WHERE false -- " + testenv.Name("new"))
				tx.Do(slices.Concat(check, restore, own)...)
				testenv.Equal(t, "the wait after "+sql, tx.Text("SHOW lock_timeout"), "1s")
				tx.Commit()

				tx = storetest.Begin(t, tables)
				testenv.Equal(t, "the transaction after "+sql, tx.Text(show), want)
				tx.Commit()
				testenv.Equal(t, "the session after "+sql, outside(), wantOutside)
			}
		}
	}
}

func TestDeferredChecksRunAtTheEndOfEachRecord(t *testing.T) {
	t.Parallel()
	d := testenv.PgBouncer(t)
	d.Exec(t, schema)
	tx := storetest.Begin(t, open(t, d.URL))
	for _, id := range []string{"1", "2"} {
		tx.Do(tx.Sharing.EndRecord(tx.Record("INSERT INTO child VALUES ("+id+")", "INSERT INTO parent VALUES ("+id+")"))...)
	}
	tx.Do(store.Savepoint())
	if _, err := tx.Try(tx.Sharing.EndRecord(tx.Record("INSERT INTO child VALUES (3)"))...); err == nil {
		t.Error("a child without a parent passed")
	}
	tx.Do(store.RollbackToSavepoint())
	check, _ := tx.Sharing.Reclaim(tx.Record("DO $$ BEGIN INSERT INTO child VALUES (3); END $$"))
	if _, err := tx.Try(check...); err == nil {
		t.Error("an opaque record's child without a parent passed")
	}
}

func TestLockWaitsEndBeforeOtherLimits(t *testing.T) {
	t.Parallel()
	d := testenv.Postgres(t)
	for options, want := range map[string][2]string{
		"": {"1s", "50ms"}, "&statement_timeout=2s": {"500ms", "50ms"}, "&deadlock_timeout=100ms": {"1s", "20ms"},
	} {
		tx := storetest.Begin(t, open(t, d.URL+options))
		check, restore := tx.Sharing.Reclaim(store.Footprint{})
		testenv.Equal(t, "statements with nothing to restore", len(check)+len(restore), 0)
		tx.Do(tx.Sharing.Hurry()...)
		brief := tx.Text("SHOW lock_timeout")
		_, restore = tx.Sharing.Reclaim(store.Footprint{})
		tx.Do(restore...)
		testenv.Equal(t, "the waits with "+options, [2]string{tx.Text("SHOW lock_timeout"), brief}, want)
		tx.Rollback()
	}
}

func TestErrorsAreClassified(t *testing.T) {
	t.Parallel()
	d := testenv.Postgres(t)
	d.Exec(t, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1); CREATE TABLE changed (a int)")
	tables := open(t, d.URL, oneConnection)
	tx := storetest.Begin(t, tables)
	tx.Do(storetest.Statements("SELECT * FROM changed")...)
	tx.Commit()
	d.Exec(t, "ALTER TABLE changed ADD b int")
	holder, err := d.DB.Begin()
	testenv.Check(t, err)
	defer func() { _ = holder.Rollback() }()
	_, err = holder.Exec("DELETE FROM t; INSERT INTO t VALUES (2)")
	testenv.Check(t, err)

	tx = storetest.Begin(t, tables)
	for sql, want := range map[string]store.Class{
		"UPDATE t SET id = 3": store.Conflict, "DELETE FROM t": store.Conflict, "SELECT * FROM t FOR UPDATE": store.Conflict,
		"INSERT INTO t VALUES (2)": store.Conflict, "SELECT pg_sleep(5)": store.Other, "SELECT * FROM changed": store.Stale,
	} {
		tx.Do(store.Savepoint())
		_, err := tx.Try(storetest.Statements("SET LOCAL statement_timeout = 300", sql)...)
		testenv.Equal(t, sql, tables.Classify(err), want)
		tx.Do(store.RollbackToSavepoint())
	}
}

func TestABarrierDelaysPreparing(t *testing.T) {
	t.Parallel()
	tx := storetest.Begin(t, open(t, testenv.Postgres(t).URL))
	statements := storetest.Statements("CREATE TEMP TABLE a (n int)", "INSERT INTO a VALUES (1)", "SELECT 1", "SELECT 1 FROM b WHERE 1 = @n")
	statements[3].Args = []any{pgx.NamedArgs{"n": 1}}
	for _, want := range []int{1, 3} {
		tx.Do(store.Savepoint())
		if failed, err := tx.Try(statements...); failed != want || !errors.Is(err, store.ErrNotPrepared) {
			t.Errorf("statement %d, want %d: %v", failed, want, err)
		}
		tx.Do(store.RollbackToSavepoint())
		statements[0].Barrier = true
	}
}

func TestARefusedRowKeepsStatementsPrepared(t *testing.T) {
	t.Parallel()
	d := testenv.Postgres(t)
	d.Exec(t, "CREATE TABLE t (n int CHECK (n > 0))")
	tx := storetest.Begin(t, open(t, d.URL))
	if _, err := tx.Try(store.Savepoint(), &store.Statement{SQL: "INSERT INTO t VALUES ($1)", Args: []any{0}}); err == nil {
		t.Fatal("the row was accepted")
	}
	tx.Do(store.RollbackToSavepoint())
	testenv.Equal(t, "prepared", tx.Text("SELECT count(*) FROM pg_prepared_statements WHERE statement LIKE 'INSERT INTO t %'"), "1")
}

func TestSeveralStatementsInOneTextDoNotShiftResults(t *testing.T) {
	t.Parallel()
	tx := storetest.Begin(t, open(t, testenv.Postgres(t).URL+"&default_query_exec_mode=simple_protocol"))
	statements := storetest.Statements("SELECT 1; SELECT 2", "SELECT generate_series(1, 3)")
	tx.Do(statements...)
	testenv.Equal(t, "count", statements[1].Count, 3)
}

package testenv

import (
	"database/sql"
	"testing"
)

func TestDatabaseHelpers(t *testing.T) {
	EachDatabase(t, func(t *testing.T, d *Database) {
		d.Exec(t, "CREATE TABLE t (n BIGINT, s VARCHAR(8))")
		if got := d.Int(t, "SELECT SUM(n) FROM t"); got != 0 {
			t.Errorf("sum of no rows = %d", got)
		}
		d.Exec(t, "INSERT INTO t VALUES (?, '?'), (?, ?)", 1, 2, "x")
		if got := d.Int(t, "SELECT SUM(n) FROM t WHERE s = '?' OR s = ?", "x"); got != 3 {
			t.Errorf("sum = %d, want 3", got)
		}
	})
}

func TestDropEndsOpenTransactions(t *testing.T) {
	for kind, fresh := range map[string]func(testing.TB) *Database{"postgres": Postgres, "mysql": MySQL} {
		t.Run(kind, func(outer *testing.T) {
			witness := fresh(outer)
			var name string
			outer.Run("owner", func(t *testing.T) {
				d := fresh(t)
				name = d.Name
				d.Exec(t, "CREATE TABLE t (n INT)")
				tx, err := Open(outer, d.DMLUser(t)).Begin()
				Check(t, err)
				outer.Cleanup(func() { _ = tx.Rollback() })
				_, err = tx.Exec("INSERT INTO t VALUES (1)")
				Check(t, err)
			})
			query := "SELECT COUNT(*) FROM pg_database WHERE datname = ?"
			if kind == "mysql" {
				query = "SELECT COUNT(*) FROM information_schema.schemata WHERE schema_name = ?"
			}
			if witness.Int(outer, query, name) != 0 {
				outer.Errorf("%s outlived its test", name)
			}
		})
	}
}

func TestDMLUser(t *testing.T) {
	check := func(t *testing.T, d *Database) {
		d.Exec(t, "CREATE TABLE t (n INT)")
		db := Open(t, d.DMLUser(t))
		d.Exec(t, "CREATE TABLE later (n INT)")
		for statement, allowed := range map[string]bool{
			"SELECT n FROM t":                     true,
			"INSERT INTO t VALUES (1)":            true,
			"UPDATE t SET n = 2":                  true,
			"DELETE FROM t":                       true,
			"SELECT n FROM later":                 false,
			"CREATE TABLE more (n INT)":           false,
			"CREATE TEMPORARY TABLE more (n INT)": false,
			"TRUNCATE TABLE t":                    false,
		} {
			if _, err := db.Exec(statement); (err == nil) != allowed {
				t.Errorf("%s: error %v, want allowed = %v", statement, err, allowed)
			}
		}
	}
	EachServerDatabase(t, check)
	t.Run("pgbouncer", func(t *testing.T) { check(t, PgBouncer(t)) })
}

func TestPgBouncerPoolsByTransaction(t *testing.T) {
	db := Open(t, PgBouncer(t).URL)
	backend := func(row *sql.Row) (pid int) {
		Check(t, row.Scan(&pid))
		return pid
	}
	conn, err := db.Conn(t.Context())
	Check(t, err)
	defer conn.Close()
	first := backend(conn.QueryRowContext(t.Context(), "SELECT pg_backend_pid()"))

	// Another client takes the only server connection and keeps it.
	tx, err := db.Begin()
	Check(t, err)
	defer func() { _ = tx.Rollback() }()
	other := backend(tx.QueryRow("SELECT pg_backend_pid()"))

	second := backend(conn.QueryRowContext(t.Context(), "SELECT pg_backend_pid()"))
	if other != first && second == first {
		t.Errorf("the first client kept backend %d to itself between transactions", first)
	}
}

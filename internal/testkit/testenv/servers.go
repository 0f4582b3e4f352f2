package testenv

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/url"
	"testing"
)

// Postgres creates a database, which is dropped when the test ends even if
// connections to it are still open.
func Postgres(t testing.TB) *Database {
	t.Helper()
	return create(t, "postgres", "PAWL_TEST_POSTGRES", "5432")
}

// MySQL creates a database, which is dropped when the test ends even if
// connections to it are still open.
func MySQL(t testing.TB) *Database {
	t.Helper()
	return create(t, "mysql", "PAWL_TEST_MYSQL", "3306")
}

// PgBouncer is Postgres with a URL that goes through a transaction-mode
// pooler. The URL turns pgx's named prepared statements off, as a user's must:
// before version 1.21, PgBouncer cannot carry them between connections.
func PgBouncer(t testing.TB) *Database {
	t.Helper()
	addr := server(t, "PAWL_TEST_PGBOUNCER")
	d := Postgres(t)
	u := parseURL(t, "the pooler's URL", d.Via(addr))
	query := u.Query()
	query.Set("default_query_exec_mode", "exec")
	u.RawQuery = query.Encode()
	d.URL, d.Addr = u.String(), addr
	return d
}

func create(t testing.TB, kind, variable, defaultPort string) *Database {
	t.Helper()
	u := parseURL(t, variable, server(t, variable))
	if u.Port() == "" {
		u.Host = net.JoinHostPort(u.Hostname(), defaultPort)
	}
	admin := &Database{Kind: kind, DB: Open(t, u.String())}
	d := &Database{Kind: kind, Name: Name("pawl_test"), Addr: u.Host}
	admin.Exec(t, "CREATE DATABASE "+d.Name)
	t.Cleanup(func() { d.drop(t, admin) })
	u.Path = "/" + d.Name
	d.URL = u.String()
	d.DB = Open(t, d.URL)
	return d
}

func (d *Database) drop(t testing.TB, admin *Database) {
	t.Helper()
	if d.Kind == "postgres" {
		admin.Exec(t, "DROP DATABASE IF EXISTS "+d.Name+" WITH (FORCE)")
	} else {
		// An open transaction's metadata locks would block the DROP.
		for _, id := range admin.Strings(t, "SELECT id FROM information_schema.processlist WHERE db = ?", d.Name) {
			_, _ = admin.DB.Exec("KILL " + id) // It may have left by itself.
		}
		admin.Exec(t, "DROP DATABASE IF EXISTS "+d.Name)
	}
	for _, user := range d.users {
		admin.Exec(t, "DROP USER IF EXISTS "+user)
	}
}

// DMLUser returns the URL of a new account that may only SELECT, INSERT,
// UPDATE and DELETE, on the tables that exist now. On SQLite it skips the test.
func (d *Database) DMLUser(t testing.TB) string {
	t.Helper()
	const grant = "GRANT SELECT, INSERT, UPDATE, DELETE ON "
	user, password := Name("pawl_dml"), rand.Text()
	d.users = append(d.users, user)
	switch d.Kind {
	case "postgres":
		d.Exec(t, fmt.Sprintf("CREATE USER %s PASSWORD '%s'", user, password))
		d.Exec(t, "REVOKE TEMPORARY ON DATABASE "+d.Name+" FROM PUBLIC")
		for _, schema := range d.Strings(t, `SELECT quote_ident(nspname) FROM pg_namespace
			WHERE nspname !~ '^pg_' AND nspname <> 'information_schema'`) {
			d.Exec(t, "GRANT USAGE ON SCHEMA "+schema+" TO "+user)
			d.Exec(t, grant+"ALL TABLES IN SCHEMA "+schema+" TO "+user)
		}
	case "mysql":
		d.Exec(t, fmt.Sprintf("CREATE USER %s IDENTIFIED BY '%s'", user, password))
		for _, table := range d.Strings(t, "SHOW TABLES") {
			d.Exec(t, grant+"`"+table+"` TO "+user)
		}
	default:
		t.Skip("SQLite has no accounts")
	}
	u := parseURL(t, "the database's URL", d.URL)
	u.User = url.UserPassword(user, password)
	return u.String()
}

func parseURL(t testing.TB, what, raw string) *url.URL {
	t.Helper()
	u, err := url.Parse(raw)
	if err != nil {
		t.Fatalf("%s: %v", what, errors.Unwrap(err)) // Unwrapped, it does not quote the password.
	}
	return u
}

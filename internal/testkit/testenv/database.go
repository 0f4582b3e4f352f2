package testenv

import (
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib" // the "pgx" driver
	_ "modernc.org/sqlite"             // the "sqlite" driver
)

// Database is an empty database that belongs to one test.
type Database struct {
	Kind string  // "postgres", "mysql" or "sqlite"
	URL  string  // postgres://..., mysql://... or sqlite:PATH
	DB   *sql.DB // for set-up and checks; it never goes through a pooler
	Name string  // for SQLite, the file's path
	Addr string  // the host:port in URL; empty for SQLite

	users []string // from DMLUser, dropped after the database
}

// SQLite returns a database file in WAL mode.
func SQLite(t testing.TB) *Database {
	t.Helper()
	path := filepath.Join(t.TempDir(), "test.db")
	d := &Database{Kind: "sqlite", URL: "sqlite:" + path, Name: path}
	d.DB = Open(t, d.URL)
	d.Exec(t, "PRAGMA journal_mode = WAL") // It is kept in the file.
	return d
}

// EachDatabase runs f in the subtests sqlite, postgres and mysql.
func EachDatabase(t *testing.T, f func(t *testing.T, d *Database)) {
	t.Helper()
	t.Run("sqlite", func(t *testing.T) { f(t, SQLite(t)) })
	EachServerDatabase(t, f)
}

// EachServerDatabase runs f in the subtests postgres and mysql.
func EachServerDatabase(t *testing.T, f func(t *testing.T, d *Database)) {
	t.Helper()
	t.Run("postgres", func(t *testing.T) { f(t, Postgres(t)) })
	t.Run("mysql", func(t *testing.T) { f(t, MySQL(t)) })
}

// Open returns a pool for a URL from Database.URL, Via or DMLUser. It is
// closed when the test ends.
func Open(t testing.TB, databaseURL string) *sql.DB {
	t.Helper()
	driver, dsn, err := DSN(databaseURL)
	if err != nil {
		t.Fatal(err)
	}
	db, err := sql.Open(driver, dsn)
	if err != nil {
		t.Fatalf("open %s: %v", driver, err)
	}
	t.Cleanup(func() { _ = db.Close() })
	return db
}

// DSN turns a database URL into the arguments of sql.Open. For SQLite it adds
// a busy timeout; otherwise the driver keeps its defaults.
func DSN(databaseURL string) (driver, dsn string, err error) {
	scheme, rest, _ := strings.Cut(databaseURL, ":")
	switch scheme {
	case "postgres", "postgresql":
		return "pgx", databaseURL, nil
	case "sqlite":
		separator := "?"
		if strings.Contains(rest, "?") {
			separator = "&"
		}
		return "sqlite", rest + separator + "_pragma=busy_timeout(30000)", nil
	case "mysql":
		u, err := url.Parse(databaseURL)
		if err != nil {
			// The error's own text would quote the password.
			return "", "", fmt.Errorf("malformed mysql URL: %w", errors.Unwrap(err))
		}
		config, err := mysql.ParseDSN("tcp(" + u.Host + ")/" + strings.TrimPrefix(u.Path, "/") + "?" + u.RawQuery)
		if err != nil {
			return "", "", fmt.Errorf("malformed mysql URL: %w", err)
		}
		config.User = u.User.Username()
		config.Passwd, _ = u.User.Password()
		return "mysql", config.FormatDSN(), nil
	}
	return "", "", errors.New("a database URL starts with postgres://, mysql:// or sqlite: and this one does not")
}

// Rebind rewrites each ? outside single quotes as $1, $2, ... for PostgreSQL.
func (d *Database) Rebind(query string) string {
	if d.Kind != "postgres" {
		return query
	}
	var out strings.Builder
	n, quoted := 0, false
	for _, r := range query {
		if r == '\'' {
			quoted = !quoted
		}
		if r == '?' && !quoted {
			n++
			out.WriteString("$" + strconv.Itoa(n))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// Exec runs a statement with ? placeholders.
func (d *Database) Exec(t testing.TB, query string, args ...any) {
	t.Helper()
	ctx, cancel := bounded()
	defer cancel()
	if _, err := d.DB.ExecContext(ctx, d.Rebind(query), args...); err != nil {
		t.Fatalf("%s: %v", query, err)
	}
}

// Int returns the one integer that a query with ? placeholders selects. NULL,
// which is the SUM of no rows, is 0.
func (d *Database) Int(t testing.TB, query string, args ...any) int64 {
	t.Helper()
	ctx, cancel := bounded()
	defer cancel()
	var n sql.NullInt64
	if err := d.DB.QueryRowContext(ctx, d.Rebind(query), args...).Scan(&n); err != nil {
		t.Fatalf("%s: %v", query, err)
	}
	return n.Int64
}

// Strings returns the one column that a query with ? placeholders selects.
func (d *Database) Strings(t testing.TB, query string, args ...any) []string {
	t.Helper()
	ctx, cancel := bounded()
	defer cancel()
	rows, err := d.DB.QueryContext(ctx, d.Rebind(query), args...)
	if err != nil {
		t.Fatalf("%s: %v", query, err)
	}
	defer rows.Close()
	var values []string
	for rows.Next() {
		var value string
		if err := rows.Scan(&value); err != nil {
			t.Fatalf("%s: %v", query, err)
		}
		values = append(values, value)
	}
	if err := rows.Err(); err != nil {
		t.Fatalf("%s: %v", query, err)
	}
	return values
}

// Via returns the URL with another host:port, such as a Proxy's. It panics
// for SQLite, where the test would otherwise pass without its faults.
func (d *Database) Via(addr string) string {
	u, err := url.Parse(d.URL)
	if err != nil || d.Addr == "" {
		panic("testenv: this " + d.Kind + " database has no address to replace")
	}
	u.Host = addr
	return u.String()
}

// Package orders holds the events, tables and statements that the harness and
// the contestants agree on.
package orders

import (
	"context"
	"database/sql"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib" // registers the driver "pgx"
)

// Count is how many orders the table starts with.
const Count = 100_000

// ID returns the key of the nth order. IDs have one length, so they sort as n does.
func ID(n int) string { return "o" + strconv.Itoa(Count+n) }

// An Event is the value of an input record.
type Event struct {
	OrderID string `json:"order_id"`
	Status  string `json:"status"`
	// Version is the event's place in the whole input, so it both grows within
	// an order and identifies the event.
	Version     int64  `json:"version"`
	AmountCents int64  `json:"amount_cents"`
	EventID     string `json:"event_id"`
	// SentMicros is the Unix time of producing, on events whose latency counts.
	SentMicros int64 `json:"sent_us,omitempty"`
}

// UpdateArgs returns the arguments of [Dialect.Update].
func (e Event) UpdateArgs() []any { return []any{e.Status, e.Version, e.AmountCents, e.OrderID} }

// A Dialect is a database's URL scheme.
type Dialect string

// The databases that the benchmark runs on.
const (
	Postgres Dialect = "postgres"
	MySQL    Dialect = "mysql"
)

// DialectOf returns the dialect of a database URL.
func DialectOf(databaseURL string) Dialect {
	if strings.HasPrefix(databaseURL, "mysql:") {
		return MySQL
	}
	return Postgres
}

// A Statement is SQL with its arguments.
type Statement struct {
	SQL  string
	Args []any
}

// Pick returns the text that is meant for the dialect.
func (d Dialect) Pick(postgres, mysql string) string {
	if d == MySQL {
		return mysql
	}
	return postgres
}

// Update applies one event. It has no guard, so that a repeat shows.
func (d Dialect) Update() string {
	return d.Pick(
		`UPDATE orders SET status = $1, version = $2, total_cents = total_cents + $3, events = events + 1 WHERE order_id = $4`,
		`UPDATE orders SET status = ?, version = ?, total_cents = total_cents + ?, events = events + 1 WHERE order_id = ?`)
}

// Version reads an order's version.
func (d Dialect) Version() string {
	return d.Pick(`SELECT version FROM orders WHERE order_id = $1`, `SELECT version FROM orders WHERE order_id = ?`)
}

// Lock locks an order and reads its version.
func (d Dialect) Lock() string { return d.Version() + " FOR UPDATE" }

// Claim inserts a key into the peers' inbox, and changes no row if it is there.
func (d Dialect) Claim() string {
	return d.Pick(`INSERT INTO inbox VALUES ($1) ON CONFLICT DO NOTHING`, `INSERT IGNORE INTO inbox VALUES (?)`)
}

// UpdateAll applies events, which are in order, with one statement. It is an
// upsert because that always goes by the index, where a join may scan the table.
func (d Dialect) UpdateAll(events []Event) Statement {
	var ids, statuses []string
	var versions, cents, counts []int64
	// One statement may not change a row twice, so an order's events are folded.
	rows := make(map[string]int, len(events))
	for _, e := range events {
		row, seen := rows[e.OrderID]
		if !seen {
			row = len(ids)
			rows[e.OrderID] = row
			ids, statuses = append(ids, e.OrderID), append(statuses, "")
			versions, cents, counts = append(versions, 0), append(cents, 0), append(counts, 0)
		}
		statuses[row], versions[row] = e.Status, e.Version
		cents[row] += e.AmountCents
		counts[row]++
	}
	upsert := d.InsertAll("orders", Texts(ids), Texts(statuses), Integers(versions), Integers(cents), Integers(counts))
	upsert.SQL += d.Pick(
		` ON CONFLICT (order_id) DO UPDATE SET status = excluded.status, version = excluded.version,
			total_cents = orders.total_cents + excluded.total_cents, events = orders.events + excluded.events`,
		` AS e ON DUPLICATE KEY UPDATE status = e.status, version = e.version,
			total_cents = orders.total_cents + e.total_cents, events = orders.events + e.events`)
	return upsert
}

// A Column is the values of one column for [Dialect.InsertAll].
type Column struct {
	postgresType string
	array        any
	rows         int
	value        func(row int) any
}

func column[T any](postgresType string, values []T) Column {
	return Column{postgresType, values, len(values), func(row int) any { return values[row] }}
}

// Texts makes a column of strings.
func Texts(values []string) Column { return column("text", values) }

// Integers makes a column of integers.
func Integers(values []int64) Column { return column("bigint", values) }

// Blobs makes a column of bytes.
func Blobs(values [][]byte) Column { return column("bytea", values) }

// InsertAll inserts at least one row, given all of the table's columns.
func (d Dialect) InsertAll(table string, columns ...Column) Statement {
	if d == Postgres {
		var arrays []string
		var args []any
		for i, c := range columns {
			arrays = append(arrays, fmt.Sprintf("$%d::%s[]", i+1, c.postgresType))
			args = append(args, c.array)
		}
		return Statement{"INSERT INTO " + table + " SELECT * FROM unnest(" + strings.Join(arrays, ", ") + ")", args}
	}
	rows := columns[0].rows
	args := make([]any, 0, rows*len(columns))
	for row := range rows {
		for _, c := range columns {
			args = append(args, c.value(row))
		}
	}
	tuple := ",(?" + strings.Repeat(",?", len(columns)-1) + ")"
	return Statement{"INSERT INTO " + table + " VALUES " + strings.Repeat(tuple, rows)[1:], args}
}

// DeleteSent deletes a range of IDs, ends included, from the peers' outbox.
func (d Dialect) DeleteSent() string {
	return d.Pick(`DELETE FROM outbox WHERE id BETWEEN $1 AND $2`, `DELETE FROM outbox WHERE id BETWEEN ? AND ?`)
}

// Load creates the tables in an empty database and fills orders.
func (d Dialect) Load(ctx context.Context, db *sql.DB) error {
	_, err := db.ExecContext(ctx, fmt.Sprintf(`
		CREATE TABLE inbox (event_id varchar(64) PRIMARY KEY);
		CREATE TABLE outbox (id bigint PRIMARY KEY, record_key %[1]s NOT NULL, record_value %[1]s NOT NULL);
		CREATE TABLE orders (
			order_id varchar(32) PRIMARY KEY,
			status varchar(16) NOT NULL,
			version bigint NOT NULL,
			total_cents bigint NOT NULL,
			events bigint NOT NULL);
		INSERT INTO orders
			WITH RECURSIVE s (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM s WHERE n < 499)
			SELECT CONCAT('o', %[2]d + a.n * 500 + b.n) AS id, 'created', 0, 0, 0
			FROM s a, s b WHERE a.n < %[2]d / 500 ORDER BY id;
		%[3]s orders`, d.Pick("bytea", "longblob"), Count, d.Pick("ANALYZE", "ANALYZE TABLE")))
	return err
}

// Open opens a postgres:// or mysql:// URL. On MySQL, arguments are
// interpolated, which saves preparing each statement, and a call may hold
// several statements.
func Open(databaseURL string) (*sql.DB, error) {
	if DialectOf(databaseURL) == Postgres {
		return sql.Open("pgx", databaseURL)
	}
	u, err := url.Parse(databaseURL)
	if err != nil {
		return nil, err
	}
	config := mysql.NewConfig()
	config.Net, config.Addr, config.DBName = "tcp", u.Host, strings.TrimPrefix(u.Path, "/")
	config.User = u.User.Username()
	config.Passwd, _ = u.User.Password()
	config.InterpolateParams, config.MultiStatements = true, true
	config.Params = map[string]string{"transaction_isolation": "'READ-COMMITTED'"}
	return sql.Open("mysql", config.FormatDSN())
}

// Package mysqlstore keeps pawl's progress, inbox and outbox in MySQL 8,
// through github.com/go-sql-driver/mysql.
package mysqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"sync/atomic"

	"github.com/go-sql-driver/mysql"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/sqlconn"
	"github.com/pawl/pawl/internal/store"
)

// Open opens a database for pipelining. It takes a URL
// (mysql://user:password@host:3306/database?tls=true) or the driver's own DSN,
// and turns on multiStatements, interpolateParams and clientFoundRows.
func Open(address string) (*sql.DB, error) {
	config, err := parse(address)
	if err != nil {
		return nil, fmt.Errorf("mysqlstore: %w", err)
	}
	config.MultiStatements, config.InterpolateParams, config.ClientFoundRows = true, true, true
	// pawl reports a lost connection itself, once.
	config.Logger = &mysql.NopLogger{}
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, fmt.Errorf("mysqlstore: %w", err)
	}
	db := sql.OpenDB(connector)
	// With the default of two, every other batch would open a new connection.
	db.SetMaxIdleConns(16)
	return db, nil
}

func parse(address string) (*mysql.Config, error) {
	if !strings.HasPrefix(address, "mysql://") {
		return mysql.ParseDSN(address)
	}
	u, err := url.Parse(address)
	if err != nil {
		// The error would quote the password.
		return nil, errors.New("the URL is malformed; percent-encode the special characters of the password")
	}
	config, err := mysql.ParseDSN("tcp(" + u.Host + ")/?" + u.Query().Encode())
	if err != nil {
		return nil, err
	}
	config.User, config.DBName = u.User.Username(), strings.TrimPrefix(u.Path, "/")
	config.Passwd, _ = u.User.Password()
	return config, nil
}

// New returns a store on the database. Handlers get a [*sql.Tx]. A database
// that is not from [Open] is slower, and without clientFoundRows it refuses a
// continuation on an UPDATE that names several tables or starts with WITH.
func New(db *sql.DB) *pawl.Store[*sql.Tx] {
	return store.Attach(new(pawl.Store[*sql.Tx]), &mysqlDriver{dialect: newDialect(), db: db}, sqlconn.Exec)
}

type mysqlDriver struct {
	dialect
	db *sql.DB
	// probed is nil until Probe has run, and the driver then assumes the least.
	probed atomic.Pointer[abilities]
	// looksBack says that a handler has asked about a statement of an earlier Run.
	looksBack atomic.Bool
}

// abilities is what the pool's connections can do.
type abilities struct {
	pipelined, foundRows bool
	// packetBytes is how much text is joined into one packet.
	packetBytes int
}

func (d *mysqlDriver) Transactions() int { return sqlconn.Transactions(d.db) }

func (d *mysqlDriver) Pipelined() bool {
	can := d.probed.Load()
	return can != nil && can.pipelined
}

func (d *mysqlDriver) Acquire(ctx context.Context) (store.Conn, error) {
	borrowed, err := sqlconn.Acquire(ctx, d.db, nil)
	if err != nil {
		return nil, err
	}
	return &conn{Conn: borrowed, abilities: cmp.Or(d.probed.Load(), &abilities{}), looksBack: &d.looksBack}, nil
}

// Probe tries the settings out, since a *sql.DB does not reveal its DSN.
func (d *mysqlDriver) Probe(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, store.OperationTime)
	defer cancel()
	c, err := sqlconn.Acquire(ctx, d.db, nil)
	if err != nil {
		return "", err
	}
	defer c.Release()

	var autocommit bool
	var isolation string
	var packetLimit int
	if err := c.SQL.QueryRowContext(ctx, "SELECT @@autocommit, @@transaction_isolation, @@max_allowed_packet").
		Scan(&autocommit, &isolation, &packetLimit); err != nil {
		return "", err
	}
	// Escaping may double a packet, and markers add to it.
	can := &abilities{packetBytes: min(1<<20, packetLimit/4)}
	if !autocommit {
		return "", fmt.Errorf("%w: its connections start with autocommit off; add autocommit=1 to the DSN", store.ErrUnsuitable)
	}
	if isolation == "READ-UNCOMMITTED" {
		return "", fmt.Errorf("%w: its connections read uncommitted rows, which the relay would send; "+
			"add transaction_isolation='READ-COMMITTED' to the DSN", store.ErrUnsuitable)
	}
	unchanged := store.Statement{SQL: "UPDATE pawl_migrations SET version = 1 WHERE version = 1"}
	if err := c.RunOne(ctx, &unchanged, unchanged.SQL, nil, false); err != nil {
		return "", err
	}
	can.foundRows = unchanged.Count == 1

	err = c.Driver(func(raw driver.Conn) error {
		result, err := raw.(driver.ExecerContext).ExecContext(ctx, "DO ?; DO 1", []driver.NamedValue{{Ordinal: 1, Value: int64(1)}})
		if _, own := result.(mysql.Result); err == nil && !own {
			return driver.ErrSkip
		}
		return err
	})
	if _, refused := errors.AsType[*mysql.MySQLError](err); refused || errors.Is(err, driver.ErrSkip) {
		d.probed.Store(can)
		return "MySQL statements are not pipelined, which costs a round trip or two each and most of pawl's speed: " +
			"open the database with mysqlstore.Open, or add multiStatements=true&interpolateParams=true to the DSN", nil
	}
	if can.pipelined = err == nil; can.pipelined {
		d.probed.Store(can)
	}
	return "", err
}

func (*mysqlDriver) Classify(err error) store.Class {
	if errors.Is(err, errMarkerSeen) {
		return store.Stale
	}
	refusal, ok := errors.AsType[*mysql.MySQLError](err)
	if !ok {
		return store.Other
	}
	switch refusal.Number {
	case 1205, 1213, 3101, 3572: // lock wait, deadlock, certification, NOWAIT
		return store.Conflict
	case 1021, 1030, 1037, 1040, 1041, 1114, 1197, 1203, 1206, 1226, // full, or out of resources
		1290, 1792, 1836, 3989: // read-only
		return store.Outage
	case 1146:
		return store.MissingTable
	case 1044, 1045, 1046, 1049, 1095, 1142, 1143, 1227:
		return store.Denied
	}
	return store.Other
}

// A value may hold anything, so the match runs to the last words that can follow one.
var quotedValue = regexp.MustCompile(`(?s)(entry|value:?|near|double|text:) (?:["'].*["']( for (?:key|column|function) | at line | at position )|["'].*)`)

func (*mysqlDriver) Redact(err error) string {
	text := err.Error()
	if refusal, ok := errors.AsType[*mysql.MySQLError](err); ok {
		text = strings.ReplaceAll(text, refusal.Message, quotedValue.ReplaceAllString(refusal.Message, "$1 (value)$2"))
	}
	return text
}

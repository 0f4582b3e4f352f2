// Package sqlitestore keeps pawl's progress, inbox and outbox in SQLite, through
// modernc.org/sqlite. It suits tests, demonstrations and a single host.
package sqlitestore

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"io/fs"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/sqlconn"
	"github.com/pawl/pawl/internal/sqltext"
	"github.com/pawl/pawl/internal/store"
)

//go:embed migrations
var migrations embed.FS

// Open opens the database file at path, which may start with "sqlite:", with
// a write-ahead log, durable commits and a wait for other writers. It refuses
// ":memory:", which would not outlive a connection.
func Open(path string) (*sql.DB, error) {
	path, options, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(path, "sqlite:"), "//"), "?")
	if path == "" || path == ":memory:" {
		return nil, errors.New("sqlitestore: name a file, as in sqlite:orders.db; progress that is kept in memory would not outlive a connection")
	}
	file := url.URL{Path: filepath.ToSlash(path)}
	return sql.Open("sqlite", "file:"+file.EscapedPath()+
		"?_pragma=busy_timeout(3000)&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_txlock=immediate&"+options)
}

// New returns a store on the database, best from [Open]. Handlers get a [*sql.Tx].
func New(db *sql.DB) *pawl.Store[*sql.Tx] {
	return store.Attach(new(pawl.Store[*sql.Tx]), &sqliteDriver{
		Standard: store.Standard{Clock: "CAST(unixepoch('subsec') * 1000 AS INTEGER)", Syntax: sqltext.SQLite},
		db:       db,
		turn:     make(chan struct{}, 1),
	}, sqlconn.Exec)
}

type sqliteDriver struct {
	store.Standard
	db *sql.DB
	// turn lines pawl's own writers up fairly. SQLite's busy handler only
	// sleeps and tries again, so a busy consumer would starve the relay.
	turn chan struct{}
	// wrapped says that a wrapper hides the status of the connections.
	wrapped atomic.Bool
}

func (*sqliteDriver) Name() string                          { return "SQLite" }
func (*sqliteDriver) Migrations() fs.FS                     { return migrations }
func (*sqliteDriver) NoWait() string                        { return "" }
func (*sqliteDriver) Restore([]int64) []*store.Statement    { return nil }
func (*sqliteDriver) Evict(int64) *store.Statement          { return nil }
func (*sqliteDriver) Transactions() int                     { return 1 }
func (*sqliteDriver) Pipelined() bool                       { return false }
func (*sqliteDriver) Probe(context.Context) (string, error) { return "", nil }
func (*sqliteDriver) Redact(err error) string               { return err.Error() }

func (*sqliteDriver) MigrationLock() (lock, unlock []string) {
	return []string{"BEGIN IMMEDIATE"}, []string{"COMMIT"}
}

func (d *sqliteDriver) Opening([]int64, store.Limits) ([]*store.Statement, store.Sharing) {
	s := sharing{writeTraits: store.DefersChecks}
	if d.wrapped.Load() {
		// Only COMMIT can check the foreign keys.
		s.writeTraits = store.Lasts
	}
	return store.Plain("BEGIN IMMEDIATE"), s
}

func (d *sqliteDriver) Claim(keys [][]byte, token int64, keep time.Duration) (insert, fresh *store.Statement) {
	insert = d.InsertKeys(keys, token, keep)
	insert.SQL += d.OnConflict("id", "") + " RETURNING id"
	return insert, nil
}

func (*sqliteDriver) Classify(err error) store.Class {
	refusal, ok := errors.AsType[*sqlite.Error](err)
	if !ok {
		return store.Other
	}
	switch refusal.Code() & 0xff {
	case codes.SQLITE_BUSY, codes.SQLITE_LOCKED:
		return store.Conflict
	case codes.SQLITE_FULL, codes.SQLITE_READONLY, codes.SQLITE_IOERR, codes.SQLITE_NOMEM:
		return store.Outage
	case codes.SQLITE_CANTOPEN, codes.SQLITE_NOTADB, codes.SQLITE_PERM:
		return store.Denied
	}
	// SQLite has no code of its own for this.
	if strings.Contains(refusal.Error(), "no such table") {
		return store.MissingTable
	}
	return store.Other
}

func (d *sqliteDriver) Acquire(ctx context.Context) (store.Conn, error) {
	select {
	case d.turn <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	borrowed, err := sqlconn.Acquire(ctx, d.db, func() { <-d.turn })
	if err != nil {
		return nil, err
	}
	c := conn{borrowed}
	if _, err := c.breaksForeignKey(); errors.Is(err, errWrapped) {
		d.wrapped.Store(true)
	}
	return c, nil
}

// Package fakedb is a database in memory behind a store.Driver. It understands the
// statements with which pawl commits one topic, and a few for handlers, which work on
// numbered rows of one integer each. Transactions are READ COMMITTED, with row locks
// and savepoints.
//
// The Server starts no goroutine and never blocks: a Link takes each round trip to
// it. Direct does so at once, and a simulation can supply delays and losses instead.
package fakedb

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/pawl/pawl/internal/store"
)

// Manner is which real database the fake one resembles.
type Manner struct {
	// MySQL ends the whole transaction at a deadlock, keeps locks over a rollback to a
	// savepoint, has no brief lock wait, and names the statement of a pipeline that
	// has failed only if asked to. Otherwise it is PostgreSQL, where an error aborts
	// the transaction, a pipeline is prepared before it runs, and the clock stands still.
	MySQL     bool
	Pipelined bool
}

// The database's errors.
var (
	ErrRefused     = errors.New("the data is refused")
	ErrSyntax      = errors.New("unknown statement")
	ErrAborted     = errors.New("the transaction is aborted")
	ErrNoSavepoint = errors.New("there is no savepoint")
	ErrLockWait    = errors.New("the wait for a lock has timed out")
	ErrDeadlock    = errors.New("deadlock")
	ErrFull        = errors.New("the disk is full")
	ErrStale       = errors.New("the prepared statement is out of date")
	ErrBroken      = errors.New("the connection is broken")
)

// Driver implements store.Driver.
type Driver struct {
	store.Standard
	Manner Manner
	// Dial returns the link of a new connection. There is no pool.
	Dial func(context.Context) Link
}

// Acquire implements store.Driver.
func (d *Driver) Acquire(ctx context.Context) (store.Conn, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return &conn{manner: d.Manner, link: d.Dial(ctx), session: &Session{}}, nil
}

// Classify implements store.Rules.
func (*Driver) Classify(err error) store.Class {
	switch {
	case errors.Is(err, ErrLockWait), errors.Is(err, ErrDeadlock):
		return store.Conflict
	case errors.Is(err, ErrFull):
		return store.Outage
	case errors.Is(err, ErrStale):
		return store.Stale
	}
	return store.Other
}

// Pipelined implements store.Driver.
func (d *Driver) Pipelined() bool { return d.Manner.Pipelined }

// Transactions implements store.Driver.
func (*Driver) Transactions() int { return 0 }

// Probe implements store.Driver.
func (*Driver) Probe(context.Context) (string, error) { return "", nil }

// Redact implements store.Driver.
func (*Driver) Redact(err error) string { return err.Error() }

// Name implements store.Dialect.
func (*Driver) Name() string { return "the fake database" }

// Migrations implements store.Dialect. The tables are always there.
func (*Driver) Migrations() fs.FS { return nil }

// MigrationLock implements store.Dialect.
func (*Driver) MigrationLock() (lock, unlock []string) { return nil, nil }

// In implements store.Dialect.
func (*Driver) In(column string, values store.List) (string, []any) {
	return column + " IN ?", []any{values.Slice}
}

// NoWait implements store.Dialect.
func (*Driver) NoWait() string { return " NOWAIT" }

// Opening implements store.Dialect.
func (d *Driver) Opening(marks []int64, limits store.Limits) ([]*store.Statement, store.Sharing) {
	return []*store.Statement{{SQL: Begin, Args: []any{marks, limits}}}, sharing{d.Manner}
}

// Restore implements store.Dialect.
func (*Driver) Restore([]int64) []*store.Statement { return nil }

// Evict implements store.Dialect.
func (*Driver) Evict(mark int64) *store.Statement {
	return &store.Statement{SQL: Evict, Args: []any{mark}}
}

// Advance implements store.Dialect.
func (*Driver) Advance(a store.Advance) *store.Statement {
	return &store.Statement{SQL: advance, Args: []any{a}}
}

// Claim implements store.Dialect.
func (*Driver) Claim(keys [][]byte, _ int64, _ time.Duration) (insert, fresh *store.Statement) {
	return &store.Statement{SQL: claim, Args: []any{keys}}, nil
}

// sharing implements store.Sharing.
type sharing struct{ Manner }

func (s sharing) Footprint(_ context.Context, _ store.Conn, sql string) (store.Footprint, error) {
	switch {
	case sql == Configure:
		return store.Footprint{Settings: []string{"setting"}}, nil
	case sql == Opaque:
		return store.Footprint{Traits: store.Opaque}, nil
	case sql == CheckLater:
		return store.Footprint{Traits: store.DefersChecks}, nil
	case sql == Stamp && !s.MySQL:
		return store.Footprint{Traits: store.StampsTime}, nil
	}
	return store.Footprint{}, nil
}

func (sharing) EndRecord(f store.Footprint) (statements []*store.Statement) {
	if f.Has(store.DefersChecks) {
		statements = store.Plain(checkNow)
	}
	if len(f.Settings) > 0 {
		statements = append(statements, store.Plain(reset)...)
	}
	return statements
}

func (s sharing) Hurry() []*store.Statement {
	if s.MySQL {
		return nil
	}
	return store.Plain(hurry)
}

func (sharing) Reclaim(last store.Footprint) (check, restore []*store.Statement) {
	if last.Has(store.Lasts) {
		return store.Plain(checkNow), store.Plain(reset)
	}
	return nil, nil
}

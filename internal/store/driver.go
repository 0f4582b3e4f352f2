// Package store holds what pawl keeps in a database: progress, the inbox and
// the outbox. The logic is here once; a Driver supplies connections and the
// SQL that differs between databases.
package store

import (
	"context"
	"io/fs"
	"time"
)

// Unknown is the position of a failure that cannot be pinned on a statement.
const Unknown = -1

// Conn is a connection that pawl has borrowed from the user's pool.
type Conn interface {
	// Run executes the statements in order, in as few round trips as it can,
	// and stops at the first error. It returns that statement's index, or
	// Unknown. exact asks it to spend time on knowing the index.
	//
	// With a known index, every statement before it has run and has the Count and
	// Digest that it asked for, and none after it has run. If the error is
	// ErrNotPrepared, those before it may not have run. An error from Each has an
	// index only if no later statement was already on its way. If ctx has ended,
	// an index names the statement that was being waited for, and the transaction
	// must be given up.
	Run(ctx context.Context, statements []*Statement, exact bool) (failed int, err error)
	// Native returns the driver's own handle on the open transaction, which loan
	// watches. The handle cannot end the transaction. finish takes the handle
	// back, and reports whether its user left the transaction unusable.
	Native(ctx context.Context, loan *Loan) (handle any, finish func() error, err error)
	// Release gives the connection back.
	Release()
	// Discard closes the connection. It does not block, and is safe while a
	// handler still uses the native handle.
	Discard()
}

// Driver is one kind of database, reached through the user's pool.
type Driver interface {
	Dialect
	Rules
	Acquire(ctx context.Context) (Conn, error)
	// Transactions is how many the database and the pool allow at once, with a
	// connection to spare for everything else; 0 is no limit.
	Transactions() int
	// Pipelined reports whether several statements travel in one round trip.
	Pipelined() bool
	// Probe learns what the connections can do, once the schema is there. It
	// returns advice for the log, or an error if pawl cannot work on them.
	Probe(ctx context.Context) (advice string, err error)
	// Redact returns err's text without the values that the database quoted.
	Redact(err error) string
}

// Class is what a database's error says about its cause.
type Class uint8

// The classes.
const (
	// Other errors say nothing about the state of the database.
	Other Class = iota
	// Conflict is a deadlock, a lock wait or a serialization failure.
	Conflict
	// Outage is a database that is full, read-only or out of resources.
	Outage
	MissingTable
	// Denied is a refusal of the account, or of the database's name.
	Denied
	// BadArgument is an argument that the driver cannot encode. The driver may
	// have closed the connection over it.
	BadArgument
	// Stale is a statement that was prepared on what has since changed, such as a
	// table before an ALTER. The same statements should be run again.
	Stale
)

// IsPassing reports whether the same statement may well succeed later.
func (c Class) IsPassing() bool { return c == Conflict || c == Outage || c == Stale }

// Limits are the server-side time limits of one transaction.
type Limits struct {
	LockWait, Statement time.Duration
	// BriefLockWait replaces LockWait after Sharing.Hurry.
	BriefLockWait time.Duration
}

// Position is the progress to write for one partition.
type Position struct {
	Partition int32
	Watermark int64
	Ranges    []byte
	Epoch     int32
}

// Advance is the write of progress that ends a transaction.
type Advance struct {
	Topic     Topic
	TopicID   []byte
	Token     int64
	Positions []Position
}

// Dialect is the SQL that differs between databases. Statements in this
// package are written with ? and passed through Bind.
type Dialect interface {
	Name() string
	// Migrations holds the files NNN_name.sql.
	Migrations() fs.FS
	// MigrationLock returns what to run before and after migrating, so that
	// instances that start together take turns.
	MigrationLock() (lock, unlock []string)

	Bind(sql string) string
	// Now is the server's time in milliseconds since 1970.
	Now() string
	// In returns a condition that column is one of values, with its arguments.
	In(column string, values List) (string, []any)
	// OnConflict ends an INSERT; an empty assignment leaves the row as it is.
	OnConflict(key, assignment string) string
	// NoWait ends a SELECT so that it fails on a locked row. It is empty on a
	// database without row locks.
	NoWait() string
	// DeleteByKey begins a DELETE that reads only the rows it names.
	DeleteByKey(table string) string
	// UpdateByKey begins an UPDATE, up to SET, that reads only the rows it names.
	UpdateByKey(table string) string

	// Opening opens a READ COMMITTED transaction and takes the marks: locks on
	// random numbers that let Evict find this connection and no other. The
	// Sharing can be used once the statements have run.
	Opening(marks []int64, limits Limits) ([]*Statement, Sharing)
	// Restore undoes what Opening did to the connection, after the transaction.
	Restore(marks []int64) []*Statement
	Evict(mark int64) *Statement

	Advance(Advance) *Statement
	// Claim inserts sorted, distinct inbox keys. If fresh is nil, insert returns
	// those that were not there. Otherwise fresh does, and is needed only if
	// insert's count is not the number of keys.
	Claim(keys [][]byte, token int64, keep time.Duration) (insert, fresh *Statement)
}

// List is a slice of one SQL type.
type List struct {
	// Slice is the typed slice, for a database with arrays.
	Slice any
	Each  []any
}

// ListOf returns values as a List.
func ListOf[T int32 | int64 | []byte](values []T) List {
	each := make([]any, len(values))
	for i, value := range values {
		each[i] = value
	}
	return List{Slice: values, Each: each}
}

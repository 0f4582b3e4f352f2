package pawl

import (
	"context"

	"github.com/pawl/pawl/internal/exec"
	"github.com/pawl/pawl/internal/outbox"
	"github.com/pawl/pawl/internal/store"
)

// Writes collects what commits together with a record's progress. None of it
// happens if the handler returns an error. It is for the handler's goroutine and
// its continuations only.
type Writes struct{ inner *exec.Writes }

// Queue adds a statement, with the database's own placeholders. It is sent later,
// together with others, so the arguments must not change after the call. If it
// fails, the record has failed.
func (w *Writes) Queue(sql string, args ...any) *Statement {
	return &Statement{w.inner.Queue(sql, args)}
}

// Publish adds a record to the outbox. It reaches Kafka if and only if the
// transaction commits, in order per key, with its ID in the [IDHeader] header.
// If Publish returns an error, the handler's record fails even if the handler
// ignores it; [ErrTooLarge] is permanent.
func (w *Writes) Publish(topic string, key, value []byte, headers ...Header) error {
	return w.inner.Publish(outbox.Record{Topic: topic, Key: key, Value: value, Headers: headers})
}

// AfterCommit has hook run once after the commit, unless the process dies first,
// and never after a rollback. Hooks run concurrently, in no order, with a minute
// each. An error or a panic is logged and counted, and not retried: work that
// must happen belongs in [Writes.Publish].
func (w *Writes) AfterCommit(hook func(context.Context) error) { w.inner.AfterCommit(hook) }

// Tx is the transaction of an [Apply] or [ApplyBatch] handler.
type Tx[T any] struct{ *Writes }

// newTx allocates the Tx and its Writes as one.
func newTx[T any](inner *exec.Writes) *Tx[T] {
	both := &struct {
		tx     Tx[T]
		writes Writes
	}{writes: Writes{inner}}
	both.tx.Writes = &both.writes
	return &both.tx
}

// Native sends the queued statements and returns the driver's own transaction,
// for sqlc, GORM, sqlx or COPY. Each statement on it costs a round trip. It is
// valid until the handler or continuation returns, and refuses to commit or roll
// back. The error can mean that the record must run again, so return it.
func (tx *Tx[T]) Native() (T, error) {
	handle, err := tx.inner.Native()
	native, _ := handle.(T)
	return native, err
}

// Row is the current row of a statement's result.
type Row interface{ Scan(dest ...any) error }

// Statement is a queued statement, whose result can be asked for.
type Statement struct{ inner *exec.Statement }

// Scan stores the first row that the statement returns, if any, in dest. Read
// them in [Statement.Then].
func (s *Statement) Scan(dest ...any) *Statement {
	s.inner.Scan(dest)
	return s
}

// Each calls read for every row that the statement returns. The connection is
// busy meanwhile, so read must only scan; decide in [Statement.Then].
func (s *Statement) Each(read func(Row) error) *Statement {
	s.inner.Each(func(row store.Row) error { return read(row) })
	return s
}

// Then sets the statement's continuation. It runs in the same transaction once the
// statement has, and may queue and publish more. rows is how many rows the
// statement returned or, for a write, matched. Its error is the record's.
//
// Like the handler, it may run again, and must touch nothing but the transaction.
func (s *Statement) Then(continuation func(rows int64) error) {
	s.inner.Then(continuation)
}

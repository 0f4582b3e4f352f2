package pawl

import (
	"context"

	"github.com/pawl/pawl/internal/outbox"
	"github.com/pawl/pawl/internal/runner"
	"github.com/pawl/pawl/internal/store"
)

// Writes collects what commits together with a record's progress. None of it
// happens if the handler returns an error. It is for the handler's goroutine and
// its continuations only.
type Writes runner.Writes

func (w *Writes) inner() *runner.Writes { return (*runner.Writes)(w) }

// Queue adds a statement, with the database's own placeholders. It travels with
// the statements of the whole batch in one round trip, so the arguments must not
// change after the call. If it fails, the record has failed.
func (w *Writes) Queue(sql string, args ...any) *Statement {
	return (*Statement)(w.inner().Queue(sql, args))
}

// Publish adds a record to the outbox. It reaches Kafka if and only if the
// transaction commits, in order per key, with its ID in the [IDHeader] header.
// If Publish returns an error, the handler's record fails even if the handler
// ignores it; [ErrTooLarge] is permanent.
func (w *Writes) Publish(topic string, key, value []byte, headers ...Header) error {
	return w.inner().Publish(outbox.Record{Topic: topic, Key: key, Value: value, Headers: headers})
}

// AfterCommit has hook run once after the commit, unless the process dies first,
// and never after a rollback. Hooks run concurrently, in no order, with a minute
// each. An error or a panic is logged and counted, and not retried: work that
// must happen belongs in [Writes.Publish].
func (w *Writes) AfterCommit(hook func(context.Context) error) { w.inner().AfterCommit(hook) }

// Tx is the transaction of an [Apply] or [ApplyBatch] handler.
type Tx[T any] struct{ *Writes }

// Native sends the queued statements and returns the driver's own transaction,
// for sqlc, GORM, sqlx or COPY. Each statement on it costs a round trip. It is
// valid until the handler or continuation returns, and refuses to commit or roll
// back.
func (tx *Tx[T]) Native() (T, error) {
	handle, err := tx.inner().Native()
	native, _ := handle.(T)
	return native, err
}

// Row is the current row of a statement's result.
type Row interface{ Scan(dest ...any) error }

// Statement is a queued statement, whose result can be asked for.
type Statement runner.Queued

// Scan stores the first row that the statement returns, if any, in dest. Read
// them in [Statement.Then].
func (s *Statement) Scan(dest ...any) *Statement {
	return s.Each(func(row Row) error {
		if s.Count > 0 {
			return nil
		}
		return row.Scan(dest...)
	})
}

// Each calls read for every row that the statement returns. The connection is
// busy meanwhile, so read must only scan; decide in [Statement.Then].
func (s *Statement) Each(read func(Row) error) *Statement {
	(*runner.Queued)(s).Each(func(row store.Row) error { return read(row) })
	return s
}

// Then sets the statement's continuation. It runs in the same transaction after
// the next round trip, and may queue and publish more. rows is how many rows the
// statement returned or, for a write, matched. The key's next record waits for
// it, and its error is the record's.
func (s *Statement) Then(continuation func(rows int64) error) {
	(*runner.Queued)(s).Then(continuation)
}

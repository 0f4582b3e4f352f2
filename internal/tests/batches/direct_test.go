package batches_test

import (
	"context"
	"database/sql"

	"github.com/jackc/pgx/v5"

	"github.com/pawl/pawl"
)

// direct says what one record means, on a plain driver. Its queued statements
// run in order, then their continuations in order, then what those queued, and
// so on.
type direct struct {
	conn    connection
	publish func(key, value string) error

	queue []*directStatement
	// due holds the statements that have run, and whose continuations have not.
	due []*directStatement
}

func (d *direct) run(h handler, n int) error {
	if err := h(d, n); err != nil {
		return err
	}
	return d.finish()
}

func (d *direct) finish() error {
	for len(d.queue)+len(d.due) > 0 {
		if err := d.send(); err != nil {
			return err
		}
		due := d.due
		d.due = nil
		for _, s := range due {
			if err := s.then(s.rows); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *direct) send() (err error) {
	queue := d.queue
	d.queue = nil
	for _, s := range queue {
		if s.rows, err = d.conn.run(s.sql, s.args, s.read); err != nil {
			return err
		}
		if s.then != nil {
			d.due = append(d.due, s)
		}
	}
	return nil
}

func (d *direct) Queue(sql string, args ...any) statement {
	s := &directStatement{sql: sql, args: args}
	d.queue = append(d.queue, s)
	return s
}

func (d *direct) Publish(key, value string) error { return d.publish(key, value) }

// Native sends what is queued, and runs no continuation.
func (d *direct) Native() (connection, error) { return d.conn, d.send() }

type directStatement struct {
	sql  string
	args []any
	read func(pawl.Row) error
	then func(int64) error
	rows int64
}

func (s *directStatement) Scan(dest ...any) statement { return s.Each(firstRow(dest...)) }

func (s *directStatement) Each(read func(pawl.Row) error) statement {
	s.read = read
	return s
}

func (s *directStatement) Then(continuation func(int64) error) { s.then = continuation }

func firstRow(dest ...any) func(pawl.Row) error {
	scanned := false
	return func(row pawl.Row) error {
		if scanned {
			return nil
		}
		scanned = true
		return row.Scan(dest...)
	}
}

// connection is a driver's own transaction, with ? for placeholders.
type connection struct {
	execer execer
	rebind func(string) string
}

func (c connection) run(sql string, args []any, read func(pawl.Row) error) (int64, error) {
	return c.execer(c.rebind(sql), args, read)
}

// execer runs a statement, and returns how many rows it gave to read or, if read
// is nil, how many it affected.
type execer func(query string, args []any, read func(pawl.Row) error) (int64, error)

func onPgx(ctx context.Context, tx pgx.Tx) execer {
	return func(query string, args []any, read func(pawl.Row) error) (int64, error) {
		if read == nil {
			tag, err := tx.Exec(ctx, query, args...)
			return tag.RowsAffected(), err
		}
		rows, err := tx.Query(ctx, query, args...)
		if err != nil {
			return 0, err
		}
		defer rows.Close()
		return readRows(rows, read)
	}
}

func onSQL(ctx context.Context, tx *sql.Tx) execer {
	return func(query string, args []any, read func(pawl.Row) error) (int64, error) {
		if read == nil {
			result, err := tx.ExecContext(ctx, query, args...)
			if err != nil {
				return 0, err
			}
			return result.RowsAffected()
		}
		rows, err := tx.QueryContext(ctx, query, args...) //nolint:rowserrcheck // readRows does.
		if err != nil {
			return 0, err
		}
		defer rows.Close()
		return readRows(rows, read)
	}
}

type cursor interface {
	pawl.Row
	Next() bool
	Err() error
}

func readRows(rows cursor, read func(pawl.Row) error) (count int64, err error) {
	for ; rows.Next(); count++ {
		if err := read(rows); err != nil {
			return count, err
		}
	}
	return count, rows.Err()
}

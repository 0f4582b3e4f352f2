package pgxstore

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pawl/pawl/internal/store"
)

// loan is one handler's use of the transaction and of its savepoints.
type loan struct {
	*store.Loan
	// results holds how to close each result that the handler has opened.
	results []func()
}

// closeResults closes what the handler left open, as database/sql does.
func (l *loan) closeResults() {
	for _, closeResult := range l.results {
		closeResult()
	}
}

// lentTx keeps a handler from committing its writes without their progress,
// and shows its errors to the loan.
type lentTx struct {
	pgx.Tx
	loan      *loan
	savepoint bool
}

func (tx lentTx) Begin(ctx context.Context) (pgx.Tx, error) {
	if err := tx.loan.Check("SAVEPOINT nested"); err != nil {
		return nil, err
	}
	nested, err := tx.Tx.Begin(ctx)
	if err != nil {
		return nil, err
	}
	return lentTx{Tx: nested, loan: tx.loan, savepoint: true}, nil
}

func (tx lentTx) Commit(ctx context.Context) error   { return tx.end(ctx, tx.Tx.Commit) }
func (tx lentTx) Rollback(ctx context.Context) error { return tx.end(ctx, tx.Tx.Rollback) }

func (tx lentTx) end(ctx context.Context, endSavepoint func(context.Context) error) error {
	if !tx.savepoint {
		return tx.loan.Refuse()
	}
	if err := tx.loan.Check(""); err != nil {
		return err
	}
	return endSavepoint(ctx)
}

// Conn gives a way around the loan, so anything may have been sent.
func (tx lentTx) Conn() *pgx.Conn {
	_ = tx.loan.Check(store.UnseenSQL)
	return tx.Tx.Conn()
}

// LargeObjects also goes around the loan, and opens what only COMMIT closes.
func (tx lentTx) LargeObjects() pgx.LargeObjects {
	_ = tx.loan.Check(store.UnseenSQL)
	return tx.Tx.LargeObjects()
}

func (tx lentTx) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	if err := tx.loan.Check(sql); err != nil {
		return pgconn.CommandTag{}, err
	}
	tag, err := tx.Tx.Exec(ctx, sql, args...)
	return tag, tx.loan.Note(err)
}

func (tx lentTx) Prepare(ctx context.Context, name, sql string) (*pgconn.StatementDescription, error) {
	if err := tx.loan.Check(sql); err != nil {
		return nil, err
	}
	description, err := tx.Tx.Prepare(ctx, name, sql)
	return description, tx.loan.Note(err)
}

func (tx lentTx) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, source pgx.CopyFromSource) (int64, error) {
	if err := tx.loan.Check("COPY " + table.Sanitize() + " FROM STDIN"); err != nil {
		return 0, err
	}
	copied, err := tx.Tx.CopyFrom(ctx, table, columns, source)
	return copied, tx.loan.Note(err)
}

func (tx lentTx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	if err := tx.loan.Check(sql); err != nil {
		return refusedRows{err: err}, err
	}
	rows, err := tx.Tx.Query(ctx, sql, args...)
	tx.loan.results = append(tx.loan.results, func() {
		rows.Close()
		_ = tx.loan.Note(rows.Err())
	})
	return rows, err
}

func (tx lentTx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	if err := tx.loan.Check(sql); err != nil {
		return refusedRows{err: err}
	}
	row := &lentRow{row: tx.Tx.QueryRow(ctx, sql, args...), loan: tx.loan}
	tx.loan.results = append(tx.loan.results, func() {
		if !row.scanned {
			_ = row.Scan()
		}
	})
	return row
}

func (tx lentTx) SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults {
	for _, queued := range batch.QueuedQueries {
		if err := tx.loan.Check(queued.SQL); err != nil {
			return pgx.FailedBatchResults(batch, err)
		}
	}
	results := tx.Tx.SendBatch(ctx, batch)
	// pgx allows a second Close, and repeats the batch's error from it.
	tx.loan.results = append(tx.loan.results, func() { _ = tx.loan.Note(results.Close()) })
	return results
}

type lentRow struct {
	row     pgx.Row
	loan    *loan
	scanned bool
}

func (r *lentRow) Scan(dest ...any) error {
	r.scanned = true
	return r.loan.Note(r.row.Scan(dest...))
}

// refusedRows is the result of a query that was not sent. pgx's callers may
// ignore Query's error and find it here. It never has a current row.
type refusedRows struct {
	pgx.Rows
	err error
}

func (r refusedRows) Err() error                                 { return r.err }
func (r refusedRows) Scan(...any) error                          { return r.err }
func (refusedRows) Close()                                       {}
func (refusedRows) Next() bool                                   { return false }
func (refusedRows) CommandTag() pgconn.CommandTag                { return pgconn.CommandTag{} }
func (refusedRows) FieldDescriptions() []pgconn.FieldDescription { return nil }

package sqlconn

import (
	"context"
	"database/sql/driver"
	"io"
	"reflect"

	"github.com/pawl/pawl/internal/store"
)

// lentTx refuses to end the transaction.
type lentTx struct{ loan *store.Loan }

func (tx lentTx) Commit() error   { return tx.loan.Refuse() }
func (tx lentTx) Rollback() error { return tx.loan.Refuse() }

type contextStmt interface {
	driver.Stmt
	driver.StmtExecContext
	driver.StmtQueryContext
}

// lentStmt shows a prepared statement's errors to the loan.
type lentStmt struct {
	contextStmt
	loan *store.Loan
}

func (s lentStmt) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	if err := s.loan.Check(""); err != nil {
		return nil, err
	}
	result, err := s.contextStmt.ExecContext(ctx, args)
	return result, s.loan.Note(err)
}

func (s lentStmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	if err := s.loan.Check(""); err != nil {
		return nil, err
	}
	rows, err := s.contextStmt.QueryContext(ctx, args)
	return watchRows(s.loan, rows, err)
}

// lentRows shows the loan an error that comes after a result's header. Where
// the driver lacks an optional method, it answers as database/sql would.
type lentRows struct {
	driver.Rows
	loan *store.Loan
}

func watchRows(loan *store.Loan, rows driver.Rows, err error) (driver.Rows, error) {
	if err != nil {
		return nil, loan.Note(err)
	}
	return lentRows{rows, loan}, nil
}

func (r lentRows) Next(dest []driver.Value) error { return r.loan.Note(r.Rows.Next(dest)) }
func (r lentRows) Close() error                   { return r.loan.Note(r.Rows.Close()) }

func (r lentRows) HasNextResultSet() bool {
	rows, ok := r.Rows.(driver.RowsNextResultSet)
	return ok && rows.HasNextResultSet()
}

func (r lentRows) NextResultSet() error {
	if rows, ok := r.Rows.(driver.RowsNextResultSet); ok {
		return r.loan.Note(rows.NextResultSet())
	}
	return io.EOF
}

func (r lentRows) ColumnTypeScanType(i int) reflect.Type {
	if rows, ok := r.Rows.(driver.RowsColumnTypeScanType); ok {
		return rows.ColumnTypeScanType(i)
	}
	return reflect.TypeFor[any]()
}

func (r lentRows) ColumnTypeDatabaseTypeName(i int) string {
	if rows, ok := r.Rows.(driver.RowsColumnTypeDatabaseTypeName); ok {
		return rows.ColumnTypeDatabaseTypeName(i)
	}
	return ""
}

func (r lentRows) ColumnTypeLength(i int) (length int64, known bool) {
	if rows, ok := r.Rows.(driver.RowsColumnTypeLength); ok {
		return rows.ColumnTypeLength(i)
	}
	return 0, false
}

func (r lentRows) ColumnTypeNullable(i int) (nullable, known bool) {
	if rows, ok := r.Rows.(driver.RowsColumnTypeNullable); ok {
		return rows.ColumnTypeNullable(i)
	}
	return false, false
}

func (r lentRows) ColumnTypePrecisionScale(i int) (precision, scale int64, known bool) {
	if rows, ok := r.Rows.(driver.RowsColumnTypePrecisionScale); ok {
		return rows.ColumnTypePrecisionScale(i)
	}
	return 0, 0, false
}

package sqlconn

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/pawl/pawl/internal/store"
)

type contextConn interface {
	driver.Conn
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.QueryerContext
}

// guard is the borrowed connection as the private *sql.DB sees it, and that
// DB's connector.
type guard struct {
	contextConn
	owner      driver.Driver
	lastResult driver.Result
	// loan is set while a handler has the transaction.
	loan atomic.Pointer[store.Loan]
}

// ErrNeedsPreparing says that a statement from Own could not be sent as text.
// Nothing of it has been sent.
var ErrNeedsPreparing = errors.New("the driver cannot send the statement without preparing it")

type ownKey struct{}

// Own marks the statements under ctx as pawl's, which no loan watches. With
// asText they fail with ErrNeedsPreparing instead of being prepared.
func Own(ctx context.Context, asText bool) context.Context {
	return context.WithValue(ctx, ownKey{}, asText)
}

// admit returns the loan that watches the statement, if any.
func (g *guard) admit(ctx context.Context, query string) (*store.Loan, error) {
	loan := g.loan.Load()
	if loan == nil || ctx.Value(ownKey{}) != nil {
		return nil, nil
	}
	return loan, loan.Check(query)
}

func (g *guard) Connect(context.Context) (driver.Conn, error) { return g, nil }
func (g *guard) Driver() driver.Driver                        { return g.owner }

// Close leaves the connection to the pool that owns it.
func (g *guard) Close() error { return nil }

func (g *guard) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	loan, err := g.admit(ctx, query)
	if err != nil {
		return nil, err
	}
	if g.lastResult, err = g.contextConn.ExecContext(ctx, query, args); loan != nil {
		err = loan.Note(err)
	}
	return g.lastResult, err
}

func (g *guard) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	loan, err := g.admit(ctx, query)
	if err != nil {
		return nil, err
	}
	rows, err := g.contextConn.QueryContext(ctx, query, args)
	if loan == nil {
		return rows, err
	}
	return watchRows(loan, rows, err)
}

func (g *guard) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	if asText, _ := ctx.Value(ownKey{}).(bool); asText {
		return nil, ErrNeedsPreparing
	}
	loan, err := g.admit(ctx, query)
	if err != nil {
		return nil, err
	}
	prepared, err := g.contextConn.PrepareContext(ctx, query)
	if loan == nil {
		return prepared, err
	}
	if watchable, ok := prepared.(contextStmt); ok && err == nil {
		return lentStmt{watchable, loan}, nil
	}
	return prepared, loan.Note(err)
}

// CheckNamedValue converts an argument. database/sql would never let go of the
// connection after a panic in a Valuer.
func (g *guard) CheckNamedValue(value *driver.NamedValue) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	if checker, ok := g.contextConn.(driver.NamedValueChecker); ok {
		if err := checker.CheckNamedValue(value); !errors.Is(err, driver.ErrSkip) {
			return err
		}
	}
	value.Value, err = driver.DefaultParameterConverter.ConvertValue(value.Value)
	return err
}

// BeginTx sends nothing: the transaction is already open.
func (g *guard) BeginTx(context.Context, driver.TxOptions) (driver.Tx, error) {
	return lentTx{g.loan.Load()}, nil
}

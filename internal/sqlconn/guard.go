package sqlconn

import (
	"context"
	"database/sql/driver"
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
}

func (g *guard) Connect(context.Context) (driver.Conn, error) { return g, nil }
func (g *guard) Driver() driver.Driver                        { return g.owner }

// Close leaves the connection to the pool that owns it.
func (g *guard) Close() error { return nil }

func (g *guard) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	result, err := g.contextConn.ExecContext(ctx, query, args)
	g.lastResult = result
	return result, err
}

func (g *guard) CheckNamedValue(value *driver.NamedValue) error {
	if checker, ok := g.contextConn.(driver.NamedValueChecker); ok {
		return checker.CheckNamedValue(value)
	}
	return driver.ErrSkip
}

// BeginTx sends nothing: the transaction is already open.
func (g *guard) BeginTx(ctx context.Context, _ driver.TxOptions) (driver.Tx, error) {
	return ctx.Value(endingKey{}).(*ending), nil
}

type endingKey struct{}

// ending notes a handler's attempt to end the transaction.
type ending struct{ tried atomic.Bool }

func (e *ending) Commit() error {
	e.tried.Store(true)
	return store.ErrEnded
}

func (e *ending) Rollback() error { return e.Commit() }

// Package sqlconn lends pawl a connection of a database/sql pool.
//
// A *sql.Tx cannot be wrapped, and a handler that could commit it would commit
// its writes without their progress. So pawl sends BEGIN and COMMIT itself, and
// hands out a *sql.Tx from a private *sql.DB whose one connection is the
// borrowed one, behind a guard that refuses to end the transaction.
package sqlconn

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"time"

	"github.com/pawl/pawl/internal/store"
)

// Conn is a store.Conn but for Run, which each database does in its own way.
type Conn struct {
	// SQL runs statements on the borrowed connection.
	SQL *sql.Conn

	guard   *guard
	handles context.Context
	revoke  context.CancelFunc
	verdict chan error
	closed  chan struct{}
}

// Acquire borrows a connection. ctx limits only the wait for it. released, if
// set, is called once the pool has the connection back.
func Acquire(ctx context.Context, db *sql.DB, released func()) (*Conn, error) {
	outer, err := db.Conn(ctx)
	if err != nil {
		if released != nil {
			released()
		}
		return nil, err
	}
	c := &Conn{verdict: make(chan error, 1), closed: make(chan struct{})}
	c.handles, c.revoke = context.WithCancel(context.Background())
	opened := make(chan error, 2)
	go func() {
		defer close(c.closed)
		// The driver's connection may be used only while Raw's callback runs.
		opened <- outer.Raw(func(raw any) error { return c.serve(raw, db.Driver(), opened) })
		_ = outer.Close()
		if released != nil {
			released()
		}
	}()
	if err := <-opened; err != nil {
		c.revoke()
		return nil, err
	}
	return c, nil
}

func (c *Conn) serve(raw any, owner driver.Driver, opened chan<- error) error {
	conn, ok := raw.(contextConn)
	if !ok {
		return errors.New("the database/sql driver does not support contexts")
	}
	c.guard = &guard{contextConn: conn, owner: owner}
	inner := sql.OpenDB(c.guard)
	defer inner.Close()
	var err error
	if c.SQL, err = inner.Conn(c.handles); err != nil {
		return err
	}
	opened <- nil
	verdict := <-c.verdict
	// This waits for a statement in progress, and fails every later one.
	_ = c.SQL.Close()
	return verdict
}

// Driver calls f with the driver's own connection.
func (c *Conn) Driver(f func(driver.Conn) error) error {
	return c.SQL.Raw(func(any) error { return f(c.guard.contextConn) })
}

// Unwrap returns the connection inside a tracing wrapper such as otelsql's.
func Unwrap(conn driver.Conn) driver.Conn {
	if wrapper, ok := conn.(interface{ Raw() driver.Conn }); ok {
		return wrapper.Raw()
	}
	return conn
}

// LastResult returns the driver's own result of the latest Exec.
func (c *Conn) LastResult() driver.Result { return c.guard.lastResult }

// Native implements store.Conn.
func (c *Conn) Native(_ context.Context, loan *store.Loan) (any, func() error, error) {
	c.guard.loan.Store(loan)
	tx, err := c.SQL.BeginTx(c.handles, nil)
	if err != nil {
		c.guard.loan.Store(nil)
		return nil, nil, err
	}
	return tx, func() error {
		defer c.guard.loan.Store(nil)
		err := loan.Return()
		// This only closes the rows and statements that were left open.
		_ = tx.Rollback()
		if late := loan.Return(); err == nil && !errors.Is(late, store.ErrEnded) {
			return late
		}
		return err
	}, nil
}

// Convert returns an argument as the driver will send it.
func (c *Conn) Convert(arg any) (any, error) {
	value := driver.NamedValue{Ordinal: 1, Value: arg}
	err := c.guard.CheckNamedValue(&value)
	return value.Value, err
}

// Release implements store.Conn.
func (c *Conn) Release() {
	c.revoke()
	c.verdict <- nil
	<-c.closed
}

// Discard implements store.Conn.
func (c *Conn) Discard() {
	c.revoke()
	c.verdict <- driver.ErrBadConn
}

// RunOne executes s, as text with args, in a round trip of its own.
func (c *Conn) RunOne(ctx context.Context, s *store.Statement, text string, args []any, returnsRows bool) error {
	ctx, s.Began = Own(ctx, false), time.Now()
	if returnsRows {
		rows, err := c.SQL.QueryContext(ctx, text, args...)
		if err != nil {
			return err
		}
		defer rows.Close()
		if err := Read(s, rows); err != nil {
			return err
		}
		// A procedure goes on after its first result, and may still fail.
		for rows.NextResultSet() {
			for rows.Next() {
			}
		}
		return cmp.Or(rows.Err(), rows.Close())
	}
	result, err := c.SQL.ExecContext(ctx, text, args...)
	if err == nil {
		s.Count, err = result.RowsAffected()
	}
	return err
}

// Exec runs a statement in the application's own transaction.
func Exec(ctx context.Context, tx *sql.Tx, s *store.Statement) error {
	_, err := tx.ExecContext(ctx, s.SQL, s.Args...)
	return err
}

// Transactions returns how many transactions leave db a connection to spare.
func Transactions(db *sql.DB) int {
	if limit := db.Stats().MaxOpenConnections; limit > 0 {
		return max(1, limit-1)
	}
	return 0
}

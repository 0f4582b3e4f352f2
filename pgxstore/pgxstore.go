// Package pgxstore keeps pawl's progress, inbox and outbox in PostgreSQL,
// through a pgx pool or through database/sql on pgx's driver.
package pgxstore

import (
	"cmp"
	"context"
	"net"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/postgres"
	"github.com/pawl/pawl/internal/store"
)

// New returns a store on the pool. Handlers get a [pgx.Tx].
func New(pool *pgxpool.Pool) *pawl.Store[pgx.Tx] {
	return store.Attach(new(pawl.Store[pgx.Tx]), poolDriver{Dialect: postgres.NewDialect(), pool: pool}, func(ctx context.Context, tx pgx.Tx, s *store.Statement) error {
		_, err := tx.Exec(ctx, s.SQL, s.Args...)
		return err
	})
}

type poolDriver struct {
	postgres.Dialect
	pool *pgxpool.Pool
}

func (d poolDriver) Transactions() int { return max(1, int(d.pool.Stat().MaxConns())-1) }

func (poolDriver) Probe(context.Context) (string, error) { return "", nil }

func (d poolDriver) Acquire(ctx context.Context) (store.Conn, error) {
	pooled, err := d.pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	return &poolConn{pooled: pooled, conn: pooled.Conn(), socket: pooled.Conn().PgConn().Conn()}, nil
}

type poolConn struct {
	pooled *pgxpool.Conn
	conn   *pgx.Conn
	socket net.Conn
	tx     pgx.Tx
}

func (c *poolConn) Run(ctx context.Context, statements []*store.Statement, _ bool) (int, error) {
	return postgres.Run(ctx, c.conn, statements)
}

func (c *poolConn) Native(ctx context.Context, watcher *store.Loan) (any, func() error, error) {
	if c.tx == nil {
		// The transaction is already open; pgx only has to believe it.
		tx, err := c.conn.BeginTx(ctx, pgx.TxOptions{BeginQuery: ";"})
		if err != nil {
			return nil, nil, err
		}
		c.tx = tx
	}
	lent := &loan{Loan: watcher}
	return lentTx{Tx: c.tx, loan: lent}, func() error {
		lent.closeResults()
		return cmp.Or(lent.Return(), postgres.Usable(c.conn))
	}, nil
}

func (c *poolConn) Release() { c.pooled.Release() }

// Discard closes only the socket, which is the one part of a pgx connection
// that is safe to touch beside a running handler.
func (c *poolConn) Discard() {
	c.pooled.Hijack()
	_ = c.socket.Close()
}

package pgxstore

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/postgres"
	"github.com/pawl/pawl/internal/sqlconn"
	"github.com/pawl/pawl/internal/store"
)

// NewSQL returns a store on a database that was opened with pgx's driver, as
// sql.Open("pgx", url) does. Handlers get a [*sql.Tx], for GORM, sqlx or sqlc.
func NewSQL(db *sql.DB) *pawl.Store[*sql.Tx] {
	return store.Attach(new(pawl.Store[*sql.Tx]), sqlDriver{Dialect: postgres.NewDialect(), db: db}, sqlconn.Exec)
}

type sqlDriver struct {
	postgres.Dialect
	db *sql.DB
}

func (d sqlDriver) Transactions() int { return sqlconn.Transactions(d.db) }

func (sqlDriver) Probe(context.Context) (string, error) { return "", nil }

func (d sqlDriver) Acquire(ctx context.Context) (store.Conn, error) {
	conn, err := sqlconn.Acquire(ctx, d.db, nil)
	if err != nil {
		return nil, err
	}
	return sqlConn{conn}, nil
}

type sqlConn struct{ *sqlconn.Conn }

func (c sqlConn) withPgx(f func(*pgx.Conn) error) error {
	return c.Driver(func(raw driver.Conn) error {
		conn, ok := sqlconn.Unwrap(raw).(*stdlib.Conn)
		if !ok {
			return fmt.Errorf(`%w: pgxstore.NewSQL needs sql.Open("pgx", url), not a %T`, store.ErrUnsuitable, raw)
		}
		return f(conn.Conn())
	})
}

func (c sqlConn) Run(ctx context.Context, statements []*store.Statement, _ bool) (int, error) {
	failed := store.Unknown
	err := c.withPgx(func(conn *pgx.Conn) (err error) {
		failed, err = postgres.Run(ctx, conn, statements)
		return err
	})
	return failed, err
}

func (c sqlConn) Native(ctx context.Context, loan *store.Loan) (any, func() error, error) {
	tx, finish, err := c.Conn.Native(ctx, loan)
	return tx, func() error { return cmp.Or(finish(), c.withPgx(postgres.Usable)) }, err
}

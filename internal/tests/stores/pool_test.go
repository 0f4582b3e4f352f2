package stores_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/mysqlstore"
	"github.com/pawl/pawl/pgxstore"
)

// pool is a store and its pool, whatever the type of their transactions.
type pool struct {
	tables   *store.Store
	consumer func(*job) rig.Consumer
	// borrow takes a connection, as the application would.
	borrow func(*testing.T) (conn native, release func())
}

// tx is a pawl.Tx of either type.
type tx struct {
	*pawl.Writes
	native func() (native, error)
}

// onNative makes a handler's step out of one that needs the native transaction.
func (tx *tx) onNative(f func(native) error) error {
	n, err := tx.native()
	if err != nil {
		return err
	}
	return f(n)
}

func (tx *tx) exec(ctx context.Context, sql string, args ...any) error {
	return tx.onNative(func(n native) error { return n.exec(ctx, sql, args...) })
}

// native is a driver's own transaction or connection.
type native struct {
	exec             func(ctx context.Context, sql string, args ...any) error
	row              func(ctx context.Context, sql string, args ...any) pawl.Row
	query            func(ctx context.Context, sql string, args ...any) (store.Rows, error)
	commit, rollback func() error
	// pgx is nil under database/sql.
	pgx pgx.Tx
}

func newPool[T any](s *pawl.Store[T], wrap func(T) native) *pool {
	erase := func(typed *pawl.Tx[T]) *tx {
		return &tx{typed.Writes, func() (native, error) {
			handle, err := typed.Native()
			if err != nil {
				return native{}, err
			}
			return wrap(handle), nil
		}}
	}
	return &pool{
		// The fence and the takeover are tested below the public API too.
		tables: store.Of(s),
		consumer: func(j *job) rig.Consumer {
			c := rig.New(j.T, s, j.config)
			if j.applyBatch == nil {
				pawl.Apply(c, j.Topic, func(ctx context.Context, typed *pawl.Tx[T], m message) error {
					j.runs.Begin(m)
					return j.apply(ctx, erase(typed), m)
				}, j.options)
				return c
			}
			pawl.ApplyBatch(c, j.Topic, func(ctx context.Context, typed *pawl.Tx[T], messages []message) error {
				for _, m := range messages {
					j.runs.Begin(m)
				}
				return j.applyBatch(ctx, erase(typed), messages)
			}, j.options)
			return c
		},
	}
}

func openPgx(t *testing.T, _ *testenv.Database, url string, size int) *pool {
	config := must(pgxpool.ParseConfig(url))(t)
	config.MaxConns = int32(size)
	pooled := must(pgxpool.NewWithConfig(context.Background(), config))(t)
	t.Cleanup(pooled.Close)
	p := newPool(pgxstore.New(pooled), func(tx pgx.Tx) native {
		n := nativePgx(tx)
		n.pgx = tx
		n.commit = func() error { return tx.Commit(context.Background()) }
		n.rollback = func() error { return tx.Rollback(context.Background()) }
		return n
	})
	p.borrow = func(t *testing.T) (native, func()) {
		conn := must(pooled.Acquire(t.Context()))(t)
		t.Cleanup(conn.Release)
		return nativePgx(conn), conn.Release
	}
	return p
}

func nativePgx[Tag any](on interface {
	Exec(context.Context, string, ...any) (Tag, error)
	Query(context.Context, string, ...any) (pgx.Rows, error)
	QueryRow(context.Context, string, ...any) pgx.Row
}) native {
	return native{
		exec: func(ctx context.Context, sql string, args ...any) error {
			_, err := on.Exec(ctx, sql, args...)
			return err
		},
		row: func(ctx context.Context, sql string, args ...any) pawl.Row { return on.QueryRow(ctx, sql, args...) },
		query: func(ctx context.Context, sql string, args ...any) (store.Rows, error) {
			return on.Query(ctx, sql, args...)
		},
	}
}

func openSQL(t *testing.T, d *testenv.Database, url string, size int) *pool {
	s, db := rig.SQLStore(t, d, url)
	return sqlPool(s, db, size)
}

func openPlainMySQL(t *testing.T, _ *testenv.Database, url string, size int) *pool {
	db := testenv.Open(t, url)
	return sqlPool(mysqlstore.New(db), db, size)
}

func sqlPool(s *pawl.Store[*sql.Tx], db *sql.DB, size int) *pool {
	db.SetMaxOpenConns(size)
	p := newPool(s, func(tx *sql.Tx) native {
		n := nativeSQL(tx)
		n.commit, n.rollback = tx.Commit, tx.Rollback
		return n
	})
	p.borrow = func(t *testing.T) (native, func()) {
		conn := must(db.Conn(t.Context()))(t)
		release := func() { _ = conn.Close() }
		t.Cleanup(release)
		return nativeSQL(conn), release
	}
	return p
}

func nativeSQL(on interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
	QueryRowContext(context.Context, string, ...any) *sql.Row
}) native {
	return native{
		exec: func(ctx context.Context, sql string, args ...any) error {
			_, err := on.ExecContext(ctx, sql, args...)
			return err
		},
		row: func(ctx context.Context, sql string, args ...any) pawl.Row {
			return on.QueryRowContext(ctx, sql, args...)
		},
		query: func(ctx context.Context, sql string, args ...any) (store.Rows, error) {
			return on.QueryContext(ctx, sql, args...) //nolint:rowserrcheck // the caller reads them
		},
	}
}

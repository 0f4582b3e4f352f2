// Package native shows sqlc, GORM and sqlx on a handler's own transaction. Each
// handler adds a payment to this table:
//
//	CREATE TABLE orders (id VARCHAR(64) PRIMARY KEY, paid_cents BIGINT NOT NULL)
package native

import (
	"context"
	"database/sql"

	"github.com/jackc/pgx/v5"
	"github.com/jmoiron/sqlx"
	"gorm.io/gorm"

	"github.com/pawl/pawl"
)

// Payment is a record's value.
type Payment struct {
	OrderID string `json:"order_id" db:"order_id"`
	Cents   int64  `json:"cents" db:"cents"`
}

// Order is a row of the table.
type Order struct {
	ID        string
	PaidCents int64
}

// Handler is an Apply handler on database/sql.
type Handler = func(context.Context, *pawl.Tx[*sql.Tx], pawl.Message[Payment]) error

// WithSqlc hands the transaction to generated queries.
func WithSqlc(ctx context.Context, tx *pawl.Tx[pgx.Tx], m pawl.Message[Payment]) error {
	native, err := tx.Native()
	if err != nil {
		return err
	}
	return New(native).AddPayment(ctx, AddPaymentParams{ID: m.Value.OrderID, PaidCents: m.Value.Cents})
}

// WithGORM runs a session of db on the transaction. GORM sees that it is in one
// already: it begins none of its own, and its Transaction uses a savepoint.
func WithGORM(db *gorm.DB) Handler {
	return func(ctx context.Context, tx *pawl.Tx[*sql.Tx], m pawl.Message[Payment]) error {
		native, err := tx.Native()
		if err != nil {
			return err
		}
		// WithContext copies the statement, so db itself keeps its pool.
		session := db.WithContext(ctx)
		session.Statement.ConnPool = native
		return session.Transaction(func(session *gorm.DB) error {
			return session.Model(&Order{ID: m.Value.OrderID}).Update("paid_cents", gorm.Expr("paid_cents + ?", m.Value.Cents)).Error
		})
	}
}

// WithSqlx wraps the transaction. A sqlx.Tx that sqlx did not begin does not know
// its driver's placeholders, so db binds named parameters and rebinds.
func WithSqlx(db *sqlx.DB) Handler {
	return func(ctx context.Context, tx *pawl.Tx[*sql.Tx], m pawl.Message[Payment]) error {
		native, err := tx.Native()
		if err != nil {
			return err
		}
		wrapped := &sqlx.Tx{Tx: native, Mapper: db.Mapper}
		payment := m.Value
		var paid int64
		if err := wrapped.GetContext(ctx, &paid, db.Rebind("SELECT paid_cents FROM orders WHERE id = ? FOR UPDATE"), payment.OrderID); err != nil {
			return err
		}
		payment.Cents += paid
		query, args, err := db.BindNamed("UPDATE orders SET paid_cents = :cents WHERE id = :order_id", payment)
		if err != nil {
			return err
		}
		_, err = wrapped.ExecContext(ctx, query, args...)
		return err
	}
}

package native

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// This file has the shape of sqlc's output for pgx/v5. It is not generated, so
// that the example needs no generator.

// DBTX is a pool, a connection or a transaction.
type DBTX interface {
	Exec(context.Context, string, ...any) (pgconn.CommandTag, error)
	Query(context.Context, string, ...any) (pgx.Rows, error)
	QueryRow(context.Context, string, ...any) pgx.Row
}

// Queries runs the queries on a DBTX.
type Queries struct{ db DBTX }

// New returns the queries on db.
func New(db DBTX) *Queries { return &Queries{db: db} }

const addPayment = `-- name: AddPayment :exec
UPDATE orders SET paid_cents = paid_cents + $2 WHERE id = $1
`

// AddPaymentParams holds the arguments of AddPayment.
type AddPaymentParams struct {
	ID        string
	PaidCents int64
}

// AddPayment adds to what an order has been paid.
func (q *Queries) AddPayment(ctx context.Context, arg AddPaymentParams) error {
	_, err := q.db.Exec(ctx, addPayment, arg.ID, arg.PaidCents)
	return err
}

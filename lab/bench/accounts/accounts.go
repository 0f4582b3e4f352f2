// Package accounts holds the transfers and the table of balances that the
// benchmark and the chaos run share.
package accounts

import (
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/pawl/pawl/lab/bench/orders"
)

// Opening is each account's first balance, in cents. It is just over the
// largest transfer, so that a handler which refuses overdrafts often has to.
const Opening = 10_000

// A Transfer is the value of an input record. Accounts are numbered from 0.
type Transfer struct {
	// Version is the transfer's place in the whole input.
	Version int64 `json:"version"`
	From    int   `json:"from"`
	To      int   `json:"to"`
	Cents   int64 `json:"amount_cents"`
}

// Random returns a transfer from an account to another of the first count.
func Random(random *rand.Rand, from, count int) Transfer {
	return Transfer{From: from, To: (from + 1 + random.IntN(count-1)) % count, Cents: 1 + random.Int64N(Opening-1)}
}

// A Leg is what a transfer adds to one account.
type Leg struct {
	Account int
	Cents   int64
}

// Legs returns the lower account's leg first. Transactions that each make one
// transfer in this order cannot deadlock.
func (t Transfer) Legs() [2]Leg {
	debit, credit := Leg{t.From, -t.Cents}, Leg{t.To, t.Cents}
	if t.From < t.To {
		return [2]Leg{debit, credit}
	}
	return [2]Leg{credit, debit}
}

// Add applies a leg, given its cents and its account. It also counts the leg,
// which shows how far a consumer has come.
func Add(d orders.Dialect) string {
	return d.Pick(
		`UPDATE accounts SET balance = balance + $1, legs = legs + 1 WHERE id = $2`,
		`UPDATE accounts SET balance = balance + ?, legs = legs + 1 WHERE id = ?`)
}

// Create creates the table with so many accounts.
func Create(ctx context.Context, db *sql.DB, count int) error {
	rows := make([]string, count)
	for id := range rows {
		rows[id] = fmt.Sprintf("(%d, %d, 0)", id, Opening)
	}
	_, err := db.ExecContext(ctx, `CREATE TABLE accounts (id integer PRIMARY KEY, balance bigint NOT NULL, legs bigint NOT NULL);
		INSERT INTO accounts VALUES `+strings.Join(rows, ","))
	return err
}

// Balances holds each account's balance at its number.
type Balances []int64

// Read returns the balances that one statement sees, which are those of one moment.
func Read(ctx context.Context, db *sql.DB) (Balances, error) {
	rows, err := db.QueryContext(ctx, "SELECT balance FROM accounts ORDER BY id")
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var balances Balances
	for rows.Next() {
		var balance int64
		if err := rows.Scan(&balance); err != nil {
			return nil, err
		}
		balances = append(balances, balance)
	}
	return balances, rows.Err()
}

// Reconcile fails unless the transfers, once each, make these balances.
func (b Balances) Reconcile(transfers []Transfer) error {
	want := slices.Repeat(Balances{Opening}, len(b))
	for _, t := range transfers {
		want[t.From] -= t.Cents
		want[t.To] += t.Cents
	}
	for account := range b {
		if b[account] != want[account] {
			return fmt.Errorf("account %d holds %d, and its transfers make it %d", account, b[account], want[account])
		}
	}
	return nil
}

package pawltest_test

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/pawltest"
)

type Payment struct{ Cents int }

func applyPayment(_ context.Context, tx *pawl.Tx[*sql.Tx], m pawl.Message[Payment]) error {
	tx.Queue(`INSERT INTO paid VALUES (?)`, m.Value.Cents)
	return tx.Publish("receipts", m.Key, m.Raw)
}

func Example() {
	t, end := standIn() // In a test, t is its *testing.T.
	defer end()

	kit := pawltest.New(t)
	kit.Exec(`CREATE TABLE paid (cents INTEGER)`)
	kit.Start(func(c *pawl.Consumer[*sql.Tx]) { pawl.Apply(c, "payments", applyPayment) })
	kit.Rerun()
	kit.Send("payments", "order-1", Payment{Cents: 500})
	kit.Send("payments", "order-2", "not JSON")
	kit.Wait()

	var cents int
	err := kit.DB.QueryRow(`SELECT sum(cents) FROM paid`).Scan(&cents)
	fmt.Println(cents, err)
	fmt.Println(len(kit.Published("receipts")), "receipt,", len(kit.DeadLetters("payments")), "dead letter")
	// Output:
	// 500 <nil>
	// 1 receipt, 1 dead letter
}

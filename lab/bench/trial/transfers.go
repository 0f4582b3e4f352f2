package trial

import (
	"context"
	"fmt"

	"github.com/pawl/pawl/lab/bench/accounts"
)

// accountCount is small enough for any two large batches to share accounts.
const accountCount = 1000

func (e event) transfer() accounts.Transfer {
	return accounts.Transfer{Version: e.version, From: e.order, To: e.to, Cents: e.cents}
}

// balances is the effects of transfers.
type balances struct {
	db *database
	// application's transfers are in the balances too.
	application *application
}

func (b balances) count(ctx context.Context) (int, error) {
	var legs int
	err := b.db.db.QueryRowContext(ctx, "SELECT SUM(legs) FROM accounts").Scan(&legs)
	return legs / 2, err
}

// await can afford to poll the whole table, because it is so small.
func (b balances) await(ctx context.Context, events []event, mark func()) error {
	err := until(ctx, func() (bool, error) {
		count, err := b.count(ctx)
		return count >= len(events), err
	})
	if err != nil {
		return fmt.Errorf("wait for %d transfers: %w", len(events), err)
	}
	mark()
	return nil
}

func (b balances) reconcile(ctx context.Context, events []event) error {
	found, err := accounts.Read(ctx, b.db.db)
	if err != nil {
		return err
	}
	transfers := b.application.transfers()
	for _, e := range events {
		transfers = append(transfers, e.transfer())
	}
	return found.Reconcile(transfers)
}

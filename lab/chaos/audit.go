package main

import (
	"context"
	"fmt"

	"github.com/pawl/pawl/lab/bench/accounts"
	"github.com/pawl/pawl/lab/chaos/process"
)

// audit checks the balances until ctx ends or they are wrong. The end of the run
// alone would not do, because a later transfer can cover an overdraft.
func (g *group) audit(ctx context.Context) error {
	for process.Sleep(ctx, sampleEvery) {
		balances, err := accounts.Read(ctx, g.db)
		if err != nil {
			continue // The database is down.
		}
		g.audits++
		if err := g.transfers.CheckBalances(balances); err != nil {
			return fmt.Errorf("%s: %w", g.name, err)
		}
	}
	return nil
}

package worker

import (
	"github.com/pawl/pawl"
	"github.com/pawl/pawl/lab/bench/accounts"
	"github.com/pawl/pawl/lab/bench/orders"
	"github.com/pawl/pawl/lab/chaos/load"
)

// transfer reads both balances, decides, and writes what it has worked out. If
// two records ever decide on the same balance, money appears or vanishes.
func (c Config) transfer(w *pawl.Writes, m pawl.Message[accounts.Transfer]) {
	dialect, legs := orders.DialectOf(c.Database), m.Value.Legs()
	var balances [2]int64
	lock := func(i int) *pawl.Statement {
		return w.Queue("SELECT balance FROM accounts WHERE id = "+dialect.Pick("$1", "?")+" FOR UPDATE", legs[i].Account).Scan(&balances[i])
	}
	decide := func(int64) error {
		refused := balances[0]+legs[0].Cents < 0 || balances[1]+legs[1].Cents < 0
		if !refused {
			for i, leg := range legs {
				w.Queue("UPDATE accounts SET balance = "+dialect.Pick("$1 WHERE id = $2", "? WHERE id = ?"), balances[i]+leg.Cents, leg.Account)
			}
		}
		w.Queue("INSERT INTO "+load.TransferTable+" (version, refused) VALUES "+dialect.Pick("($1, $2)", "(?, ?)"), m.Value.Version, refused)
		return w.Publish(c.Transfers.Output, m.Key, m.Raw)
	}

	// Both forms are natural to write, and pawl sends them in different ways.
	if m.Value.Version%2 == 0 {
		lock(0)
		lock(1).Then(decide)
		return
	}
	lock(0).Then(func(int64) error {
		lock(1).Then(decide)
		return nil
	})
}

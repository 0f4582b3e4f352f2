package load

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/pawl/pawl/lab/bench/accounts"
)

// TransferTable has a row for each transfer that was made or refused. Nothing in
// it is unique, so that a repeat shows as one and does not fail.
const TransferTable = "transfers"

// transfer picks the accounts without regard to the key, so that every key and
// every partition reaches them all.
func (s Shape) transfer(id int) accounts.Transfer {
	random := rand.New(rand.NewPCG(uint64(id), scatter(id)))
	t := accounts.Random(random, random.IntN(s.Accounts), s.Accounts)
	t.Version = int64(id + 1)
	return t
}

func (s Shape) encodeTransfer(id int) []byte {
	value, _ := json.Marshal(s.transfer(id))
	return value
}

// CreateAccounts creates the tables for the shape's transfers.
func (s Shape) CreateAccounts(ctx context.Context, db *sql.DB) error {
	_, err := db.ExecContext(ctx, "CREATE TABLE "+TransferTable+" (id serial PRIMARY KEY, version bigint NOT NULL, refused boolean NOT NULL)")
	if err != nil {
		return err
	}
	return accounts.Create(ctx, db, s.Accounts)
}

// CheckBalances checks what holds at every moment: the accounts have the total
// that they opened with, and none is overdrawn.
func (s Shape) CheckBalances(balances accounts.Balances) error {
	var total int64
	for _, balance := range balances {
		total += balance
	}
	if want := int64(s.Accounts) * accounts.Opening; total != want {
		return fmt.Errorf("G9: the accounts hold %d in all, and they opened with %d", total, want)
	}
	if lowest := slices.Min(balances); lowest < 0 {
		return fmt.Errorf("G9: account %d is overdrawn, at %d", slices.Index(balances, lowest), lowest)
	}
	return nil
}

// JudgeTransfers is Judge for a load of transfers, and also checks G9. It
// returns how many were refused.
func (l *Load) JudgeTransfers(ctx context.Context, group string, db *sql.DB) (refused int, err error) {
	unfinished := l.awaitFinish(ctx, group, db)
	outcomes, err1 := readOutcomes(ctx, db)
	balances, err2 := accounts.Read(ctx, db)
	if err := errors.Join(err1, err2); err != nil {
		return 0, errors.Join(unfinished, fmt.Errorf("read the transfers and the accounts: %w", err))
	}
	refused, err = l.reconcileTransfers(outcomes, balances)
	return refused, errors.Join(unfinished, err, l.Ledger.PublishedIfCommitted())
}

// An outcome is a row of TransferTable.
type outcome struct {
	version int
	refused bool
}

// readOutcomes returns the rows in the order in which they were written.
func readOutcomes(ctx context.Context, db *sql.DB) ([]outcome, error) {
	rows, err := db.QueryContext(ctx, "SELECT version, refused FROM "+TransferTable+" ORDER BY id")
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var outcomes []outcome
	for rows.Next() {
		var o outcome
		if err := rows.Scan(&o.version, &o.refused); err != nil {
			return nil, err
		}
		outcomes = append(outcomes, o)
	}
	return outcomes, rows.Err()
}

// reconcileTransfers fails unless each transfer has one outcome, and those that
// were not refused make the balances.
func (l *Load) reconcileTransfers(outcomes []outcome, balances accounts.Balances) (refused int, err error) {
	var made []accounts.Transfer
	for _, o := range outcomes {
		l.Ledger.Applied(o.version - 1)
		if !o.refused {
			made = append(made, l.transfer(o.version-1))
		}
	}
	if err = balances.Reconcile(made); err != nil {
		err = fmt.Errorf("G9: %w", err)
	}
	return len(outcomes) - len(made), errors.Join(l.Ledger.ExactlyOnce(), l.CheckBalances(balances), err)
}

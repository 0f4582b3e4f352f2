package batches_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/pawl/pawl"
)

// copies is how often a case of two records is repeated on rows of its own, so
// that some pairs share a transaction even when they are calls.
const copies = 20

const setBalance = "UPDATE accounts SET balance = ? WHERE id = ?"

func (w *world) lockBalance() string {
	return "SELECT balance FROM accounts WHERE id = ?" + forUpdate(w.db.Kind)
}

// wantBalances checks that the accounts repeat the given pattern.
func (w *world) wantBalances(pattern ...int) {
	w.t.Helper()
	for id, got := range w.db.Strings(w.t, "SELECT balance FROM accounts ORDER BY id") {
		if want := strconv.Itoa(pattern[id%len(pattern)]); got != want {
			w.t.Errorf("account %d has %s, want %s", id, got, want)
			return
		}
	}
}

type transfer struct{ from, to, amount int }

func randomTransfers(n, accounts int) []transfer {
	random := rand.New(rand.NewPCG(1, 2))
	transfers := make([]transfer, n)
	for i := range transfers {
		from := random.IntN(accounts)
		transfers[i] = transfer{from, (from + 1 + random.IntN(accounts-1)) % accounts, 1 + random.IntN(50)}
	}
	return transfers
}

// balancesAfter does not depend on the order, since an account may be overdrawn.
func balancesAfter(transfers []transfer, accounts, balance int) []int {
	balances := slices.Repeat([]int{balance}, accounts)
	for _, t := range transfers {
		balances[t.from] -= t.amount
		balances[t.to] += t.amount
	}
	return balances
}

// readAndWrite reads each account with a statement of its own, and then writes both.
func (t transfer) readAndWrite(tx transaction, read string) {
	var from, to int
	tx.Queue(read, t.from).Scan(&from)
	tx.Queue(read, t.to).Scan(&to).Then(func(int64) error {
		tx.Queue(setBalance, from-t.amount, t.from)
		tx.Queue(setBalance, to+t.amount, t.to)
		return nil
	})
}

func TestTransfersThatLockEachAccountKeepTheTotal(t *testing.T) {
	each(t, everyDatabase, everyForm, func(_ *testing.T, w *world) {
		w.createAccounts(3*copies, 100)
		w.run(2*copies, func(tx transaction, n int) error {
			a := n / 2 * 3
			[]transfer{{a, a + 1, 10}, {a + 2, a, 50}}[n%2].readAndWrite(tx, w.lockBalance())
			return nil
		})
		w.wantDead()
		w.wantBalances(140, 110, 50)
	})
}

func TestTransfersThatLockBothAccountsAtOnceKeepTheTotal(t *testing.T) {
	each(t, everyDatabase, everyForm, func(_ *testing.T, w *world) {
		w.createAccounts(100, 100)
		transfers := randomTransfers(200, 100)
		w.run(len(transfers), func(tx transaction, n int) error {
			t, balances := transfers[n], map[int]int{}
			tx.Queue("SELECT id, balance FROM accounts WHERE id IN (?, ?) ORDER BY id"+forUpdate(w.db.Kind), t.from, t.to).
				Each(func(row pawl.Row) error {
					var id, balance int
					err := row.Scan(&id, &balance)
					balances[id] = balance
					return err
				}).
				Then(func(int64) error {
					tx.Queue(setBalance, balances[t.from]-t.amount, t.from)
					tx.Queue(setBalance, balances[t.to]+t.amount, t.to)
					return nil
				})
			return nil
		})
		w.wantDead()
		w.wantBalances(balancesAfter(transfers, 100, 100)...)
	})
}

func TestTransfersUnderAdvisoryLocksKeepTheTotal(t *testing.T) {
	each(t, []driver{postgres}, everyForm, func(_ *testing.T, w *world) {
		w.createAccounts(100, 100)
		transfers := randomTransfers(200, 100)
		w.run(len(transfers), func(tx transaction, n int) error {
			t := transfers[n]
			tx.Queue("SELECT pg_advisory_xact_lock(?)", min(t.from, t.to))
			tx.Queue("SELECT pg_advisory_xact_lock(?)", max(t.from, t.to))
			t.readAndWrite(tx, "SELECT balance FROM accounts WHERE id = ?")
			return nil
		})
		w.wantDead()
		w.wantBalances(balancesAfter(transfers, 100, 100)...)
	})
}

func TestWithdrawalKeepsANeighboursDeposit(t *testing.T) {
	each(t, everyDatabase, everyForm, func(_ *testing.T, w *world) {
		w.createAccounts(copies, 100)
		w.run(2*copies, func(tx transaction, n int) error {
			account := n / 2
			var balance int
			// The deposit comes first for every other account.
			if n%2 == account%2 {
				tx.Queue("SELECT id FROM accounts WHERE id = ?", account).Scan(new(int)).Then(func(int64) error {
					tx.Queue("UPDATE accounts SET balance = balance + 50 WHERE id = ?", account)
					return nil
				})
				return nil
			}
			tx.Queue(w.lockBalance(), account).Scan(&balance).Then(func(rows int64) error {
				if rows == 0 || balance < 10 {
					return tx.Publish("refused", strconv.Itoa(account))
				}
				tx.Queue(setBalance, balance-10, account)
				return nil
			})
			return nil
		})
		w.wantDead()
		w.wantBalances(140)
	})
}

func TestOnlyTheOverdraftIsDeadLettered(t *testing.T) {
	each(t, everyDatabase, append(everyForm, namingLoop), func(_ *testing.T, w *world) {
		const accounts = 8
		// The overdraft comes first for every other account.
		overdraws := func(n int) bool { return n%2 != n/2%2 }
		w.createAccounts(accounts, 100)
		w.run(2*accounts, func(tx transaction, n int) error {
			amount, balance := 10, 0
			if overdraws(n) {
				amount = 1000
			}
			check := func(int64) error {
				tx.Queue("SELECT balance FROM accounts WHERE id = ?", n/2).Scan(&balance).Then(func(int64) error {
					if balance < 0 {
						return pawl.Permanent(errors.New("the account would be overdrawn"))
					}
					return nil
				})
				return nil
			}
			subtract := tx.Queue("UPDATE accounts SET balance = balance - ? WHERE id = ?", amount, n/2)
			// The first half read in a continuation, and the others at once.
			if n >= accounts {
				return check(0)
			}
			subtract.Then(check)
			return nil
		})
		w.wantDead(numbers(2*accounts, overdraws)...)
		w.wantBalances(90)
	})
}

// A call is not repeated when its transaction is, so its slice outlives a rollback.
func TestEachOfACallSeesItsRowsOnceWhenANeighbourFails(t *testing.T) {
	each(t, everyDatabase, []form{call}, func(_ *testing.T, w *world) {
		const records = 100
		fails := func(n int) bool { return n%10 == 9 }
		w.createAccounts(3, 100)
		w.exec("CREATE TABLE reports (record INT CHECK (record % 10 <> 9), accounts INT)")
		w.run(records, func(tx transaction, n int) error {
			var ids []int
			tx.Queue("SELECT id FROM accounts").
				Each(func(row pawl.Row) error {
					var id int
					err := row.Scan(&id)
					ids = append(ids, id)
					return err
				}).
				Then(func(int64) error {
					tx.Queue("INSERT INTO reports VALUES (?, ?)", n, len(ids))
					return nil
				})
			return nil
		})
		w.wantDead(numbers(records, fails)...)
		w.wantInt("SELECT COUNT(*) FROM reports WHERE accounts = 3", records-records/10)
	})
}

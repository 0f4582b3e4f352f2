package batches_test

import (
	"context"
	"database/sql"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pawl/pawl/internal/testkit/testenv"
)

const addOne = "UPDATE accounts SET balance = balance + 1 WHERE id = ?"

// hold locks accounts as an application would, until release is called.
func (w *world) hold(ids ...int) (release func()) {
	tx, err := w.db.DB.BeginTx(w.t.Context(), nil)
	testenv.Check(w.t, err)
	for _, id := range ids {
		testenv.Check(w.t, tx.QueryRow(w.db.Rebind(w.lockBalance()), id).Scan(new(int)))
	}
	return func() { testenv.Check(w.t, tx.Rollback()) }
}

func TestHeldRowsDelayOnlyTheirOwnRecords(t *testing.T) {
	each(t, servers, everyForm, func(_ *testing.T, w *world) {
		const others, records = 4000, 4008
		w.createAccounts(10_000, 0)
		release := w.hold(numbers(records, func(n int) bool { return n%501 == 4 })...)
		w.produce(records)
		w.start(func(tx transaction, n int) error {
			tx.Queue(addOne, n)
			return nil
		})
		w.awaitDone(others)
		w.wantInt("SELECT SUM(balance) FROM accounts", others)

		release()
		w.awaitDone(records)
		w.wantDead()
		w.wantInt("SELECT COUNT(*) FROM accounts WHERE balance = 1", records)
	})
}

func TestRecordOutwaitsALockUnderAStatementTimeout(t *testing.T) {
	each(t, []driver{postgres}, everyForm, func(t *testing.T, w *world) {
		// It is below pawl's own limit for a lock wait, so it always strikes first.
		const timeout = time.Second
		w.createAccounts(1, 0)
		w.exec("ALTER DATABASE " + w.db.Name + " SET statement_timeout = '" + timeout.String() + "'")
		release := w.hold(0)
		w.produce(1)
		w.start(func(tx transaction, n int) error {
			tx.Queue(addOne, n)
			return nil
		})

		var first time.Time
		testenv.Eventually(t, "a statement to wait, two timeouts after the first did", func() bool {
			waits := w.db.Int(t, "SELECT COUNT(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'") > 0
			if waits && first.IsZero() {
				first = time.Now()
			}
			return w.done() > 0 || waits && time.Since(first) > 2*timeout
		})
		release()
		w.awaitDone(1)
		w.wantDead()
		w.wantBalances(1)
	})
}

// ascending has the transfer lock the account with the lower ID first.
func (t transfer) ascending() transfer {
	if t.from > t.to {
		return transfer{t.to, t.from, -t.amount}
	}
	return t
}

// transferAlone runs a transfer as the application would, in its own transaction.
func (w *world) transferAlone(t transfer) error {
	ctx := context.Background()
	tx, err := w.db.DB.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	d := &direct{conn: connection{onSQL(ctx, tx), w.db.Rebind}}
	t.ascending().readAndWrite(d, w.lockBalance())
	if err := d.finish(); err != nil {
		return err
	}
	return tx.Commit()
}

func TestApplicationsTransfersAreNoDeadlocksVictim(t *testing.T) {
	each(t, servers, everyForm, func(t *testing.T, w *world) {
		const accounts, records, clients = 200, 500, 2
		w.createAccounts(accounts, 100)
		transfers := randomTransfers(2*records, accounts)

		// Only the application's transfers that commit are added to applied.
		var mu sync.Mutex
		applied, victims := transfers[:records:records], 0
		var application sync.WaitGroup
		var finished atomic.Bool
		stop := func() {
			finished.Store(true)
			application.Wait()
		}
		defer stop()
		var next atomic.Int64
		handled := make(chan struct{})
		begin := sync.OnceFunc(func() { close(handled) })
		defer begin()
		for range clients {
			application.Go(func() {
				for <-handled; !finished.Load(); {
					own := transfers[records+next.Add(1)%records]
					err := w.transferAlone(own)
					mu.Lock()
					switch {
					case err == nil:
						applied = append(applied, own)
					case strings.Contains(strings.ToLower(err.Error()), "deadlock"):
						victims++
					default:
						t.Errorf("the application's transfer: %v", err)
						finished.Store(true)
					}
					mu.Unlock()
				}
			})
		}
		w.run(records, func(tx transaction, n int) error {
			begin()
			transfers[n].ascending().readAndWrite(tx, w.lockBalance())
			return nil
		})
		stop()

		w.wantDead()
		w.wantBalances(balancesAfter(applied, accounts, 100)...)
		// MySQL picks a victim the moment that a cycle forms, before pawl can give way.
		if w.db.Kind == "postgres" && victims > 0 {
			t.Errorf("%d of the application's %d transfers were victims of a deadlock", victims, next.Load())
		}
	})
}

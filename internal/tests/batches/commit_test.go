package batches_test

import (
	"strconv"
	"testing"
)

// These tests are about what a COMMIT checks, drops and frees.

func TestNextRecordDoesNotCureADeferredViolation(t *testing.T) {
	// Calls are left out, since the parent's might end first.
	each(t, []driver{postgres, sqlite}, []form{apply, native}, func(_ *testing.T, w *world) {
		w.exec("CREATE TABLE parents (id INT PRIMARY KEY)",
			"CREATE TABLE children (parent INT REFERENCES parents DEFERRABLE INITIALLY DEFERRED)")
		const addChild, addParent = "INSERT INTO children VALUES (?)", "INSERT INTO parents VALUES (?)"
		w.run(12, func(tx transaction, n int) error {
			switch n % 3 {
			case 0:
				tx.Queue(addChild, n)
			case 1:
				tx.Queue(addParent, n-1)
			case 2:
				// A record may still cure its own, also after its neighbours' checks.
				tx.Queue(addChild, n).Then(func(int64) error {
					tx.Queue(addParent, n)
					return nil
				})
			}
			return nil
		})
		w.wantDead(0, 3, 6, 9)
		w.wantInt("SELECT COUNT(*) FROM parents", 8)
		w.wantInt("SELECT COUNT(*) FROM children", 4)
	})
}

func TestEachRecordHasItsOwnTemporaryTable(t *testing.T) {
	each(t, []driver{postgres}, everyForm, func(_ *testing.T, w *world) {
		w.exec("CREATE TABLE totals (record int, total int)")
		w.run(12, func(tx transaction, n int) error {
			tx.Queue("CREATE TEMPORARY TABLE scratch (n int) ON COMMIT DROP")
			tx.Queue("INSERT INTO scratch VALUES (?)", n)
			tx.Queue("INSERT INTO totals SELECT ?::int, SUM(n) FROM scratch", n)
			return nil
		})
		w.wantDead()
		w.wantEach("SELECT total FROM totals ORDER BY record", strconv.Itoa)
	})
}

func TestAdvisoryLocksDoNotPileUp(t *testing.T) {
	each(t, []driver{postgres}, []form{apply, loop}, func(t *testing.T, w *world) {
		// A server with default settings has room for 6,400 locks among all its
		// clients. The test counts them, because running out would fail other
		// clients too, and ten transactions must fit.
		const records, limit = 20_000, 640
		w.exec("CREATE TABLE samples (locks int)")
		w.run(records, func(tx transaction, n int) error {
			tx.Queue("SELECT pg_advisory_xact_lock(?)", n)
			if n%250 == 249 {
				tx.Queue("INSERT INTO samples SELECT COUNT(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()")
			}
			return nil
		})
		w.wantDead()
		w.wantInt("SELECT COUNT(*) FROM samples", records/250)
		if most := w.db.Int(t, "SELECT MAX(locks) FROM samples"); most > limit {
			t.Errorf("one transaction held %d advisory locks, want at most %d", most, limit)
		}
	})
}

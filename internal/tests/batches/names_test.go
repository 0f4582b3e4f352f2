package batches_test

import "testing"

// pgx prepares a round trip's statements before it runs the rollback that leads them.
func TestSearchPathOfARecordThatRanAheadReachesNoEarlierOne(t *testing.T) {
	each(t, []driver{postgres}, []form{apply}, func(_ *testing.T, w *world) {
		w.createAccounts(2, 0)
		w.exec("CREATE SCHEMA tenant")
		w.run(2, func(tx transaction, n int) error {
			update := addOne
			if n == 1 {
				tx.Queue("SET LOCAL search_path = tenant")
				update = "UPDATE public.accounts SET balance = 1 WHERE id = ?"
			}
			tx.Queue("SELECT 1").Then(func(int64) error {
				tx.Queue(update, n)
				return nil
			})
			return nil
		})
		w.wantDead()
		w.wantBalances(1)
	})
}

package batches_test

import (
	"sync"
	"testing"
)

// A transaction of its own would run no other record's code while the mutex is held.
func TestNativeRunsNoOtherRecordsCode(t *testing.T) {
	each(t, []driver{postgres, mysql}, []form{apply}, func(_ *testing.T, w *world) {
		var mu sync.Mutex
		w.run(10, func(tx transaction, n int) error {
			mu.Lock()
			defer mu.Unlock()
			if n%2 == 1 {
				_, err := tx.Native()
				return err
			}
			tx.Queue("SELECT 1").Then(func(int64) error {
				mu.Lock()
				defer mu.Unlock()
				return nil
			})
			return nil
		})
		w.wantDead()
	})
}

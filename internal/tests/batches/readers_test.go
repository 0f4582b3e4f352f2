package batches_test

import (
	"runtime"
	"testing"
	"time"

	"github.com/pawl/pawl"
)

func TestReaderThatEndsItsGoroutineIsBlamed(t *testing.T) {
	each(t, []driver{postgres, postgresSQL, mysql, sqlite}, []form{apply}, func(_ *testing.T, w *world) {
		w.run(3, func(tx transaction, n int) error {
			tx.Queue("SELECT 1").Each(func(pawl.Row) error {
				if n == 1 {
					runtime.Goexit()
				}
				return nil
			})
			return nil
		})
		w.wantDead(1)
	})
}

func TestReaderIsNotBlamedForTheTimeThatOthersTook(t *testing.T) {
	each(t, []driver{postgres}, []form{apply}, func(_ *testing.T, w *world) {
		w.options.Timeout = time.Second
		w.run(32, func(tx transaction, _ int) error {
			tx.Queue("SELECT 1").Each(func(pawl.Row) error {
				time.Sleep(100 * time.Millisecond)
				return nil
			})
			return nil
		})
		w.wantDead()
	})
}

package batches_test

import (
	"testing"
	"time"
)

func TestSlowContinuationsDoNotAllShareOneTransaction(t *testing.T) {
	for name, queues := range map[string]bool{"deciding": true, "only reading": false} {
		t.Run(name, func(t *testing.T) {
			each(t, servers, []form{apply, call}, func(t *testing.T, w *world) {
				const records = 20
				w.createAccounts(records, 0)
				w.produce(records)
				w.start(func(tx transaction, n int) error {
					tx.Queue(addOne, n).Then(func(int64) error {
						time.Sleep(200 * time.Millisecond)
						if queues {
							tx.Queue("SELECT 1")
						}
						return nil
					})
					return nil
				})
				most := 0
				for done := 0; done < records; {
					w.awaitDone(done + 1)
					now := w.done()
					most, done = max(most, now-done), now
				}
				if most > records/2 {
					t.Errorf("%d records were committed at once", most)
				}
				w.wantDead()
				w.wantBalances(1)
			})
		})
	}
}

package batches_test

import (
	"strconv"
	"testing"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

func TestHeldInboxKeyDelaysOnlyItsOwnRecord(t *testing.T) {
	each(t, servers, []form{apply}, func(t *testing.T, w *world) {
		const records = 4
		w.createAccounts(records, 0)
		w.options.InboxScope = "shared"
		w.options.InboxKey = func(m pawl.Message[int]) string { return strconv.Itoa(m.Value) }
		w.run(1, func(tx transaction, n int) error {
			tx.Queue(addOne, n)
			return nil
		})

		// Another group of the scope is busy with the key of the next record.
		other, err := w.db.DB.BeginTx(t.Context(), nil)
		testenv.Check(t, err)
		claim := "INSERT INTO pawl_inbox (id, expires_at) VALUES ($1, 0)"
		if w.db.Kind == "mysql" {
			claim = "INSERT INTO pawl_inbox (id, expires_at, token) VALUES (?, 0, 0)"
		}
		_, err = other.Exec(claim, []byte(store.NewScope("shared").Key("1")))
		testenv.Check(t, err)
		w.produceTogether(records - 1)
		w.awaitDone(records - 1)

		testenv.Check(t, other.Rollback())
		w.awaitDone(records)
		w.wantDead()
		w.wantBalances(1)
	})
}

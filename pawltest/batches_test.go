package pawltest_test

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"testing"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/pawltest"
)

// startBatches runs a handler that reports the values of each batch that it gets.
func startBatches(k kit) <-chan string {
	batches := make(chan string, 1000)
	k.Start(func(c consumer) {
		pawl.ApplyBatch(c, "in", func(_ context.Context, _ *pawl.Tx[*sql.Tx], batch []pawl.Message[[]byte]) error {
			var values []string
			for _, m := range batch {
				values = append(values, string(m.Value))
			}
			batches <- strings.Join(values, " ")
			return nil
		})
	})
	return batches
}

func drain(batches <-chan string) (all []string) {
	for len(batches) > 0 {
		all = append(all, <-batches)
	}
	return all
}

func send(k kit, values ...string) {
	for _, value := range values {
		k.Send("in", "key", value)
	}
}

func TestRecordsSentOneAfterAnotherShareABatch(t *testing.T) {
	t.Parallel()
	k := pawltest.New(t)
	batches := startBatches(k)
	for _, n := range []int{64, 1, 2, 30} {
		values := rig.Names("v", n)
		send(k, values...)
		k.Wait()
		testenv.Equal(t, "batches", drain(batches), []string{strings.Join(values, " ")})
	}
}

func TestRecordsSentOneAfterAnotherShareATransaction(t *testing.T) {
	t.Parallel()
	d := testenv.Postgres(t)
	d.Exec(t, "CREATE TABLE seen (n int)")
	store, _ := rig.SQLStore(t, d, d.URL)
	k := pawltest.With(t, store)
	k.Start(func(c consumer) {
		pawl.Apply(c, "in", func(_ context.Context, tx *pawl.Tx[*sql.Tx], _ pawl.Message[[]byte]) error {
			tx.Queue("INSERT INTO seen VALUES (1)")
			return nil
		})
	})
	send(k, "a", "b", "c")
	k.Wait()
	send(k, "d")
	k.Wait()
	testenv.Equal(t, "records in each transaction", d.Strings(t, "SELECT count(*) FROM seen GROUP BY xmin::text ORDER BY 1 DESC"), []string{"3", "1"})
}

func TestRecordsArriveWithoutAnotherCallToTheKit(t *testing.T) {
	t.Parallel()
	k := pawltest.New(t)
	batches := startBatches(k)
	arrived := func() bool { return len(batches) > 0 }
	send(k, "a", "b")
	testenv.Eventually(t, "the records", arrived)
	testenv.Equal(t, "batches", drain(batches), []string{"a b"})
	testenv.Eventually(t, "records while more are sent", func() bool {
		send(k, "more")
		return arrived()
	})
}

func TestRecordsSentDuringAPauseWaitForItsEnd(t *testing.T) {
	t.Parallel()
	k := pawltest.New(t)
	batches := startBatches(k)
	testenv.Check(t, k.Consumer().Pause("in"))
	send(k, "a", "b")
	testenv.Eventually(t, "the records to be fetched", func() bool { return k.Consumer().Status().Topic("in").BufferedBytes > 0 })
	testenv.Equal(t, "batches during the pause", drain(batches), nil)
	testenv.Check(t, k.Consumer().Resume("in"))
	k.Wait()
	testenv.Equal(t, "batches", drain(batches), []string{"a b"})
}

func TestSendCopiesTheCallersBytes(t *testing.T) {
	t.Parallel()
	k := pawltest.New(t)
	reused := []byte("1")
	k.Send("in", "", reused, pawl.Header{Key: "h", Value: reused})
	reused[0] = '2'
	r := k.Published("in")[0]
	testenv.Equal(t, "the value and the header", string(r.Raw)+string(r.Header("h")), "11")
}

type transfer struct {
	From, To string
	Amount   int
}

// Each transfer reads both balances and writes what it has worked out from them,
// so one that does not see the transfer before it makes or loses money.
func TestTransfersInOneBatchKeepTheTotal(t *testing.T) {
	t.Parallel()
	for _, rerun := range []bool{false, true} {
		t.Run(fmt.Sprint("rerun=", rerun), func(t *testing.T) {
			rig.EachDatabase(t, func(t *testing.T, d *testenv.Database) {
				d.Exec(t, "CREATE TABLE accounts (id varchar(10) PRIMARY KEY, balance integer)")
				d.Exec(t, "INSERT INTO accounts VALUES ('a', 100), ('b', 100), ('c', 100)")
				read, write := d.Rebind("SELECT balance FROM accounts WHERE id = ?"), d.Rebind("UPDATE accounts SET balance = ? WHERE id = ?")
				if d.Kind != "sqlite" {
					read += " FOR UPDATE"
				}
				store, _ := rig.SQLStore(t, d, d.URL)
				k := pawltest.With(t, store)
				k.Start(func(c consumer) {
					pawl.Apply(c, "transfers", func(_ context.Context, tx *pawl.Tx[*sql.Tx], m pawl.Message[transfer]) error {
						var from, to int
						tx.Queue(read, m.Value.From).Scan(&from)
						tx.Queue(read, m.Value.To).Scan(&to).Then(func(int64) error {
							tx.Queue(write, from-m.Value.Amount, m.Value.From)
							tx.Queue(write, to+m.Value.Amount, m.Value.To)
							return nil
						})
						return nil
					})
				})
				if rerun {
					k.Rerun()
				}
				k.Send("transfers", "1", transfer{"a", "b", 10})
				k.Send("transfers", "2", transfer{"c", "a", 50})
				k.Wait()
				testenv.Equal(t, "balances", d.Strings(t, "SELECT balance FROM accounts ORDER BY id"), []string{"140", "110", "50"})
			})
		})
	}
}

func TestRerunRunsTheSameBatchAgain(t *testing.T) {
	t.Parallel()
	k := pawltest.New(t)
	batches := startBatches(k)
	k.Rerun()
	// Later rounds show that a rerun does not make the next batch smaller.
	for range 3 {
		values := rig.Names("v", 64)
		send(k, values...)
		k.Wait()
		whole := strings.Join(values, " ")
		testenv.Equal(t, "batches", drain(batches), []string{whole, whole})
	}
}

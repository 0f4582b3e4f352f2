package calls_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

func onEachDatabase(t *testing.T, test func(*testing.T, *world)) {
	rig.EachDatabase(t, func(t *testing.T, db *testenv.Database) { test(t, onDatabase(t, db)) })
}

func onDatabase(t *testing.T, db *testenv.Database) *world {
	db.Exec(t, "CREATE TABLE counters (name varchar(20) PRIMARY KEY, n bigint NOT NULL)")
	db.Exec(t, "INSERT INTO counters VALUES ('sum', 0)")
	return newWorld(t, rig.Call, testenv.Kafka(t), db, 2)
}

const increment = "UPDATE counters SET n = n + 1"

func (w *world) sum() int64 { return w.DB.Int(w.T, "SELECT n FROM counters") }

// startWriting runs a Call that uses its Writes, on a pool of two connections.
func (w *world) startWriting(url string, handle rig.Handler[int], o options) *rig.Member {
	own := w.Via(url)
	own.Pool.SetMaxOpenConns(2)
	return own.Start(rig.Call, w.runs.Recording(handle), o)
}

func TestACallsWritesCommitOnceThoughANeighboursAreRolledBack(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, w *world) {
		read, out := "SELECT n FROM counters", w.Kafka.Topic(t, 1)
		if w.DB.Kind != "sqlite" {
			read += " FOR UPDATE"
		}
		keys := rig.Names("k", 40)
		keys[20], keys[30] = "bad", "refuses"
		w.ProduceSeries(1, keys...)
		var hooks, started atomic.Int64
		together := rig.NewGate(t)
		w.startWriting(w.DB.URL, func(ctx context.Context, writes *pawl.Writes, m message) error {
			if started.Add(1) == int64(len(keys)) {
				together.Open()
			}
			var n int64
			writes.Queue(read).Scan(&n).Then(func(int64) error {
				writes.Queue(w.DB.Rebind("UPDATE counters SET n = ?"), n+1)
				if string(m.Key) == "bad" {
					writes.Queue("INSERT INTO counters VALUES ('sum', 0)")
				}
				return writes.Publish(out, m.Key, []byte("decided"))
			})
			writes.AfterCommit(func(context.Context) error { hooks.Add(1); return nil })
			err := errors.Join(writes.Publish(out, m.Key, []byte("called")), together.Wait(ctx))
			if string(m.Key) == "refuses" {
				return errBroken
			}
			return err
		}, options{Retry: quickly}).Await(38, 2)

		published := map[string]string{}
		w.Until("the hooks and what was published", func() bool { return hooks.Load() >= 38 && len(w.Kafka.ReadAll(t, out)) >= 2*38 })
		for _, r := range w.Kafka.ReadAll(t, out) {
			published[string(r.Key)] += string(r.Value) + " "
		}
		if w.sum() != 38 || hooks.Load() != 38 || len(published) != 38 {
			t.Errorf("38 calls left a sum of %d, %d hooks and %d published keys", w.sum(), hooks.Load(), len(published))
		}
		for key, values := range published {
			if made := len(w.runs.Of(key, 0)); values != "called decided " || made != 1 {
				t.Errorf("%s was called %d times and published %q", key, made, values)
			}
		}
	})
}

func byValue(m message) string { return string(m.Raw) }

func TestTheInboxSparesARepeatedCallAndForgetsAFailedOne(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, w *world) {
		m := w.startWriting(w.DB.URL, func(_ context.Context, writes *pawl.Writes, m message) error {
			if writes.Queue(increment); string(m.Key) == "bad" {
				return pawl.Permanent(errBroken)
			}
			return nil
		}, options{InboxKey: byValue})
		w.ProduceSeries(1, "bad")
		m.Await(0, 1)
		w.ProduceSeries(1, "good", "good")
		w.Until("the duplicate", func() bool { return m.Counts().Duplicates == 1 })
		if runs := w.runs.All(); len(runs) != 2 || runs[0].IdempotencyKey != runs[1].IdempotencyKey || w.sum() != 1 {
			t.Errorf("the sum is %d after the calls %+v", w.sum(), runs)
		}
	})
}

func TestDuplicatesThatRunTogetherShareAnIdempotencyKeyAndWriteOnce(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, w *world) {
		w.ProduceSeries(1, rig.Names("k", 10)...)
		together := rig.NewGate(t)
		m := w.startWriting(w.DB.URL, func(ctx context.Context, writes *pawl.Writes, m message) error {
			writes.Queue(increment)
			return together.Wait(ctx)
		}, options{InboxKey: byValue})
		w.Until("ten calls", func() bool { return len(w.runs.All()) == 10 })
		together.Open()
		w.Until("the duplicates", func() bool { return m.Counts().Duplicates == 9 })
		for _, r := range w.runs.All() {
			if r.IdempotencyKey != w.runs.All()[0].IdempotencyKey || w.sum() != 1 {
				t.Fatalf("the sum is %d after the calls %+v", w.sum(), w.runs.All())
			}
		}
	})
}

func TestTwoHundredWorkersGetByOnTwoConnections(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, w *world) {
		w.ProduceSeries(2, rig.Names("k", 200)...)
		w.startWriting(w.DB.URL, func(_ context.Context, writes *pawl.Writes, _ message) error {
			writes.Queue(increment)
			return nil
		}, options{Workers: 200, InboxKey: func(m message) string { return string(m.Key) + "/" + byValue(m) }}).Await(400, 0)
		if w.sum() != 400 || len(w.runs.All()) != 400 {
			t.Errorf("%d calls left a sum of %d", len(w.runs.All()), w.sum())
		}
	})
}

func TestADatabaseOutageRepeatsNoCall(t *testing.T) {
	t.Parallel()
	w := onDatabase(t, testenv.Postgres(t))
	proxy, held := testenv.NewProxy(t, w.DB.Addr), rig.NewGate(t)
	w.ProduceSeries(1, rig.Names("k", 20)...)
	m := w.startWriting(w.DB.Via(proxy.Addr()), func(ctx context.Context, writes *pawl.Writes, m message) error {
		writes.Queue(increment)
		return held.Wait(ctx)
	}, options{})
	w.Until("the calls", func() bool { return len(w.runs.All()) == 20 })
	proxy.Down()
	held.Open()
	w.AwaitLog("progress cannot be committed")
	proxy.Up()
	if m.Await(20, 0); w.sum() != 20 || len(w.runs.All()) != 20 {
		t.Errorf("%d calls left a sum of %d", len(w.runs.All()), w.sum())
	}
}

func TestASlowInboxLookupTakesNothingFromTheCallsTimeLimit(t *testing.T) {
	t.Parallel()
	w := onDatabase(t, testenv.Postgres(t))
	m := w.startWriting(w.DB.URL, func(ctx context.Context, _ *pawl.Writes, _ message) error { return ctx.Err() },
		options{InboxKey: byValue, Timeout: 200 * time.Millisecond})
	w.ProduceSeries(1, "k")
	m.Await(1, 0)
	locking, err := w.DB.DB.BeginTx(t.Context(), nil)
	w.Must(err)
	_, err = locking.Exec("LOCK TABLE pawl_inbox")
	w.Must(err)
	w.Kafka.Produce(t, w.Record("k", "1"))
	w.Until("the lookup to wait for a second", func() bool {
		return w.DB.Int(t, `SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'
			AND query NOT LIKE '%expires_at <%' AND query_start < now() - interval '1 second'`) > 0
	})
	w.Must(locking.Rollback())
	if m.Await(2, 0); w.Logs.Contains("a handler is stuck") || w.runs.Of("k", 1)[0].Attempt != 1 {
		t.Error("the handler was blamed for the database's delay")
	}
}

func TestACallsSlowStatementDoesNotHoldOtherKeysForTheCallsTimeLimit(t *testing.T) {
	t.Parallel()
	w := onDatabase(t, testenv.Postgres(t))
	m := w.startWriting(w.DB.URL, func(_ context.Context, writes *pawl.Writes, m message) error {
		if string(m.Key) == "bad" {
			writes.Queue("SELECT pg_sleep(120)")
		}
		return nil
	}, options{Timeout: time.Hour, Transactions: 1, Retry: pawl.Retry{Attempts: 1}})
	w.ProduceSeries(1, "bad")
	w.Until("the call", func() bool { return len(w.runs.All()) == 1 })
	w.ProduceSeries(3, "good")
	m.Await(3, 1)
}

func TestACallThatWritesWithoutAStoreStopsTheConsumer(t *testing.T) {
	each(t, noStore, fake, 1, func(t *testing.T, w *world) {
		w.ProduceSeries(1, "k")
		c := w.build(rig.On(w.Topic, func(_ context.Context, writes *pawl.Writes, m message) error {
			return writes.Publish("out", m.Key, m.Raw)
		}))
		_ = rig.WantRunError(t, c.Run, "needs a store")
		w.start(succeed, options{}).Await(1, 0)
	})
}

func TestAGroupMovesFromNoStoreToAStoreWithoutALossOrARepeat(t *testing.T) {
	each(t, noStore, testenv.Kafka, 1, func(t *testing.T, w *world) {
		w.ProduceSeries(3, "a", "bad", "b")
		first := w.start(failKey(returning(errBroken)), options{Retry: pawl.Retry{Delay: time.Hour}})
		first.Await(6, 0)
		first.Stop()
		w.kind, w.DB = rig.Call, testenv.SQLite(t)
		if w.start(succeed, options{}).Await(3, 0); len(w.runs.All()) != 10 {
			t.Errorf("nine records and one failure took %d calls", len(w.runs.All()))
		}
		w.runs.CheckKeyOrder(w.T)
	})
}

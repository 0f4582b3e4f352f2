package calls_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

func onEachDatabase(t *testing.T, test func(*testing.T, *world)) {
	t.Parallel()
	testenv.EachDatabase(t, func(t *testing.T, db *testenv.Database) {
		t.Parallel()
		test(t, onDatabase(t, db))
	})
}

func onDatabase(t *testing.T, db *testenv.Database) *world {
	db.Exec(t, "CREATE TABLE counters (name varchar(20) PRIMARY KEY, n bigint NOT NULL)")
	db.Exec(t, "INSERT INTO counters VALUES ('sum', 0)")
	return &world{Group: rig.NewGroup(t, testenv.Kafka(t), 2), t: t, db: db}
}

const increment = "UPDATE counters SET n = n + 1"

func (w *world) sum() int64 { return w.db.Int(w.t, "SELECT n FROM counters") }

// startWriting runs a Call that uses its Writes, on a pool of two connections.
func (w *world) startWriting(url string, handle func(context.Context, *pawl.Writes, message) error, o options) *member {
	store, pool := rig.SQLStore(w.t, w.db, url)
	pool.SetMaxOpenConns(2)
	c := rig.New(w.t, store, w.Config())
	pawl.Call(c, w.Topic, func(ctx context.Context, writes *pawl.Writes, m message) error {
		return w.record(func(ctx context.Context, m message) error { return handle(ctx, writes, m) })(ctx, m)
	}, o)
	return w.run(c)
}

func TestACallsWritesCommitOnceThoughANeighboursAreRolledBack(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, w *world) {
		read, out := "SELECT n FROM counters", w.Kafka.Topic(t, 1)
		if w.db.Kind != "sqlite" {
			read += " FOR UPDATE"
		}
		keys := named("k", 40)
		keys[20], keys[30] = "bad", "refuses"
		w.produce(1, keys...)
		var hooks, started atomic.Int64
		together := newGate(t)
		w.startWriting(w.db.URL, func(ctx context.Context, writes *pawl.Writes, m message) error {
			if started.Add(1) == int64(len(keys)) {
				together.open()
			}
			var n int64
			writes.Queue(read).Scan(&n).Then(func(int64) error {
				writes.Queue(w.db.Rebind("UPDATE counters SET n = ?"), n+1)
				if string(m.Key) == "bad" {
					writes.Queue("INSERT INTO counters VALUES ('sum', 0)")
				}
				return writes.Publish(out, m.Key, []byte("decided"))
			})
			writes.AfterCommit(func(context.Context) error { hooks.Add(1); return nil })
			err := errors.Join(writes.Publish(out, m.Key, []byte("called")), together.wait(ctx, m))
			if string(m.Key) == "refuses" {
				return errBroken
			}
			return err
		}, options{Retry: quickly}).await(38, 2)

		published := map[string]string{}
		w.until("the hooks and what was published", func() bool { return hooks.Load() >= 38 && len(w.Kafka.ReadAll(t, out)) >= 2*38 })
		for _, r := range w.Kafka.ReadAll(t, out) {
			published[string(r.Key)] += string(r.Value) + " "
		}
		if w.sum() != 38 || hooks.Load() != 38 || len(published) != 38 {
			t.Errorf("38 calls left a sum of %d, %d hooks and %d published keys", w.sum(), hooks.Load(), len(published))
		}
		for key, values := range published {
			if made := len(w.of(key, 0)); values != "called decided " || made != 1 {
				t.Errorf("%s was called %d times and published %q", key, made, values)
			}
		}
	})
}

func byValue(m message) string { return string(m.Raw) }

func TestTheInboxSparesARepeatedCallAndForgetsAFailedOne(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, w *world) {
		m := w.startWriting(w.db.URL, func(_ context.Context, writes *pawl.Writes, m message) error {
			if writes.Queue(increment); string(m.Key) == "bad" {
				return pawl.Permanent(errBroken)
			}
			return nil
		}, options{InboxKey: byValue})
		w.produce(1, "bad")
		m.await(0, 1)
		w.produce(1, "good", "good")
		w.until("the duplicate", func() bool { return m.counts().Duplicates == 1 })
		if runs := w.all(); len(runs) != 2 || runs[0].idempotencyKey != runs[1].idempotencyKey || w.sum() != 1 {
			t.Errorf("the sum is %d after the calls %+v", w.sum(), runs)
		}
	})
}

func TestDuplicatesThatRunTogetherShareAnIdempotencyKeyAndWriteOnce(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, w *world) {
		w.produce(1, named("k", 10)...)
		together := newGate(t)
		m := w.startWriting(w.db.URL, func(ctx context.Context, writes *pawl.Writes, m message) error {
			writes.Queue(increment)
			return together.wait(ctx, m)
		}, options{InboxKey: byValue})
		w.until("ten calls", func() bool { return len(w.all()) == 10 })
		together.open()
		w.until("the duplicates", func() bool { return m.counts().Duplicates == 9 })
		for _, r := range w.all() {
			if r.idempotencyKey != w.all()[0].idempotencyKey || w.sum() != 1 {
				t.Fatalf("the sum is %d after the calls %+v", w.sum(), w.all())
			}
		}
	})
}

func TestTwoHundredWorkersGetByOnTwoConnections(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, w *world) {
		w.produce(2, named("k", 200)...)
		w.startWriting(w.db.URL, func(_ context.Context, writes *pawl.Writes, _ message) error {
			writes.Queue(increment)
			return nil
		}, options{Workers: 200, InboxKey: func(m message) string { return string(m.Key) + "/" + byValue(m) }}).await(400, 0)
		if w.sum() != 400 || len(w.all()) != 400 {
			t.Errorf("%d calls left a sum of %d", len(w.all()), w.sum())
		}
	})
}

func TestADatabaseOutageRepeatsNoCall(t *testing.T) {
	t.Parallel()
	w := onDatabase(t, testenv.Postgres(t))
	proxy, held := testenv.NewProxy(t, w.db.Addr), newGate(t)
	w.produce(1, named("k", 20)...)
	m := w.startWriting(w.db.Via(proxy.Addr()), func(ctx context.Context, writes *pawl.Writes, m message) error {
		writes.Queue(increment)
		return held.wait(ctx, m)
	}, options{})
	w.until("the calls", func() bool { return len(w.all()) == 20 })
	proxy.Down()
	held.open()
	w.until("a failed commit", func() bool { return w.Logs.Contains("progress cannot be committed") })
	proxy.Up()
	if m.await(20, 0); w.sum() != 20 || len(w.all()) != 20 {
		t.Errorf("%d calls left a sum of %d", len(w.all()), w.sum())
	}
}

func TestASlowInboxLookupTakesNothingFromTheCallsTimeLimit(t *testing.T) {
	t.Parallel()
	w := onDatabase(t, testenv.Postgres(t))
	m := w.startWriting(w.db.URL, func(ctx context.Context, _ *pawl.Writes, _ message) error { return ctx.Err() },
		options{InboxKey: byValue, Timeout: 200 * time.Millisecond})
	w.produce(1, "k")
	m.await(1, 0)
	locking, err := w.db.DB.BeginTx(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := locking.Exec("LOCK TABLE pawl_inbox"); err != nil {
		t.Fatal(err)
	}
	w.Kafka.Produce(t, w.Record("k", "1"))
	w.until("the lookup to wait for a second", func() bool {
		return w.db.Int(t, `SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'
			AND query NOT LIKE '%expires_at <%' AND query_start < now() - interval '1 second'`) > 0
	})
	if err := locking.Rollback(); err != nil {
		t.Fatal(err)
	}
	if m.await(2, 0); w.Logs.Contains("a handler is stuck") || w.of("k", 1)[0].attempt != 1 {
		t.Error("the handler was blamed for the database's delay")
	}
}

func TestACallsSlowStatementDoesNotHoldOtherKeysForTheCallsTimeLimit(t *testing.T) {
	t.Parallel()
	w := onDatabase(t, testenv.Postgres(t))
	m := w.startWriting(w.db.URL, func(_ context.Context, writes *pawl.Writes, m message) error {
		if string(m.Key) == "bad" {
			writes.Queue("SELECT pg_sleep(120)")
		}
		return nil
	}, options{Timeout: time.Hour, Transactions: 1, Retry: pawl.Retry{Attempts: 1}})
	w.produce(1, "bad")
	w.until("the call", func() bool { return len(w.all()) == 1 })
	w.produce(3, "good")
	m.await(3, 1)
}

func TestACallThatWritesWithoutAStoreStopsTheConsumer(t *testing.T) {
	each(t, []kind{noStore}, fake, 1, func(t *testing.T, w *world) {
		w.produce(1, "k")
		c := rig.New(t, pawl.NoStore(), w.Config())
		pawl.Call(c, w.Topic, func(_ context.Context, writes *pawl.Writes, m message) error {
			return writes.Publish("out", m.Key, m.Raw)
		})
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if err := c.Run(ctx); err == nil || !strings.Contains(err.Error(), "needs a store") {
			t.Errorf("Run returned %v", err)
		}
		w.start(succeed, options{}).await(1, 0)
	})
}

func TestAGroupMovesFromNoStoreToAStoreWithoutALossOrARepeat(t *testing.T) {
	each(t, []kind{noStore}, testenv.Kafka, 1, func(t *testing.T, w *world) {
		w.produce(3, "a", "bad", "b")
		first := w.start(failKey(returning(errBroken)), options{Retry: pawl.Retry{Delay: time.Hour}})
		first.await(6, 0)
		first.stop()
		w.kind, w.db = call, testenv.SQLite(t)
		if w.start(succeed, options{}).await(3, 0); len(w.all()) != 10 {
			t.Errorf("nine records and one failure took %d calls", len(w.all()))
		}
		w.checkKeyOrder()
	})
}

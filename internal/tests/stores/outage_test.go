package stores_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pawl/pawl/internal/testkit/testenv"
)

// wantToResume starts an outage under a consumer that has work, and ends it once
// the log says text.
func wantToResume(t *testing.T, e *env, p *pool, text string, start func() (end func())) {
	t.Helper()
	j := e.insertingJob(t).produce(5).start(p)
	j.finish()
	end := sync.OnceFunc(start())
	defer end()
	j.produce(5).AwaitLog(text)
	end()
	j.finish()
	e.wantEffects(t, 10)
}

func exhaustedPoolSpendsNothing(t *testing.T, e *env) {
	p := e.pool(t, 1)
	wantToResume(t, e, p, "the pool is exhausted", func() func() {
		_, release := p.borrow(t)
		return release
	})
}

func readOnlyDatabaseSpendsNothing(t *testing.T, e *env) {
	e = e.private(t)
	p := e.pool(t, 1)
	reconnect := func() {
		e.Exec(t, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = ? AND usename <> current_user", e.Name)
	}
	text := map[string]string{"postgres": "read-only", "mysql": "read only", "sqlite": "readonly"}[e.Kind]
	// On PostgreSQL and SQLite a connection stays read-only for good, as one to
	// a former primary does.
	wantToResume(t, e, p, text, func() func() {
		switch e.Kind {
		case "mysql":
			e.Exec(t, "ALTER DATABASE "+e.Name+" READ ONLY = 1")
			return func() { e.Exec(t, "ALTER DATABASE "+e.Name+" READ ONLY = 0") }
		case "postgres":
			e.Exec(t, "ALTER DATABASE "+e.Name+" SET default_transaction_read_only = on")
			reconnect()
			return func() {
				e.Exec(t, "ALTER DATABASE "+e.Name+" RESET default_transaction_read_only")
				if e.name == "pgbouncer" { // The server's connections are the pooler's to replace.
					reconnect()
				}
			}
		}
		conn, release := p.borrow(t)
		defer release()
		testenv.Check(t, conn.exec(t.Context(), "PRAGMA query_only = 1"))
		return func() {}
	})
}

func networkOutageSpendsNothing(t *testing.T, e *env) {
	type outage struct {
		start  func(*testenv.Proxy)
		native bool
	}
	each(t, e, map[string]outage{
		"down under queued statements":  {(*testenv.Proxy).Down, false},
		"down under a native statement": {(*testenv.Proxy).Down, true},
		"hung under queued statements":  {(*testenv.Proxy).Hang, false},
		"hung under a native statement": {(*testenv.Proxy).Hang, true},
	}, func(t *testing.T, e *env, o outage) {
		proxy := testenv.NewProxy(t, e.Addr)
		var once sync.Once
		j := seventhDoes(t, e, func(ctx context.Context, _ *env, tx *tx) error {
			if !o.native {
				once.Do(func() { o.start(proxy) })
				return nil
			}
			return tx.onNative(func(n native) error {
				once.Do(func() { o.start(proxy) })
				if err := n.exec(ctx, "SELECT 1"); err != nil {
					return errors.New("an error that hides its cause")
				}
				return nil
			})
		})
		j.options.Timeout = shortLimit
		defer proxy.Up()
		j.start(e.poolVia(t, proxy.Addr())).AwaitLog("level=ERROR")
		proxy.Up()
		j.finish()
		e.wantEffects(t, 10)
	})
}

// outsider opens another program's transaction.
func (e *env) outsider(t *testing.T) native {
	conn, _ := e.open(t, e.Database, e.URL, 1).borrow(t)
	testenv.Check(t, conn.exec(t.Context(), "BEGIN"))
	return conn
}

// writers are the ways in which a handler may meet a lock on order id.
var writers = map[string]func(ctx context.Context, e *env, tx *tx, id int) error{
	"queued": func(_ context.Context, e *env, tx *tx, id int) error {
		tx.Queue(e.addSQL(), e.run, id)
		return nil
	},
	"native": func(ctx context.Context, e *env, tx *tx, id int) error { return tx.exec(ctx, e.addSQL(), e.run, id) },
	"swallowed": func(ctx context.Context, e *env, tx *tx, id int) error {
		_ = tx.exec(ctx, e.addSQL(), e.run, id)
		return nil
	},
	"hidden in a read": func(ctx context.Context, e *env, tx *tx, id int) error {
		return tx.onNative(func(n native) error {
			// The first row comes before the error does.
			rows, err := n.query(ctx, e.Rebind("SELECT id FROM orders WHERE run = ? AND id <= ? ORDER BY id FOR UPDATE"), e.run, id)
			for err == nil && rows.Next() {
			}
			if err != nil || rows.Err() != nil {
				return errBoom
			}
			return n.exec(ctx, e.addSQL(), e.run, id)
		})
	},
}

type writer = func(context.Context, *env, *tx, int) error

func lockWaitSpendsNothing(t *testing.T, e *env) {
	each(t, e, writers, func(t *testing.T, e *env, write writer) {
		e.createOrders(t, 2)
		outsider := e.outsider(t)
		testenv.Check(t, outsider.exec(t.Context(), e.addSQL(), e.run, 1))
		j := seventhDoes(t, e, func(ctx context.Context, e *env, tx *tx) error { return write(ctx, e, tx, 1) })
		j.options.Timeout = 3 * time.Second
		j.start(e.pool(t, 2))
		testenv.Eventually(t, "the others commit", func() bool { return j.Counts().Handled >= 9 })
		testenv.Check(t, outsider.exec(t.Context(), "COMMIT"))
		j.finish()
		if e.wantEffects(t, 10); e.total(t, 1) != 2 {
			t.Errorf("the total is %d, want 2", e.total(t, 1))
		}
	})
}

// deadlock has two consumers update orders 0 and 1 in opposite order.
func deadlock(t *testing.T, e *env, second writer) {
	e.createOrders(t, 2)
	var holding atomic.Int64
	both := make(chan struct{})
	var jobs []*job
	for first := range 2 {
		j := e.job(t, func(ctx context.Context, tx *tx, _ message) error {
			if err := tx.exec(ctx, e.addSQL(), e.run, first); err != nil {
				return err
			}
			if holding.Add(1) == 2 {
				close(both)
			}
			<-both
			err := second(ctx, e, tx, 1-first)
			// After a deadlock on MySQL, this must not commit by itself.
			e.insert(tx, first)
			return err
		})
		j.options.Timeout = time.Minute
		jobs = append(jobs, j.produce(1).start(e.pool(t, 2)))
	}
	for _, j := range jobs {
		j.finish()
	}
	if e.wantEffects(t, 2); e.total(t, 0) != 2 || e.total(t, 1) != 2 || holding.Load() < 3 {
		t.Errorf("the totals are %d and %d after %d runs, want 2 and 2 after a deadlock", e.total(t, 0), e.total(t, 1), holding.Load())
	}
}

func oppositeOrdersBothCommit(t *testing.T, e *env)       { deadlock(t, e, writers["queued"]) }
func swallowedDeadlockSpendsNothing(t *testing.T, e *env) { deadlock(t, e, writers["swallowed"]) }

func lockedTableSpendsNothing(t *testing.T, e *env) {
	table := testenv.Name("locked")
	e.Exec(t, "CREATE TABLE "+table+" (n INT)")
	outsider := e.outsider(t)
	lock, unlock := "LOCK TABLE "+table, "COMMIT"
	if e.Kind == "mysql" {
		lock, unlock = lock+" WRITE", "UNLOCK TABLES"
	}
	testenv.Check(t, outsider.exec(t.Context(), lock))
	j := seventhDoes(t, e, queueing("INSERT INTO "+table+" VALUES (1)"))
	j.options.Timeout = 3 * time.Second
	j.start(e.open(t, e.Database, e.URL, 2))
	testenv.Eventually(t, "the record fails", func() bool { return j.Counts().Failures > 0 })
	testenv.Check(t, outsider.exec(t.Context(), unlock))
	j.finish()
	e.wantEffects(t, 10)
}

func alteredTableSpendsNothing(t *testing.T, e *env) {
	table := testenv.Name("altered")
	e.Exec(t, "CREATE TABLE "+table+" (n INT)")
	j := e.job(t, func(_ context.Context, tx *tx, _ message) error {
		tx.Queue("SELECT * FROM " + table)
		return nil
	})
	j.produce(1).start(e.open(t, e.Database, e.URL, 1)).finish()
	e.Exec(t, "ALTER TABLE "+table+" ADD COLUMN later INT")
	j.produce(1).finish()
}

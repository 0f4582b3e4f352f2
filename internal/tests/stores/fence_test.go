package stores_test

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pawl/pawl/internal/postgres"
	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

// owner holds a partition, below the public API.
type owner struct {
	*env
	tables *store.Store
	fences []store.Fence
}

func (e *env) topic() store.Topic { return store.Topic{Group: e.run, Name: "orders"} }

// touchSQL is another program's write to the row of partition 0.
func (e *env) touchSQL() string {
	return e.Rebind("UPDATE pawl_progress SET commits = 99 WHERE group_id = ? AND topic = 'orders' AND partition_id = 0")
}

func (e *env) takeOver(t *testing.T, p *pool, partition int32) *owner {
	t.Helper()
	must(p.tables.Open(t.Context(), false))(t)
	rows := must(p.tables.TakeOver(t.Context(), e.topic(), []int32{partition}))(t)
	return &owner{e, p.tables, []store.Fence{rows[0].Fence}}
}

func (o *owner) tryBegin(t *testing.T) (*store.Tx, error) {
	return o.tables.Begin(t.Context(), o.topic(), o.fences, time.Hour, time.Hour)
}

// write opens a transaction that holds the effect n.
func (o *owner) write(t *testing.T, n int) *store.Tx {
	t.Helper()
	tx := must(o.tryBegin(t))(t)
	must(tx.Run(t.Context(), []*store.Statement{{SQL: o.insertSQL(), Args: []any{o.run, n}}}, false))(t)
	return tx
}

func (o *owner) commit(ctx context.Context, tx *store.Tx) error {
	advance := tx.Advance(progress.TopicID{}, []progress.Progress{{Watermark: 1}})
	_, err := tx.Run(ctx, []*store.Statement{advance}, false)
	if err = errors.Join(err, tx.Advanced(advance)); err != nil {
		tx.Rollback(ctx)
		return err
	}
	if _, err = tx.Commit(ctx); err == nil {
		o.fences = []store.Fence{{Partition: o.fences[0].Partition, Token: tx.Token}}
	}
	return err
}

func formerOwnerIsFenced(t *testing.T, e *env) {
	former := e.takeOver(t, e.pool(t, 2), 0)
	testenv.Check(t, former.commit(t.Context(), former.write(t, 0)))
	next := e.takeOver(t, e.pool(t, 2), 0)
	if tx, err := former.tryBegin(t); !errors.Is(err, store.ErrFenced) {
		t.Errorf("the former owner's Begin returned %v", err)
		if err == nil {
			tx.Rollback(t.Context())
		}
	}

	// The last statement is a fence too, for a transaction that was rolled back halfway.
	tx := next.write(t, 7)
	for _, s := range store.Plain("ROLLBACK", "BEGIN") {
		must(tx.Run(t.Context(), []*store.Statement{s}, false))(t)
	}
	if err := next.commit(t.Context(), tx); !errors.Is(err, store.ErrRolledBack) {
		t.Errorf("half a transaction ended in %v", err)
	}
	testenv.Check(t, next.commit(t.Context(), next.write(t, 1)))
	e.wantEffects(t, 2)
}

func restoredRowIsAppliedAgain(t *testing.T, e *env) {
	j := e.insertingJob(t).produce(5).start(e.pool(t, 4))
	j.finish()
	token := e.Int(t, "SELECT token FROM pawl_progress WHERE group_id = ?", j.Name)
	j.produce(5).finish()

	e.Exec(t, "DELETE FROM effects WHERE run = ? AND n >= 5", e.run)
	e.Exec(t, "UPDATE pawl_progress SET token = ?, watermark = 5 WHERE group_id = ?", token, j.Name)
	j.produce(5)
	testenv.Eventually(t, "progress reaches the end", func() bool {
		return e.Int(t, "SELECT watermark FROM pawl_progress WHERE group_id = ?", j.Name) == 15
	})
	e.wantEffects(t, 15)
}

// stallingProxy forwards to target, but for what follows the word STALL.
func stallingProxy(t *testing.T, target string, stalled func()) string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { _ = listener.Close() })
	forward := func(client net.Conn) {
		defer client.Close()
		server, err := net.Dial("tcp", target)
		if err != nil {
			return
		}
		defer server.Close()
		go func() {
			_, _ = io.Copy(client, server)
			_ = client.Close()
		}()
		for buffer := make([]byte, 64<<10); err == nil; {
			var n int
			n, err = client.Read(buffer)
			before, _, found := strings.Cut(string(buffer[:n]), "STALL")
			if _, _ = io.WriteString(server, before); found {
				stalled()
				return
			}
		}
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go forward(client)
		}
	}()
	return listener.Addr().String()
}

func takeoverEndsOnlyTheFrozenConnection(t *testing.T, e *env) {
	// Each calls freeze at a point where no timeout of the server's would help.
	type freezer = func(ctx context.Context, e *env, tx *store.Tx, freeze func())
	cases := map[string]freezer{
		"mid-batch": func(_ context.Context, _ *env, _ *store.Tx, freeze func()) { freeze() },
		"half-sent": func(ctx context.Context, e *env, tx *store.Tx, _ func()) {
			_, _ = tx.Run(ctx, []*store.Statement{{SQL: e.insertSQL(), Args: []any{e.run, 8}}, {SQL: e.insertSQL(), Args: []any{"STALL", 9}}}, false)
		},
		"unread results": func(ctx context.Context, e *env, tx *store.Tx, freeze func()) {
			query := "WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < 900) SELECT REPEAT('x', 100000) FROM s"
			_, _ = tx.Run(ctx, []*store.Statement{{SQL: query, Each: func(store.Row) error {
				freeze()
				return nil
			}}}, false)
		},
	}
	if e.name == "pgx" {
		cases["during COPY"] = func(ctx context.Context, _ *env, tx *store.Tx, freeze func()) {
			handle, _, _ := tx.Native(ctx, &store.Loan{Rules: postgres.Dialect{}})
			_, _ = handle.(pgx.Tx).CopyFrom(ctx, pgx.Identifier{"effects"}, []string{"run", "n"}, pgx.CopyFromFunc(func() ([]any, error) {
				freeze()
				return nil, nil
			}))
		}
	}
	each(t, e, cases, func(t *testing.T, e *env, hang freezer) {
		ctx, wake := context.WithCancel(t.Context())
		defer wake()
		var frozen atomic.Bool
		freeze := func() {
			frozen.Store(true)
			<-ctx.Done()
		}
		p := e.poolVia(t, stallingProxy(t, e.Addr, freeze))
		former, neighbour := e.takeOver(t, p, 0), e.takeOver(t, p, 1)
		held, beside := former.write(t, 7), neighbour.write(t, 0)
		woken := make(chan error, 1)
		go func() {
			hang(t.Context(), e, held, freeze)
			woken <- former.commit(t.Context(), held)
		}()
		testenv.Eventually(t, "the owner freezes", frozen.Load)

		// Whoever else waits for the row must not be taken for its holder.
		waiter, _ := e.pool(t, 1).borrow(t)
		waited := make(chan error, 1)
		go func() { waited <- waiter.exec(t.Context(), e.touchSQL(), e.run) }()

		next := e.takeOver(t, e.pool(t, 2), 0)
		testenv.Check(t, <-waited)
		testenv.Check(t, next.commit(t.Context(), next.write(t, 1)))
		if err := neighbour.commit(t.Context(), beside); err != nil {
			t.Errorf("the takeover ended another partition's transaction: %v", err)
		}
		if wake(); <-woken == nil {
			t.Error("the frozen owner committed when it woke")
		}
		e.wantEffects(t, 2)
	})
}

func takeoverLeavesAStrangersLock(t *testing.T, e *env) {
	p := e.pool(t, 1)
	// The stranger gets the very connection that pawl has used.
	former := e.takeOver(t, p, 0)
	testenv.Check(t, former.commit(t.Context(), former.write(t, 0)))
	former.write(t, 7).Rollback(t.Context())
	stranger, _ := p.borrow(t)
	testenv.Check(t, stranger.exec(t.Context(), "BEGIN"))
	testenv.Check(t, stranger.exec(t.Context(), e.touchSQL(), e.run))

	other := e.pool(t, 2)
	if _, err := other.tables.TakeOver(t.Context(), e.topic(), []int32{0}); err == nil || !strings.Contains(err.Error(), "not pawl's") {
		t.Errorf("TakeOver returned %v", err)
	}
	testenv.Check(t, stranger.exec(t.Context(), "COMMIT"))
	e.takeOver(t, other, 0)
}

// A connection that the network lost after its rollback still has its marks.
func lingeringMarkIsEvicted(t *testing.T, e *env) {
	o := e.takeOver(t, e.pool(t, 3), 0)
	lost := o.write(t, 7)
	defer lost.Discard()
	must(lost.Run(t.Context(), store.Plain("ROLLBACK"), false))(t)
	held := must(o.tryBegin(t))(t)
	defer held.Discard()
	e.takeOver(t, e.pool(t, 2), 0)
}

func lostCommitIsAppliedOnce(t *testing.T, e *env) {
	each(t, e, map[string]func(*testenv.Proxy){
		"cut before":    (*testenv.Proxy).CutBeforeCommit,
		"cut after":     (*testenv.Proxy).CutAfterCommit,
		"arrives late":  func(p *testenv.Proxy) { p.DelayCommit(300 * time.Millisecond) },
		"never arrives": func(p *testenv.Proxy) { p.DelayCommit(time.Hour) },
	}, func(t *testing.T, e *env, arm func(*testenv.Proxy)) {
		proxy := testenv.NewProxy(t, e.Addr)
		var once sync.Once
		var hooks atomic.Int64
		j := e.job(t, func(_ context.Context, tx *tx, m message) error {
			once.Do(func() { arm(proxy) })
			e.insert(tx, m.Value)
			tx.AfterCommit(func(context.Context) error {
				hooks.Add(1)
				return nil
			})
			return nil
		})
		j.produce(10).start(e.poolVia(t, proxy.Addr())).finish()
		e.wantEffects(t, 10)
		testenv.Eventually(t, "the hooks run", func() bool { return hooks.Load() >= 10 })
		if proxy.Faults() != 1 || j.Counts().Fenced != 0 || hooks.Load() != 10 {
			t.Errorf("%d faults, %d fences and %d hooks, want 1, 0 and 10", proxy.Faults(), j.Counts().Fenced, hooks.Load())
		}
	})
}

func settleSeesAnotherOwner(t *testing.T, e *env) {
	p := e.pool(t, 2)
	former := e.takeOver(t, p, 0)
	fences, tx := former.fences, former.write(t, 0)
	testenv.Check(t, former.commit(t.Context(), tx))
	e.takeOver(t, p, 0)
	verdict := must(p.tables.Settle(t.Context(), e.topic(), fences, tx.Token))(t)
	if verdict.Committed || !slices.Equal(verdict.Fenced, []int32{0}) {
		t.Errorf("the verdict is %+v", verdict)
	}
}

func pooledConnectionKeepsNoSetting(t *testing.T, e *env) {
	query := `SELECT concat_ws(' ', current_setting('lock_timeout'), current_setting('statement_timeout'),
		(SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()), pg_current_xact_id_if_assigned())`
	p := e.pool(t, 1)
	o := e.takeOver(t, p, 0)
	if e.Kind == "mysql" {
		query = `SELECT CONCAT_WS(' ', CONNECTION_ID(), @@autocommit, @@innodb_lock_wait_timeout, @@lock_wait_timeout,
			@@wait_timeout, @@net_write_timeout, @@transaction_isolation, @pawl_row_wait, @pawl_table_wait, @pawl_now, RELEASE_ALL_LOCKS())`
		conn, release := p.borrow(t)
		testenv.Check(t, conn.exec(t.Context(), "SET innodb_lock_wait_timeout = 17, lock_wait_timeout = 19"))
		release()
	}
	settings := func() (text string) {
		conn, release := p.borrow(t)
		defer release()
		testenv.Check(t, conn.row(t.Context(), query).Scan(&text))
		return text
	}
	before := settings()
	for i, use := range []func(){
		func() { testenv.Check(t, o.commit(t.Context(), o.write(t, 0))) },
		func() { o.write(t, 1).Rollback(t.Context()) },
		func() {
			o.fences[0].Token++
			_, _ = o.tryBegin(t)
		},
	} {
		use()
		if after := settings(); after != before {
			t.Errorf("use %d left %q, want %q", i, after, before)
		}
	}
}

func overlappingClaimsNeitherDeadlockNorDouble(t *testing.T, e *env) {
	const owners, rounds, keysPerRound = 4, 5, 50
	p, scope := e.pool(t, owners), store.NewScope(e.run)
	var claimed atomic.Int64
	var claiming sync.WaitGroup
	for partition := range int32(owners) {
		o := e.takeOver(t, p, partition)
		claiming.Go(func() {
			for round := 0; round < rounds; {
				keys := store.Keys{}
				for i := range keysPerRound {
					keys[scope.Key(strconv.Itoa(round*keysPerRound+i))] = true
				}
				tx, err := o.tryBegin(t)
				if err != nil {
					t.Error(err)
					return
				}
				fresh, err := tx.Claim(t.Context(), keys, time.Hour)
				if err != nil {
					tx.Rollback(t.Context())
					if o.tables.Classify(err) == store.Conflict && !strings.Contains(strings.ToLower(err.Error()), "deadlock") {
						continue // Only a wait that ran out.
					}
				} else {
					err = o.commit(t.Context(), tx)
				}
				if err != nil {
					t.Error(err)
					return
				}
				claimed.Add(int64(len(fresh)))
				round++
			}
		})
	}
	if claiming.Wait(); claimed.Load() != rounds*keysPerRound {
		t.Errorf("%d keys were claimed, want %d", claimed.Load(), rounds*keysPerRound)
	}
}

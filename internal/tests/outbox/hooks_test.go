package outbox_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

// journal notes the hooks that have run.
type journal struct {
	mu    sync.Mutex
	names []string
}

func (j *journal) hook(name string) func(context.Context) error {
	return func(context.Context) error {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.names = append(j.names, name)
		return nil
	}
}

func (j *journal) sorted() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Sorted(slices.Values(j.names))
}

func TestHooksRunOnceAfterACommitAndNeverAfterARollback(t *testing.T) {
	onEveryStore(t, func(t *testing.T, a *app) {
		insert := a.createEffects(t)
		var ran journal
		a.Kafka.Produce(t, rig.OfKey(a.Topic, "k", "1", "2", "statement", "3", "error", "1", "4")...)
		consumer := a.Start(rig.Apply, func(_ context.Context, tx *pawl.Writes, m message) error {
			tx.AfterCommit(func(ctx context.Context) error {
				var visible int
				err := a.DB.DB.QueryRowContext(ctx, a.DB.Rebind("SELECT 1 FROM effects WHERE name = ?"), byValue(m)).Scan(&visible)
				return errors.Join(err, ran.hook(byValue(m))(ctx))
			})
			switch tx.Queue(insert, byValue(m)); byValue(m) {
			case "error":
				return errors.New("no")
			case "statement":
				tx.Queue(insert, nil)
			}
			return nil
		}, options{Retry: quickRetry, InboxKey: byValue})
		a.AwaitDone(a.Topic, 7, consumer)
		consumer.Stop()
		testenv.Equal(t, "hooks", ran.sorted(), []string{"1", "2", "3", "4"})
		testenv.Equal(t, "hooks that did not see the commit", consumer.Counts().HookFailures, 0)
	})
}

func TestHooksAndPublishesHappenOnceWhenTheReplyToCommitIsLost(t *testing.T) {
	onEveryServer(t, func(t *testing.T, a *app) {
		proxy := testenv.NewProxy(t, a.DB.Addr)
		faults := map[string]func(){
			"after": proxy.CutAfterCommit, "before": proxy.CutBeforeCommit, "late": func() { proxy.DelayCommit(200 * time.Millisecond) },
		}
		for name, fault := range faults {
			faults[name] = sync.OnceFunc(fault)
		}
		out := a.Kafka.Topic(t, 1)
		var ran journal
		want := []string{"after", "before", "late"}
		a.Kafka.Produce(t, rig.OfKey(a.Topic, "k", want...)...)
		consumer := a.Via(a.DB.Via(proxy.Addr())).Start(rig.Apply, func(_ context.Context, tx *pawl.Writes, m message) error {
			faults[byValue(m)]()
			tx.AfterCommit(ran.hook(byValue(m)))
			return tx.Publish(out, m.Key, m.Value)
		}, options{BatchRecords: 1, Transactions: 1})
		a.AwaitDone(a.Topic, 3, consumer)
		testenv.Equal(t, "downstream", firstDeliveries(a.relayed(t, out))["k"], want)
		consumer.Stop()
		testenv.Equal(t, "faults", proxy.Faults(), 3)
		testenv.Equal(t, "hooks", ran.sorted(), want)
	})
}

func TestHooksThatFailAreCountedAndTheRestStillRun(t *testing.T) {
	t.Parallel()
	a := rig.NewWorld[[]byte](t, testenv.Kafka(t), nil, 1)
	const times = 40 // more than there are workers
	var ran journal
	a.Kafka.Produce(t, a.Record("k", "v"))
	consumer := a.Start(rig.CallWithoutStore, func(_ context.Context, w *pawl.Writes, _ message) error {
		for range times {
			w.AfterCommit(func(context.Context) error { return errors.New("no") })
			w.AfterCommit(func(context.Context) error { panic("no") })
			w.AfterCommit(func(context.Context) error { runtime.Goexit(); return nil })
			w.AfterCommit(nil)
		}
		w.AfterCommit(ran.hook("last"))
		return nil
	})
	testenv.Eventually(t, "every hook to run", func() bool {
		return consumer.Counts().HookFailures == 4*times && len(ran.sorted()) == 1
	})
	a.AwaitLog("an after-commit hook failed")
}

func TestHooksThatFallBehindPauseTheTopicAndNoneIsDropped(t *testing.T) {
	a := onSQLite(t)
	const records, hooksEach = 30, 1000
	release := rig.NewGate(t)
	var ran atomic.Int64
	a.Kafka.Produce(t, rig.OfKey(a.Topic, "k", numbers(records)...)...)
	consumer := a.Start(rig.Apply, func(_ context.Context, tx *pawl.Writes, _ message) error {
		for range hooksEach {
			tx.AfterCommit(func(ctx context.Context) error {
				if release.Wait(ctx) == nil {
					ran.Add(1)
				}
				return nil
			})
		}
		if a.Logs.Contains("hooks are behind") && ran.Load() == 0 {
			t.Error("a handler ran while the hooks were behind")
		}
		return nil
	}, options{BatchRecords: 1})
	a.AwaitLog("hooks are behind")
	testenv.Equal(t, "records committed while no hook could end", consumer.Counts().Handled, 11)
	// The relay shows that the consumer has had time to go on, if it would.
	a.publish(t, rig.To(a.Kafka.Topic(t, 1), "k", "v"))
	a.AwaitRows("pawl_outbox", 0)
	release.Open()
	testenv.Eventually(t, "every hook to run", func() bool { return ran.Load() == records*hooksEach })
}

func TestHooksThatCannotStartBeforeTheShutdownEndsAreCounted(t *testing.T) {
	a := onSQLite(t)
	const hooks = 100
	var started atomic.Int64
	a.Kafka.Produce(t, a.Record("k", "v"))
	consumer := a.StartWith(rig.Apply, a.Hasty(), func(_ context.Context, tx *pawl.Writes, _ message) error {
		for range hooks {
			tx.AfterCommit(func(ctx context.Context) error {
				started.Add(1)
				<-ctx.Done()
				return nil
			})
		}
		return nil
	})
	testenv.Eventually(t, "the workers to be busy", func() bool { return started.Load() == 32 })
	consumer.Stop()
	testenv.Equal(t, "dropped", consumer.Counts().HooksDropped, hooks-32)
}

package stores_test

import (
	"context"
	"database/sql/driver"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"modernc.org/sqlite"

	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

const shortLimit = time.Second

func init() {
	sqlite.MustRegisterScalarFunction("tick", 0, func(*sqlite.FunctionContext, []driver.Value) (driver.Value, error) {
		time.Sleep(100 * time.Millisecond)
		return int64(1), nil
	})
}

// sleepSQL returns a statement that takes d, and that the server can interrupt.
func (e *env) sleepSQL(d time.Duration) string {
	switch e.Kind {
	case "postgres":
		return fmt.Sprintf("SELECT pg_sleep(%f)", d.Seconds())
	case "mysql":
		return fmt.Sprintf("DO SLEEP(%f)", d.Seconds())
	}
	return fmt.Sprintf("WITH RECURSIVE s (n) AS (SELECT 0 UNION ALL SELECT n + tick() FROM s WHERE n < %d) SELECT COUNT(*) FROM s", d.Milliseconds()/100)
}

func slowRecordHoldsUpNoOther(t *testing.T, e *env) {
	each(t, e, map[string]step{
		"queued statement": queueing(e.sleepSQL(time.Hour)),
		"native statement": func(ctx context.Context, e *env, tx *tx) error { return tx.exec(ctx, e.sleepSQL(time.Hour)) },
		"handler": func(ctx context.Context, _ *env, _ *tx) error {
			<-ctx.Done()
			return ctx.Err()
		},
	}, func(t *testing.T, e *env, dawdle step) {
		j := seventhDoes(t, e, dawdle)
		j.options.Timeout = shortLimit
		wantOnlySeventhDead(t, e, j)
	})
}

func TestEndlessContinuationsMeetTheTimeLimit(t *testing.T) {
	t.Parallel()
	e := (&env{kind: kinds[len(kinds)-1], kafka: testenv.FakeKafka(t)}).private(t)
	j := e.job(t, func(_ context.Context, tx *tx, _ message) error {
		var again func(int64) error
		again = func(int64) error {
			tx.Queue("SELECT tick()").Then(again)
			return nil
		}
		return again(0)
	})
	j.options.Timeout = shortLimit
	j.produce(1).start(e.pool(t, 2)).finish(0)
}

func statementsThatAreSlowOnlyTogetherSpendNothing(t *testing.T, e *env) {
	j := e.job(t, func(_ context.Context, tx *tx, m message) error {
		e.insert(tx, m.Value)
		tx.Queue(e.sleepSQL(400 * time.Millisecond))
		return nil
	})
	j.options.Timeout = 2 * time.Second
	wantAllApplied(t, e, j.produce(8))
}

func stuckHandlerKeepsItsKeyAndNoConnection(t *testing.T, e *env) {
	held := rig.NewGate(t)
	var copies atomic.Int64
	j := e.job(t, func(ctx context.Context, tx *tx, m message) error {
		if e.insert(tx, m.Value); m.Value != seventh {
			return nil
		}
		copies.Add(1)
		return tx.onNative(func(n native) error {
			held.Pass()
			_ = n.exec(context.WithoutCancel(ctx), e.insertSQL(), e.run, 77)
			// If the database was slow to answer meanwhile, the record runs again for free.
			return errBoom
		})
	})
	j.options.Timeout = shortLimit
	// The last record shares the stuck one's key, and there is one connection.
	j.produce(10).produceKeyed(1, func(int) string { return strconv.Itoa(seventh) }).start(e.pool(t, 1))
	testenv.Eventually(t, "the others commit", func() bool { return j.Counts().Handled >= 9 && j.Counts().Stuck == 1 })
	j.produce(1)
	testenv.Eventually(t, "a later record commits", func() bool { return j.Counts().Handled >= 10 })
	if e.wantEffects(t, 12, seventh, 10); copies.Load() != 1 {
		t.Errorf("%d copies of the stuck handler ran", copies.Load())
	}
	held.Open()
	j.finish(seventh)
	e.wantEffects(t, 12, seventh)
}

package pawltest_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/pawltest"
)

type (
	consumer = *pawl.Consumer[*sql.Tx]
	kit      = *pawltest.Kit[*sql.Tx]
	payment  = pawl.Message[Payment]
)

func TestMain(m *testing.M) { rig.Main(m) }

// exposes runs a handler that counts both in the database, which is safe, and
// in memory, which is not.
func exposes[T any](t *testing.T, k *pawltest.Kit[T], d *testenv.Database, fault func(), leastRuns int64) {
	d.Exec(t, "CREATE TABLE paid (cents integer)")
	var runs, hooks atomic.Int64
	k.Start(func(c *pawl.Consumer[T]) {
		pawl.Apply(c, "payments", func(_ context.Context, tx *pawl.Tx[T], m payment) error {
			runs.Add(1)
			tx.Queue(d.Rebind("INSERT INTO paid VALUES (?)"), m.Value.Cents)
			tx.AfterCommit(func(context.Context) error { hooks.Add(1); return nil })
			_, err := tx.Native()
			return errors.Join(err, tx.Publish("receipts", m.Key, m.Raw))
		}, pawl.Options[Payment]{Retry: pawl.Retry{Attempts: 1}})
	})
	fault()
	for i := range 12 {
		k.Send("payments", fmt.Sprint(i%2), Payment{Cents: 1})
	}
	k.Wait()
	k.Stop()
	testenv.Equal(t, "cents", d.Int(t, "SELECT sum(cents) FROM paid"), 12)
	testenv.Equal(t, "receipts", len(k.Published("receipts")), 12)
	testenv.Equal(t, "hooks", hooks.Load(), 12)
	testenv.Equal(t, "dead letters", len(k.DeadLetters("payments")), 0)
	if runs.Load() < leastRuns || leastRuns == 12 && runs.Load() > 12 {
		t.Errorf("the handler ran %d times, want %d", runs.Load(), leastRuns)
	}
}

func TestFaultsExposeAnUnsafeApplyAndPassASafeOne(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		fault func(kit)
		runs  int64
	}{"none": {func(kit) {}, 12}, "rerun": {kit.Rerun, 24}, "crash": {kit.Crash, 13}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testenv.EachDatabase(t, func(t *testing.T, d *testenv.Database) {
				t.Parallel()
				store, _ := rig.SQLStore(t, d, d.URL)
				k := pawltest.With(t, store)
				exposes(t, k, d, func() { c.fault(k) }, c.runs)
			})
		})
	}
	t.Run("both on pgx", func(t *testing.T) {
		t.Parallel()
		d := testenv.Postgres(t)
		store, _ := rig.PgxStore(t, d.URL)
		k := pawltest.With[pgx.Tx](t, store)
		exposes(t, k, d, func() { k.Rerun(); k.Crash() }, 24)
	})
}

func TestCrashExposesAnUnsafeCallAndPassesASafeOne(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	charges, byKey, starts := 0, map[string]bool{}, 0
	k := pawltest.New(t)
	k.Start(func(c consumer) {
		starts++
		pawl.Call(c, "payments", func(_ context.Context, w *pawl.Writes, m payment) error {
			mu.Lock()
			defer mu.Unlock()
			charges, byKey[m.IdempotencyKey()] = charges+1, true
			return w.Publish("receipts", m.Key, m.Raw)
		})
	})
	for range 2 {
		k.Crash()
		k.Send("payments", "a", Payment{})
		k.Wait()
	}
	k.Stop()
	testenv.Equal(t, "charges without the idempotency key", charges, 4)
	testenv.Equal(t, "charges with it", len(byKey), 2)
	testenv.Equal(t, "receipts", len(k.Published("receipts")), 2)
	testenv.Equal(t, "starts", starts, 3)
}

func TestWaitFollowsRecordsFromTopicToTopic(t *testing.T) {
	t.Parallel()
	k := pawltest.New(t)
	k.Send("a", "", []byte("before the start"))
	forward := func(c consumer, from, to string) {
		pawl.Apply(c, from, func(_ context.Context, tx *pawl.Tx[*sql.Tx], m pawl.Message[[]byte]) error {
			if string(m.Key) == "bad" && from == "b" {
				return pawl.Permanent(errors.New("refused"))
			}
			return tx.Publish(to, m.Key, m.Raw, pawl.Header{Key: "h", Value: m.Header("h")})
		})
	}
	k.Start(func(c consumer) { forward(c, "a", "b"); forward(c, "b", "c") })
	k.Send("a", "k", "text", pawl.Header{Key: "h", Value: []byte("1")})
	k.Send("a", "k", nil)
	k.Send("a", "bad", Payment{Cents: 1})
	k.Wait()
	var got []string
	for _, r := range k.Published("c") {
		got = append(got, fmt.Sprintf("%t %s %t %s", r.Key == nil, r.Raw, r.Tombstone(), r.Header("h")))
	}
	testenv.Equal(t, "published", strings.Join(got, "|"), "true before the start false |false text false 1|false  true ")
	dead := k.DeadLetters("b")
	if len(dead) != 1 {
		t.Fatalf("%d dead letters", len(dead))
	}
	origin, _ := dead[0].Origin()
	testenv.Equal(t, "dead letter", string(dead[0].Raw)+origin.Error, `{"Cents":1}refused`)
	testenv.Equal(t, "topics", len(k.Consumer().Status().Topics), 2)
}

func TestKitFailsTheTestWithTheCause(t *testing.T) {
	t.Parallel()
	start := func(k kit, options pawl.Options[Payment]) {
		k.Start(func(c consumer) { pawl.Apply(c, "payments", applyPayment, options) })
	}
	for want, misuse := range map[string]func(kit){
		"call Start":        kit.Wait,
		"syntax error":      func(k kit) { k.Exec("CREATE TABL t") },
		`no handler reads`:  func(k kit) { start(k, pawl.Options[Payment]{}); k.Send("paymnets", "", nil) },
		"only for Call":     func(k kit) { start(k, pawl.Options[Payment]{Workers: 1}) },
		"MESSAGE_TOO_LARGE": func(k kit) { k.Send("payments", "", make([]byte, 2<<20)); k.Stop() },
		"no such table": func(k kit) {
			start(k, pawl.Options[Payment]{BreakAfter: 1})
			k.Send("payments", "", Payment{})
			testenv.Eventually(t, "the breaker", func() bool { return k.Consumer().Status().Topic("payments").Breaker.Open })
			k.Patience = 100 * time.Millisecond
			k.Wait()
		},
	} {
		func() {
			fake, end := standIn()
			defer end()
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, want) {
					t.Errorf("the kit failed with %q, want %q", got, want)
				}
			}()
			misuse(pawltest.New(fake))
		}()
	}
}

package calls_test

import (
	"context"
	"database/sql"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

func idleCall(context.Context, *pawl.Writes, message) error        { return nil }
func idleApply[T any](context.Context, *pawl.Tx[T], message) error { return nil }

// refuses checks that Run names the mistake before it does any work.
func refuses[T any](t *testing.T, store *pawl.Store[T], config pawl.Config, want string, add func(*pawl.Consumer[T])) {
	t.Helper()
	c := rig.New(t, store, config)
	add(c)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if err := c.Run(ended); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("Run returned %v, want %q", err, want)
	}
}

func TestRunNamesEveryMistakeInOptions(t *testing.T) {
	t.Parallel()
	db, config := testenv.SQLite(t), rig.NewGroup(t, fake(t), 1).Config()
	store, _ := rig.SQLStore(t, db, db.URL)
	type withStore = *pawl.Consumer[*sql.Tx]
	for want, mistakes := range map[string][]options{
		"Workers is":               {{Workers: -1}, {Workers: math.MaxInt}},
		"Transactions is":          {{Transactions: -1}, {Transactions: 257}},
		"BatchRecords is":          {{BatchRecords: -1}, {BatchRecords: math.MaxInt}},
		"BufferBytes is":           {{BufferBytes: -1}, {BufferBytes: math.MaxInt}},
		"Timeout is":               {{Timeout: -1}, {Timeout: 60}, {Timeout: math.MaxInt64}},
		"InboxKeep is":             {{InboxKey: byValue, InboxKeep: -1}, {InboxKey: byValue, InboxKeep: 14}},
		"need an InboxKey":         {{InboxScope: "shared"}, {InboxKeep: time.Hour}},
		"Retry.Delay is":           {{Retry: pawl.Retry{Delay: -1}}, {Retry: pawl.Retry{Delay: 5}}},
		"Retry.MaxDelay is":        {{Retry: pawl.Retry{MaxDelay: -1}}, {Retry: pawl.Retry{MaxDelay: time.Millisecond}}},
		"Retry.Attempts is":        {{Retry: pawl.Retry{Attempts: -2}}},
		"BreakAfter is":            {{BreakAfter: -2}},
		"Rate is":                  {{Rate: -1}, {Rate: math.NaN()}, {Rate: math.Inf(1)}, {Rate: 1e-300}},
		"Order is":                 {{Order: 3}},
		"OrderKey contradicts":     {{OrderKey: byValue, Order: pawl.Unordered}, {OrderKey: byValue, Order: pawl.ByPartition}},
		"DeadLetterTopic":          {{DeadLetterTopic: "no spaces"}},
		"come back to it without ": {{DeadLetterTopic: "in"}},
	} {
		for _, o := range mistakes {
			refuses(t, store, config, want, func(c withStore) { pawl.Call(c, "in", idleCall, o) })
		}
	}
	for want, add := range map[string]func(withStore){
		"no handler":          func(withStore) {},
		"not a topic name":    func(c withStore) { pawl.Call(c, "", idleCall) },
		"takes one handler":   func(c withStore) { pawl.Call[*sql.Tx, int](c, "in", nil) },
		"at most one Options": func(c withStore) { pawl.Call(c, "in", idleCall, options{}, options{}) },
		"only for Call":       func(c withStore) { pawl.Apply(c, "in", idleApply[*sql.Tx], options{Workers: 2}) },
		"a handler already": func(c withStore) {
			pawl.Call(c, "in", idleCall)
			pawl.Apply(c, "in", idleApply[*sql.Tx])
		},
		"come back to it": func(c withStore) {
			pawl.Call(c, "in", idleCall)
			pawl.Call(c, "in.DLT", idleCall, options{DeadLetterTopic: "in"})
		},
	} {
		refuses(t, store, config, want, add)
	}
	refuses(t, pawl.NoStore(), config, "need a store", func(c *pawl.Consumer[pawl.NoTx]) { pawl.Apply(c, "in", idleApply[pawl.NoTx]) })
	refuses(t, pawl.NoStore(), config, "needs a store", func(c *pawl.Consumer[pawl.NoTx]) { pawl.Call(c, "in", idleCall, options{InboxKey: byValue}) })
	store.MaxPublishBytes = -1
	refuses(t, store, config, "MaxPublishBytes", func(c withStore) { pawl.Call(c, "in", idleCall) })
}

func TestTheExtremesOfOptionsWork(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, w *world) {
		w.kind = rig.Apply
		other := w.Kafka.Topic(t, 2)
		w.ProduceSeries(3, "a", "b")
		w.Kafka.Produce(t, rig.Series(other, 3, "a")...)
		m := w.Run(w.build(
			w.on(w.Topic, succeed, options{Transactions: 1, BatchRecords: 1, BufferBytes: 1, BreakAfter: 1}),
			w.on(other, succeed, options{
				Transactions: 256, BatchRecords: 100_000, BufferBytes: math.MaxInt / 4, Rate: 1e9,
				Timeout: 7 * 24 * time.Hour, InboxKey: byValue, InboxKeep: math.MaxInt64,
			})))
		m.Await(6, 0)
		m.AwaitHandled(other, 3)
	})
}

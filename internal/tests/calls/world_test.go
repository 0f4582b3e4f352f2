// Package calls_test tests Call and the failure policy through the public API.
package calls_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

func TestMain(m *testing.M) { rig.Main(m) }

// Every value is the record's number within its key, counted from 0.
type (
	message = pawl.Message[int]
	options = pawl.Options[int]
	handler func(context.Context, message) error
)

var (
	errBroken = errors.New("broken")
	quickly   = pawl.Retry{Delay: 20 * time.Millisecond}
)

func succeed(context.Context, message) error { return nil }

// failKey returns a handler that runs fail for the first record of key "bad".
func failKey(fail handler) handler {
	return func(ctx context.Context, m message) error {
		if string(m.Key) == "bad" && m.Value == 0 {
			return fail(ctx, m)
		}
		return nil
	}
}

var (
	calls    = []rig.Kind{rig.Call, rig.CallWithoutStore}
	applies  = []rig.Kind{rig.Apply, rig.ApplyBatch}
	allKinds = slices.Concat(calls, applies)
	noStore  = []rig.Kind{rig.CallWithoutStore}
)

// world's members are of one kind, and all write to one journal.
type world struct {
	*rig.World[int]
	kind   rig.Kind
	config pawl.Config
	runs   rig.Journal
}

func newWorld(t *testing.T, kind rig.Kind, broker *testenv.Broker, db *testenv.Database, partitions int) *world {
	w := rig.NewWorld[int](t, broker, db, partitions)
	return &world{World: w, kind: kind, config: w.Config()}
}

// each runs test in parallel for each kind, in a world of its own.
func each(t *testing.T, kinds []rig.Kind, kafka func(testing.TB) *testenv.Broker, partitions int, test func(*testing.T, *world)) {
	t.Parallel()
	for _, kind := range kinds {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			var db *testenv.Database
			if kind != rig.CallWithoutStore {
				db = testenv.SQLite(t)
			}
			test(t, newWorld(t, kind, kafka(t), db, partitions))
		})
	}
}

// fake is for behaviour in which the broker has no part.
func fake(t testing.TB) *testenv.Broker { return testenv.FakeKafka(t) }

// on returns a route whose runs go to the journal.
func (w *world) on(topic string, handle handler, o options) rig.Route[int] {
	return rig.On(topic, w.runs.Recording(func(ctx context.Context, _ *pawl.Writes, m message) error { return handle(ctx, m) }), o)
}

func (w *world) build(routes ...rig.Route[int]) rig.Consumer {
	return w.Build(w.kind, w.config, routes...)
}

func (w *world) start(handle handler, o options) *rig.Member {
	return w.Run(w.build(w.on(w.Topic, handle, o)))
}

func (w *world) breakerOpened() bool { return w.Logs.Contains("the breaker is open") }

func waitingAt(g *rig.Gate) handler {
	return func(ctx context.Context, _ message) error { return g.Wait(ctx) }
}

// stuckAt is waitingAt for a handler that never looks at its context.
func stuckAt(g *rig.Gate) handler {
	return func(context.Context, message) error {
		g.Pass()
		return nil
	}
}

func failingUntil(g *rig.Gate, err error) handler {
	return func(context.Context, message) error {
		if g.IsOpen() {
			return nil
		}
		return err
	}
}

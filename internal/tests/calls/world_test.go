// Package calls_test tests Call and the failure policy through the public API.
package calls_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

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

type kind string

const (
	call       kind = "Call"
	noStore    kind = "CallWithoutStore"
	apply      kind = "Apply"
	applyBatch kind = "ApplyBatch"
)

var (
	calls    = []kind{call, noStore}
	allKinds = []kind{call, noStore, apply, applyBatch}
)

// world is a group whose members all write to one journal.
type world struct {
	*rig.Group
	journal
	t    *testing.T
	kind kind
	db   *testenv.Database
	// tune changes the settings of the members that start from now on.
	tune func(*pawl.Config)
}

// each runs test in parallel for each kind, in a world of its own.
func each(t *testing.T, kinds []kind, kafka func(testing.TB) *testenv.Broker, partitions int, test func(*testing.T, *world)) {
	t.Parallel()
	for _, k := range kinds {
		t.Run(string(k), func(t *testing.T) {
			t.Parallel()
			w := &world{Group: rig.NewGroup(t, kafka(t), partitions), t: t, kind: k, tune: func(*pawl.Config) {}}
			if k != noStore {
				w.db = testenv.SQLite(t)
			}
			test(t, w)
		})
	}
}

// fake is for behaviour in which the broker has no part.
func fake(t testing.TB) *testenv.Broker { return testenv.FakeKafka(t) }

type consumer interface {
	Run(context.Context) error
	Pause(string) error
	Resume(string) error
	Counts(string) pawl.Counts
}

type member struct {
	consumer
	w    *world
	stop func()
}

// route is a topic's handler.
type route struct {
	topic   string
	handle  handler
	options options
}

func (w *world) start(handle handler, o options) *member {
	return w.run(w.build(route{w.Topic, handle, o}))
}

func (w *world) run(c consumer) *member { return &member{c, w, rig.Start(w.t, c.Run)} }

func (w *world) build(routes ...route) consumer {
	if w.kind == noStore {
		return build(w, pawl.NoStore(), routes)
	}
	store, _ := rig.SQLStore(w.t, w.db, w.db.URL)
	return build(w, store, routes)
}

func build[T any](w *world, store *pawl.Store[T], routes []route) consumer {
	config := w.Config()
	w.tune(&config)
	c := rig.New(w.t, store, config)
	for _, r := range routes {
		handle := w.record(r.handle)
		switch w.kind {
		case call, noStore:
			pawl.Call(c, r.topic, func(ctx context.Context, _ *pawl.Writes, m message) error { return handle(ctx, m) }, r.options)
		case apply:
			pawl.Apply(c, r.topic, func(ctx context.Context, _ *pawl.Tx[T], m message) error { return handle(ctx, m) }, r.options)
		case applyBatch:
			pawl.ApplyBatch(c, r.topic, func(ctx context.Context, _ *pawl.Tx[T], batch []message) error {
				for i, m := range batch {
					if err := handle(ctx, m); err != nil {
						return pawl.FailedAt(i, err)
					}
				}
				return nil
			}, r.options)
		}
	}
	return c
}

func (m *member) counts() pawl.Counts { return m.Counts(m.w.Topic) }

// await waits until that many records are done, and checks which way they went.
func (m *member) await(handled, deadLetters int) {
	m.w.t.Helper()
	var c pawl.Counts
	m.w.until(fmt.Sprint(handled, " handled and ", deadLetters, " dead-lettered"), func() bool {
		c = m.counts()
		return c.Handled+c.DeadLetters >= int64(handled+deadLetters)
	})
	if c.Handled != int64(handled) || c.DeadLetters != int64(deadLetters) {
		m.w.t.Fatalf("%d handled and %d dead-lettered, want %d and %d", c.Handled, c.DeadLetters, handled, deadLetters)
	}
}

func (w *world) until(what string, condition func() bool) {
	w.t.Helper()
	testenv.Eventually(w.t, what, condition)
}

// series returns each records for each of the keys, taking the keys in turn.
func series(topic string, each int, keys ...string) (records []*kgo.Record) {
	for n := range each {
		for _, key := range keys {
			records = append(records, &kgo.Record{Topic: topic, Key: []byte(key), Value: []byte(strconv.Itoa(n))})
		}
	}
	return records
}

func (w *world) produce(each int, keys ...string) {
	w.t.Helper()
	w.Kafka.Produce(w.t, series(w.Topic, each, keys...)...)
}

func named(prefix string, n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = prefix + strconv.Itoa(i)
	}
	return keys
}

func (w *world) deadLetter() pawl.Origin {
	w.t.Helper()
	letters := w.Kafka.AwaitRecords(w.t, w.Topic+".DLT", 1)
	origin, _ := (&pawl.Record{Headers: letters[0].Headers}).Origin()
	return origin
}

func (w *world) breakerOpened() bool { return w.Logs.Contains("the breaker is open") }

// gate holds handlers until it is opened, or the test ends.
type gate struct {
	opened chan struct{}
	open   func()
}

func newGate(t *testing.T) *gate {
	g := &gate{opened: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.opened) })
	// The test's context ends before the clean-ups stop its consumers.
	context.AfterFunc(t.Context(), g.open)
	return g
}

func (g *gate) wait(ctx context.Context, _ message) error {
	select {
	case <-g.opened:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// ignoringContext is wait for a handler that never looks at its context.
func (g *gate) ignoringContext(context.Context, message) error {
	<-g.opened
	return nil
}

// failing fails with err until the gate is open.
func (g *gate) failing(err error) handler {
	return func(context.Context, message) error {
		select {
		case <-g.opened:
			return nil
		default:
			return err
		}
	}
}

// run is one run of a handler.
type run struct {
	topic, key, idempotencyKey string
	value, attempt             int
	began, ended               time.Time
	succeeded                  bool
}

type journal struct {
	mu   sync.Mutex
	runs []*run
}

func (j *journal) record(handle handler) handler {
	return func(ctx context.Context, m message) error {
		r := &run{topic: m.Topic, key: string(m.Key), idempotencyKey: m.IdempotencyKey(), value: m.Value, attempt: m.Attempt, began: time.Now()}
		j.mu.Lock()
		j.runs = append(j.runs, r)
		j.mu.Unlock()
		err := errBroken
		defer func() {
			j.mu.Lock()
			defer j.mu.Unlock()
			r.ended, r.succeeded = time.Now(), err == nil
		}()
		err = handle(ctx, m)
		return err
	}
}

// all returns the runs in the order in which they began.
func (j *journal) all() []run {
	j.mu.Lock()
	defer j.mu.Unlock()
	runs := make([]run, len(j.runs))
	for i, r := range j.runs {
		runs[i] = *r
	}
	return runs
}

func (j *journal) of(key string, value int) []run {
	return slices.DeleteFunc(j.all(), func(r run) bool { return r.key != key || r.value != value })
}

// checkKeyOrder checks that no record began before the one ahead of it had succeeded.
func (w *world) checkKeyOrder() {
	w.t.Helper()
	succeeded := map[string]time.Time{}
	for _, r := range w.all() {
		if ahead, ok := succeeded[fmt.Sprint(r.topic, r.key, " ", r.value-1)]; r.value > 0 && (!ok || ahead.After(r.began)) {
			w.t.Fatalf("record %d of key %s began before the one ahead of it had succeeded", r.value, r.key)
		}
		if name := fmt.Sprint(r.topic, r.key, " ", r.value); r.succeeded && succeeded[name].IsZero() {
			succeeded[name] = r.ended
		}
	}
}

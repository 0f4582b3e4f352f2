package sim

import (
	"cmp"
	"container/heap"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"time"

	"github.com/pawl/pawl/internal/core"
	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/testkit/check"
)

const (
	// Faults and new records come until healAt, and all must be done by giveUpAt.
	healAt   = 20 * time.Second
	giveUpAt = time.Hour
	// maxEvents catches a loop that lets little time pass.
	maxEvents = 1_000_000

	pollRecords   = 16
	maxRecordSize = 200
)

var (
	epoch   = time.Unix(1e9, 0)
	topicID = progress.TopicID{1}
)

// world is everything but the consumers' memory.
type world struct {
	*rand.Rand
	now    time.Duration
	agenda agenda
	err    error
	seen   map[string]int
	trace  func(string)

	config   core.Config
	hasStore bool
	// lossy is the chance that a commit or its reply is lost.
	lossy float64

	ledger     check.Ledger
	partitions []*partition
	consumers  []*consumer
	tokens     int64
	peakBytes  int
	// zombies says that a frozen consumer was expelled.
	zombies bool

	// The store is the database or, without one, Kafka's coordinator.
	storeDownUntil, supplierDownUntil time.Duration
	supplierOutages                   int
	supplierFailure                   core.Kind
	// held is a record whose handler returns only when all other keys are done.
	held *entry
}

func simulate(seed uint64, seen map[string]int, trace func(string)) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("panic: %v\n%s", value, debug.Stack())
		}
	}()
	w := &world{Rand: rand.New(rand.NewPCG(seed, 0)), seen: seen, trace: trace}
	w.configure()
	w.produce()
	for i := range 1 + w.IntN(3) {
		w.consumers = append(w.consumers, newConsumer(w, i))
	}
	for _, p := range w.partitions {
		w.hand(p)
	}
	for range w.IntN(25) {
		w.after(w.upTo(healAt), w.fault)
	}
	for events := 0; w.err == nil && !w.isFinished(); events++ {
		if len(w.agenda.events) == 0 || w.now > giveUpAt || events > maxEvents {
			return errors.Join(fmt.Errorf("work has stalled at %s, after %d events", w.now, events), w.heldUp(), w.ledger.NothingLost())
		}
		e := heap.Pop(&w.agenda).(event)
		w.now = e.at
		e.run()
	}
	return cmp.Or(w.err, w.verdict())
}

func (w *world) configure() {
	w.config = core.Config{
		Transactions: pick(w, 1, 2, 4), BatchRecords: pick(w, 1, 4, 30, 2000), BufferBytes: pick(w, 500, 4000, 1<<20),
		Rate: pick[float64](w, 0, 0, 0, 15, 200), BreakAfter: pick(w, 0, 2, 10), Seed: w.Uint64(),
		Overshoot: pick(w, 0, pollRecords*maxRecordSize),
		CallTime:  5 * time.Second,
		Retry:     core.Retry{Attempts: 4, Delay: pick(w, 10*time.Millisecond, time.Second), MaxDelay: pick(w, 0, 4*time.Second)},
	}
	if w.hasStore = w.chance(0.66); w.hasStore {
		// Without touches, nothing but the core's own Wake hides a stall.
		w.config.Workers, w.config.TouchEvery = pick(w, 0, 0, 0, 1, 4, 64), pick(w, 0, 0, 5*time.Second)
	} else {
		w.config.Workers, w.config.StampBytes = pick(w, 1, 4, 64), pick(w, 2, 12, progress.MaxStampedRanges)
	}
	w.lossy, w.supplierFailure = pick(w, 0, 0.02, 0.3), pick(w, core.Unavailable, core.Unreachable)
	w.note("settings", "store %v, %+v", w.hasStore, w.config)
}

func (w *world) isFinished() bool {
	for _, p := range w.partitions {
		if p.watermark < p.end {
			return false
		}
	}
	return true
}

// heldUp is nil when only the held record's key is unfinished.
func (w *world) heldUp() error {
	if w.held == nil {
		return nil
	}
	return w.ledger.OnlyHeldUp(w.held.ledgerKey)
}

func (w *world) verdict() error {
	// A poll that is under way when the limit is reached still arrives.
	limit := w.config.BufferBytes + max(w.config.BufferBytes, w.config.Overshoot) + pollRecords*maxRecordSize
	all := []error{w.ledger.NothingLost(), w.ledger.InOrder(), w.ledger.OnlyBadDeadLettered(), check.MemoryBounded(int64(w.peakBytes), int64(limit))}
	if w.hasStore {
		all = append(all, w.ledger.AppliedOnce())
	}
	if w.config.Workers > 0 {
		all = append(all, w.ledger.CalledWithOneKey())
	}
	if !w.zombies {
		all = append(all, w.ledger.CalledInOrder())
	}
	return errors.Join(all...)
}

func (w *world) fault() {
	c, p := pick(w, w.consumers...), pick(w, w.partitions...)
	switch w.IntN(9) {
	case 0:
		w.crash(c)
	case 1:
		w.freeze(c)
	case 2, 3, 4:
		w.move(p)
	case 5:
		w.note("store outage", "")
		w.storeDownUntil = w.now + w.upTo(4*time.Second)
	case 6:
		// A record that cannot connect in one outage after another, while others
		// succeed between them, is rightly taken for bad in the end.
		if w.supplierOutages++; w.supplierOutages <= 2 {
			w.note("supplier outage", "")
			w.supplierDownUntil = w.now + w.upTo(15*time.Second)
		}
	case 7:
		w.note("pause", "consumer %d", c.id)
		c.after(0, func() { c.core.SetPaused(true) })
		c.after(1+w.upTo(3*time.Second), func() { c.core.SetPaused(false) })
	case 8:
		if e := pick(w, p.log...); w.hasStore && e.id >= 0 {
			w.note("skip", "%v", e)
			w.ledger.Excused(e.id)
			c.after(0, func() { c.skip(e) })
		}
	}
}

func (w *world) require(ok bool, format string, args ...any) {
	if !ok && w.err == nil {
		w.err = fmt.Errorf("at %s: %s", w.now, fmt.Sprintf(format, args...))
	}
}

func (w *world) note(event, format string, args ...any) {
	if w.seen[event]++; w.trace != nil {
		w.trace(fmt.Sprintf("%14s %s: %s", w.now, event, fmt.Sprintf(format, args...)))
	}
}

func (w *world) clock() time.Time                   { return epoch.Add(w.now) }
func (w *world) chance(p float64) bool              { return w.Float64() < p }
func (w *world) upTo(d time.Duration) time.Duration { return time.Duration(w.Int64N(int64(d))) }
func pick[T any](w *world, choices ...T) T          { return choices[w.IntN(len(choices))] }

// latency is mostly short, and now and then long enough for faults to land in.
func (w *world) latency() time.Duration {
	if w.chance(0.05) {
		return w.upTo(time.Second)
	}
	return w.upTo(20 * time.Millisecond)
}

func (w *world) after(d time.Duration, run func()) {
	w.agenda.added++
	heap.Push(&w.agenda, event{w.now + d, w.agenda.added, run})
}

type event struct {
	at    time.Duration
	order int
	run   func()
}

// agenda is a heap of events, by time and then in the order of their adding.
type agenda struct {
	events []event
	added  int
}

func (a *agenda) Len() int      { return len(a.events) }
func (a *agenda) Swap(i, j int) { a.events[i], a.events[j] = a.events[j], a.events[i] }
func (a *agenda) Push(e any)    { a.events = append(a.events, e.(event)) }

func (a *agenda) Less(i, j int) bool {
	x, y := &a.events[i], &a.events[j]
	return x.at < y.at || x.at == y.at && x.order < y.order
}

func (a *agenda) Pop() any {
	e := a.events[len(a.events)-1]
	a.events = a.events[:len(a.events)-1]
	return e
}

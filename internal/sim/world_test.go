package sim

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"time"

	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/sched"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/internal/testkit/fakedb"
)

const (
	// Faults and new records come until healAt, and all must be done by giveUpAt.
	healAt   = 20 * time.Second
	giveUpAt = time.Hour
	// maxSteps catches a loop that lets little time pass.
	maxSteps = 3_000_000

	maxRecordSize = 200
	timeLimit     = 5 * time.Second
)

var topicID = progress.TopicID{1}

// world is everything but the consumers' memory.
type world struct {
	*rand.Rand
	began   time.Time
	now     time.Duration
	agenda  agenda
	alarm   *time.Timer
	mailbox mailbox
	jobs    int
	err     error
	seen    map[string]int
	trace   func(string)

	settings
	database
	serial

	ledger     check.Ledger
	entries    []*entry
	partitions []*partition
	consumers  []*consumer
	peakBytes  int
	// zombies says that a frozen consumer was expelled.
	zombies bool

	// The store is the database or, without one, Kafka's coordinator.
	storeDownUntil, supplierDownUntil time.Duration
	supplierOutages                   int
	// held is a record whose handler returns only when all other keys are done.
	held *entry
}

// settings do not change during a run, so any goroutine may read them.
type settings struct {
	config      sched.Config
	pollRecords int
	hasStore    bool
	// inSlices says that the handler is an ApplyBatch.
	inSlices bool
	manner   fakedb.Manner
	// nearness divides the latency of the database.
	nearness time.Duration
	// lossy is the chance that a commit or its reply is lost.
	lossy           float64
	supplierFailure policy.Kind
}

// simulate must run in a synctest bubble.
func simulate(seed uint64, seen map[string]int, trace func(string)) (err error) {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 0)), began: time.Now(), alarm: time.NewTimer(0), seen: seen, trace: trace}
	w.mailbox.posted = make(chan struct{}, 1)
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("panic: %v\n%s", value, debug.Stack())
		}
		for _, c := range w.consumers {
			c.kill()
		}
		// The bubble's clock stops when this goroutine ends, and others may need it to end.
		time.Sleep(time.Minute)
	}()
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
	for steps := 0; w.err == nil && !w.isFinished(); steps++ {
		if w.now > giveUpAt || steps > maxSteps {
			return errors.Join(fmt.Errorf("work has stalled at %s, after %d steps", w.now, steps), w.heldUp(), w.ledger.NothingLost())
		}
		w.step()
	}
	return cmp.Or(w.err, w.verdict())
}

func (w *world) configure() {
	w.pollRecords = 16
	w.config = sched.Config{
		Transactions: sched.Transactions{Usual: pick(w, 1, 2, 4), Most: pick(w, 0, 0, 4)},
		BatchRecords: pick(w, 1, 4, 30, 2000), BufferBytes: pick(w, 500, 4000, 1<<20),
		Rate: pick[float64](w, 0, 0, 0, 15, 200), BreakAfter: pick(w, 0, 2, 10), Seed: w.Uint64(),
		Overshoot: pick(w, 0, w.pollRecords*maxRecordSize),
		CallTime:  timeLimit,
		Retry:     policy.Retry{Attempts: 4, Delay: pick(w, 10*time.Millisecond, time.Second), MaxDelay: pick(w, 0, 4*time.Second)},
	}
	if w.hasStore = w.chance(0.8); w.hasStore {
		// Without touches, nothing but the scheduler's own Wake hides a stall.
		w.config.Workers, w.config.TouchEvery = pick(w, 0, 0, 0, 0, 0, 1, 4, 64), pick(w, 0, 0, 5*time.Second)
	} else {
		w.config.Workers, w.config.StampBytes = pick(w, 1, 4, 64), pick(w, 2, 12, progress.MaxStampedRanges)
	}
	if w.hasStore && w.chance(0.5) {
		// Only large batches run far ahead, and these limits would seldom allow them.
		w.config.BatchRecords, w.config.BufferBytes, w.config.Rate, w.pollRecords = 2000, 1<<20, 0, 100
	}
	if w.config.Workers > 0 {
		w.config.Mode = sched.Calls
	} else {
		w.inSlices = w.chance(0.3)
	}
	w.lossy, w.supplierFailure = pick(w, 0, 0.02, 0.3), pick(w, policy.Unavailable, policy.Unreachable)
	w.manner, w.nearness = fakedb.Manner{MySQL: w.chance(0.4), Pipelined: w.chance(0.8)}, pick[time.Duration](w, 1, 5, 50)
	w.server, w.serial = fakedb.NewServer(w.manner), newSerial()
	w.note("settings", "%+v", w.settings)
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
	limit := w.config.BufferBytes + max(w.config.BufferBytes, w.config.Overshoot) + w.pollRecords*maxRecordSize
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
		w.storeDownUntil, w.isFull = w.now+w.upTo(4*time.Second), w.chance(0.3)
	case 6:
		// A record that cannot connect in one outage after another, while others
		// succeed between them, is rightly taken for bad in the end.
		if w.supplierOutages++; w.supplierOutages <= 2 {
			w.note("supplier outage", "")
			w.supplierDownUntil = w.now + w.upTo(15*time.Second)
		}
	case 7:
		w.note("pause", "consumer %d", c.id)
		c.after(0, func() { c.setPaused(true) })
		c.after(1+w.upTo(3*time.Second), func() { c.setPaused(false) })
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

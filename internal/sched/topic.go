// Package sched schedules the records of one topic: order per key, batches,
// retries, and the memory bound. It is a state machine with no I/O, goroutine or
// clock. The caller reports events through methods, then calls Next and carries
// out the actions that it returns.
//
// An event costs time only for the partitions that it changes.
package sched

import (
	"math/rand/v2"
	"time"

	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/record"
)

// Mode is where a topic's handler runs.
type Mode uint8

// The modes.
const (
	// Applies run inside a batch.
	Applies Mode = iota
	// Calls run on workers, and a batch then saves what they have written.
	Calls
)

// Config holds a topic's limits. It has no defaults of its own.
type Config struct {
	Mode Mode
	// Workers is how many calls run at once, and CallTime is the time limit that
	// the caller puts on each.
	Workers  int
	CallTime time.Duration

	Transactions Transactions
	BatchRecords int
	BufferBytes  int
	// Overshoot is how much one poll can add to a full partition. The topic may
	// exceed BufferBytes by that or by BufferBytes, whichever is more, so that
	// one full partition does not stop the fetching of the others.
	Overshoot int
	// StampBytes limits the encoded done ranges; 0 is no limit.
	StampBytes int
	// Rate is attempts a second; 0 is no limit.
	Rate  float64
	Retry policy.Retry
	// BreakAfter is the run of failed records that opens the breaker; 0 turns
	// the breaker off.
	BreakAfter int
	// TouchEvery is how often an idle partition proves that it still holds
	// the token; 0 is never.
	TouchEvery time.Duration
	// Seed decides the jitter.
	Seed uint64
}

// Transactions is how many batches are open at once.
type Transactions struct {
	Usual int
	// Most, if it is more, applies while each record pays for round trips of its own.
	Most int
}

// Topic is the state machine. It is not safe for concurrent use.
type Topic struct {
	config Config
	random *rand.Rand

	partitions []*Partition
	// changed partitions have yet to be reviewed. A review puts a partition in line
	// as startable if it can start a handler, and as committable if it needs a commit.
	changed, startable, committable turns
	touches, deadlines              timers[*Partition]
	dropped                         []Drop

	waiting    timers[*lane]
	calls      []*lane
	plans      []*Plan
	strays     map[position]*stray
	spareLanes []*lane
	// pending counts the undone records; ready and finished count lanes.
	pending, ready, finished int

	paused  bool
	limit   rateLimit
	breaker policy.Breaker
	// moment is when the call or plan that is being started began.
	moment policy.Moment
	size   sizer
	pace   pace
	window window
}

// New returns a topic with no partitions.
func New(config Config) *Topic {
	return &Topic{
		config: config, random: rand.New(rand.NewPCG(config.Seed, 0)),
		changed: turns{flag: 1}, startable: turns{flag: 2}, committable: turns{flag: 4},
		strays: map[position]*stray{},
		limit:  newRateLimit(config.Rate), breaker: policy.Breaker{After: config.BreakAfter},
		size: newSizer(config.BatchRecords), window: window{limit: config.BufferBytes, overshoot: config.Overshoot},
	}
}

// Arrive takes a record. Those of the log arrive in offset order; one that is
// done, or has arrived before, is ignored. One from the store queues behind its
// key, and leaves progress as it is.
func (t *Topic) Arrive(p *Partition, r *record.Record) {
	offset := r.ID.Number
	switch {
	case p.phase != Owned:
	case r.ID.Source != record.Log:
		t.admit(p, entry{Record: r})
	case offset < p.fetched || p.base.Has(offset):
		t.Pass(p, offset, r.Epoch)
	default:
		t.admit(p, entry{Record: r, from: p.covered})
		p.covered, p.fetched, p.fetchedEpoch = offset+1, offset+1, r.Epoch
	}
}

// Pass reports that offset was fetched and holds nothing for a handler.
func (t *Topic) Pass(p *Partition, offset int64, epoch int32) {
	if p.phase == Owned && offset >= p.fetched {
		p.fetched, p.fetchedEpoch = offset+1, epoch
		t.changed.add(p)
	}
}

// Skip dead-letters a record for the given cause instead of trying it again. If
// its handler is running, that attempt may still succeed. It takes no room in a
// stamp, so it is only for a topic with a store.
func (t *Topic) Skip(p *Partition, id record.ID, cause error) {
	if p.phase == Dropped || p.skips[id] != nil {
		return
	}
	p.skips[id] = cause
	match := func(l *lane) bool { return l.partition == p && l.first().ID == id && l.step == Handle }
	ready := p.ready.removeIf(match)
	t.ready -= len(ready)
	for _, l := range append(ready, t.waiting.due.removeIf(match)...) {
		t.resume(l)
	}
}

// SetPaused stops or resumes the starting of handlers. What runs still commits.
func (t *Topic) SetPaused(paused bool) { t.paused = paused }

// SetTransactions replaces Config.Transactions.
func (t *Topic) SetTransactions(transactions Transactions) { t.config.Transactions = transactions }

// Actions is what the caller must do now.
type Actions struct {
	// Calls are to be started; each ends in Returned.
	Calls []Call
	// Plans are to be committed; each ends in Ended.
	Plans []*Plan
	// Fetching lists the partitions whose Full has changed.
	Fetching []*Partition
	// Dropped tenures are over: cancel what still runs for them.
	Dropped []Drop
	// WantFetch says whether more records should be fetched at all.
	WantFetch bool
	// Wake is when to call Next if no event comes first; zero is never.
	Wake time.Time
}

func (a *Actions) wakeAt(when time.Time) {
	if a.Wake.IsZero() || when.Before(a.Wake) {
		a.Wake = when
	}
}

func (a *Actions) wakeIf(when time.Time, wanted bool) {
	if wanted {
		a.wakeAt(when)
	}
}

// Next returns what to do at the given time.
func (t *Topic) Next(now time.Time) Actions {
	var actions Actions
	t.waiting.fire(now, func(l *lane) { t.retry(now, l) })
	t.touches.fire(now, func(p *Partition) { t.touchIfIdle(now, p) })
	t.deadlines.fire(now, t.changed.add)
	t.review(now, &actions)

	if now.Before(t.pace.retryAt) {
		actions.wakeAt(t.pace.retryAt)
	} else {
		t.startCalls(now, &actions)
		t.startPlans(now, &actions)
		t.wakeForAdmission(now, &actions)
		t.review(now, &actions)
	}
	t.window.decide(now, t.runsLow(), &actions)
	actions.wakeIf(t.waiting.next())
	actions.wakeIf(t.touches.next())
	actions.wakeIf(t.deadlines.next())
	actions.Dropped, t.dropped = t.dropped, nil
	return actions
}

// review works out what follows for each partition that has changed.
func (t *Topic) review(now time.Time, actions *Actions) {
	for {
		t.window.divide(t.partitions, &t.changed)
		p := t.changed.next()
		if p == nil {
			return
		}
		if p.phase == Dropped {
			continue
		}
		p.passTrailingGap()
		if p.phase == Draining && p.isDrained(now) {
			t.drop(p, false)
			continue
		}
		if t.isStartable(p) {
			t.startable.add(p)
		}
		if p.plan == nil && p.needsCommit() {
			t.committable.add(p)
		}
		t.window.review(p, actions)
	}
}

func (t *Topic) isStartable(p *Partition) bool {
	return p.canStart() && (t.config.Mode == Calls || p.plan == nil)
}

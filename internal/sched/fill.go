package sched

import "time"

const (
	maxBatchBytes = 4 << 20
	// Each partition costs a transaction one lock in the server's lock table.
	maxBatchPartitions = 48
	// While all workers are busy, a batch waits for half of them to finish a
	// call, but within these times from the last.
	minSaturatedWait = 10 * time.Millisecond
	maxSaturatedWait = 50 * time.Millisecond
)

// transactions returns how many plans may be open while all is well.
func (t *Topic) transactions() int {
	if t.size.roundTrips {
		return max(t.config.Transactions.Usual, t.config.Transactions.Most)
	}
	return t.config.Transactions.Usual
}

func (t *Topic) startPlans(now time.Time, actions *Actions) {
	limit := t.transactions()
	if t.Outage() {
		limit = 1
	}
	// While every worker is busy and more records are ready, nothing waits for a
	// commit, so fewer and larger ones leave the processor to the calls.
	saturated := t.config.Mode == Calls && len(t.calls) >= t.config.Workers && t.ready > 0 && t.finished < t.config.BatchRecords/2
	wait := maxSaturatedWait
	if t.finished >= t.config.Workers/2 {
		wait = minSaturatedWait
	}
	if due := t.pace.planned.Add(wait); saturated && now.Before(due) {
		actions.wakeAt(due)
		return
	}
	for len(t.plans) < limit {
		plan := t.fill(now)
		if plan == nil {
			return
		}
		t.plans, t.pace.planned = append(t.plans, plan), now
		actions.Plans = append(actions.Plans, plan)
	}
}

// filler fills one plan.
type filler struct {
	*Topic
	now time.Time
	// plan is nil until a partition joins it.
	plan                *Plan
	room, starts, bytes int
	// closed ends the plan before it is full.
	closed bool
}

// fill takes as much as it can from one partition before the next, which keeps
// the other partitions free for other transactions. It returns nil if there is no work.
func (t *Topic) fill(now time.Time) *Plan {
	f := filler{Topic: t, now: now, room: t.size.records(), bytes: maxBatchBytes}
	if t.config.Mode == Applies {
		f.starts = t.allowance(now, f.room)
	}
	t.moment = t.breaker.Tick()
	if t.breaker.IsOpen() && f.starts > 0 {
		f.starts = 0
		if probe := t.takeProbe(now); probe != nil {
			f.handle(probe, 0, -1)
		}
	}
	// Commits go first, since the partitions that can start could fill every plan.
	for range t.committable.len() {
		if !f.hasRoom() {
			break
		}
		switch p := t.committable.next(); {
		case p.phase == Dropped || p.plan != nil:
		case f.starts > 0 && p.canStart():
			// It gets its turn below, and keeps this one in case starts are stopped.
			t.committable.add(p)
		default:
			f.take(p, &t.committable)
		}
	}
	for f.starts > 0 && f.hasRoom() && t.startable.len() > 0 {
		if p := t.startable.next(); t.isStartable(p) {
			f.take(p, &t.startable)
		}
	}
	// Only a commit shows that an outage is over, and the work that met it
	// may have left with its partition.
	for i := 0; t.Outage() && f.plan == nil && i < len(t.partitions); i++ {
		if p := t.partitions[i]; p.phase == Owned && p.plan == nil {
			f.join(p)
		}
	}
	if f.plan != nil {
		f.plan.full = f.isFull()
	}
	return f.plan
}

func (f *filler) isFull() bool { return f.room <= 0 || f.bytes <= 0 }

func (f *filler) hasRoom() bool {
	return !f.closed && !f.isFull() && (f.plan == nil || len(f.plan.Parts) < maxBatchPartitions)
}

func (f *filler) isEmpty() bool { return f.plan == nil || len(f.plan.Items) == 0 }

// take adds what p has. A partition that has to wait for the next plan is first in line for it.
func (f *filler) take(p *Partition, line *turns) {
	f.changed.add(p)
	for p.finished.len() > 0 && f.hasRoomFor(p.finished.first()) {
		f.finished--
		if l := p.finished.pop(); !f.deferBlocked(l) {
			l.state = InBatch
			f.add(l, 0, -1)
		}
	}
	if p.phase == Owned {
		f.takeReady(p)
	}
	switch {
	case p.plan != nil:
	case f.closed:
		line.putBack(p)
	case p.needsCommit():
		f.join(p)
	}
}

// hasRoomFor closes the plan if the lane may not share it.
func (f *filler) hasRoomFor(l *lane) bool {
	if l.company != anyone && !f.isEmpty() {
		f.closed = true
	}
	return !f.closed && !f.isFull()
}

// deferBlocked makes a lane wait if its like have lately held up their partitions.
func (f *filler) deferBlocked(l *lane) bool {
	deferred := l.company == blocked && f.now.Before(f.pace.blockedAt)
	if deferred {
		f.wait(l, f.pace.blockedAt)
	}
	return deferred
}

// follower is a record that may join the plan behind the earlier one of its key.
type follower struct {
	lane           *lane
	index, follows int
}

// takeReady takes records in offset order.
func (f *filler) takeReady(p *Partition) {
	var followers heap[follower]
	for f.starts > 0 && !f.closed && !f.isFull() {
		next := follower{lane: p.ready.first(), follows: -1}
		switch l := next.lane; {
		case len(followers) > 0 && (l == nil || followers[0].rank < l.rank()):
			if f.now.Before(f.size.onePerKeyUntil) {
				return
			}
			next = followers.pop()
		case l == nil || !f.hasRoomFor(l):
			return
		case f.deferBlocked(p.ready.pop()):
			f.ready--
			continue
		}
		l := next.lane
		f.handle(l, next.index, next.follows)
		// A record that has failed is likely to fail again, so its key stays out.
		if after := next.index + 1; after < len(l.records) && l.history == nil {
			if e := l.records[after]; f.strayOf(p, e.ID) == nil && p.skips[e.ID] == nil {
				followers.push(follower{l, after, len(f.plan.Items) - 1}, e.rank())
			}
		}
	}
}

func (f *filler) handle(l *lane, index, follows int) {
	if index == 0 {
		f.start(f.now, l, InBatch)
	} else {
		f.limit.take(f.now)
	}
	f.starts--
	f.add(l, index, follows)
}

func (f *filler) add(l *lane, index, follows int) {
	p, e := l.partition, l.records[index]
	if p.plan == nil {
		f.join(p)
	}
	plan := f.plan
	if plan.Items == nil {
		expected := f.pending
		if f.config.Mode == Calls {
			expected = f.finished + 1
		}
		plan.Items = make([]Item, 0, min(f.room, expected))
	}
	plan.Items = append(plan.Items, Item{
		Record: e.Record, Step: l.step, Follows: follows, Attempts: l.attempts(), Failure: l.failure(), Call: l.call,
		partition: p, lane: l, part: len(plan.Parts) - 1, span: e.span(),
	})
	f.room--
	f.bytes -= e.Size
	if l.company != anyone {
		f.closed, plan.solo = true, true
	}
}

func (f *filler) join(p *Partition) {
	if f.plan == nil {
		f.plan = &Plan{TopicID: p.topicID, LockWait: f.size.lockWait(), started: f.now}
	}
	p.plan = f.plan
	f.plan.Parts = append(f.plan.Parts, Part{Partition: p, Token: p.token, base: p.base})
	f.changed.add(p)
}

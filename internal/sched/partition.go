package sched

import (
	"slices"
	"time"

	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/record"
)

// LastCommit is how long after a revoke's deadline the final commit may take.
const LastCommit = 2 * time.Second

// Phase is where a tenure stands. It only moves forward.
type Phase uint8

// The phases.
const (
	// Owned partitions take records and start them.
	Owned Phase = iota
	// Draining partitions only commit what has started.
	Draining
	// Dropped partitions are over.
	Dropped
)

// Tenure is how a partition is taken over.
type Tenure struct {
	ID      int32
	TopicID progress.TopicID
	Token   int64
	Start   progress.Progress
	// Stored says that the store holds exactly Start; otherwise the first batch writes it.
	Stored bool
}

// Partition is one tenure of a partition: from a takeover until it is dropped.
// A partition that comes back is a new tenure, which late results of the old
// one cannot touch.
type Partition struct {
	ID      int32
	topicID progress.TopicID
	phase   Phase
	// deadline is when a draining partition gives up on its calls.
	deadline time.Time

	token int64
	// durable is what the store holds, if stored. base is that, with what the
	// takeover decided and the offsets at the log's end that were never delivered.
	durable, base progress.Progress
	stored        bool
	// touched is when the token was last proved. touchDue says that it is time to
	// do so again, and that the partition has no timer for that meanwhile.
	touched  time.Time
	touchDue bool
	stamp    stampRoom

	// covered is where the last record's span ends; fetched is where the next
	// record may begin.
	covered, fetched int64
	fetchedEpoch     int32

	lanes    map[record.Lane]*lane
	skips    map[record.ID]error
	ready    readyLanes
	finished fifo[*lane]
	// pending counts the undone records, and calls those in a call.
	pending, calls int
	// plan is the open one that holds the partition, or nil.
	plan *Plan

	queuedIn uint8
	window   windowShare
}

// Progress returns what the store holds, and false if it holds nothing yet.
func (p *Partition) Progress() (progress.Progress, bool) { return p.durable, p.stored }

// Phase returns where the tenure stands.
func (p *Partition) Phase() Phase { return p.phase }

// Full reports whether fetching is paused for lack of room.
func (p *Partition) Full() bool { return p.window.full }

// canStart reports whether p has a record that waits only for its turn, and not
// for room in a stamp.
func (p *Partition) canStart() bool {
	l := p.ready.first()
	return l != nil && p.phase == Owned && p.stamp.fits(l, p.base)
}

// needsCommit reports whether p has something to write that runs no handler.
func (p *Partition) needsCommit() bool {
	return p.finished.len() > 0 || !p.stored || !p.base.Equal(p.durable) || p.touchDue && p.phase == Owned
}

// passTrailingGap moves over offsets that no record will ever cover, such as a
// transaction marker at the end of the log.
func (p *Partition) passTrailingGap() {
	if p.pending == 0 && p.fetched > p.base.Watermark {
		p.base = p.base.With(p.fetchedEpoch, progress.Range{To: p.fetched})
	}
}

// stampRoom keeps the done ranges within what a commit's metadata can hold.
type stampRoom struct {
	// limit is 0 if there is none.
	limit, used, reserved int
}

func (s *stampRoom) measure(base progress.Progress) {
	if s.limit > 0 {
		s.used = len(base.EncodeRanges())
	}
}

// growth is the room that the lane's first record still needs. The record at the
// watermark only shrinks the stamp, so it can always start, and work cannot stall.
func (s *stampRoom) growth(l *lane, base progress.Progress) int {
	if s.limit == 0 || l.reserved > 0 || l.first().span().From <= base.Watermark {
		return 0
	}
	return base.Growth(l.first().span())
}

func (s *stampRoom) fits(l *lane, base progress.Progress) bool {
	growth := s.growth(l, base)
	return growth == 0 || s.used+s.reserved+growth <= s.limit
}

func (s *stampRoom) reserve(l *lane, base progress.Progress) {
	growth := s.growth(l, base)
	l.reserved += growth
	s.reserved += growth
}

func (s *stampRoom) release(l *lane) {
	s.reserved -= l.reserved
	l.reserved = 0
}

// Assign begins a tenure.
func (t *Topic) Assign(now time.Time, tenure Tenure) *Partition {
	start := tenure.Start
	p := &Partition{
		ID: tenure.ID, topicID: tenure.TopicID, token: tenure.Token, base: start, durable: start, stored: tenure.Stored,
		touched: now, stamp: stampRoom{limit: t.config.StampBytes}, covered: start.Watermark, fetched: start.Watermark,
		lanes: map[record.Lane]*lane{}, skips: map[record.ID]error{},
	}
	p.stamp.measure(start)
	t.partitions = append(t.partitions, p)
	t.scheduleTouch(p)
	t.changed.add(p)
	return p
}

func (t *Topic) scheduleTouch(p *Partition) {
	if t.config.TouchEvery > 0 {
		t.touches.add(p, p.touched.Add(t.config.TouchEvery))
	}
}

// touchIfIdle is for a partition whose timer has fired.
func (t *Topic) touchIfIdle(now time.Time, p *Partition) {
	switch {
	case p.phase != Owned:
	case now.Sub(p.touched) < t.config.TouchEvery:
		t.scheduleTouch(p)
	default:
		p.touchDue = true
		t.changed.add(p)
	}
}

// Revoke starts nothing more in p. Next drops it once what is running has been
// committed. At the deadline, running calls are given up and what has finished
// gets one last commit.
func (t *Topic) Revoke(p *Partition, deadline time.Time) {
	if p.phase == Owned || p.phase == Draining && deadline.Before(p.deadline) {
		p.phase, p.deadline = Draining, deadline
		t.deadlines.add(p, deadline)
		t.deadlines.add(p, deadline.Add(LastCommit))
		t.changed.add(p)
	}
}

func (p *Partition) isDrained(now time.Time) bool {
	committed := p.plan == nil && !p.needsCommit()
	return committed && (p.calls == 0 || !now.Before(p.deadline)) || !now.Before(p.deadline.Add(LastCommit))
}

// Lose drops p at once.
func (t *Topic) Lose(p *Partition) { t.drop(p, false) }

// Drop is the end of a tenure.
type Drop struct {
	Partition *Partition
	// Fenced says that the store holds another token.
	Fenced bool
}

func (t *Topic) drop(p *Partition, fenced bool) {
	if p.phase == Dropped {
		return
	}
	p.phase = Dropped
	t.partitions = slices.DeleteFunc(t.partitions, func(q *Partition) bool { return q == p })
	for _, l := range t.lanes(p) {
		if l.partition != p {
			continue
		}
		if l.history != nil {
			t.breaker.Forget(l.history)
		}
		// A handler that never returns must not keep its key's backlog alive.
		l.one[0] = l.first()
		l.records = l.one[:]
	}
	t.strand(p)
	t.waiting.due.removeIf(func(l *lane) bool { return l.partition == p })
	t.ready -= p.ready.len()
	t.finished -= p.finished.len()
	t.pending -= p.pending
	t.window.remove(p)
	p.lanes, p.ready, p.finished = nil, readyLanes{}, fifo[*lane]{}
	t.dropped = append(t.dropped, Drop{Partition: p, Fenced: fenced})
}

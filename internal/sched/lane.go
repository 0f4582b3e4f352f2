package sched

import (
	"time"

	"github.com/pawl/pawl/internal/exec"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/record"
)

// State is where the first record of a lane stands. The others wait behind it,
// or follow it into the same batch. Each state has one home, where the lane is
// listed exactly while it is in that state:
//
//	Ready     its partition's ready queue   step is Handle
//	Calling   the topic's calls             step is Handle
//	Finished  its partition's finished      step is Save or DeadLetter
//	InBatch   an open plan
//	Waiting   the topic's timers
//	Stuck     the topic's strays
//
// A lane that has no record left does not exist.
type State uint8

// The states of a lane.
const (
	// Ready lanes may start their handler.
	Ready State = iota
	// Calling lanes are in an outside call.
	Calling
	// Finished lanes need only a commit.
	Finished
	// InBatch lanes are in an open transaction.
	InBatch
	// Waiting lanes have failed, and wait for their next turn.
	Waiting
	// Stuck lanes wait for a handler that ignores its cancelled context.
	Stuck
)

// Step is what a record needs next.
type Step uint8

// The steps.
const (
	// Handle runs the record's handler.
	Handle Step = iota
	// Save commits the writes of a call that has succeeded.
	Save
	// DeadLetter writes the record's dead letter.
	DeadLetter
)

// company says with whom a record may share its next transaction.
type company uint8

const (
	anyone company = iota
	// alone records have cost their neighbours time.
	alone
	// blocked records are alone, and have waited long for a lock.
	blocked
)

// lane is the undone records of one key, in order. A record without a key has a
// lane to itself.
type lane struct {
	partition *Partition
	key       record.Lane
	records   []entry
	// Most lanes never hold a second record.
	one [1]entry

	turn
}

// turn is what a lane knows of its first record.
type turn struct {
	state   State
	step    Step
	company company
	// slot is the lane's index among the calls.
	slot int32
	// call is set while the step is Save.
	call *exec.Call
	// history is nil until the record has failed.
	history *policy.History
	tried   time.Time
	period  policy.Period
	// reserved is the room that the record has been promised in a stamp.
	reserved int
}

// entry is a record in a lane.
type entry struct {
	*record.Record
	// from is the first of the undelivered offsets just before the record. They
	// become done with it, so that gaps never fragment progress.
	from int64
}

// span is empty for a record that is not from the log.
func (e entry) span() progress.Range {
	if e.ID.Source != record.Log {
		return progress.Range{}
	}
	return progress.Range{From: e.from, To: e.ID.Number + 1}
}

// rank orders records by offset, after those from the store.
func (e entry) rank() int64 { return e.span().To }

func (l *lane) first() entry { return l.records[0] }
func (l *lane) rank() int64  { return l.first().rank() }

func (l *lane) attempts() int {
	if l.history == nil {
		return 0
	}
	return l.history.Attempts
}

func (l *lane) failure() *policy.Failure {
	if l.history == nil {
		return nil
	}
	return l.history.Failure
}

// ownHistory returns the first record's history, which it begins if need be.
func (l *lane) ownHistory() *policy.History {
	if l.history == nil {
		l.history = &policy.History{}
	}
	return l.history
}

// maxSpareLanes is about what the open batches of a topic give back at once.
const maxSpareLanes = 4096

// admit puts a record at the end of its lane.
func (t *Topic) admit(p *Partition, e entry) {
	p.pending++
	t.pending++
	t.window.add(p, e.Size)
	t.changed.add(p)
	if l := p.lanes[e.Lane]; l != nil {
		l.records = append(l.records, e)
		return
	}
	var l *lane
	if last := len(t.spareLanes) - 1; last >= 0 {
		l, t.spareLanes = t.spareLanes[last], t.spareLanes[:last]
	} else {
		l = &lane{}
	}
	l.partition, l.key, l.one[0] = p, e.Lane, e
	l.records = l.one[:]
	if l.key != record.Unordered {
		p.lanes[l.key] = l
	}
	t.resume(l)
}

// retire forgets the first record, which is done, and reports whether there is a next.
func (t *Topic) retire(l *lane) bool {
	p, done := l.partition, l.first()
	if len(p.skips) > 0 {
		delete(p.skips, done.ID)
	}
	if l.history != nil {
		t.breaker.Done(l.history)
	}
	p.pending--
	t.pending--
	t.window.add(p, -done.Size)
	p.stamp.release(l)
	l.records[0], l.one[0], l.records, l.turn = entry{}, entry{}, l.records[1:], turn{}
	if len(l.records) > 0 {
		return true
	}
	if l.key != record.Unordered {
		delete(p.lanes, l.key)
	}
	*l = lane{}
	if len(t.spareLanes) < maxSpareLanes {
		t.spareLanes = append(t.spareLanes, l)
	}
	return false
}

// resume puts a lane that has no home where its first record's step leads.
func (t *Topic) resume(l *lane) {
	p := l.partition
	t.changed.add(p)
	if stray := t.strayOf(p, l.first().ID); stray != nil {
		l.state, stray.waiter = Stuck, l
		return
	}
	if cause := p.skips[l.first().ID]; cause != nil && l.step == Handle {
		l.ownHistory().Failure, l.step = &policy.Failure{Kind: policy.Permanent, Err: cause}, DeadLetter
	}
	if l.step == Handle {
		l.state = Ready
		p.ready.add(l)
		t.ready++
	} else {
		l.state = Finished
		p.finished.push(l)
		t.finished++
	}
}

// wait makes a lane that has no home resume at due.
func (t *Topic) wait(l *lane, due time.Time) {
	if l.step == Handle && l.partition.skips[l.first().ID] != nil {
		t.resume(l)
		return
	}
	l.state = Waiting
	t.waiting.add(l, due)
}

// start is for a lane that has left the ready queue to run its handler.
func (t *Topic) start(now time.Time, l *lane, state State) {
	t.ready--
	l.state, l.tried, l.period = state, now, policy.Period{Began: t.moment}
	t.limit.take(now)
}

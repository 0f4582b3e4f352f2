// Package core schedules the records of one topic: order per key, batches,
// retries, the breaker and the memory bound. It is a state machine with no
// I/O, goroutine or clock. The caller reports events through methods, then
// calls Next and carries out the actions that it returns.
package core

import (
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/pawl/pawl/internal/progress"
)

// Config holds a topic's limits. It has no defaults of its own.
type Config struct {
	// Workers is how many calls run at once. It is 0 for a topic whose
	// handler runs inside the batch.
	Workers int
	// CallTime is the time limit that the caller puts on a call.
	CallTime time.Duration
	// Transactions is how many batches are open at once. NativeTransactions, if
	// it is more, applies while handlers pay a round trip for each statement.
	Transactions, NativeTransactions int
	BatchRecords                     int
	BufferBytes                      int
	// Overshoot is how much one poll can add to a full partition. The topic may
	// exceed BufferBytes by that or by BufferBytes, whichever is more, so that
	// one full partition does not stop the fetching of the others.
	Overshoot int
	// StampBytes limits the encoded done ranges; 0 is no limit.
	StampBytes int
	// Rate is attempts a second; 0 is no limit.
	Rate  float64
	Retry Retry
	// BreakAfter is the run of failed records that opens the breaker; 0 turns
	// the breaker off.
	BreakAfter int
	// TouchEvery is how often an idle partition proves that it still holds
	// the token; 0 is never.
	TouchEvery time.Duration
	// Seed decides the jitter.
	Seed uint64
}

// Topic is the state machine. It is not safe for concurrent use.
type Topic[P any] struct {
	config Config
	random *rand.Rand
	limit  *rate.Limiter

	partitions []*Partition[P]
	// The cursors rotate over the partitions, so that each gets its turn.
	callCursor, batchCursor int
	// waiting is ranked by the time since origin at which a record is due.
	waiting queue[P]
	origin  time.Time
	// calls holds the running calls, each at its slot.
	calls []*Record[P]
	// active holds the stuck records and the running records of dropped
	// partitions, so that no second copy starts beside one.
	active map[position]*Record[P]
	// twins holds the second copies.
	twins map[position]*Record[P]

	batches []*Batch[P]

	ready, finished, bytes int

	// fed says that a record has come since pollAt was set.
	fed    bool
	pollAt time.Time

	paused  bool
	breaker breaker[P]
	pace    pace
	dropped []Drop[P]
}

// position has no padding, so a map hashes it in one step.
type position struct{ partition, offset int64 }

func (r *Record[P]) position() position { return position{int64(r.owner.ID), r.Offset} }

// New returns a topic with no partitions.
func New[P any](config Config) *Topic[P] {
	t := &Topic[P]{
		config: config,
		random: rand.New(rand.NewPCG(config.Seed, 0)),
		active: map[position]*Record[P]{},
		twins:  map[position]*Record[P]{},
		pace:   pace{records: min(firstBatchRecords, config.BatchRecords)},
	}
	if config.Rate > 0 {
		// A twentieth of a second's worth absorbs the lateness of timers.
		t.limit = rate.NewLimiter(rate.Limit(config.Rate), max(1, int(config.Rate/20)))
	}
	return t
}

// Assign begins a tenure at start. stored says that the store holds exactly
// that; otherwise the first batch writes it.
func (t *Topic[P]) Assign(now time.Time, id int32, token int64, start progress.Progress, stored bool) *Partition[P] {
	p := &Partition[P]{
		ID: id, token: token, base: start, durable: start, stored: stored, touched: now,
		covered: start.Watermark, fetched: start.Watermark,
		tails: map[string]*Record[P]{}, skips: map[int64]error{},
		rangeBytes: len(start.EncodeRanges()),
	}
	t.partitions = append(t.partitions, p)
	return p
}

// Arrive takes a fetched record. Records arrive in offset order; one that is
// done, or has arrived before, is ignored.
func (t *Topic[P]) Arrive(p *Partition[P], r *Record[P]) {
	if p.dropped || p.draining || r.Offset < p.fetched {
		return
	}
	if p.base.Has(r.Offset) {
		t.Pass(p, r.Offset, r.Epoch)
		return
	}
	r.span = progress.Range{From: p.covered, To: r.Offset + 1}
	p.covered, p.fetched, p.fetchedEpoch = r.span.To, r.span.To, r.Epoch
	t.admit(p, r)
}

// Pass reports that offset was fetched and holds nothing for a handler.
func (t *Topic[P]) Pass(p *Partition[P], offset int64, epoch int32) {
	if p.dropped || p.draining || offset < p.fetched {
		return
	}
	p.fetched, p.fetchedEpoch = offset+1, epoch
}

// Inject takes a record from outside the log, such as a replayed dead letter.
// It queues behind its key, and leaves progress as it is. Its Offset must be
// negative and unique in the partition.
func (t *Topic[P]) Inject(p *Partition[P], r *Record[P]) {
	if !p.dropped && !p.draining {
		t.admit(p, r)
	}
}

func (t *Topic[P]) admit(p *Partition[P], r *Record[P]) {
	r.owner, t.fed = p, true
	p.pending++
	p.bytes += r.Size
	t.bytes += r.Size
	if p.link(r) {
		t.makeReady(r)
	}
}

// makeReady is for the first undone record of a key.
func (t *Topic[P]) makeReady(r *Record[P]) {
	if len(t.active) > 0 && t.active[r.position()] != nil {
		r.state, t.twins[r.position()] = Stuck, r
		return
	}
	if cause := r.owner.skips[r.Offset]; cause != nil {
		r.failure, r.dead = &Failure{Kind: Permanent, Err: cause}, true
		t.makeFinished(r)
		return
	}
	r.state = Ready
	r.owner.ready.add(r, r.Offset)
	t.ready++
}

func (t *Topic[P]) takeReady(p *Partition[P], i int) *Record[P] {
	t.ready--
	return p.ready.take(i)
}

func (t *Topic[P]) makeFinished(r *Record[P]) {
	r.state = Finished
	r.owner.finished = append(r.owner.finished, r)
	t.finished++
}

func (t *Topic[P]) makeDone(r *Record[P]) {
	p := r.owner
	r.state = Done
	delete(p.skips, r.Offset)
	p.pending--
	p.bytes -= r.Size
	p.release(r)
	t.bytes -= r.Size
	if next := p.unlink(r); next != nil && next.state == Queued {
		t.makeReady(next)
	}
}

// deactivate notes that r's handler has returned, and lets its twin start.
func (t *Topic[P]) deactivate(r *Record[P]) {
	at := r.position()
	if t.active[at] != r {
		return
	}
	delete(t.active, at)
	if twin := t.twins[at]; twin != nil {
		delete(t.twins, at)
		t.makeReady(twin)
	}
}

// Revoke starts nothing more in p. Next drops it once what is running has been
// committed. At the deadline, running calls are given up and what has finished
// gets one last commit.
func (t *Topic[P]) Revoke(p *Partition[P], deadline time.Time) {
	if !p.draining || deadline.Before(p.deadline) {
		p.draining, p.deadline = true, deadline
	}
}

// Lose drops p at once.
func (t *Topic[P]) Lose(p *Partition[P]) { t.drop(p, false) }

func (t *Topic[P]) drop(p *Partition[P], fenced bool) {
	if p.dropped {
		return
	}
	p.dropped = true
	t.partitions = slices.DeleteFunc(t.partitions, func(q *Partition[P]) bool { return q == p })
	t.waiting.removeIf(func(r *Record[P]) bool { return r.owner == p })
	t.breaker.forget(p)
	for at, twin := range t.twins {
		if twin.owner == p {
			delete(t.twins, at)
		}
	}
	for _, r := range t.calls {
		if r.owner == p {
			t.active[r.position()] = r
		}
	}
	for _, b := range t.batches {
		for i := range b.Items {
			if r := b.Items[i].Record; r.owner == p && r.state == Running {
				t.active[r.position()] = r
			}
		}
	}
	// A handler that never returns must not keep its key's backlog alive.
	for _, tail := range p.tails {
		for r := tail; r != nil; {
			previous := r.previous
			r.previous, r.next = nil, nil
			r = previous
		}
	}
	t.ready -= p.ready.Len()
	t.finished -= len(p.finished)
	t.bytes -= p.bytes
	p.tails, p.finished = nil, nil
	p.ready.clear()
	t.dropped = append(t.dropped, Drop[P]{Partition: p, Fenced: fenced})
}

// SetPaused stops or resumes the starting of handlers. What runs still commits.
func (t *Topic[P]) SetPaused(paused bool) { t.paused = paused }

// Skip dead-letters the record at offset for the given cause instead of trying
// it again. If its handler is running, that attempt may still succeed. It takes
// no room in a stamp, so it is only for a topic with a store.
func (t *Topic[P]) Skip(p *Partition[P], offset int64, cause error) {
	if p.dropped || p.skips[offset] != nil {
		return
	}
	p.skips[offset] = cause
	match := func(r *Record[P]) bool { return r.owner == p && r.Offset == offset && !r.called && !r.dead }
	ready := p.ready.removeIf(match)
	t.ready -= len(ready)
	for _, r := range append(ready, t.waiting.removeIf(match)...) {
		t.makeReady(r)
	}
}

// Partitions returns the current tenures. The caller must not keep the slice.
func (t *Topic[P]) Partitions() []*Partition[P] { return t.partitions }

// Paused reports whether SetPaused has stopped the topic.
func (t *Topic[P]) Paused() bool { return t.paused }

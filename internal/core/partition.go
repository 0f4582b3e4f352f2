package core

import (
	"time"

	"github.com/pawl/pawl/internal/progress"
)

// Partition is one tenure of a partition: from a takeover until it is dropped.
// A partition that comes back is a new tenure, which late results of the old
// one cannot touch.
type Partition[P any] struct {
	ID int32

	token int64
	// durable is what the store holds; base is that, with what the takeover
	// decided and the offsets at the log's end that were never delivered.
	durable, base progress.Progress
	stored        bool
	rangeBytes    int
	reserved      int
	touched       time.Time

	// covered is where the last record's span ends; fetched is where the next
	// record may begin.
	covered, fetched int64
	fetchedEpoch     int32

	tails    map[string]*Record[P]
	skips    map[int64]error
	ready    queue[P]
	finished []*Record[P]
	pending  int
	bytes    int
	calls    int

	inBatch  bool
	full     bool
	draining bool
	deadline time.Time
	expired  bool
	dropped  bool
}

// Progress returns what the store holds, and false if it holds nothing yet.
func (p *Partition[P]) Progress() (progress.Progress, bool) { return p.durable, p.stored }

// Buffered returns the records that have arrived and are not done, and their size.
func (p *Partition[P]) Buffered() (records, bytes int) { return p.pending, p.bytes }

// Full reports whether fetching is paused for lack of room.
func (p *Partition[P]) Full() bool { return p.full }

// Draining reports whether the partition is being given up.
func (p *Partition[P]) Draining() bool { return p.draining }

// Dropped reports whether the tenure is over.
func (p *Partition[P]) Dropped() bool { return p.dropped }

// link puts r behind the last undone record of its key, and reports whether
// there was none.
func (p *Partition[P]) link(r *Record[P]) (first bool) {
	if !r.Keyed {
		return true
	}
	if tail := p.tails[r.Key]; tail != nil {
		tail.next, r.previous = r, tail
	}
	p.tails[r.Key] = r
	return r.previous == nil
}

// unlink takes r, which is the first of its key, out, and returns the next.
func (p *Partition[P]) unlink(r *Record[P]) *Record[P] {
	next := r.next
	if next != nil {
		next.previous, r.next = nil, nil
	} else if r.Keyed {
		delete(p.tails, r.Key)
	}
	return next
}

// passTrailingGap moves over offsets that no record will ever cover, such as a
// transaction marker at the end of the log.
func (p *Partition[P]) passTrailingGap() {
	if p.pending == 0 && p.fetched > p.base.Watermark {
		p.base = p.base.With(p.fetchedEpoch, progress.Range{To: p.fetched})
	}
}

func (p *Partition[P]) unwritten() bool { return !p.stored || !p.base.Equal(p.durable) }

// growth is the room that r still needs in a stamp. The record at the watermark
// only shrinks the stamp, so it can always start, and work cannot stall.
func (p *Partition[P]) growth(r *Record[P], limit int) int {
	if limit == 0 || r.reserved > 0 || r.span.From <= p.base.Watermark {
		return 0
	}
	return p.base.Growth(r.span)
}

// fits reports whether a stamp of limit bytes could say that r is done.
func (p *Partition[P]) fits(r *Record[P], limit int) bool {
	growth := p.growth(r, limit)
	return growth == 0 || p.rangeBytes+p.reserved+growth <= limit
}

func (p *Partition[P]) reserve(r *Record[P], limit int) {
	growth := p.growth(r, limit)
	r.reserved += growth
	p.reserved += growth
}

func (p *Partition[P]) release(r *Record[P]) {
	p.reserved -= r.reserved
	r.reserved = 0
}

// isFull has two thresholds, which keep a partition from flapping. The lower
// one is waived when nothing is left to do but what slow keys hold, since that
// may never shrink.
func (p *Partition[P]) isFull(share int) bool {
	hasWork := p.ready.Len() > 0 || len(p.finished) > 0 || p.inBatch
	return p.bytes > share || p.full && hasWork && p.bytes > share/2
}

package sched

import "time"

const (
	// callsAhead is how many records are kept ready for each worker. With fewer,
	// the heap is so small beside the workers' stacks that the collector scans
	// those far more often.
	callsAhead = 16
	// A topic with plenty to do still polls this often, until its busy partitions
	// are full and paused. A quiet partition's record, or the one that closes the
	// breaker, would otherwise wait for all of their backlog.
	pollEvery = 200 * time.Millisecond
)

// window decides how far fetching may run ahead of the work.
type window struct {
	limit, overshoot int
	// shares is how many partitions the limit was last divided among.
	shares int
	bytes  int
	// work is the sum of the partitions' own.
	work work

	// fed says that a record has come since pollAt was set.
	fed    bool
	pollAt time.Time
}

// windowShare is a partition's part of the window.
type windowShare struct {
	bytes int
	full  bool
	work  work
}

// work is what there is to do in partitions that are not draining.
type work struct {
	// startable counts ready lanes, and free those that no open batch holds up.
	startable, free int
	// idle counts the partitions that are in no batch.
	idle int
}

func (w *window) add(p *Partition, bytes int) {
	w.bytes += bytes
	p.window.bytes += bytes
	w.fed = w.fed || bytes > 0
}

func (w *window) remove(p *Partition) {
	w.bytes -= p.window.bytes
	w.count(p, work{})
}

func (w *window) count(p *Partition, now work) {
	before := p.window.work
	w.work.startable += now.startable - before.startable
	w.work.free += now.free - before.free
	w.work.idle += now.idle - before.idle
	p.window.work = now
}

// divide marks every partition as changed if its share has.
func (w *window) divide(partitions []*Partition, changed *turns) {
	if w.shares != len(partitions) {
		w.shares = len(partitions)
		for _, p := range partitions {
			changed.add(p)
		}
	}
}

func (w *window) share() int { return w.limit / max(1, w.shares) }

// review takes note of a partition that has changed.
func (w *window) review(p *Partition, actions *Actions) {
	if p.phase != Owned {
		w.count(p, work{})
		return
	}
	var now work
	if p.canStart() {
		now.startable = p.ready.len()
	}
	if p.plan == nil {
		now.free, now.idle = p.ready.len(), 1
	}
	w.count(p, now)

	// Two thresholds keep a partition from flapping. The lower one is waived when
	// nothing is left to do but what slow keys hold, since that may never shrink.
	own, hasWork := &p.window, p.ready.len() > 0 || p.finished.len() > 0 || p.plan != nil
	if full := own.bytes > w.share() || own.full && hasWork && own.bytes > w.share()/2; full != own.full {
		own.full = full
		actions.Fetching = append(actions.Fetching, p)
	}
}

// decide says whether to fetch at all.
func (w *window) decide(now time.Time, runsLow bool, actions *Actions) {
	if w.fed {
		w.fed, w.pollAt = false, now.Add(pollEvery)
	}
	switch {
	case w.bytes >= w.limit+max(w.limit, w.overshoot):
		// A backstop for what arrives between a partition filling and its pause
		// taking effect.
	case runsLow || !now.Before(w.pollAt):
		actions.WantFetch = true
	default:
		actions.wakeAt(w.pollAt)
	}
}

// runsLow reports whether the work at hand is about to run out. Fetching only
// then keeps a healthy backlog in Kafka, where it costs nothing.
func (t *Topic) runsLow() bool {
	work, batch := t.window.work, t.config.BatchRecords
	if t.config.Mode == Calls || work.idle == 0 {
		return work.startable < callsAhead*t.config.Workers+batch
	}
	// The fetches may bring only more for the busy partitions.
	return work.free < batch && work.startable < 2*batch*t.transactions()
}

// PollBytes returns how much the next poll may take. A partition is paused only
// between polls, so they shrink as the buffer fills: otherwise a few blocked
// partitions would overshoot their shares and take the others' room.
func (t *Topic) PollBytes() int {
	return max(t.window.limit/2-t.window.bytes, t.window.limit/max(1, len(t.partitions))/4)
}

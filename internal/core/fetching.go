package core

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

// reviewBuffers says what to fetch.
func (t *Topic[P]) reviewBuffers(now time.Time, actions *Actions[P]) {
	share := t.config.BufferBytes / max(1, len(t.partitions))
	for _, p := range t.partitions {
		if !p.draining && p.isFull(share) != p.full {
			p.full = !p.full
			actions.Fetching = append(actions.Fetching, p)
		}
	}
	if t.fed {
		t.fed, t.pollAt = false, now.Add(pollEvery)
	}
	switch {
	case t.bytes >= t.config.BufferBytes+max(t.config.BufferBytes, t.config.Overshoot):
		// A backstop for what arrives between a partition filling and its pause
		// taking effect.
	case !now.Before(t.pollAt) || t.runsLow():
		actions.Hungry = true
	default:
		actions.wakeAt(t.pollAt)
	}
}

// runsLow reports whether the work at hand is about to run out. Fetching only
// then keeps a healthy backlog in Kafka, where it costs nothing.
func (t *Topic[P]) runsLow() bool {
	// free is the part of ready that no open batch holds up.
	ready, free, allInBatch := 0, 0, true
	for _, p := range t.partitions {
		if p.draining {
			continue
		}
		if t.canStart(p) {
			ready += p.ready.Len()
		}
		if !p.inBatch {
			free, allInBatch = free+p.ready.Len(), false
		}
	}
	batch := t.config.BatchRecords
	if t.config.Workers > 0 || allInBatch {
		return ready < callsAhead*t.config.Workers+batch
	}
	// The fetches may bring only more for the busy partitions.
	return free < batch && ready < 2*batch*t.transactions()
}

package core

// callsAhead is how many records are kept ready for each worker. With fewer, the
// heap is so small beside the workers' stacks that the collector scans those far
// more often.
const callsAhead = 16

// reviewBuffers says what to fetch.
func (t *Topic[P]) reviewBuffers(actions *Actions[P]) {
	share := t.config.BufferBytes / max(1, len(t.partitions))
	for _, p := range t.partitions {
		if !p.draining && p.isFull(share) != p.full {
			p.full = !p.full
			actions.Fetching = append(actions.Fetching, p)
		}
	}
	// The byte limit is a backstop for what arrives between a partition filling
	// and its pause taking effect. The record that closes an open breaker may lie
	// behind any number of bad ones.
	limit := t.config.BufferBytes + max(t.config.BufferBytes, t.config.Overshoot)
	actions.Hungry = t.bytes < limit && (t.breaker.open || t.runsLow())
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
		// Records that wait for room in a stamp are no work for now.
		if r := p.ready.first(); r != nil && p.fits(r, t.config.StampBytes) {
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

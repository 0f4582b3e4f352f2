package commit

import "math"

const (
	// A transaction runs ahead of up to maxAhead records. Below minAhead that would
	// save no round trip.
	firstAhead, minAhead, maxAhead = 32, 3, 512
	// Each record that is accepted widens the look-ahead, and a wrong guess halves it.
	aheadGain, inOrderGain = 0.1, 0.01

	// PostgreSQL slows down for everyone once a transaction has over 64
	// subtransactions. Some are kept for suspects.
	maxSlots, spacedSlots = 60, 40
	minSpacing            = 8
	// savepointCost is what a savepoint costs, in records.
	savepointCost = 1.5
	// A failure is remembered over a few times this many records.
	failureMemory = 20_000
	rareFailures  = 0.05

	// habitBatches is for how many batches a need of the handler's is remembered.
	habitBatches = 100
)

// habits is what a topic's handler has lately done.
type habits struct {
	// ahead is 0 until a batch has ended.
	ahead    float64
	deciding bool
	// failures and records are sums that fade.
	failures, records float64
	// These count down the batches.
	singles, native int
}

// approach is how one batch goes about its work. Any approach gives the right
// result; one that suits the handler gives it sooner.
type approach struct {
	// ahead is how many units may wait for their results at once.
	ahead float64
	// deciding says that continuations queue statements, so that the next record of
	// a key would probably get other results than it had ahead.
	deciding bool
	inOrder  bool
	// native is above 0 if the handler has lately asked for the native transaction.
	native int
	// spacing is the number of records between savepoints, or 0 for none.
	spacing int
	// singles says that an ApplyBatch gets one record at a time, and keepSingles that
	// the next batches should start out that way.
	singles, keepSingles bool
}

func (a *approach) window() int {
	if a.inOrder || a.ahead < minAhead {
		return 1
	}
	return int(a.ahead)
}

func (a *approach) accepted(ahead bool) {
	gain := inOrderGain
	if ahead {
		gain = aheadGain
	}
	a.ahead = min(a.ahead+gain, maxAhead)
}

func (a *approach) guessedWrong(window int) { a.ahead = max(1, min(a.ahead, float64(window))/2) }

func (s *SQL) approach(items int) approach {
	s.mu.Lock()
	defer s.mu.Unlock()
	h := &s.habits
	a := approach{ahead: h.ahead, deciding: h.deciding, native: h.native, inOrder: !s.Runner.Store.Pipelined(), singles: h.singles > 0}
	if a.ahead == 0 {
		a.ahead = firstAhead
	}
	if h.failures > rareFailures {
		// A failure repeats half the records between two savepoints, so this
		// spacing makes the two costs equal.
		a.spacing = max(int(math.Sqrt(2*savepointCost*h.records/h.failures)), minSpacing, items/spacedSlots)
	}
	return a
}

func (s *SQL) learn(b *batch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if b.end == 0 {
		return
	}
	h, fade := &s.habits, math.Exp(-float64(b.end)/failureMemory)
	h.ahead, h.deciding = b.ahead, b.deciding
	h.failures, h.records = h.failures*fade+float64(b.failures), h.records*fade+float64(b.end)
	h.singles, h.native = max(0, h.singles-1), max(0, b.native-1)
	if b.keepSingles {
		h.singles = habitBatches
	}
}

package sched

import "time"

const (
	firstBatchRecords = 64
	// For calmAfter since a lock conflict, a full batch makes the next one only
	// contendedGrowth times as large. One batch in about 25 then meets a conflict.
	calmAfter       = time.Second
	contendedGrowth = 1.03

	onePerKeyTime = 5 * time.Second

	minLockWait = 5 * time.Millisecond
	maxLockWait = 100 * time.Millisecond
)

// sizer adapts batches to how the store is doing.
type sizer struct {
	size, limit float64
	// overhead is about what a batch takes however small it is. Shrinking
	// batches for that would leave a distant store with one record in each.
	overhead time.Duration
	// usual is about how long a batch without a conflict takes.
	usual  time.Duration
	calmAt time.Time

	roundTrips bool
	// Until then a plan takes nothing more from a partition once a key repeats.
	onePerKeyUntil time.Time
}

func newSizer(limit int) sizer {
	return sizer{size: float64(min(firstBatchRecords, limit)), limit: float64(limit), usual: 4 * minLockWait}
}

func (s *sizer) records() int { return int(s.size) }

// lockWait is about what another batch needs to finish. A longer wait is probably
// a deadlock, in which others queue up behind the waiter.
func (s *sizer) lockWait() time.Duration { return min(max(s.usual, minLockWait), maxLockWait) }

// learn takes the result of a plan that has committed.
func (s *sizer) learn(now time.Time, plan *Plan, result Result) {
	if plan.solo {
		return
	}
	done := 0.0
	for _, outcome := range result.Outcomes {
		if outcome.Fate != PutOff {
			done++
		}
	}
	took := now.Sub(plan.started)
	if len(plan.Items) <= 1 || took < s.overhead {
		s.overhead = took
	}
	if len(plan.Items) == 0 {
		return
	}
	s.roundTrips = result.RoundTrips
	if result.OnePerKey {
		s.onePerKeyUntil = now.Add(onePerKeyTime)
	}
	if !result.Contended {
		s.usual += (took - s.usual) / 8
	}
	// fitting is how many records would take half of BatchTime. A batch that runs
	// past all of it has decoded and claimed its last records in vain.
	fitting := done * float64(BatchTime/2) / float64(max(took-s.overhead, 1))
	switch {
	case result.Contended:
		s.size, s.calmAt = min(s.size, float64(len(plan.Items)))/2, now.Add(calmAfter)
	case took-s.overhead > BatchTime && done > 0:
		// One hiccup of the store must not undo all the growth.
		s.size = min(s.size, max(s.size/10, fitting))
	case result.CutShort && !result.OnePerKey:
		s.size = (s.size + 2*done) / 3
	case plan.full && now.Before(s.calmAt):
		s.size *= contendedGrowth
	case plan.full:
		s.size = max(s.size, min(2*s.size, fitting))
	}
	s.size = max(1, min(s.size, s.limit))
}

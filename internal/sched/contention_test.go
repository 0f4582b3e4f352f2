package sched_test

import (
	"slices"
	"testing"
	"time"

	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/sched"
)

var (
	contended = sched.Result{Committed: true, Contended: true, CutShort: true}
	lostALock = sched.Outcome{Fate: sched.Failed, Failure: fail(policy.Contended), Costly: true}
)

func (s *script) wantBatch(records int) {
	s.Helper()
	s.want(len(s.batches[0].Items) == records, "the batch has %d records, want %d", len(s.batches[0].Items), records)
}

func TestConflictsShrinkBatchesToOneRecordAndLeaveThemConcurrent(t *testing.T) {
	s := newScript(t, sched.Config{Transactions: sched.Transactions{Usual: 2}})
	s.arrive(s.p, keys("k", 1000)...)
	for _, want := range []int{64, 32, 16, 8, 4, 2, 1, 1} {
		s.wantBatch(want)
		s.end(contended)
	}
	s.arrive(s.assign(1), "a")
	s.want(len(s.batches) == 2, "%d batches are open", len(s.batches))
}

func TestBatchesGrowSlowlyUntilTheConflictsAreOver(t *testing.T) {
	s := newScript(t, sched.Config{})
	s.arrive(s.p, keys("k", 150)...)
	s.end(contended)
	for range 3 {
		s.commit(succeed)
	}
	s.wantBatch(34)
	s.run(time.Second, succeed)
	s.arrive(s.p, keys("k", 1000)...)
	s.commit(succeed)
	s.want(len(s.batches[0].Items) >= 68, "a second later, a batch has %d records", len(s.batches[0].Items))
}

func TestRecordsBehindALongLockGetAQuarterOfTheTime(t *testing.T) {
	s := newScript(t, sched.Config{})
	held := s.arrive(s.p, keys("held", 8)...)
	var blocked time.Duration
	start := s.now
	for s.now.Sub(start) < 100*time.Second {
		switch {
		case len(s.batches) == 0:
			s.wake()
		case slices.Contains(held, s.batches[0].Items[0].Record):
			s.now, blocked = s.now.Add(time.Second), blocked+time.Second
			s.end(contended, lostALock)
		default:
			s.commit(succeed)
		}
	}
	// Each of the eight takes a second to be found.
	s.want(blocked >= 25*time.Second && blocked <= 33*time.Second, "the partition was blocked for %s of 100", blocked)
	s.run(4*time.Second, succeed)
	s.wantProgress(8)
}

func TestARecordThatMustGoAloneGetsItsTurnAmongBusyPartitions(t *testing.T) {
	s := newScript(t, sched.Config{})
	others := []*partition{s.assign(1), s.assign(2)}
	s.arrive(s.p, "apart")
	s.end(contended, lostALock)
	s.now = s.now.Add(time.Second)
	for i := 0; i < 6; i++ {
		for _, p := range others {
			s.Arrive(p, newRecord(int64(i), ""))
		}
		s.next()
		s.commit(succeed)
	}
	s.wantProgress(1)
}

func TestOnePerKeyEndsAPartitionsShareAtTheFirstRepeat(t *testing.T) {
	s := newScript(t, sched.Config{})
	s.arrive(s.p, "a", "a", "b", "c", "b", "d")
	s.end(sched.Result{Committed: true, CutShort: true, OnePerKey: true}, succeeded)
	s.wantBatch(3)
	s.run(0, succeed)
	s.wantOffsets("saved", s.saved, 1, 2, 3, 4, 5)
}

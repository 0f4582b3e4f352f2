package core_test

import (
	"testing"
	"time"

	"github.com/pawl/pawl/internal/core"
	"github.com/pawl/pawl/internal/progress"
)

func TestARevokeCommitsWhatRunsAndStartsNothing(t *testing.T) {
	inBothModes(t, core.Config{}, func(s *script) {
		s.arrive(s.p, "a")
		s.arrive(s.p, "a")
		s.Revoke(s.p, s.now.Add(time.Minute))
		s.next()
		s.want(!s.p.Dropped(), "dropped while a handler runs")
		s.run(0, succeed)
		s.wantProgress(1)
		s.want(len(s.drops) == 1 && !s.drops[0].Fenced, "the drops are %v", s.drops)
	})
}

func TestARevokeGivesUpOnCallsAtItsDeadlineAndOnCommitsSoonAfter(t *testing.T) {
	for _, committing := range []bool{false, true} {
		s := newScript(t, core.Config{Workers: 8})
		records := s.arrive(s.p, "a", "b")
		s.Revoke(s.p, s.now.Add(time.Minute))
		s.Revoke(s.p, s.now.Add(time.Hour))
		if s.next(); committing {
			s.returns(records[1], nil)
		}
		s.want(s.wake() == time.Minute, "no wake at the deadline")
		if committing {
			s.want(!s.p.Dropped() && s.wake() == core.LastCommit, "no time for the last commit")
		}
		s.want(s.p.Dropped(), "not dropped")
	}
}

func TestADrainingPartitionsBacklogDoesNotStopFetching(t *testing.T) {
	s := newScript(t, core.Config{Workers: 2, BatchRecords: 2})
	s.assign(1)
	s.arrive(s.p, keys("k", 50)...)
	s.want(!s.last.Hungry, "hungry with plenty to do")
	s.Revoke(s.p, s.now.Add(time.Minute))
	s.next()
	s.want(s.last.Hungry, "the other partition gets no records")
}

func TestAFenceDropsOnlyItsPartition(t *testing.T) {
	s := newScript(t, core.Config{})
	other := s.assign(1)
	s.Arrive(other, &record{})
	s.arrive(s.p, "a")
	s.end(core.Result{Fenced: []int32{1}}, core.Succeeded, core.Succeeded)
	s.want(len(s.drops) == 1 && s.drops[0].Partition == other && s.drops[0].Fenced, "the drops are %v", s.drops)
	s.wantProgress(0)
	s.run(0, succeed)
	s.wantCounts(1, 0)
}

func TestATakeoversDecisionIsWrittenAndAnIdleTokenIsProved(t *testing.T) {
	s := newScript(t, core.Config{TouchEvery: time.Minute})
	s.Lose(s.p)
	s.p = s.Assign(s.now, 0, 1, progress.At(7), false)
	s.next()
	s.commit(succeed)
	_, stored := s.p.Progress()
	s.want(stored && s.wake() == time.Minute && len(s.batches) == 1, "no write, or no touch after it")
}

func TestNoSecondCopyStartsBesideAHandlerOfAnEarlierTenure(t *testing.T) {
	inBothModes(t, core.Config{Transactions: 2}, func(s *script) {
		s.arrive(s.p, "a")
		calls, batches := s.calls, s.batches
		s.calls, s.batches = nil, nil
		for range 2 {
			s.Lose(s.p)
			s.p = s.assign(0)
			s.arrive(s.p, "a", "a")
			s.run(time.Hour, succeed)
		}
		s.arrive(s.p, "b")
		s.run(0, succeed)
		s.wantOffsets("tried", s.tried, 2)

		if s.calls, s.batches = calls, batches; len(calls) > 0 {
			s.returns(calls[0], nil)
		} else {
			s.end(outage)
		}
		s.wantProgress(0, span(2, 3))
		s.run(0, succeed)
		s.wantOffsets("saved", s.saved, 2, 0, 1)
	})
}

func TestAnAbandonedHandlerKeepsItsKeyUntilItReturns(t *testing.T) {
	for _, stuck := range []int{0, 1} {
		s := newScript(t, core.Config{})
		records := s.arrive(s.p, "a", "a", "a", "b")
		s.batches[0].Items[stuck].Outcome = core.Abandoned
		s.end(committed)
		s.run(time.Hour, succeed)
		s.wantCounts(1+stuck, 0)
		s.want(records[stuck].State() == core.Stuck, "the record is in state %d", records[stuck].State())
		s.Unstuck(s.now, records[stuck], fail(core.Ordinary))
		s.next()
		s.run(time.Second, succeed)
		s.wantProgress(4)
	}
}

package sched_test

import (
	"testing"
	"time"

	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/sched"
)

func TestARevokeCommitsWhatRunsAndStartsNothing(t *testing.T) {
	inBothModes(t, sched.Config{}, func(s *script) {
		s.arrive(s.p, "a")
		s.arrive(s.p, "a")
		s.Revoke(s.p, s.now.Add(time.Minute))
		s.next()
		s.want(!s.isDropped(), "dropped while a handler runs")
		s.run(0, succeed)
		s.wantProgress(1)
		s.want(len(s.drops) == 1 && !s.drops[0].Fenced, "the drops are %v", s.drops)
	})
}

func TestARevokeGivesUpOnCallsAtItsDeadlineAndOnCommitsSoonAfter(t *testing.T) {
	for _, committing := range []bool{false, true} {
		s := newScript(t, sched.Config{Workers: 8})
		records := s.arrive(s.p, "a", "b")
		s.Revoke(s.p, s.now.Add(time.Minute))
		s.Revoke(s.p, s.now.Add(time.Hour))
		if s.next(); committing {
			s.returns(records[1], nil)
		}
		s.want(s.wake() == time.Minute, "no wake at the deadline")
		if committing {
			s.want(!s.isDropped() && s.wake() == sched.LastCommit, "no time for the last commit")
		}
		s.want(s.isDropped(), "not dropped")
	}
}

func TestADrainingPartitionsBacklogDoesNotStopFetching(t *testing.T) {
	s := newScript(t, sched.Config{Workers: 2, BatchRecords: 2})
	s.assign(1)
	s.arrive(s.p, keys("k", 50)...)
	s.want(!s.last.WantFetch, "fetching with plenty to do")
	s.Revoke(s.p, s.now.Add(time.Minute))
	s.next()
	s.want(s.last.WantFetch, "the other partition gets no records")
}

func TestAFenceDropsOnlyItsPartition(t *testing.T) {
	s := newScript(t, sched.Config{})
	other := s.assign(1)
	s.Arrive(other, newRecord(0, ""))
	s.arrive(s.p, "a")
	s.end(sched.Result{Fenced: []int32{1}}, succeeded, succeeded)
	s.want(len(s.drops) == 1 && s.drops[0].Partition == other && s.drops[0].Fenced, "the drops are %v", s.drops)
	s.wantProgress(0)
	s.run(0, succeed)
	s.wantCounts(1, 0)
}

func TestATakeoversDecisionIsWrittenAndAnIdleTokenIsProved(t *testing.T) {
	s := newScript(t, sched.Config{TouchEvery: time.Minute})
	s.Lose(s.p)
	s.p = s.Assign(s.now, sched.Tenure{Token: 1, Start: progress.At(7), Stored: false})
	s.next()
	s.commit(succeed)
	_, stored := s.p.Progress()
	s.want(stored && s.wake() == time.Minute && len(s.batches) == 1, "no write, or no touch after it")
}

func TestNoSecondCopyStartsBesideAHandlerOfAnEarlierTenure(t *testing.T) {
	inBothModes(t, sched.Config{Transactions: sched.Transactions{Usual: 2}}, func(s *script) {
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

func TestNoCallStartsBesideItsContinuationOfAnEarlierTenure(t *testing.T) {
	s := newScript(t, sched.Config{Workers: 8, Transactions: sched.Transactions{Usual: 2}})
	s.returns(s.arrive(s.p, "a")[0], nil)
	s.Lose(s.p)
	s.p = s.assign(0)
	s.arrive(s.p, "a")
	s.want(len(s.calls) == 0, "the record is called while its old batch is open")
	s.end(outage)
	s.want(len(s.calls) == 1, "the record is not called after its old batch has ended")
}

func TestAnAbandonedHandlerKeepsItsKeyUntilItReturns(t *testing.T) {
	for _, stuck := range []int{0, 1} {
		s := newScript(t, sched.Config{})
		records := s.arrive(s.p, "a", "a", "a", "b")
		item, outcomes := s.batches[0].Items[stuck], make([]sched.Outcome, 4)
		outcomes[stuck].Fate = sched.Abandoned
		s.end(committed, outcomes...)
		s.run(time.Hour, succeed)
		s.wantCounts(1+stuck, 0)
		s.want(s.busy(records[stuck]).State == sched.Stuck, "the record is in state %d", s.busy(records[stuck]).State)
		s.Unstuck(s.now, item, fail(policy.Ordinary))
		s.next()
		s.run(time.Second, succeed)
		s.wantProgress(4)
	}
}

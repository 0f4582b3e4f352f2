package sched_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/record"
	"github.com/pawl/pawl/internal/sched"
)

var (
	// At this rate, the retries of two records would take every turn.
	slowly    = sched.Config{BreakAfter: 10, Rate: 2}
	manyCalls = sched.Config{BreakAfter: 10, Workers: 64, CallTime: time.Minute}
)

func (s *script) surviveOutage(records int) {
	s.Helper()
	s.run(time.Minute, failAll(policy.Ordinary))
	s.wantBreaker(true)
	s.run(time.Minute, succeed)
	s.wantCounts(records, 0)
}

// hang keeps the calls from the given one on out of run, until they are put back.
func (s *script) hang(from int) (hung []*record.Record) {
	s.calls, hung = s.calls[:from], slices.Clone(s.calls[from:])
	return hung
}

func throttle(d time.Duration) *policy.Failure {
	return &policy.Failure{Kind: policy.Throttled, Err: errHandler, After: d}
}

func TestAnOutageThatBeginsWithinABatchOpensTheBreaker(t *testing.T) {
	s := newScript(t, withBreaker)
	s.arrive(s.p, append([]string{"before"}, keys("k", 49)...)...)
	s.commit(failKey("k", policy.Ordinary))
	s.surviveOutage(50)
}

func TestALastAttemptWaitsForCallsThatRunToTheirLimit(t *testing.T) {
	s := newScript(t, manyCalls)
	s.arrive(s.p, keys("k", 12)...)
	hung := s.hang(8)
	s.run(time.Minute, failAll(policy.Ordinary))
	s.calls = hung
	s.surviveOutage(12)
}

func TestALastAttemptDoesNotWaitForStuckCalls(t *testing.T) {
	s := newScript(t, manyCalls)
	s.arrive(s.p, keys("k", 50)...)
	s.hang(1)
	s.run(3*time.Minute, failAll(policy.Ordinary))
	s.wantOffsets("dead", s.dead, 0)
}

func TestLateSuccessesDoNotHideAnOutage(t *testing.T) {
	// With more records that have not failed yet, those open the breaker.
	for name, others := range map[string]int{"no other records": 0, "others": 10} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t, manyCalls)
			s.arrive(s.p, keys("slow", 20)...)
			slow := s.hang(0)
			for _, prefix := range []string{"a", "b"} {
				s.arrive(s.p, keys(prefix, 6)...)
				// The two groups fall due at different moments.
				s.run(10050*time.Millisecond, failAll(policy.Ordinary))
				s.calls, slow = slices.Clone(slow[:10]), slow[10:]
				s.run(0, succeed)
			}
			s.arrive(s.p, keys("c", others)...)
			s.run(time.Second, failAll(policy.Ordinary))
			s.wantBreaker(true)
			for _, r := range s.tried {
				s.want(s.busy(r).Attempts == 0, "offset %d has not got its attempts back", r.Offset)
			}
			s.surviveOutage(32 + others)
		})
	}
}

func TestBadRecordsAmongManySlowCallsOpenNoBreaker(t *testing.T) {
	s := newScript(t, manyCalls)
	s.arrive(s.p, keys("slow", 30)...)
	slow := s.hang(0)
	for i := range 12 {
		s.arrive(s.p, fmt.Sprint("bad", i))
		s.run(3500*time.Millisecond, failAll(policy.Ordinary))
		s.wantBreaker(false)
		s.calls = []*record.Record{slow[i]}
		s.run(0, succeed)
	}
	s.arrive(s.p, "good")
	s.run(time.Second, failKey("bad", policy.Ordinary))
	s.wantCounts(13, 12)
}

func TestALastAttemptWaitsForWhatArrivesDuringAPause(t *testing.T) {
	inBothModes(t, withBreaker, func(s *script) {
		s.arrive(s.p, "first")
		s.run(2500*time.Millisecond, failAll(policy.Ordinary))
		s.SetPaused(true)
		s.run(time.Minute, succeed)
		s.arrive(s.p, keys("k", 30)...)
		s.SetPaused(false)
		s.next()
		s.surviveOutage(31)
	})
}

func TestRecordsThatWereOnceThrottledAreWaitedFor(t *testing.T) {
	inBothModes(t, slowly, func(s *script) {
		s.arrive(s.p, keys("k", 30)...)
		due := s.now.Add(time.Minute)
		s.run(30*time.Second, func(*record.Record) *policy.Failure { return throttle(due.Sub(s.now)) })
		s.surviveOutage(30)
	})
}

func TestThrottledRecordsCannotHoldALastAttemptBackForEver(t *testing.T) {
	inBothModes(t, slowly, func(s *script) {
		s.arrive(s.p, "bad", "throttled 1", "throttled 2", "throttled 3", "never gets a turn")
		s.run(time.Minute, func(r *record.Record) *policy.Failure {
			if string(r.Key) == "bad" {
				return fail(policy.Ordinary)
			}
			return throttle(time.Second)
		})
		s.wantOffsets("dead", s.dead, 0)
	})
}

func TestRecordsThatFailSlowlyStillOpenTheBreaker(t *testing.T) {
	inBothModes(t, slowly, func(s *script) {
		s.arrive(s.p, keys("k", 30)...)
		s.surviveOutage(30)
	})
}

func TestALastAttemptDoesNotWaitForAHealthyBacklog(t *testing.T) {
	inBothModes(t, sched.Config{BreakAfter: 10, Rate: 2, Retry: policy.Retry{Attempts: 2, Delay: time.Second}}, func(s *script) {
		s.arrive(s.p, append([]string{"bad"}, keys("k", 30)...)...)
		s.run(2*time.Second, failKey("bad", policy.Ordinary))
		s.wantOffsets("dead", s.dead, 0)
	})
}

func TestALastAttemptWaitsForTheVerdictOfAnOpenBatch(t *testing.T) {
	s := newScript(t, sched.Config{BreakAfter: 10, Transactions: sched.Transactions{Usual: 2}})
	bad := s.arrive(s.p, "bad")[0]
	s.run(2500*time.Millisecond, failAll(policy.Ordinary))
	s.arrive(s.assign(1), "good")
	for range 20 {
		s.wake()
	}
	s.want(s.busy(bad).State == sched.Waiting && s.busy(bad).Attempts == 3, "the record is in state %d after %d attempts", s.busy(bad).State, s.busy(bad).Attempts)
	s.run(time.Second, failKey("bad", policy.Ordinary))
	s.wantCounts(1, 1)
}

func TestALastAttemptWaitsNeitherForAFullStampNorForOneSlowCall(t *testing.T) {
	s := newScript(t, sched.Config{Workers: 2, CallTime: time.Minute, BreakAfter: 10, StampBytes: 1})
	bad := s.arrive(s.p, "bad", "has no room in the stamp")[0]
	s.arrive(s.assign(1), "hangs")
	for attempt := range 4 {
		if attempt > 0 {
			s.wake()
		}
		s.returns(bad, fail(policy.Ordinary))
	}
	s.commit(succeed)
	s.wantOffsets("dead", s.dead, 0)
}

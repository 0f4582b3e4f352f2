package sched_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/record"
	"github.com/pawl/pawl/internal/sched"
)

var withBreaker = sched.Config{BreakAfter: 10}

func TestARunOfFailuresOpensTheBreakerAndCostsNothing(t *testing.T) {
	for _, kind := range []policy.Kind{policy.Ordinary, policy.Unavailable, policy.Unreachable} {
		inBothModes(t, withBreaker, func(s *script) {
			records := s.arrive(s.p, keys("k", 10)...)
			s.run(time.Hour, failAll(kind))
			s.wantBreaker(true)
			_, cause := s.Breaker()
			s.want(errors.Is(cause, errHandler), "the cause is %v", cause)
			for _, r := range records {
				s.want(s.busy(r).Attempts == 0, "offset %d has spent %d attempts", r.Offset, s.busy(r).Attempts)
			}
			s.want(len(s.tried) == 10+3600, "%d tries, want one probe a second", len(s.tried))
			s.run(2*time.Second, succeed)
			s.wantBreaker(false)
			s.wantCounts(10, 0)
		})
	}
}

func TestANewFormatPausesTheTopic(t *testing.T) {
	inBothModes(t, withBreaker, func(s *script) {
		s.arrive(s.p, keys("k", 100)...)
		s.run(time.Hour, failAll(policy.Malformed))
		s.wantBreaker(true)
		s.want(len(s.dead) < 10, "%d records were dead-lettered", len(s.dead))
	})
}

func TestOpeningTakesBackDeadLettersThatAreNotWrittenYet(t *testing.T) {
	s := newScript(t, sched.Config{Workers: 10, BreakAfter: 10})
	for _, r := range s.arrive(s.p, keys("k", 10)...) {
		s.returns(r, fail(policy.Malformed))
	}
	s.run(time.Minute, succeed)
	s.wantOffsets("dead", s.dead, 0)
}

func TestOneUnavailableRecordOpensTheBreakerOfAQuietTopic(t *testing.T) {
	for _, kind := range []policy.Kind{policy.Unavailable, policy.Unreachable} {
		inBothModes(t, withBreaker, func(s *script) {
			for range 6 {
				s.arrive(s.p, "a")
				s.run(10*time.Second, failAll(kind))
				s.wantBreaker(true)
			}
			s.run(2*time.Second, succeed)
			s.wantOffsets("saved", s.saved, 0, 1, 2, 3, 4, 5)
		})
	}
}

func TestAmongSuccessesUnreachableSpendsAttemptsAndUnavailableDoesNot(t *testing.T) {
	for kind, dead := range map[policy.Kind]int{policy.Unreachable: 1, policy.Unavailable: 0} {
		inBothModes(t, withBreaker, func(s *script) {
			s.arrive(s.p, "good", "bad")
			for range 100 {
				s.run(100*time.Millisecond, failKey("bad", kind))
				s.wantBreaker(false)
				s.arrive(s.p, "good")
			}
			s.wantCounts(100, dead)
		})
	}
}

func TestPermanentFailuresNeverOpenTheBreaker(t *testing.T) {
	inBothModes(t, withBreaker, func(s *script) {
		s.arrive(s.p, keys("k", 50)...)
		s.run(0, failAll(policy.Permanent))
		s.wantBreaker(false)
		s.wantCounts(0, 50)
	})
}

func TestPoisonAmongGoodRecordsIsDeadLetteredWithTheBreakerClosed(t *testing.T) {
	inBothModes(t, withBreaker, func(s *script) {
		var mixed []string
		for _, key := range keys("bad", 30) {
			mixed = append(mixed, key, "")
		}
		s.arrive(s.p, mixed...)
		s.run(time.Minute, func(r *record.Record) *policy.Failure {
			s.wantBreaker(false)
			return failKey("bad", policy.Ordinary)(r)
		})
		s.wantCounts(30, 30)
	})
}

func TestProbesRotateThroughTheWaitingRecords(t *testing.T) {
	inBothModes(t, withBreaker, func(s *script) {
		records := s.arrive(s.p, keys("k", 12)...)
		s.run(0, failAll(policy.Ordinary))
		s.tried = nil
		s.run(12*time.Second, failAll(policy.Ordinary))
		for _, r := range records {
			s.want(slices.Contains(s.tried, r), "offset %d was not probed", r.Offset)
		}
	})
}

func TestBadRecordsCannotHoldTheBreakerOpenAgainstGoodOnes(t *testing.T) {
	inBothModes(t, withBreaker, func(s *script) {
		s.arrive(s.p, keys("bad", 20)...)
		for range 3 {
			s.run(time.Minute, failKey("bad", policy.Ordinary))
			s.arrive(s.p, "good")
		}
		s.run(time.Second, succeed)
		s.wantBreaker(false)
		s.wantCounts(3, 20)
	})
}

func TestAStretchOfBadRecordsDoesNotUseUpTheProbes(t *testing.T) {
	inBothModes(t, withBreaker, func(s *script) {
		s.arrive(s.p, keys("bad", 1000)...)
		s.run(0, failKey("bad", policy.Ordinary))
		s.wantBreaker(true)
		s.arrive(s.assign(1), keys("good", 1000)...)
		s.run(20*time.Second, failKey("bad", policy.Ordinary))
		s.want(len(s.saved) > 0, "no probe reached the other partition")
	})
}

func TestASuccessFromBeforeAnOutageCondemnsNobody(t *testing.T) {
	for name, outageBegins := range map[string]func(*script){
		"a slow call began before it": func(s *script) {
			records := s.arrive(s.p, keys("k", 13)...)
			for _, r := range records[1:9] {
				s.returns(r, fail(policy.Ordinary))
			}
			s.returns(records[0], nil)
		},
		"a call ended before it and commits late": func(s *script) {
			records := s.arrive(s.p, keys("k", 13)...)
			s.returns(records[12], nil)
			for _, r := range records[:8] {
				s.returns(r, fail(policy.Ordinary))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t, sched.Config{Workers: 64, BreakAfter: 10})
			outageBegins(s)
			s.run(time.Minute, failAll(policy.Ordinary))
			s.wantBreaker(true)
			s.run(2*time.Second, succeed)
			s.wantCounts(13, 0)
		})
	}
}

func TestOneBadRecordThatComesBackIsNoRun(t *testing.T) {
	inBothModes(t, withBreaker, func(s *script) {
		for range 20 {
			s.arrive(s.p, "bad")
			s.run(0, failAll(policy.Ordinary))
			s.wantBreaker(false)
			s.Lose(s.p)
			s.p = s.assign(0)
		}
	})
}

func TestARecordThatIsTakenBackIsSavedOnlyAfterItsNewCallSucceeds(t *testing.T) {
	s := newScript(t, sched.Config{Workers: 4, BreakAfter: 10, Retry: policy.Retry{Attempts: 1}})
	records := s.arrive(s.p, "a", "b")
	s.returns(records[0], nil)
	for i := range 4 {
		b := s.batches[0]
		s.batches = nil
		s.Ended(s.now, b, sched.Result{Committed: true, Outcomes: []sched.Outcome{failed(policy.Interrupted)}})
		if i < 3 {
			s.next()
			s.wake()
		}
	}
	s.returns(records[1], fail(policy.Unavailable))
	s.run(time.Minute, failAll(policy.Unavailable))
	s.wantCounts(0, 0)
}

func TestATopicWithNoRecordsReportsNoOpenBreaker(t *testing.T) {
	s := newScript(t, withBreaker)
	s.arrive(s.p, "a")
	s.run(0, failAll(policy.Unavailable))
	s.Lose(s.p)
	s.wantBreaker(false)
	p := s.assign(0)
	s.arrive(p, "a")
	s.wantBreaker(true)
	s.Skip(p, record.At(0), errHandler)
	s.next()
	s.run(0, failAll(policy.Unavailable))
	s.wantCounts(0, 1)
	s.wantBreaker(false)
}

func TestWithNoBreakerEveryFailureCounts(t *testing.T) {
	inBothModes(t, sched.Config{}, func(s *script) {
		s.arrive(s.p, keys("k", 50)...)
		s.run(time.Minute, failAll(policy.Ordinary))
		s.wantCounts(0, 50)
	})
}

package sched_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/record"
	"github.com/pawl/pawl/internal/sched"
)

func TestAKeyIsReleasedOnlyWhenItsProgressIsDurable(t *testing.T) {
	s := newScript(t, sched.Config{Workers: 8})
	records := s.arrive(s.p, "a", "a", "b", "", "")
	s.wantOffsets("calls", s.calls, 0, 2, 3, 4)
	s.returns(records[0], nil)
	s.wantOffsets("calls before the commit", s.calls, 2, 3, 4)
	s.commit(succeed)
	s.wantOffsets("calls after the commit", s.calls, 2, 3, 4, 1)
}

func TestTheWatermarkWaitsForTheLowestRecord(t *testing.T) {
	s := newScript(t, sched.Config{Workers: 8})
	records := s.arrive(s.p, "a", "b", "c")
	s.returns(records[1], nil)
	s.Pass(s.p, 3, 0)
	s.commit(succeed)
	s.wantProgress(0, span(1, 2))
	s.run(0, succeed)
	s.wantProgress(4)
}

func TestGapsAreDoneWithTheRecordAfterThem(t *testing.T) {
	s := newScript(t, sched.Config{Workers: 8})
	for _, offset := range []int64{3, 7, 1 << 40} {
		r := newRecord(offset, "")
		r.Epoch = int32(offset%5) + 1
		s.Arrive(s.p, r)
	}
	s.next()
	s.returns(s.calls[1], nil)
	s.commit(succeed)
	s.wantProgress(0, span(4, 8))
	held, _ := s.p.Progress()
	s.want(held.Epoch == 3, "the epoch is %d, want that of offset 7", held.Epoch)
	s.run(0, succeed)
	s.wantProgress(1<<40 + 1)
}

func TestRecordsThatAreDoneOrArriveTwiceAreIgnored(t *testing.T) {
	inBothModes(t, sched.Config{}, func(s *script) {
		s.Lose(s.p)
		s.p = s.Assign(s.now, sched.Tenure{Token: 1, Start: progress.At(1).With(0, span(2, 4)), Stored: true})
		s.arrive(s.p, keys("k", 5)...)
		s.Arrive(s.p, newRecord(1, ""))
		s.run(0, succeed)
		s.wantOffsets("tried", s.tried, 1, 4)
		s.wantProgress(5)
	})
}

func TestABatchIsWhatArrivedDuringTheLastCommit(t *testing.T) {
	s := newScript(t, sched.Config{Transactions: sched.Transactions{Usual: 4}, BatchRecords: 3})
	s.arrive(s.p, "a")
	s.arrive(s.p, "a", "b", "a", "c")
	s.want(len(s.batches) == 1, "the partition is in %d batches", len(s.batches))
	s.commit(succeed)
	b := s.batches[0]
	s.want(len(b.Items) == 3 && b.Items[1].Follows == -1 && b.Items[2].Follows == 0, "the batch is %+v", b.Items)
	s.want(b.Parts[0].Token == committed.Token, "the batch expects token %d", b.Parts[0].Token)
	s.arrive(s.assign(1), "a")
	s.want(len(s.batches) == 2, "another partition got no batch of its own")
}

func TestBatchesAreCappedInBytesAndShrinkWhenSlow(t *testing.T) {
	s := newScript(t, sched.Config{BufferBytes: 1 << 30})
	for offset := range int64(3) {
		s.Arrive(s.p, &record.Record{ID: record.At(offset), Size: 3 << 20})
	}
	s.ends[0] = 3
	s.arrive(s.p, keys("k", 500)...)
	s.want(len(s.batches[0].Items) == 2, "%d big records share a batch", len(s.batches[0].Items))
	s.commit(succeed)
	s.now = s.now.Add(10 * sched.BatchTime)
	s.commit(succeed)
	s.want(len(s.batches[0].Items) == 10, "%d records follow a batch of 100 that took ten times too long", len(s.batches[0].Items))
	s.commit(succeed)
	s.want(len(s.batches[0].Items) == 20, "%d records follow a quick batch of 10", len(s.batches[0].Items))
}

func TestAStoreThatIsAlwaysSlowStillGetsLargeBatches(t *testing.T) {
	s := newScript(t, sched.Config{})
	s.arrive(s.p, keys("k", 2000)...)
	for range 20 {
		s.now = s.now.Add(2 * sched.BatchTime)
		s.commit(succeed)
	}
	s.want(len(s.batches[0].Items) == 100, "batches have %d records", len(s.batches[0].Items))
}

func TestNativeHandlersGetMoreTransactions(t *testing.T) {
	for native, want := range map[bool]int{false: 2, true: 4} {
		s := newScript(t, sched.Config{Transactions: sched.Transactions{Usual: 2, Most: 4}})
		s.arrive(s.p, "a")
		s.end(sched.Result{Committed: true, RoundTrips: native}, succeeded)
		for id := range int32(6) {
			s.arrive(s.assign(id+1), "a")
		}
		s.want(len(s.batches) == want, "native %t: %d batches are open", native, len(s.batches))
	}
}

func TestARecordThatHeldOthersUpIsTriedAgainAlone(t *testing.T) {
	s := newScript(t, sched.Config{})
	bad := s.arrive(s.p, "bad")[0]
	s.end(committed, sched.Outcome{Fate: sched.Failed, Failure: fail(policy.Ordinary), Costly: true})
	s.now = s.now.Add(time.Second)
	s.arrive(s.p, "a", "b")
	items := s.batches[0].Items
	s.want(len(items) == 1 && items[0].Record == bad, "its batch has %d records", len(items))
	s.commit(succeed)
	s.want(len(s.batches[0].Items) == 2, "the next batch has %d records", len(s.batches[0].Items))
}

func TestAFailedRecordHoldsItsKeyUntilItIsDeadLettered(t *testing.T) {
	inBothModes(t, sched.Config{}, func(s *script) {
		records := s.arrive(s.p, "a", "a", "b")
		handle := func(r *record.Record) *policy.Failure {
			if r == records[0] {
				return fail(policy.Ordinary)
			}
			return nil
		}
		s.run(3*time.Second-1, handle)
		s.wantOffsets("tried", s.tried, 0, 2, 0, 0)
		s.run(1, handle)
		s.wantOffsets("dead", s.dead, 0)
		s.wantOffsets("saved", s.saved, 2, 1)
		s.wantProgress(3)
	})
}

func TestWhatEachKindOfFailureCosts(t *testing.T) {
	const forEver = -1
	for kind, tries := range map[policy.Kind]int{
		policy.Ordinary: 4, policy.Permanent: 1, policy.Malformed: 1, policy.Interrupted: 7,
		policy.Unavailable: forEver, policy.Unreachable: forEver, policy.Contended: forEver, policy.Throttled: forEver,
	} {
		inBothModes(t, sched.Config{}, func(s *script) {
			s.arrive(s.p, "a")
			s.run(time.Minute, func(*record.Record) *policy.Failure { return &policy.Failure{Kind: kind, After: time.Second} })
			if tries == forEver {
				s.want(len(s.dead) == 0 && len(s.tried) > 60, "kind %d: %d tries, %d dead", kind, len(s.tried), len(s.dead))
			} else {
				s.want(len(s.dead) == 1 && len(s.tried) == tries, "kind %d: %d tries, %d dead", kind, len(s.tried), len(s.dead))
			}
		})
	}
}

func TestEndlessRetriesBackOffWithJitterAndHoldNoWorker(t *testing.T) {
	s := newScript(t, sched.Config{Workers: 1, Retry: policy.Retry{Delay: time.Second, MaxDelay: time.Minute}})
	records := s.arrive(s.p, "a", "b")
	for i := range 100 {
		s.returns(records[0], fail(policy.Ordinary))
		s.run(0, succeed)
		ceiling, waited := min(time.Minute, time.Second<<min(i, 10)), s.wake()
		s.want(waited >= ceiling/2 && waited <= ceiling, "wait %d is %s", i, waited)
	}
	s.wantOffsets("saved", s.saved, 1)
}

func TestAFailureInABatchThatDoesNotCommitSpendsNothing(t *testing.T) {
	s := newScript(t, sched.Config{})
	r := s.arrive(s.p, "a")[0]
	for range 20 {
		s.end(outage, failed(policy.Permanent))
		s.want(s.Outage() && s.wake() <= time.Second && s.busy(r).Attempts == 0, "the outage was not waited out")
	}
	s.run(0, succeed)
	s.wantCounts(1, 0)
}

func TestAnOutageStopsCallsAndRepeatsNone(t *testing.T) {
	s := newScript(t, sched.Config{Workers: 8})
	s.returns(s.arrive(s.p, "a")[0], nil)
	s.end(outage)
	s.arrive(s.p, "b")
	s.wake()
	s.wantOffsets("calls", s.calls)
	s.run(0, succeed)
	s.wantOffsets("tried", s.tried, 0, 1)
}

func TestCallsResumeWhenTheWorkThatMetAnOutageHasLeft(t *testing.T) {
	for _, lostFirst := range []bool{false, true} {
		s := newScript(t, sched.Config{Workers: 8})
		other := s.assign(1)
		s.returns(s.arrive(other, "a")[0], nil)
		if lostFirst {
			s.Lose(other)
		}
		s.end(outage)
		s.want(s.Outage() != lostFirst, "a cancelled batch is no outage, and a failed one is")
		s.Lose(other)
		s.arrive(s.p, "a")
		s.run(time.Minute, succeed)
		s.wantProgress(1)
	}
}

func TestARefusedDeadLetterIsSentAgainWithoutACall(t *testing.T) {
	s := newScript(t, sched.Config{Workers: 8})
	s.returns(s.arrive(s.p, "a", "a")[0], fail(policy.Permanent))
	s.end(committed, sched.Outcome{Fate: sched.Failed})
	s.wantProgress(0)
	s.run(time.Second, succeed)
	s.wantOffsets("tried", s.tried, 0, 1)
	s.wantOffsets("dead", s.dead, 0)
}

func TestTheRateLimitIsSharedOutAmongPartitions(t *testing.T) {
	inBothModes(t, sched.Config{Rate: 10}, func(s *script) {
		s.arrive(s.p, keys("k", 100)...)
		s.arrive(s.assign(1), keys("k", 100)...)
		s.run(10*time.Second+time.Millisecond, succeed)
		held, _ := s.p.Progress()
		s.want(len(s.saved) == 101, "%d records in 10 s", len(s.saved))
		s.want(held.Watermark >= 49 && held.Watermark <= 52, "one of two partitions got %d of 101 starts", held.Watermark)
	})
}

func TestAPauseStartsNothingAndCommitsWhatRuns(t *testing.T) {
	inBothModes(t, sched.Config{}, func(s *script) {
		s.arrive(s.p, "a")
		s.SetPaused(true)
		s.arrive(s.p, "b")
		s.run(time.Hour, succeed)
		s.wantProgress(1)
		s.SetPaused(false)
		s.next()
		s.run(0, succeed)
		s.wantProgress(2)
	})
}

func TestSkipDeadLettersARecordWhereverItWaits(t *testing.T) {
	inBothModes(t, sched.Config{Retry: policy.Retry{Delay: time.Hour}}, func(s *script) {
		s.arrive(s.p, "bad", "bad", "good")
		s.run(0, failKey("bad", policy.Ordinary))
		for _, offset := range []int64{1, 0, 4} {
			s.Skip(s.p, record.At(offset), errHandler)
		}
		s.arrive(s.p, "good", "good", "good")
		s.run(0, succeed)
		s.wantOffsets("saved", s.saved, 2, 3, 5)
		s.wantCounts(3, 3)
		s.wantProgress(6)
	})
}

func TestARecordFromTheStoreQueuesBehindItsKeyAndLeavesProgressAlone(t *testing.T) {
	inBothModes(t, sched.Config{}, func(s *script) {
		s.arrive(s.p, "a", "a")
		replay := newRecord(77, "a")
		replay.ID.Source = record.Store
		s.Arrive(s.p, replay)
		s.arrive(s.p, "a")
		s.run(0, succeed)
		s.wantOffsets("saved", s.saved, 0, 1, 77, 2)
		s.wantProgress(3)
	})
}

func TestACallStartsOnlyIfTheStampHasRoom(t *testing.T) {
	const room = 20
	s := newScript(t, sched.Config{Workers: 64, StampBytes: room})
	stuck := s.arrive(s.p, "stuck")[0]
	s.calls = nil
	for range 100 {
		s.arrive(s.p, "", "stuck")
		s.run(0, succeed)
	}
	held, _ := s.p.Progress()
	s.want(len(held.EncodeRanges()) == room, "the ranges take %d bytes", len(held.EncodeRanges()))
	s.calls = []*record.Record{stuck}
	s.run(0, succeed)
	s.wantProgress(201)
}

func TestRecordsThatWaitHoldNoRoomInTheStamp(t *testing.T) {
	s := newScript(t, sched.Config{Workers: 64, StampBytes: 20})
	s.arrive(s.p, append(keys("bad", 20), "good")...)
	s.run(0, failKey("bad", policy.Unavailable))
	s.wantOffsets("saved", s.saved, 20)
}

func BenchmarkRecordThroughTheScheduler(b *testing.B) {
	for name, mode := range map[string]sched.Mode{"Apply": sched.Applies, "Call": sched.Calls} {
		for _, count := range []int{8, 1200} {
			b.Run(fmt.Sprint(name, "/", count), func(b *testing.B) {
				topic := sched.New(sched.Config{
					Mode: mode, Workers: 1000, Transactions: sched.Transactions{Usual: 4}, BatchRecords: 2000, BufferBytes: 32 << 20, BreakAfter: 10,
				})
				now, partitions := time.Unix(1e9, 0), make([]*partition, count)
				for i := range partitions {
					partitions[i] = topic.Assign(now, sched.Tenure{ID: int32(i), Start: progress.At(0), Stored: true})
				}
				b.ReportAllocs()
				for n := 0; n < b.N; {
					for end := min(b.N, n+2000); n < end; n++ {
						topic.Arrive(partitions[n%count], &record.Record{ID: record.At(int64(n / count)), Lane: record.Lane(1 + n%1500), Size: 700})
					}
					drain(topic, now)
				}
			})
		}
	}
}

// drain lets everything succeed, and calls Next after each event as the engine does.
func drain(topic *sched.Topic, now time.Time) {
	for pending := []sched.Actions{topic.Next(now)}; len(pending) > 0; pending = pending[1:] {
		for _, c := range pending[0].Calls {
			topic.Returned(now, c, nil, nil)
			pending = append(pending, topic.Next(now))
		}
		for _, plan := range pending[0].Plans {
			topic.Ended(now, plan, sched.Result{Committed: true, Outcomes: slices.Repeat([]sched.Outcome{succeeded}, len(plan.Items))})
			pending = append(pending, topic.Next(now))
		}
	}
}

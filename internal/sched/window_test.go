package sched_test

import (
	"slices"
	"testing"
	"time"

	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/sched"
)

func TestFetchingPausesAtTheShareAndResumesAtHalf(t *testing.T) {
	s := newScript(t, sched.Config{BatchRecords: 1, BufferBytes: 200})
	s.assign(1)
	s.arrive(s.p, keys("k", 10)...)
	s.want(!s.p.Full(), "full at its share")
	s.arrive(s.p, "")
	s.want(s.p.Full() && slices.Contains(s.last.Fetching, s.p), "not paused over its share")
	for range 6 {
		s.want(s.p.Full(), "resumed above half its share")
		s.commit(succeed)
	}
	s.want(!s.p.Full() && slices.Contains(s.last.Fetching, s.p), "not resumed at half its share")
}

func TestAStuckKeyStopsFetchingOnlyWhenItFillsTheBuffer(t *testing.T) {
	s := newScript(t, sched.Config{Workers: 1, BufferBytes: 100})
	s.arrive(s.p, append(slices.Repeat([]string{"bad"}, 8), keys("good", 8)...)...)
	s.run(0, failKey("bad", policy.Unavailable))
	s.want(!s.p.Full() && s.last.WantFetch, "fetching is stopped with 80 of 100 bytes held")
	s.arrive(s.p, slices.Repeat([]string{"bad"}, 12)...)
	s.want(s.p.Full() && !s.last.WantFetch, "fetching goes on with 200 of 100 bytes held")
}

func TestAPollThatOvershootsOnePartitionDoesNotStopTheOthers(t *testing.T) {
	s := newScript(t, sched.Config{BufferBytes: 100, Overshoot: 1000})
	s.assign(1)
	s.arrive(s.p, slices.Repeat([]string{"stuck"}, 100)...)
	s.want(s.p.Full() && s.last.WantFetch, "fetching is stopped for all partitions or for none")
	s.arrive(s.p, slices.Repeat([]string{"stuck"}, 10)...)
	s.want(!s.last.WantFetch, "fetching goes on beyond the overshoot")
}

func TestOneBatchIsFetchedAhead(t *testing.T) {
	s := newScript(t, sched.Config{BatchRecords: 10, Transactions: sched.Transactions{Usual: 4}})
	s.arrive(s.p, keys("k", 19)...)
	s.want(s.last.WantFetch, "not fetching with less than a batch to come")
	s.arrive(s.p, "last")
	s.want(!s.last.WantFetch, "fetching with a batch running and one to come")
}

func TestABusyPartitionsBacklogDoesNotKeepAnIdleOneFromFetching(t *testing.T) {
	s := newScript(t, sched.Config{BatchRecords: 10, Transactions: sched.Transactions{Usual: 4}})
	s.assign(1)
	s.arrive(s.p, keys("k", 50)...)
	s.want(s.last.WantFetch, "a transaction is free and gets no records")
	s.arrive(s.p, keys("more", 50)...)
	s.want(!s.last.WantFetch, "the busy partition's backlog is fetched without end")
}

func TestRecordsThatWaitForRoomInTheStampDoNotStopFetching(t *testing.T) {
	s := newScript(t, sched.Config{Workers: 2, BatchRecords: 2, StampBytes: 1})
	s.arrive(s.p, keys("k", 100)...)
	s.want(len(s.calls) == 1, "%d calls, want only the one at the watermark", len(s.calls))
	s.want(s.last.WantFetch, "a worker is free and gets no records")
}

func TestATopicWithPlentyToDoStillPollsNowAndThen(t *testing.T) {
	inBothModes(t, sched.Config{BatchRecords: 10}, func(s *script) {
		for _, prefix := range []string{"first", "second"} {
			s.arrive(s.p, keys(prefix, 2000)...)
			s.want(!s.last.WantFetch, "fetching with plenty to do")
			s.want(s.wake() < time.Second && s.last.WantFetch, "other partitions wait for this one's backlog")
		}
	})
}

package commit_test

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/pawl/pawl/internal/exec"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/internal/testkit/fakedb"
)

func TestBlindWritesShareOneRoundTrip(t *testing.T) {
	play(t, postgres, func(s *script) {
		s.run(add(1, 1), add(2, 1), add(1, 5))
		s.wantTrips("add 1 1, hurry, add 2 1, add 1 5, advance")
		s.wantFates("ok ok ok")
		s.wantRows("[1:6 2:1]")
	})
}

func TestContinuationsThatOnlyPublishNeedNoRollback(t *testing.T) {
	guard := func(version int) handler {
		return func(_ context.Context, w *exec.Writes) error {
			w.Queue(fakedb.Raise, []any{1, version}).Then(func(count int64) error {
				if count == 0 {
					return nil
				}
				return publish(w, version)
			})
			return nil
		}
	}
	play(t, postgres, func(s *script) {
		s.run(guard(2), guard(1), guard(3))
		s.wantTrips("savepoint, raise 1 2, hurry, raise 1 1, raise 1 3", "enqueue, advance")
		s.wantPublished("2 3")
	})
}

func TestContinuationsThatWriteAreSentAgainInOrder(t *testing.T) {
	play(t, postgres, func(s *script) {
		s.run(increment(1), increment(2), increment(3))
		s.wantTrips(
			"savepoint, lock 1, hurry, lock 2, lock 3",
			"rollback to, lock 1, set 1 1, hurry, lock 2, set 2 1, lock 3, set 3 1",
			"advance")
		s.wantRows("[1:1 2:1 3:1]")
	})
}

func TestAWrongGuessRunsAgainOnTrueResults(t *testing.T) {
	play(t, postgres, func(s *script) {
		s.run(increment(1), increment(1))
		s.wantTrips(
			"savepoint, lock 1, hurry, lock 1",
			"rollback to, lock 1, set 1 1, hurry, lock 1, set 1 1",
			"rollback to",
			"lock 1, set 1 1, hurry, lock 1",
			"set 1 2, advance")
		s.wantFates("ok ok")
		s.wantRows("[1:2]")
	})
}

func TestWithoutAPipelineNothingRunsAhead(t *testing.T) {
	play(t, fakedb.Manner{}, func(s *script) {
		s.run(increment(1), increment(1))
		s.wantTrips("lock 1", "set 1 1, hurry, lock 1", "set 1 2, advance")
	})
}

func TestANativeStatementComesAfterAllThatWasQueued(t *testing.T) {
	native := func(ctx context.Context, w *exec.Writes) error {
		w.Queue(fakedb.Add, []any{1, 10})
		tx, err := w.Native()
		if err != nil {
			return err
		}
		value, err := tx.(*fakedb.Native).Run(ctx, fakedb.Read, 1)
		if err != nil {
			return err
		}
		return publish(w, value)
	}
	play(t, postgres, func(s *script) {
		s.run(add(1, 1), native, add(1, 100))
		s.wantTrips("add 1 1, hurry, savepoint, add 1 10", "read 1", "add 1 100, enqueue, advance")
		s.wantPublished("11")
	})
}

func TestASettingEndsWithItsRecord(t *testing.T) {
	play(t, postgres, func(s *script) {
		s.run(queue(fakedb.Configure, 7), add(1, 1), queue(fakedb.Opaque, 8), add(1, 2))
		s.wantTrips("configure 7, reset, hurry, add 1 1, opaque 8, check now, reset, advance")
		s.wantFates("ok ok ok later")
	})
}

func TestACallsReaderGetsEachRowOnce(t *testing.T) {
	play(t, postgres, func(s *script) {
		var read []int64
		reader := func(_ context.Context, w *exec.Writes) error {
			w.Queue(fakedb.Read, []any{1}).Each(func(row store.Row) error {
				read = append(read, 0)
				return row.Scan(&read[len(read)-1])
			})
			return nil
		}
		s.commit(s.callPlan(increment(1), reader, queue(fakedb.Refuse)))
		s.wantTrips("savepoint, lock 1", "set 1 1, hurry, read 1, refuse", "rollback to", "lock 1, set 1 1, hurry, read 1", "advance")
		s.wantFates("ok ok failed")
		s.want("the reader's rows", read, "[1]")
	})
}

func TestATransactionKeepsWithin64Subtransactions(t *testing.T) {
	play(t, postgres, func(s *script) {
		plan := s.plan(slices.Repeat([]handler{add(1, 1)}, 100)...)
		// A record that has failed before gets a savepoint of its own.
		for i := range plan.Items {
			plan.Items[i].Failure = s.runner.Classify(errHandler, policy.Handling)
		}
		s.commit(plan)
		s.want("the savepoints", strings.Count(strings.Join(s.trips, " "), "savepoint"), "60")
		s.wantFates(strings.Repeat("ok ", 60) + strings.Repeat("later ", 39) + "later")
		s.wantRows("[1:60]")
	})
}

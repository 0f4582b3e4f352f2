package commit_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/pawl/pawl/internal/exec"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/testkit/fakedb"
)

func TestARefusedRecordCostsTheTransactionOnlyUntilThereAreSavepoints(t *testing.T) {
	play(t, postgres, func(s *script) {
		s.run(add(1, 1), add(2, -1), add(3, 1))
		s.wantTrips("add 1 1, hurry, add 2 -1, add 3 1, advance", "rollback", "begin, swap", "add 1 1, advance")
		s.wantFates("ok failed later")

		s.run(add(1, 1), add(2, -1), add(3, 1))
		s.wantTrips("savepoint, add 1 1, hurry, add 2 -1, add 3 1, advance", "rollback to", "add 1 1, hurry, add 3 1, advance")
		s.wantFates("ok failed ok")
		s.wantRows("[1:2 3:1]")
	})
}

func TestAFailureWithoutAPositionIsLocatedByAnExactTry(t *testing.T) {
	play(t, mysql, func(s *script) {
		s.run(add(1, 1), add(2, -1), add(3, 1))
		s.wantTrips(
			"add 1 1, add 2 -1, add 3 1, advance", "rollback", "begin, swap",
			"add 1 1, add 2 -1, add 3 1, advance", "rollback", "begin, swap",
			"add 1 1, advance")
		s.wantFates("ok failed later")
	})
}

func TestAFailureIsWithdrawnWhenAnEarlierRecordChanges(t *testing.T) {
	play(t, postgres, func(s *script) {
		// A native statement cannot be sent again, so the rollback of the second record
		// makes the first run again, and it then fails.
		runs := 0
		first := func(ctx context.Context, w *exec.Writes) error {
			tx, err := w.Native()
			if runs++; err != nil || runs > 1 {
				return errHandler
			}
			_, err = tx.(*fakedb.Native).Run(ctx, fakedb.Set, 1, 1)
			return err
		}
		second := decide(1, func(_ *exec.Writes, value int64) error {
			if value != 0 {
				return errHandler
			}
			return nil
		})
		plan := s.plan(first, second)
		// This puts a savepoint before the first record.
		plan.Items[0].Failure = s.runner.Classify(errHandler, policy.Handling)
		s.commit(plan)
		s.wantTrips("savepoint", "set 1 1", "hurry, lock 1", "rollback to", "rollback to", "lock 1", "advance")
		s.wantFates("failed ok")
		s.wantRows("[]")
	})
}

func TestARefusalOutOfOrderIsNoFailure(t *testing.T) {
	play(t, postgres, func(s *script) {
		// The second record overdraws the row only while it runs ahead of the first's write.
		s.run(increment(1), add(1, -1))
		s.wantFates("ok ok")
		s.wantRows("[1:0]")
	})
}

func TestAStatementThatOnlyAWrongGuessHasQueuedIsNoFailure(t *testing.T) {
	play(t, postgres, func(s *script) {
		s.run(increment(1), decide(1, func(w *exec.Writes, value int64) error {
			if value == 0 {
				w.Queue(fakedb.Garbled, nil)
			}
			return nil
		}))
		s.wantFates("ok ok")
	})
}

func TestAFailedRecordLeavesItsInboxKeyToTheNext(t *testing.T) {
	play(t, postgres, func(s *script) {
		s.inboxKeys = []string{"a", "a", "a", "b"}
		s.run(fail, add(1, 1), add(1, 10), fail)
		s.wantTrips("claim", "add 1 1, unclaim, advance")
		s.wantFates("failed ok duplicate failed")
		s.want("the keys in the inbox", len(s.db.Server.Tables().Inbox), "1")
	})
}

func TestALockWaitCommitsTheRecordsBeforeIt(t *testing.T) {
	play(t, postgres, func(s *script) {
		s.lockElsewhere(2)
		plan, start := s.plan(add(1, 1), add(2, 1), add(3, 1)), time.Now()
		s.commit(plan)
		s.wantTrips("add 1 1, hurry, add 2 1, add 3 1, advance", "rollback", "begin, swap", "add 1 1, advance")
		s.wantFates("ok failed later")
		s.want("the wait", time.Since(start), plan.LockWait.String())
		if s.report.Outcomes[1].Failure.Kind != policy.Contended || !s.report.Contended {
			s.Error("the wait does not count as contention")
		}
	})
}

func TestAStuckContinuationIsLeftBehind(t *testing.T) {
	play(t, postgres, func(s *script) {
		release := make(chan struct{})
		s.run(add(1, 1), decide(2, func(*exec.Writes, int64) error {
			<-release
			return nil
		}), add(3, 1))
		s.wantTrips("add 1 1, hurry, savepoint, lock 2, add 3 1", fakedb.Evict, "begin, swap", "add 1 1, advance")
		s.wantFates("ok abandoned later")
		s.wantRows("[1:1]")
		stuck := s.report.Stuck[0]
		if !errors.Is(stuck.Failure.Err, policy.ErrTimeLimit) {
			s.Errorf("the failure is %v", stuck.Failure.Err)
		}
		close(release)
		<-stuck.Returned
	})
}

package commit_test

import (
	"context"
	"testing"

	"github.com/pawl/pawl/internal/exec"
)

func TestAFailingSliceIsHalved(t *testing.T) {
	play(t, postgres, func(s *script) {
		got := s.useSlices(false)
		s.run(add(1, 1), add(2, 1), fail, add(4, 1))
		s.want("the slices", *got, "[0-3 0-1 2-3 2-2 3-3]")
		s.wantTrips("savepoint, add 1 1, add 2 1", "hurry, release, savepoint, add 4 1, advance")
		s.wantFates("ok ok failed ok")
	})
}

func TestASliceThatNamesItsFailureIsNotHalved(t *testing.T) {
	play(t, postgres, func(s *script) {
		got := s.useSlices(true)
		s.run(add(1, 1), add(2, 1), fail, add(4, 1))
		s.want("the slices", *got, "[0-3 0-1 3-3]")
		s.wantTrips("add 1 1, add 2 1, hurry, add 4 1, advance")
		s.wantFates("ok ok failed ok")
	})
}

func TestASliceWhoseRecordsInterleaveRunsOneByOne(t *testing.T) {
	play(t, postgres, func(s *script) {
		got := s.useSlices(false)
		s.run(increment(1), increment(1))
		s.want("the slices", *got, "[0-1 0-0 1-1]")
		s.wantTrips("lock 1, lock 1", "rollback", "begin, swap", "lock 1", "set 1 1, hurry, lock 1", "set 1 2, advance")
		s.wantRows("[1:2]")
	})
}

func TestANestedContinuationPublishesBeforeTheNextRecordOfItsSlice(t *testing.T) {
	play(t, postgres, func(s *script) {
		s.useSlices(false)
		inner := decide(2, func(w *exec.Writes, _ int64) error { return publish(w, "first") })
		s.run(
			decide(1, func(w *exec.Writes, _ int64) error { return inner(s.Context(), w) }),
			func(_ context.Context, w *exec.Writes) error { return publish(w, "second") })
		s.wantPublished("first second")
	})
}

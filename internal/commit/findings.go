package commit

import (
	"errors"
	"slices"

	"github.com/pawl/pawl/internal/exec"
	"github.com/pawl/pawl/internal/policy"
)

// findings is what a batch has found out about its items. A transaction works on a
// copy, since its goroutine may be left behind.
type findings struct {
	notes []note
	// end is how many items, from the first, are still wanted.
	end int
	approach

	// failures counts the rollbacks that a savepoint would have made cheaper.
	failures             int
	contended, onePerKey bool
}

// note is what is known of one item.
type note struct {
	// failure keeps the item from running again.
	failure *policy.Failure
	// onData says that the failure may rest on what earlier items have written.
	onData bool
	costly bool
	// suspect items have failed before, and get a savepoint of their own.
	suspect bool
	// inOrder items must see true results, and nothing runs ahead of them.
	inOrder bool
	// startsSlice keeps the item out of the ApplyBatch slice before it.
	startsSlice bool
}

func (f findings) clone() findings {
	f.notes = slices.Clone(f.notes)
	return f
}

// cut puts off the items from the given one on.
func (f *findings) cut(from int) { f.end = min(f.end, from) }

// changedAt withdraws the failures that came after an item which now does something
// else. They were reached on data that will never commit.
func (f *findings) changedAt(item int) {
	for i := item + 1; i < f.end; i++ {
		if n := &f.notes[i]; n.onData {
			n.failure, n.onData = nil, false
		}
	}
}

// fail notes the failure of one item.
func (f *findings) fail(item int, failure *policy.Failure) {
	f.changedAt(item)
	n := &f.notes[item]
	n.failure, n.onData, n.startsSlice = failure, false, true
}

// blame fails the suspect or, if there are several, halves them. It returns the
// index after the last item that must run again to settle the matter.
func (f *findings) blame(cause *fault, failure *policy.Failure) int {
	suspects := cause.suspects
	switch named, isNamed := errors.AsType[*exec.Named](failure.Err); {
	case !cause.together:
	case isNamed && cause.nameable && named.Index >= 0 && named.Index < len(suspects):
		suspects = suspects[named.Index : named.Index+1]
	case failure.Kind == policy.Unavailable, failure.Kind == policy.Throttled:
		suspects = suspects[:1]
	}
	if len(suspects) > 1 && cause.together && cause.slow && failure.Kind == policy.Contended {
		// Halving would wait for the lock again at each step.
		f.singles, f.keepSingles = true, true
		f.failures++
		return suspects[len(suspects)-1] + 1
	}
	if len(suspects) > 1 {
		middle := suspects[len(suspects)/2]
		f.notes[suspects[0]].suspect = true
		f.notes[middle].suspect, f.notes[middle].startsSlice = true, true
		return middle
	}
	item := suspects[0]
	f.fail(item, failure)
	if cause.untouched {
		return item + 1
	}
	n := &f.notes[item]
	if !n.suspect && (failure.Kind != policy.Contended || cause.slow) {
		f.failures++
	}
	n.onData, n.suspect = cause.situation != policy.Decoding, true
	n.costly = cause.slow || failure.Kind == policy.Contended || failure.Kind == policy.Interrupted
	return item + 1
}

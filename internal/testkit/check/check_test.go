package check_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/pawl/pawl/internal/testkit/check"
)

type ledger = check.Ledger

// twoOfAKey has produced records 0 and 1 of one key.
func twoOfAKey() *ledger {
	l := new(ledger)
	l.Produced(0, "a")
	l.Produced(1, "a")
	return l
}

func TestRepeatsThatTheGuaranteesAllowPass(t *testing.T) {
	l := twoOfAKey()
	for _, id := range []int{0, 1, 4, 3} {
		if id > 1 {
			l.Produced(id, "")
		}
		l.Called(id, "key")
		l.Called(id, "key")
		l.Applied(id)
		l.Published(id, "id")
	}
	l.Published(0, "id")
	l.Produced(5, "a")
	l.Bad(5)
	l.DeadLettered(5)
	l.Produced(6, "a")
	l.Excused(6)
	if err := errors.Join(l.ExactlyOnce(), l.CalledInOrder(), l.OnlyHeldUp(), l.PublishedIfCommitted(), l.CalledWithOneKey(),
		twoOfAKey().OnlyHeldUp("a"), check.MemoryBounded(10, 10)); err != nil {
		t.Fatal(err)
	}
	if calls := l.Calls(1); calls != 2 {
		t.Errorf("counted %d calls, want 2", calls)
	}
}

func TestEachCheckerNamesItsViolation(t *testing.T) {
	for want, violate := range map[string]func(*ledger) error{
		`G1: record 1 of key "a" was neither`:     func(l *ledger) error { l.Applied(0); return l.NothingLost() },
		`G1: record 7 was seen but never`:         func(l *ledger) error { l.Applied(7); return l.NothingLost() },
		`G2: record 0 of key "a" was applied`:     func(l *ledger) error { l.Applied(0); l.Applied(0); return l.AppliedOnce() },
		`G2: record 0 of key "a" was both`:        func(l *ledger) error { l.Applied(0); l.DeadLettered(0); return l.AppliedOnce() },
		`G3: record 0 of key "a" took effect`:     func(l *ledger) error { l.Applied(1); l.Applied(0); return l.InOrder() },
		`G3: record 0 of key "a" was called`:      func(l *ledger) error { l.Called(1, "x"); l.Called(0, "y"); return l.CalledInOrder() },
		`G4: record 0 of key "a" is held up`:      func(l *ledger) error { return l.OnlyHeldUp("b") },
		`G5: record 0 of key "a" was applied but`: func(l *ledger) error { l.Applied(0); return l.PublishedIfCommitted() },
		`G5: record 0 of key "a" was published`:   func(l *ledger) error { l.Published(0, "x"); return l.PublishedIfCommitted() },
		`G5: record 0 of key "a" was first`:       func(l *ledger) error { l.Published(1, "x"); l.Published(0, "y"); return l.PublishedIfCommitted() },
		`G5: record 0 was published under`:        func(l *ledger) error { l.Published(0, "x"); l.Published(0, "y"); return l.PublishedIfCommitted() },
		`G6: record 1 of key "a" was never`:       func(l *ledger) error { l.Called(0, "x"); return l.CalledWithOneKey() },
		`G6: record 0 was called with`:            func(l *ledger) error { l.Called(0, "x"); l.Called(0, "y"); return l.CalledWithOneKey() },
		`G6: record 1 was called with`:            func(l *ledger) error { l.Called(1, ""); return l.CalledWithOneKey() },
		`G7: memory peaked at 11`:                 func(*ledger) error { return check.MemoryBounded(11, 10) },
		`G8: record 1 of key "a" is good`:         func(l *ledger) error { l.DeadLettered(1); return l.OnlyBadDeadLettered() },
	} {
		if err := violate(twoOfAKey()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

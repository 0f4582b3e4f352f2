package stores_test

import (
	"bytes"
	"testing"

	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/internal/testenv"
)

// A commit for each decision would overrun the round trip's time limit on a slow disk.
func decisionsCommitTogether(t *testing.T, e *env) {
	e = e.private(t)
	tables := e.pool(t, 1).tables
	decide := func(state store.ReplayState, tickets, replaced [2]int64) error {
		var decisions []store.Decision
		for i := range tickets {
			decisions = append(decisions, store.Decision{
				Topic: store.Topic{Group: "g", Name: "t"}, State: state, Replaces: replaced[i],
				Replay: store.Replay{Ticket: tickets[i], Origin: bytes.Repeat([]byte{byte(i)}, 16)},
			})
		}
		return tables.Decide(t.Context(), decisions)
	}
	queued := func() int64 {
		return e.Int(t, "SELECT COUNT(*) FROM pawl_replays WHERE state = ?", int(store.ReplayQueued))
	}
	testenv.Check(t, decide(store.ReplayDiscarded, [2]int64{1, 2}, [2]int64{}))

	if decide(store.ReplayQueued, [2]int64{3, 3}, [2]int64{1, 2}) == nil {
		t.Fatal("two rows took one ticket")
	}
	testenv.Equal(t, "queued after the second update failed", queued(), 0)

	testenv.Check(t, decide(store.ReplayQueued, [2]int64{3, 4}, [2]int64{1, 2}))
	testenv.Equal(t, "queued", queued(), 2)
}

// A rewind that left a record's replay queued would apply the record twice.
func resetThatCannotCancelReplaysMovesNothing(t *testing.T, e *env) {
	e = e.private(t)
	tables := e.pool(t, 1).tables
	reset := func(offset int64) error {
		return tables.Reset(t.Context(), store.Topic{Group: "g", Name: "t"}, progress.TopicID{1}, store.Place{Offset: offset})
	}
	testenv.Check(t, reset(10))
	e.Exec(t, "DROP TABLE pawl_replays")

	if reset(3) == nil {
		t.Fatal("the reset passed without its table")
	}
	testenv.Equal(t, "watermark", e.Int(t, "SELECT watermark FROM pawl_progress"), 10)
}

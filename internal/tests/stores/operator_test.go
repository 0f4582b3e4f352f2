package stores_test

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

// A statement for each decision would overrun the time limit on a slow disk or a long line.
func decisionsShareAStatementAndKeepTheirValues(t *testing.T, e *env) {
	sent := &recording{Driver: e.pool(t, 1).tables.Driver}
	tables, topic := &store.Store{Driver: sent}, store.Topic{Group: e.run, Name: "t"}
	// Tickets use all 63 bits, which a float would round. MySQL sends JSON as text.
	base := store.NewToken() / 2
	bodies := [][]byte{[]byte("\xff\x00'\\"), []byte(`{"é":1}`), []byte("stale"), []byte("new"), nil}
	var discards, replays []store.Decision
	var origins [][]byte
	for i, body := range bodies {
		origin, ticket := uuid.New(), base+int64(i)
		d := store.Decision{Topic: topic, State: store.ReplayDiscarded, Seen: "before", Replay: store.Replay{Ticket: ticket, Origin: origin[:]}}
		discards, origins = append(discards, d), append(origins, d.Origin)
		d.State, d.Seen, d.Replaces, d.Ticket, d.Body = store.ReplayQueued, fmt.Sprint("after ", i), ticket, ticket+10, body
		replays = append(replays, d)
	}
	replays[2].Replaces++
	discards, replays[3].Replaces = slices.Delete(discards, 3, 4), 0
	replays[4].State = store.ReplayDiscarded

	testenv.Check(t, tables.Decide(t.Context(), discards))
	sent.sent = nil
	testenv.Check(t, tables.Decide(t.Context(), replays))
	testenv.Equal(t, "statements", len(sent.sent), 2)

	rows, err := tables.Resolutions(t.Context(), origins)
	testenv.Check(t, err)
	slices.SortFunc(rows, func(a, b store.Resolution) int { return cmp.Compare(a.Ticket, b.Ticket) })
	testenv.Equal(t, "rows", rows, []store.Resolution{
		{Origin: origins[2], Ticket: base + 2, State: store.ReplayDiscarded, Seen: "before"},
		{Origin: origins[0], Ticket: base + 10, State: store.ReplayQueued, Seen: "after 0"},
		{Origin: origins[1], Ticket: base + 11, State: store.ReplayQueued, Seen: "after 1"},
		{Origin: origins[3], Ticket: base + 13, State: store.ReplayQueued, Seen: "after 3"},
		{Origin: origins[4], Ticket: base + 14, State: store.ReplayDiscarded, Seen: "after 4"},
	})
	queued, err := tables.Replays(t.Context(), topic, []int32{0}, 1<<20)
	testenv.Check(t, err)
	var stored [][]byte
	for _, replay := range queued {
		stored = append(stored, replay.Body)
	}
	testenv.Equal(t, "bodies", stored, [][]byte{bodies[0], bodies[1], bodies[3]})
	testenv.Equal(t, "sizes", e.Strings(t, "SELECT size FROM pawl_replays WHERE group_id = ? ORDER BY ticket", e.run), []string{"0", "4", "8", "3", "0"})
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

func takeoverEndsAResetWhoseLineWentSilent(t *testing.T, e *env) {
	topic, proxy := store.Topic{Group: e.run, Name: "t"}, testenv.NewProxy(t, e.Addr)
	operator := e.poolVia(t, proxy.Addr()).tables
	testenv.Check(t, operator.Reset(t.Context(), topic, progress.TopicID{1}, store.Place{Offset: 10}))

	proxy.DelayCommit(time.Hour)
	if operator.Reset(t.Context(), topic, progress.TopicID{1}, store.Place{Offset: 3}) == nil {
		t.Fatal("the reset passed without its COMMIT")
	}
	_, err := e.pool(t, 1).tables.TakeOver(t.Context(), topic, []int32{0})
	testenv.Check(t, err)
	testenv.Equal(t, "watermark", e.Int(t, "SELECT watermark FROM pawl_progress WHERE group_id = ?", e.run), 10)
}

// replaysBesideALock discards twenty dead letters and returns their replays. A
// consumer's transaction holds the first one's row until unlock.
func replaysBesideALock(t *testing.T, e *env, tables *store.Store) (replays []store.Decision, unlock func()) {
	replays = make([]store.Decision, 20)
	for i := range replays {
		origin := uuid.New()
		replays[i] = store.Decision{State: store.ReplayDiscarded, Replay: store.Replay{Ticket: int64(1 + i), Origin: origin[:]}}
	}
	testenv.Check(t, tables.Decide(t.Context(), replays))
	for i := range replays {
		d := &replays[i]
		d.State, d.Replaces, d.Ticket = store.ReplayQueued, d.Ticket, d.Ticket+100
	}

	consumer, err := e.DB.BeginTx(t.Context(), nil)
	testenv.Check(t, err)
	resolve := tables.Resolve(replays[0].Origin, store.ReplayDone)
	_, err = consumer.ExecContext(t.Context(), resolve.SQL, resolve.Args...)
	testenv.Check(t, err)
	return replays, func() { _ = consumer.Rollback() }
}

func (e *env) queuedReplays(t *testing.T) int64 {
	return e.Int(t, "SELECT COUNT(*) FROM pawl_replays WHERE state = ?", int(store.ReplayQueued))
}

// MySQL would rather scan a table of which a statement names most rows.
func decisionsWaitForNoOtherRow(t *testing.T, e *env) {
	e = e.private(t)
	tables := e.pool(t, 1).tables
	replays, unlock := replaysBesideALock(t, e, tables)
	defer unlock()

	testenv.Check(t, tables.Decide(t.Context(), replays[1:]))
	testenv.Equal(t, "queued", e.queuedReplays(t), 19)
}

func decisionsOutwaitALongLock(t *testing.T, e *env) {
	e = e.private(t)
	tables := e.pool(t, 1).tables
	replays, unlock := replaysBesideALock(t, e, tables)
	defer time.AfterFunc(store.OperationTime+time.Second, unlock).Stop()

	testenv.Check(t, tables.Decide(t.Context(), replays))
	testenv.Equal(t, "queued", e.queuedReplays(t), 20)
}

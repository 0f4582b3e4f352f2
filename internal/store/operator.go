package store

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/pawl/pawl/internal/progress"
)

// SetPaused pauses or resumes a topic on every instance of its group.
func (s *Store) SetPaused(ctx context.Context, topic Topic, paused bool) error {
	sql := "DELETE FROM pawl_pauses WHERE group_id = ? AND topic = ?"
	if paused {
		sql = "INSERT INTO pawl_pauses (group_id, topic) VALUES (?, ?)" + s.OnConflict("group_id, topic", "")
	}
	return s.run(ctx, s.statement(sql, topic.Group, topic.Name))
}

// Skip asks the owner of a record to dead-letter it.
func (s *Store) Skip(ctx context.Context, topic Topic, place Place) error {
	const key = "group_id, topic, partition_id, record_offset"
	return s.run(ctx, s.statement("INSERT INTO pawl_skips ("+key+") VALUES (?, ?, ?, ?)"+s.OnConflict(key, ""),
		topic.Group, topic.Name, place.Partition, place.Offset))
}

// Reset makes exactly the offsets below place done, and fences any owner. It
// does not read the old position, which may be corrupt.
//
// A record that is to come again has no use for what was decided about its dead
// letter: a queued replay would apply it twice, and a finished one would hide
// the next dead letter.
func (s *Store) Reset(ctx context.Context, topic Topic, id progress.TopicID, place Place) error {
	token, err := s.replaceTokens(ctx, topic, []int32{place.Partition})
	if err != nil {
		return err
	}
	// A fenced transaction is one that a consumer can end, if the operator's line goes silent.
	tx, err := s.Begin(ctx, topic, []Fence{{Partition: place.Partition, Token: token}}, OperationTime-time.Second, maxLockWait)
	if err != nil {
		return err
	}
	const ofPartition = " WHERE group_id = ? AND topic = ? AND partition_id = ?"
	err = runOwn(ctx, tx.Conn,
		s.statement("UPDATE pawl_progress SET topic_id = ?, watermark = ?, done = NULL, leader_epoch = -1, updated_at = "+s.Now()+ofPartition,
			id[:], place.Offset, topic.Group, topic.Name, place.Partition),
		s.statement("UPDATE pawl_replays SET state = ?, body = NULL"+ofPartition+" AND record_offset >= ? AND topic_id IN (?, ?)",
			int(ReplayFailed), topic.Group, topic.Name, place.Partition, place.Offset, id[:], make([]byte, len(id))))
	if err != nil {
		tx.Rollback(ctx)
		return err
	}
	_, err = tx.Commit(ctx)
	return err
}

// QueuedAt returns where the queued replays of a record can be skipped.
func (s *Store) QueuedAt(ctx context.Context, topic Topic, place Place) ([]Place, error) {
	return query(ctx, s, s.statement("SELECT partition_id, -ticket FROM pawl_replays WHERE group_id = ? AND topic = ? AND state = ? AND record_offset = ? AND partition_id = ?",
		topic.Group, topic.Name, int(ReplayQueued), place.Offset, place.Partition), func(p *Place) []any { return []any{&p.Partition, &p.Offset} })
}

// Resolution is what an operator has done about a dead letter.
type Resolution struct {
	Origin []byte
	Ticket int64
	State  ReplayState
	// Seen says how far the dead-letter topic went at the time.
	Seen string
}

// Resolutions returns the rows that exist for the origins.
func (s *Store) Resolutions(ctx context.Context, origins [][]byte) ([]Resolution, error) {
	return query(ctx, s, s.whereIn("SELECT origin, ticket, state, seen FROM pawl_replays WHERE", "origin", ListOf(origins), ""),
		func(r *Resolution) []any { return []any{&r.Origin, &r.Ticket, &r.State, &r.Seen} })
}

// Decision queues or discards a dead letter.
type Decision struct {
	Topic Topic
	Replay
	State ReplayState
	Seen  string
	// Replaces is the ticket of the row that the decision was based on, or 0 if
	// there was none. If the row has changed since, the decision has no effect,
	// so two operators cannot queue one record twice.
	Replaces int64
}

// Decide stores the decisions, each atomically.
func (s *Store) Decide(ctx context.Context, decisions []Decision) error {
	// In this order a key's replays appear as they are to be handled, and two
	// operators take their locks alike.
	slices.SortFunc(decisions, func(a, b Decision) int {
		return cmp.Or(cmp.Compare(a.Offset, b.Offset), bytes.Compare(a.Origin, b.Origin))
	})
	// Each row searches each CASE, so an update's cost grows with the square of this.
	for some := range slices.Chunk(decisions, 50) {
		err := s.decide(ctx, some)
		// A decision that did take effect has none the second time.
		for tries := 1; err != nil && s.mayBeALock(err) && tries < decideTries && Sleep(ctx, lockPoll); tries++ {
			err = s.decide(ctx, some)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

const decideTries = 10

// mayBeALock includes the time limit: outside a transaction, a wait for a lock
// has no shorter one that can be relied on.
func (s *Store) mayBeALock(err error) bool {
	return s.Classify(err) == Conflict || errors.Is(err, context.DeadlineExceeded)
}

// decide takes at most two statements, which commit by themselves. One for each
// row would each wait for the network and the disk, and a transaction around
// them would leave its locks with an operator's terminal.
func (s *Store) decide(ctx context.Context, decisions []Decision) error {
	var first, later []Decision
	for _, d := range decisions {
		if d.Replaces == 0 {
			first = append(first, d)
		} else {
			later = append(later, d)
		}
	}
	var statements []*Statement
	if len(later) > 0 {
		statements = append(statements, s.replaceDecisions(later))
	}
	if len(first) > 0 {
		statements = append(statements, s.insertDecisions(first))
	}
	return s.run(ctx, statements...)
}

func (s *Store) insertDecisions(decisions []Decision) *Statement {
	var args []any
	for _, d := range decisions {
		args = append(args, d.Origin, d.Ticket, int(d.State), d.Seen, d.Topic.Group, d.Topic.Name, d.TopicID, d.Partition, d.Offset, d.Timestamp, len(d.Body), d.Body)
	}
	return s.statement("INSERT INTO pawl_replays (origin, ticket, state, seen, group_id, topic, topic_id, partition_id, record_offset, record_time, size, body, updated_at) VALUES "+
		Repeat("("+Repeat("?", 12)+","+s.Now()+")", len(decisions))+s.OnConflict("origin", ""), args...)
}

func (s *Store) replaceDecisions(decisions []Decision) *Statement {
	var args []any
	var origins [][]byte
	for _, d := range decisions {
		origins = append(origins, d.Origin)
	}
	// The ELSE tells PostgreSQL the type of the values.
	byOrigin := func(column string, value func(Decision) any) string {
		for _, d := range decisions {
			args = append(args, d.Origin, value(d))
		}
		return column + " = CASE origin" + strings.Repeat(" WHEN ? THEN ?", len(decisions)) + " ELSE " + column + " END"
	}
	update := s.UpdateByKey("pawl_replays") + " SET " + strings.Join([]string{
		byOrigin("ticket", func(d Decision) any { return d.Ticket }),
		byOrigin("state", func(d Decision) any { return int(d.State) }),
		byOrigin("seen", func(d Decision) any { return d.Seen }),
		byOrigin("size", func(d Decision) any { return len(d.Body) }),
		byOrigin("body", func(d Decision) any { return d.Body }),
		"updated_at = " + s.Now(),
	}, ", ")
	unchanged := byOrigin("ticket", func(d Decision) any { return d.Replaces })
	return s.whereIn(update+" WHERE "+unchanged+" AND", "origin", ListOf(origins), "", args...)
}

// HeldRow is a held record without its body.
type HeldRow struct {
	ID       int64     `json:"row"`
	RecordID string    `json:"id"`
	Topic    string    `json:"topic"`
	Refusal  string    `json:"refusal"`
	Size     int       `json:"stored_bytes"`
	Since    time.Time `json:"since"`
}

// HeldRows returns the next page of held records after the row with the given ID.
func (s *Store) HeldRows(ctx context.Context, after int64) ([]HeldRow, error) {
	var rows []HeldRow
	read := s.statement("SELECT id, record_id, topic, refusal, size, created_at FROM pawl_outbox_held WHERE id > ? ORDER BY id LIMIT 1000", after)
	read.Each = func(row Row) error {
		var r HeldRow
		var created int64
		err := row.Scan(&r.ID, &r.RecordID, &r.Topic, &r.Refusal, &r.Size, &created)
		r.Since = time.UnixMilli(created).UTC()
		rows = append(rows, r)
		return err
	}
	err := s.run(ctx, read)
	return rows, err
}

// RetryHeld makes held records due now.
func (s *Store) RetryHeld(ctx context.Context, ids []int64) error {
	return s.run(ctx, s.whereIn("UPDATE pawl_outbox_held SET retry_at = 0 WHERE", "id", ListOf(ids), ""))
}

// DropHeld deletes held records unsent.
func (s *Store) DropHeld(ctx context.Context, ids []int64) error {
	return s.run(ctx, s.whereIn(s.DeleteByKey("pawl_outbox_held")+" WHERE", "id", ListOf(ids), ""))
}

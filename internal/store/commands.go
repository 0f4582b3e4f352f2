package store

import (
	"context"
	"fmt"
)

// Place is an offset of a partition.
type Place struct {
	Partition int32
	Offset    int64
}

// Ticket returns the replay that a skip is for. Its row holds the negated ticket
// in place of an offset.
func (p Place) Ticket() (ticket int64, isReplay bool) { return -p.Offset, p.Offset < 0 }

// ReplayState is what has become of a dead letter.
type ReplayState int

// The states, as pawl_replays stores them.
const (
	// ReplayQueued waits for the owner of its partition.
	ReplayQueued ReplayState = iota + 1
	ReplayDone
	// ReplayFailed was dead-lettered again, or rewound over. It may be queued
	// again from a newer dead letter.
	ReplayFailed
	ReplayDiscarded
)

// Replay is a dead letter that is queued for its group.
type Replay struct {
	// Ticket is random, positive, and new each time that the row is queued.
	Ticket int64
	// Origin is the row's key: a hash of group, topic, topic ID, partition and offset.
	Origin  []byte
	TopicID []byte
	Place
	// Timestamp is the original record's, in milliseconds.
	Timestamp int64
	// Body is a bundle of one record: the key, value and headers to handle.
	Body []byte
}

// Commands is what an operator has asked of a topic's consumers.
type Commands struct {
	Paused bool
	Skips  []Place
	// HasReplays says that Replays may return something.
	HasReplays bool
}

// Commands reads a topic's commands in one round trip.
func (s *Store) Commands(ctx context.Context, topic Topic) (Commands, error) {
	var commands Commands
	const ofTopic = " WHERE group_id = ? AND topic = ?"
	paused := s.statement("SELECT 1 FROM pawl_pauses"+ofTopic, topic.Group, topic.Name)
	replays := s.statement("SELECT 1 FROM pawl_replays"+ofTopic+" AND state = ? LIMIT 1", topic.Group, topic.Name, int(ReplayQueued))
	skips := collect(s.statement("SELECT partition_id, record_offset FROM pawl_skips"+ofTopic, topic.Group, topic.Name),
		&commands.Skips, func(p *Place) []any { return []any{&p.Partition, &p.Offset} })
	if err := s.run(ctx, paused, replays, skips); err != nil {
		return Commands{}, fmt.Errorf("reading operators' commands: %w", err)
	}
	commands.Paused, commands.HasReplays = paused.Count > 0, replays.Count > 0
	return commands, nil
}

// ForgetSkip removes a skip whose record is done.
func (s *Store) ForgetSkip(ctx context.Context, topic Topic, place Place) error {
	return s.run(ctx, s.statement("DELETE FROM pawl_skips WHERE group_id = ? AND topic = ? AND partition_id = ? AND record_offset = ?",
		topic.Group, topic.Name, place.Partition, place.Offset))
}

// Replays returns the first queued replays of the partitions, of about budget
// bytes, in the order of their original offsets.
func (s *Store) Replays(ctx context.Context, topic Topic, partitions []int32, budget int) ([]Replay, error) {
	const order = "ORDER BY record_offset, ticket"
	tickets, err := s.firstIDs(ctx, s.whereIn("SELECT ticket, size FROM pawl_replays WHERE group_id = ? AND topic = ? AND state = ? AND",
		"partition_id", ListOf(partitions), order+" LIMIT 1000", topic.Group, topic.Name, int(ReplayQueued)), budget)
	if err != nil || len(tickets) == 0 {
		return nil, err
	}
	return query(ctx, s, s.whereIn("SELECT ticket, origin, topic_id, partition_id, record_offset, record_time, body FROM pawl_replays WHERE state = ? AND",
		"ticket", ListOf(tickets), order, int(ReplayQueued)),
		func(r *Replay) []any {
			return []any{&r.Ticket, &r.Origin, &r.TopicID, &r.Partition, &r.Offset, &r.Timestamp, &r.Body}
		})
}

// Resolve returns the statement that ends a replay. It belongs in the
// transaction that handles it, where the partition's token guards it.
func (s *Store) Resolve(origin []byte, state ReplayState) *Statement {
	return &Statement{
		SQL:  s.Bind("UPDATE pawl_replays SET state = ?, body = NULL, updated_at = " + s.Now() + " WHERE origin = ?"),
		Args: []any{int(state), origin},
	}
}

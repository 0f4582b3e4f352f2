package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/progress"
)

const (
	// TouchEvery is how often an idle owner writes its row, which is how it
	// notices a database that was restored under it.
	TouchEvery = 5 * time.Second
	// evictAfter is how long a row lock is respected before its holder, if it
	// is pawl, is taken for frozen.
	evictAfter = time.Second
	lockPoll   = 50 * time.Millisecond
)

// Fence is a partition and the token that its row is expected to hold.
type Fence struct {
	Partition int32
	Token     int64
}

// marks differ for each partition, since partitions that commit together share
// a token and may next be in different transactions.
func marks(fences []Fence) []int64 {
	all := make([]int64, len(fences))
	for i, fence := range fences {
		all[i] = fence.Token ^ int64(fence.Partition)
	}
	return all
}

// ProgressRow is a partition's row.
type ProgressRow struct {
	Topic string
	Fence
	// Position is nil until an owner has written one.
	Position *progress.Stored
	Updated  time.Time
}

// Rows returns the rows of a topic, or of the whole group if topic.Name is empty.
func (s *Store) Rows(ctx context.Context, topic Topic) ([]ProgressRow, error) {
	read := s.statement(`SELECT topic, partition_id, token, topic_id, watermark, done, leader_epoch, updated_at
		FROM pawl_progress WHERE group_id = ? AND (topic = ? OR ? = '') ORDER BY topic, partition_id`, topic.Group, topic.Name, topic.Name)
	var rows []ProgressRow
	read.Each = func(row Row) error {
		var (
			r          ProgressRow
			id, ranges []byte
			watermark  *int64
			epoch      int32
			updated    int64
		)
		err := row.Scan(&r.Topic, &r.Partition, &r.Token, &id, &watermark, &ranges, &epoch, &updated)
		if err == nil && watermark != nil {
			r.Position = &progress.Stored{}
			copy(r.Position.TopicID[:], id)
			if r.Position.Progress, err = progress.Decode(*watermark, epoch, ranges); err != nil {
				err = fmt.Errorf("%s partition %d: %w; choose an offset with `pawl offsets reset`", r.Topic, r.Partition, err)
			}
		}
		r.Updated = time.UnixMilli(updated)
		rows = append(rows, r)
		return err
	}
	if err := s.run(ctx, read); err != nil {
		return nil, fmt.Errorf("reading progress: %w", err)
	}
	return rows, nil
}

// tokens reads the tokens that the partitions' rows hold.
func (s *Store) tokens(ctx context.Context, topic Topic, partitions []int32) ([]Fence, error) {
	return query(ctx, s, s.whereIn("SELECT partition_id, token FROM pawl_progress WHERE group_id = ? AND topic = ? AND",
		"partition_id", ListOf(partitions), "", topic.Group, topic.Name),
		func(f *Fence) []any { return []any{&f.Partition, &f.Token} })
}

// isLocked reports whether a transaction holds any of the partitions' rows.
func (s *Store) isLocked(ctx context.Context, topic Topic, partitions []int32) (bool, error) {
	if s.NoWait() == "" {
		return false, nil
	}
	var probes []*Statement
	for _, partition := range partitions {
		// One row a statement, or MySQL may scan, and fail on, its neighbours.
		probes = append(probes, s.statement("SELECT token FROM pawl_progress WHERE group_id = ? AND topic = ? AND partition_id = ?"+s.NoWait(),
			topic.Group, topic.Name, partition))
	}
	err := s.run(ctx, probes...)
	if err != nil && s.Classify(err) == Conflict {
		return true, nil
	}
	return false, err
}

// evict ends the connections whose transactions began on the given fences.
func (s *Store) evict(ctx context.Context, fences []Fence) error {
	for _, mark := range marks(fences) {
		// Other errors say that nobody holds the mark any more.
		if statement := s.Evict(mark); statement != nil {
			if err := s.run(ctx, statement); err != nil && (s.Classify(err) == Denied || ctx.Err() != nil) {
				return fmt.Errorf("ending the connection that holds the progress row: %w", err)
			}
		}
	}
	return nil
}

// TakeOver gives the partitions a new token, which fences every former owner,
// and returns their rows. It creates the rows that are missing.
func (s *Store) TakeOver(ctx context.Context, topic Topic, partitions []int32) ([]ProgressRow, error) {
	token, err := s.replaceTokens(ctx, topic, partitions)
	if err != nil {
		return nil, err
	}
	rows, err := s.Rows(ctx, topic)
	if err != nil {
		return nil, err
	}
	rows = slices.DeleteFunc(rows, func(row ProgressRow) bool { return row.Token != token })
	if len(rows) != len(partitions) {
		return nil, ErrFenced
	}
	return rows, nil
}

func (s *Store) replaceTokens(ctx context.Context, topic Topic, partitions []int32) (int64, error) {
	partitions = slices.Sorted(slices.Values(partitions))
	if err := s.outwaitOwner(ctx, topic, partitions); err != nil {
		return 0, err
	}
	// One statement, so that a process that freezes here holds no lock.
	token := NewToken()
	var args []any
	for _, partition := range partitions {
		args = append(args, topic.Group, topic.Name, partition, token)
	}
	err := s.run(ctx, s.statement("INSERT INTO pawl_progress (group_id, topic, partition_id, token, updated_at) VALUES "+
		Repeat("(?,?,?,?,"+s.Now()+")", len(partitions))+s.OnConflict("group_id, topic, partition_id", "token = ?"), append(args, token)...))
	if err != nil {
		return 0, fmt.Errorf("replacing the token: %w", err)
	}
	return token, nil
}

func (s *Store) outwaitOwner(ctx context.Context, topic Topic, partitions []int32) error {
	for start := time.Now(); ; Sleep(ctx, lockPoll) {
		locked, err := s.isLocked(ctx, topic, partitions)
		if err != nil || !locked {
			return err
		}
		if time.Since(start) < evictAfter {
			continue
		}
		if time.Since(start) > OperationTime {
			return errors.New("a row of pawl_progress is locked by a connection that is not pawl's, or that this account may not end")
		}
		// The holder began on the token that is committed, so it has that mark.
		held, err := s.tokens(ctx, topic, partitions)
		if err == nil {
			err = s.evict(ctx, held)
		}
		if err != nil {
			return err
		}
	}
}

// Verdict is what the rows say about a transaction that is over.
type Verdict struct {
	Committed bool
	// Fenced lists the partitions whose rows someone else has written.
	Fenced []int32
}

// Settle finds out whether the transaction that swapped the fences for token
// has committed. If it is still open, Settle ends it.
func (s *Store) Settle(ctx context.Context, topic Topic, fences []Fence, token int64) (Verdict, error) {
	partitions := partitionsOf(fences)
	for start := time.Now(); ; Sleep(ctx, lockPoll) {
		// The transaction had its locks before COMMIT was sent, so once they
		// are gone its outcome is final, and the read that follows sees it.
		locked, err := s.isLocked(ctx, topic, partitions)
		if err != nil {
			return Verdict{}, err
		}
		verdict, err := s.ReadTokens(ctx, topic, fences, token)
		if err != nil || !locked || verdict.Committed || len(verdict.Fenced) > 0 {
			return verdict, err
		}
		if time.Since(start) >= evictAfter {
			if err := s.evict(ctx, fences); err != nil {
				return Verdict{}, err
			}
		}
	}
}

// ReadTokens compares the rows with the fences and with token, without waiting for an
// open transaction.
func (s *Store) ReadTokens(ctx context.Context, topic Topic, fences []Fence, token int64) (Verdict, error) {
	held, err := s.tokens(ctx, topic, partitionsOf(fences))
	if err != nil {
		return Verdict{}, err
	}
	verdict := Verdict{Committed: slices.ContainsFunc(held, func(f Fence) bool { return f.Token == token })}
	for _, expected := range fences {
		if verdict.Committed {
			expected.Token = token
		}
		if !slices.Contains(held, expected) {
			verdict.Fenced = append(verdict.Fenced, expected.Partition)
		}
	}
	return verdict, nil
}

func partitionsOf(fences []Fence) []int32 {
	partitions := make([]int32, len(fences))
	for i, fence := range fences {
		partitions[i] = fence.Partition
	}
	return partitions
}

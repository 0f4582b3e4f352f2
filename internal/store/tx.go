package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pawl/pawl/internal/progress"
)

const maxLockWait = time.Second

// Failures of the fence.
var (
	// ErrFenced says that a row does not hold the expected token.
	ErrFenced = errors.New("another owner has written the partition's progress")
	// ErrRolledBack says that the server rolled the transaction back halfway,
	// as MySQL does after a deadlock that a handler has swallowed.
	ErrRolledBack = errors.New("the server rolled the transaction back before its end")
	// ErrMarkHeld says that an earlier connection still holds a fence's mark.
	ErrMarkHeld = errors.New("an earlier connection of this consumer is still open on the server")
)

// Tx is a transaction that holds the rows of some partitions. It ends in
// exactly one call of Commit, Rollback or Discard.
type Tx struct {
	Conn
	// Token is what the rows hold if the transaction commits.
	Token int64
	// Sharing keeps the transaction's records apart.
	Sharing Sharing

	store  *Store
	topic  Topic
	fences []Fence
}

// StatementTime is how long the server lets one statement run, given a
// handler's time limit. pawl's own statements need some time too.
func StatementTime(limit time.Duration) time.Duration { return max(limit, 2*time.Second) }

// Begin opens a transaction and swaps the fences' tokens for a new one. It
// returns ErrFenced before any handler can run. limit is the handlers' time
// limit, and briefLockWait the wait for a lock after Sharing.Hurry.
func (s *Store) Begin(ctx context.Context, topic Topic, fences []Fence, limit, briefLockWait time.Duration) (*Tx, error) {
	// A lock wait must end before the time limit does, or it would be taken
	// for a slow handler and spend an attempt.
	limits := Limits{LockWait: min(maxLockWait, limit/2), BriefLockWait: briefLockWait, Statement: StatementTime(limit)}
	tx, err := s.begin(ctx, topic, fences, limits)
	if err == nil || s.Classify(err) != Conflict && !errors.Is(err, ErrMarkHeld) {
		return tx, err
	}
	// The holder may be an earlier connection of ours that the network lost.
	// Giving up here would forget which record that attempt had found at fault.
	if evictErr := s.evict(ctx, fences); evictErr != nil {
		return nil, errors.Join(err, evictErr)
	}
	return s.begin(ctx, topic, fences, limits)
}

func (s *Store) begin(ctx context.Context, topic Topic, fences []Fence, limits Limits) (*Tx, error) {
	conn, err := s.acquire(ctx)
	if err != nil {
		return nil, err
	}
	opening, sharing := s.Opening(marks(fences), limits)
	tx := &Tx{Conn: conn, Token: NewToken(), Sharing: sharing, store: s, topic: topic, fences: fences}

	var swaps []*Statement
	byToken := map[int64][]int32{}
	for _, fence := range fences {
		byToken[fence.Token] = append(byToken[fence.Token], fence.Partition)
	}
	for token, partitions := range byToken {
		swaps = append(swaps, s.whereIn("UPDATE pawl_progress SET token = ? WHERE group_id = ? AND topic = ? AND token = ? AND",
			"partition_id", ListOf(partitions), "", tx.Token, topic.Group, topic.Name, token))
	}
	if err := runOwn(ctx, conn, append(opening, swaps...)...); err != nil {
		if s.Classify(err) == Outage {
			// After a failover, only a new connection reaches the new primary.
			tx.Discard()
		} else {
			tx.Rollback(ctx)
		}
		return nil, fmt.Errorf("opening a transaction: %w", err)
	}
	var swapped int64
	for _, swap := range swaps {
		swapped += swap.Count
	}
	if swapped != int64(len(fences)) {
		tx.Rollback(ctx)
		return nil, ErrFenced
	}
	return tx, nil
}

// Advance returns the statement that writes each fence's progress. It must be
// the transaction's last, and be checked with Advanced.
func (tx *Tx) Advance(id progress.TopicID, progresses []progress.Progress) *Statement {
	advance := Advance{Topic: tx.topic, TopicID: id[:], Token: tx.Token}
	for i, p := range progresses {
		advance.Positions = append(advance.Positions,
			Position{Partition: tx.fences[i].Partition, Watermark: p.Watermark, Ranges: p.EncodeRanges(), Epoch: p.Epoch})
	}
	statement := tx.store.Advance(advance)
	statement.Counted, statement.Changes = true, true
	return statement
}

// Advanced returns an error unless the statement from Advance matched every row.
func (tx *Tx) Advanced(statement *Statement) error {
	if statement.Count != int64(len(tx.fences)) {
		return ErrRolledBack
	}
	return nil
}

// Commit ends the transaction. After an error the outcome is unknown until
// Settle tells it; alive says whether the connection outlived the error.
func (tx *Tx) Commit(ctx context.Context) (alive bool, err error) {
	if err := tx.end(ctx, "COMMIT"); err != nil {
		return tx.Rollback(ctx), err
	}
	return true, nil
}

// Rollback ends the transaction, and reports whether the connection still worked.
func (tx *Tx) Rollback(ctx context.Context) (alive bool) {
	// A cancelled batch still rolls back properly, but does not wait long for it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if err := tx.end(ctx, "ROLLBACK"); err != nil {
		tx.Discard()
		return false
	}
	return true
}

// Free ends the server's side of a transaction whose connection is gone: a
// statement in progress would otherwise keep its locks. If that fails, the next
// Begin on the same fences tries again. It reports whether the database answered.
func (tx *Tx) Free(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = tx.store.evict(ctx, tx.fences)
	return ctx.Err() == nil
}

// end restores the connection in the same round trip, and gives it back.
func (tx *Tx) end(ctx context.Context, verb string) error {
	ctx, cancel := context.WithTimeout(ctx, OperationTime)
	defer cancel()
	spoiler, canSpoil := tx.Sharing.(Spoiler)
	switch failed, err := tx.Run(ctx, append(Plain(verb), tx.store.Restore(marks(tx.fences))...), false); {
	case err == nil && canSpoil && spoiler.Spoiled():
		tx.Discard()
	case err == nil:
		tx.Release()
	case failed > 0:
		// The transaction has ended; only the connection is in doubt.
		tx.Discard()
	default:
		return err
	}
	return nil
}

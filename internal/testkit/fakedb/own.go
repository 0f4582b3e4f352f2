package fakedb

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pawl/pawl/internal/store"
)

// The names of pawl's own statements.
const (
	Begin      = "begin"
	Commit     = "commit"
	Savepoint  = "savepoint"
	RollbackTo = "rollback to"
	Evict      = "evict"

	rollback = "rollback"
	release  = "release"
	hurry    = "hurry"
	reset    = "reset"
	checkNow = "check now"

	swap       = "swap"
	takeOver   = "take over"
	readTokens = "read tokens"
	readRows   = "read progress"
	probe      = "probe"
	advance    = "advance"
	enqueue    = "enqueue"
	claim      = "claim"
	unclaim    = "unclaim"
	seen       = "seen"
)

// written lists how the statements begin whose SQL the store writes itself.
var written = []struct{ prefix, name string }{
	{"COMMIT", Commit},
	{"ROLLBACK TO", RollbackTo},
	{"ROLLBACK", rollback},
	{"SAVEPOINT", Savepoint},
	{"RELEASE", release},
	{"UPDATE pawl_progress SET token", swap},
	{"INSERT INTO pawl_progress", takeOver},
	{"SELECT partition_id, token", readTokens},
	{"SELECT topic, partition_id", readRows},
	{"SELECT token FROM", probe},
	{"INSERT INTO pawl_outbox ", enqueue},
	{"DELETE FROM pawl_inbox", unclaim},
	{"SELECT id FROM pawl_inbox", seen},
}

func nameOf(sql string) string {
	for _, w := range written {
		if strings.HasPrefix(sql, w.prefix) {
			return w.name
		}
	}
	return sql
}

// execute runs a statement, or changes nothing but locks and returns an error.
func (s *Server) execute(t *Trip, r Request) (Result, error) {
	session := t.Session
	switch {
	case session.aborted && r.SQL != rollback && r.SQL != RollbackTo:
		return Result{}, ErrAborted
	case r.IsHandlers():
		return s.executeHandlers(session, r)
	}
	switch r.SQL {
	case swap, takeOver, advance, enqueue, claim, unclaim:
		if s.full {
			return Result{}, ErrFull
		}
		return s.write(session, r)
	case readTokens, readRows, seen:
		return Result{rows: s.query(r)}, nil
	}
	return Result{}, s.control(t, r)
}

func (s *Server) control(t *Trip, r Request) error {
	session, tx := t.Session, t.Session.tx
	switch r.SQL {
	case Begin:
		session.explicit, session.marks, session.limits = true, r.Args[0].([]int64), r.Args[1].(store.Limits)
		s.open = append(s.open, session)
	case Commit:
		if err := s.checkDeferred(tx); err != nil {
			s.end(session)
			return err
		}
		t.Committed = tx
		s.commit(session)
	case rollback:
		s.end(session)
	case Savepoint:
		tx.Subtransactions++
		session.savepoints = append(session.savepoints, savepoint{tx.clone(), len(session.locks)})
	case RollbackTo, release:
		if len(session.savepoints) == 0 {
			return ErrNoSavepoint
		} else if r.SQL == release {
			session.savepoints = session.savepoints[:len(session.savepoints)-1]
		} else {
			s.rollBackToSavepoint(session)
		}
	case hurry:
		tx.hurried = true
	case reset:
		tx.setting = 0
	case checkNow:
		return s.checkDeferred(tx)
	case probe:
		if s.locks[lock{r.Args[2]}] != nil {
			return ErrLockWait
		}
	case Evict:
		for _, other := range slices.Clone(s.open) {
			if slices.Contains(other.marks, r.Args[0].(int64)) {
				s.close(other)
			}
		}
	default:
		panic(fmt.Sprintf("fakedb does not know the statement %q", r.SQL))
	}
	return nil
}

// query reads what is committed, since the store asks only outside transactions.
func (s *Server) query(r Request) (rows [][]any) {
	if r.SQL == seen {
		for _, key := range r.Args[0].([][]byte) {
			if s.data.Inbox[string(key)] {
				rows = append(rows, []any{key})
			}
		}
		return rows
	}
	for _, id := range slices.Sorted(maps.Keys(s.data.Progress)) {
		p := s.data.Progress[id]
		var watermark *int64
		if p.TopicID != nil {
			watermark = &p.Watermark
		}
		if r.SQL == readRows {
			rows = append(rows, []any{r.Args[1], id, p.Token, p.TopicID, watermark, p.Ranges, p.Epoch, int64(0)})
		} else if slices.Contains(r.Args[2].([]int32), id) {
			rows = append(rows, []any{id, p.Token})
		}
	}
	return rows
}

func (s *Server) write(session *Session, r Request) (Result, error) {
	tx := session.tx
	switch r.SQL {
	case swap:
		return s.updateProgress(session, r.Args[4].([]int32), r.Args[3].(int64), func(_ int, p *Progress) { p.Token = r.Args[0].(int64) })
	case advance:
		a := r.Args[0].(store.Advance)
		var ids []int32
		for _, position := range a.Positions {
			ids = append(ids, position.Partition)
		}
		return s.updateProgress(session, ids, a.Token, func(i int, p *Progress) { p.Position, p.TopicID = a.Positions[i], a.TopicID })
	case takeOver:
		// Each row has a group, a topic, a partition and a token.
		for row := range slices.Chunk(r.Args[:len(r.Args)-1], 4) {
			id := row[2].(int32)
			if err := lockAll(s, session, id); err != nil {
				return Result{}, err
			}
			p := s.data.Progress[id]
			p.Token = row[3].(int64)
			tx.Progress[id] = p
		}
		return Result{}, nil
	case enqueue:
		tx.Outbox = append(tx.Outbox, r.Args[2].([]byte))
		return Result{count: 1}, nil
	}
	return s.writeInbox(session, r.Args[0].([][]byte), r.SQL == claim)
}

// updateProgress changes those of the rows that hold the token.
func (s *Server) updateProgress(session *Session, ids []int32, token int64, change func(int, *Progress)) (Result, error) {
	changed := map[int32]Progress{}
	for i, id := range ids {
		if p := visible(session.tx.Progress, s.data.Progress, id); p.Token == token {
			if err := lockAll(s, session, id); err != nil {
				return Result{}, err
			}
			change(i, &p)
			changed[id] = p
		}
	}
	maps.Copy(session.tx.Progress, changed)
	return Result{count: int64(len(changed))}, nil
}

// writeInbox inserts or deletes keys, and returns those that it has changed.
func (s *Server) writeInbox(session *Session, keys [][]byte, held bool) (result Result, _ error) {
	var changed []string
	for _, key := range keys {
		if visible(session.tx.Inbox, s.data.Inbox, string(key)) != held {
			changed = append(changed, string(key))
		}
	}
	if err := lockAll(s, session, changed...); err != nil {
		return Result{}, err
	}
	for _, key := range changed {
		session.tx.Inbox[key], result.rows = held, append(result.rows, []any{[]byte(key)})
	}
	return result, nil
}

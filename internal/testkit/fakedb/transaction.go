package fakedb

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/store"
)

// errLocked says that a statement has done nothing yet, and must be run again.
var errLocked = errors.New("the row is locked")

// Session is the server's side of a connection.
type Session struct {
	tx *Transaction
	// explicit says that Begin has opened the transaction.
	explicit, aborted, closed bool
	marks                     []int64
	limits                    store.Limits
	savepoints                []savepoint
	// locks are in the order in which they were taken.
	locks    []lock
	waitsFor *lock
}

// Transaction is what a transaction has done, less what it has rolled back.
type Transaction struct {
	// Tables holds the changes. An inbox key that was given back is false.
	Tables
	Log []Logged
	// Subtransactions counts the savepoints that were set.
	Subtransactions int

	began, setting int64
	hurried        bool
	// deferred holds the rows that CheckLater has named.
	deferred []int64
}

// Logged is a statement that has run.
type Logged struct {
	Request
	Value int64
	// Setting and Hurried are what was in force after it.
	Setting int64
	Hurried bool
}

type savepoint struct {
	tx    Transaction
	locks int
}

// lock names a row. Its id has a different type for each table.
type lock struct{ id any }

func (s *Session) begin(clock int64) {
	s.tx, s.savepoints, s.aborted = &Transaction{Tables: newTables(), began: clock}, nil, false
}

func (tx Transaction) clone() Transaction {
	tx.Tables, tx.Log, tx.deferred = tx.Tables.clone(), slices.Clip(tx.Log), slices.Clip(tx.deferred)
	return tx
}

func (s *Server) rollBackToSavepoint(session *Session) {
	to := session.savepoints[len(session.savepoints)-1]
	session.tx, session.aborted = new(to.tx.clone()), false
	if !s.manner.MySQL {
		s.unlock(session, to.locks)
	}
}

func (s *Server) commit(session *Session) {
	tx := session.tx
	maps.Copy(s.data.Rows, tx.Rows)
	maps.Copy(s.data.Progress, tx.Progress)
	for key, held := range tx.Inbox {
		if held {
			s.data.Inbox[key] = true
		} else {
			delete(s.data.Inbox, key)
		}
	}
	s.data.Outbox = append(s.data.Outbox, tx.Outbox...)
	s.end(session)
}

func (s *Server) end(session *Session) {
	s.unlock(session, 0)
	s.open = slices.DeleteFunc(s.open, func(other *Session) bool { return other == session })
	*session = Session{closed: session.closed}
}

// lockAll returns errLocked if another transaction holds one of the rows.
func lockAll[T int32 | int64 | string](s *Server, session *Session, ids ...T) error {
	for _, id := range ids {
		switch l := (lock{id}); s.locks[l] {
		case session:
		case nil:
			s.locks[l], session.locks = session, append(session.locks, l)
		default:
			session.waitsFor = &l
			return errLocked
		}
	}
	return nil
}

// unlock frees all but the first locks of a session.
func (s *Server) unlock(session *Session, kept int) {
	for _, l := range session.locks[kept:] {
		delete(s.locks, l)
	}
	session.locks = session.locks[:kept]
}

// wait returns nil if a statement that has met a lock may go on waiting. PostgreSQL
// would look for a deadlock only after pawl's longest wait.
func (s *Server) wait(t *Trip) error {
	session := t.Session
	if s.manner.MySQL && s.isDeadlocked(session) {
		return ErrDeadlock
	}
	if t.WaitsUntil.IsZero() {
		limit := session.limits.LockWait
		if !session.explicit {
			limit = time.Minute
		} else if session.tx.hurried {
			limit = session.limits.BriefLockWait
		}
		t.WaitsUntil = time.Now().Add(limit)
	}
	if !time.Now().Before(t.WaitsUntil) {
		return ErrLockWait
	}
	return nil
}

func (s *Server) isDeadlocked(session *Session) bool {
	holder := session
	for range len(s.locks) {
		if holder == nil || holder.waitsFor == nil {
			break
		}
		if holder = s.locks[*holder.waitsFor]; holder == session {
			return true
		}
	}
	return false
}

// visible returns a row as a transaction sees it.
func visible[K comparable, V any](own, committed map[K]V, key K) V {
	if value, changed := own[key]; changed {
		return value
	}
	return committed[key]
}

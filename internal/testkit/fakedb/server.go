package fakedb

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/pawl/pawl/internal/store"
)

// Server holds the committed data and the locks. It is safe for concurrent use.
type Server struct {
	manner Manner

	mu   sync.Mutex
	data Tables
	// open holds the sessions that have begun a transaction.
	open  []*Session
	locks map[lock]*Session
	// clock counts the statements that have run.
	clock int64
	full  bool
}

// Tables is the committed data, or what a transaction has changed of it.
type Tables struct {
	// Rows are the handlers'. One that was never written holds 0.
	Rows     map[int64]int64
	Progress map[int32]Progress
	Inbox    map[string]bool
	// Outbox holds the bodies of bundles.
	Outbox [][]byte
}

// Progress is a partition's row. TopicID is nil until an owner has written a position.
type Progress struct {
	store.Position
	Token   int64
	TopicID []byte
}

func newTables() Tables {
	return Tables{Rows: map[int64]int64{}, Progress: map[int32]Progress{}, Inbox: map[string]bool{}}
}

func (t Tables) clone() Tables {
	return Tables{maps.Clone(t.Rows), maps.Clone(t.Progress), maps.Clone(t.Inbox), slices.Clip(t.Outbox)}
}

// NewServer returns an empty database.
func NewServer(manner Manner) *Server {
	return &Server{manner: manner, data: newTables(), locks: map[lock]*Session{}}
}

// Tables returns a copy of what is committed.
func (s *Server) Tables() Tables {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.data.clone()
}

// SetFull makes the server refuse every write, or take them again.
func (s *Server) SetFull(full bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.full = full
}

// Trip is one call of store.Conn.Run.
type Trip struct {
	Session  *Session
	Requests []Request
	// Stale makes the first handler's statement fail with ErrStale.
	Stale bool

	// Results has one for each statement that has run.
	Results []Result
	Err     error
	// WaitsUntil is when the statement that is blocked will give up.
	WaitsUntil time.Time
	// Committed is set if the trip has committed a transaction that Begin opened.
	Committed *Transaction

	failed int
}

// Request is a statement on its way to the server.
type Request struct {
	// SQL is one of this package's names for a statement.
	SQL  string
	Args []any
	// Observed says that the client has asked for the rows or the count.
	Observed bool

	barrier bool
}

// String leaves out the arguments of pawl's own statements, which hold random tokens.
func (r Request) String() string {
	text := r.SQL
	if r.IsHandlers() {
		for _, arg := range r.Args {
			text += fmt.Sprint(" ", arg)
		}
	}
	return text
}

// Result is what a statement gave.
type Result struct {
	// Value is what a handler's statement has read, or else its count.
	Value int64

	rows  [][]any
	count int64
}

// State is where a trip stands.
type State uint8

// The states.
const (
	Running State = iota
	// Blocked trips need another Step when any other has been made, and at WaitsUntil.
	Blocked
	Finished
)

// Step runs the trip's next statement.
func (s *Server) Step(t *Trip) State {
	s.mu.Lock()
	defer s.mu.Unlock()
	i, session := len(t.Results), t.Session
	switch {
	case session.closed:
		t.Err = ErrBroken
		return Finished
	case i == len(t.Requests):
		return Finished
	}
	if failed, err := s.prepare(t); err != nil {
		return s.fail(t, failed, err)
	}
	if session.tx == nil {
		session.begin(s.clock)
	}
	s.clock++
	session.waitsFor = nil
	result, err := s.execute(t, t.Requests[i])
	if errors.Is(err, errLocked) {
		if err = s.wait(t); err == nil {
			return Blocked
		}
	}
	if t.WaitsUntil = (time.Time{}); err != nil {
		return s.fail(t, i, err)
	}
	if tx := session.tx; tx != nil && !session.explicit {
		s.commit(session)
	} else if tx != nil {
		tx.Log = append(tx.Log, Logged{t.Requests[i], result.Value, tx.setting, tx.hurried})
	}
	if t.Results = append(t.Results, result); len(t.Results) < len(t.Requests) {
		return Running
	}
	return Finished
}

// prepare looks at the next statement. PostgreSQL's pipeline looks at all up to the
// next barrier before it runs any of them.
func (s *Server) prepare(t *Trip) (failed int, err error) {
	first, ahead := len(t.Results), !s.manner.MySQL && s.manner.Pipelined
	if ahead && first > 0 && !t.Requests[first-1].barrier {
		return 0, nil
	}
	for i := first; i < len(t.Requests); i++ {
		switch r := t.Requests[i]; {
		case r.SQL == Garbled:
			err = ErrSyntax
		case t.Stale && r.IsHandlers():
			err = ErrStale
		case t.Session.aborted && r.IsHandlers():
			err = ErrAborted
		}
		if err != nil && ahead {
			err = store.NotPrepared(err)
		}
		if err != nil || !ahead || t.Requests[i].barrier {
			return i, err
		}
	}
	return 0, nil
}

func (s *Server) fail(t *Trip, statement int, err error) State {
	t.failed, t.Err = statement, err
	session := t.Session
	session.waitsFor = nil
	switch {
	case !session.explicit:
		s.end(session)
	case errors.Is(err, ErrDeadlock):
		// Later statements begin a new transaction, as they do without autocommit.
		s.unlock(session, 0)
		session.begin(s.clock)
	case !s.manner.MySQL:
		// PostgreSQL frees the locks at the error, and not only at the rollback.
		session.aborted = true
		kept := 0
		if n := len(session.savepoints); n > 0 {
			kept = session.savepoints[n-1].locks
		}
		s.unlock(session, kept)
	}
	return Finished
}

// Close ends a session, and rolls its transaction back.
func (s *Server) Close(session *Session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.close(session)
}

func (s *Server) close(session *Session) {
	s.end(session)
	session.closed = true
}

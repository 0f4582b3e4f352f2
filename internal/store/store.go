package store

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"time"
)

const (
	// ConnectionWait is how long pawl waits for a connection from the pool.
	ConnectionWait = 3 * time.Second
	// OperationTime limits each of pawl's own round trips, so that a database
	// that hangs looks like one that is down.
	OperationTime = 5 * time.Second
)

// Store is pawl's tables in one database. It is safe for concurrent use.
type Store struct{ Driver }

// Topic names a topic as one group consumes it.
type Topic struct{ Group, Name string }

// NewToken returns a random token.
func NewToken() int64 { return rand.Int64() }

func (s *Store) acquire(ctx context.Context) (Conn, error) {
	waiting, cancel := context.WithTimeout(ctx, ConnectionWait)
	defer cancel()
	conn, err := s.Acquire(waiting)
	if err != nil && ctx.Err() == nil && errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("no connection to %s within %s (the server does not answer, or the pool is exhausted): %w", s.Name(), ConnectionWait, err)
	}
	if err != nil {
		return nil, fmt.Errorf("connecting to %s: %w", s.Name(), err)
	}
	return conn, nil
}

// run executes statements outside a transaction.
func (s *Store) run(ctx context.Context, statements ...*Statement) error {
	conn, err := s.acquire(ctx)
	if err != nil {
		return err
	}
	if err = runOwn(ctx, conn, statements...); err != nil && s.Classify(err) == Outage {
		// After a failover, only a new connection reaches the new primary.
		conn.Discard()
	} else {
		conn.Release()
	}
	return err
}

func runOwn(ctx context.Context, conn Conn, statements ...*Statement) error {
	ctx, cancel := context.WithTimeout(ctx, OperationTime)
	defer cancel()
	_, err := conn.Run(ctx, statements, false)
	return err
}

func (s *Store) statement(sql string, args ...any) *Statement {
	return &Statement{SQL: s.Bind(sql), Args: args, Counted: true, Changes: true}
}

// whereIn returns the statement "before column IN (values) after". args belong
// to before.
func (s *Store) whereIn(before, column string, values List, after string, args ...any) *Statement {
	condition, listed := s.In(column, values)
	return s.statement(before+" "+condition+" "+after, append(args, listed...)...)
}

// collect makes the statement append each of its rows to into.
func collect[T any](statement *Statement, into *[]T, fields func(*T) []any) *Statement {
	statement.Each = func(row Row) error {
		var value T
		err := row.Scan(fields(&value)...)
		*into = append(*into, value)
		return err
	}
	return statement
}

// query runs one statement and returns its rows.
func query[T any](ctx context.Context, s *Store, statement *Statement, fields func(*T) []any) ([]T, error) {
	var rows []T
	err := s.run(ctx, collect(statement, &rows, fields))
	return rows, err
}

func only[T any](value *T) []any { return []any{value} }

// Sleep waits for d, and reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}

// ErrUnsuitable marks a pool or database that pawl cannot work on, however
// often it tries.
var ErrUnsuitable = errors.New("unsuitable database")

// Open migrates, unless told not to, and probes. It returns advice for the log.
func (s *Store) Open(ctx context.Context, migrate bool) (advice string, err error) {
	if migrate {
		err = s.Migrate(ctx)
	} else if pending, readErr := s.Pending(ctx); readErr != nil {
		err = readErr
	} else if len(pending) > 0 {
		err = fmt.Errorf("%w: it lacks migration %s; run `pawl migrate`", ErrUnsuitable, pending[0].Name)
	}
	if err != nil {
		return "", err
	}
	return s.Probe(ctx)
}

// scanned matches where database/sql and strconv quote what they cannot convert.
// MySQL names a computed column after its text, arguments included.
var scanned = regexp.MustCompile(`(, name |driver\.Value type \S+ \(|parsing |parsing time |cannot parse |couldn't convert )"(?:[^"\\]|\\.)*"`)

// Redact returns err's text without the values that the database or its driver quoted.
func (s *Store) Redact(err error) string {
	text := s.Driver.Redact(err)
	// The pattern has no fixed start, so it is slow on a long text.
	if !strings.Contains(text, `"`) {
		return text
	}
	return scanned.ReplaceAllString(text, "${1}(value)")
}

// IsFatal reports whether an error from Open would come back on every try.
func (s *Store) IsFatal(err error) bool {
	return errors.Is(err, ErrUnsuitable) || errors.Is(err, ErrNewerSchema) || s.Classify(err) == Denied
}

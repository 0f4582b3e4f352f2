package fakedb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/pawl/pawl/internal/store"
)

// Link is the network of one connection.
type Link interface {
	// Carry returns once Server.Step has finished the trip. An error breaks the
	// connection, and the server may then still be working on the trip.
	Carry(context.Context, *Trip) error
	// Close does not block. Server.Close should follow it.
	Close(*Session)
}

type conn struct {
	manner  Manner
	link    Link
	session *Session
	broken  bool
}

func (c *conn) Run(ctx context.Context, statements []*store.Statement, exact bool) (int, error) {
	store.ClearResults(statements)
	if err := ctx.Err(); err != nil {
		return store.Unknown, err
	}
	if c.broken {
		return store.Unknown, ErrBroken
	}
	statements = sortSwaps(statements)
	trip := &Trip{Session: c.session}
	for _, s := range statements {
		trip.Requests = append(trip.Requests, Request{SQL: nameOf(s.SQL), Args: s.Args, Observed: s.Each != nil || s.Counted, barrier: s.Barrier})
	}
	if err := c.link.Carry(ctx, trip); err != nil {
		c.broken = true
		c.Discard()
		return store.Unknown, err
	}
	for i, result := range trip.Results {
		if err := result.deliver(statements[i]); err != nil {
			return store.Unknown, err
		}
	}
	c.broken = errors.Is(trip.Err, ErrBroken)
	if trip.Err == nil || c.broken || c.manner.MySQL && c.manner.Pipelined && !exact && len(statements) > 1 {
		return store.Unknown, trip.Err
	}
	return trip.failed, trip.Err
}

// sortSwaps orders the token swaps that end an opening trip. The store takes them
// from a map, and the order of their locks must be the same in every run.
func sortSwaps(statements []*store.Statement) []*store.Statement {
	if len(statements) < 3 || statements[0].SQL != Begin {
		return statements
	}
	sorted := slices.Clone(statements)
	slices.SortFunc(sorted[1:], func(a, b *store.Statement) int { return slices.Compare(a.Args[4].([]int32), b.Args[4].([]int32)) })
	return sorted
}

func (c *conn) Native(_ context.Context, loan *store.Loan) (any, func() error, error) {
	native := &Native{conn: c, loan: loan}
	return native, func() error { return cmp.Or(loan.Return(), native.unusable) }, nil
}

func (c *conn) Release() {}
func (c *conn) Discard() { c.link.Close(c.session) }

// Native is a handler's direct use of the transaction.
type Native struct {
	conn     *conn
	loan     *store.Loan
	unusable error
}

// Run runs a statement at once, and returns its value, or else its count.
func (n *Native) Run(ctx context.Context, sql string, args ...any) (value int64, err error) {
	if err := n.loan.Check(sql); err != nil {
		return 0, err
	}
	s := &store.Statement{SQL: sql, Args: args, Counted: true}
	if ReturnsRow(sql) {
		s.Each = func(row store.Row) error { return row.Scan(&value) }
	}
	if _, err = n.conn.Run(ctx, []*store.Statement{s}, true); err != nil && !n.conn.manner.MySQL {
		n.unusable = ErrAborted
	}
	if s.Each == nil {
		value = s.Count
	}
	return value, n.loan.Note(err)
}

// deliver gives a statement only what it has asked for.
func (r Result) deliver(s *store.Statement) error {
	if s.Each == nil {
		if s.Counted {
			s.Count = r.count + int64(len(r.rows))
		}
		return nil
	}
	rows := &cursor{rest: r.rows}
	return s.Read(rows, func(d *store.Digest) error {
		d.Add(fmt.Append(nil, rows.row...))
		return nil
	})
}

// cursor implements store.Rows.
type cursor struct {
	row  []any
	rest [][]any
}

func (c *cursor) Err() error { return nil }

func (c *cursor) Next() bool {
	if len(c.rest) == 0 {
		return false
	}
	c.row, c.rest = c.rest[0], c.rest[1:]
	return true
}

func (c *cursor) Scan(dest ...any) error {
	for i, d := range dest {
		reflect.ValueOf(d).Elem().Set(reflect.ValueOf(c.row[i]))
	}
	return nil
}

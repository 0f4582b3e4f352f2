package mysqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/go-sql-driver/mysql"

	"github.com/pawl/pawl/internal/sqlconn"
	"github.com/pawl/pawl/internal/store"
)

type conn struct {
	*sqlconn.Conn
	*abilities
	// looksBack is the driver's.
	looksBack *atomic.Bool
	// endedInMarker says that the last statement sent was a marker.
	endedInMarker bool
}

// step is a statement on its way to the server.
type step struct {
	*store.Statement
	shape *shape
	// args are the statement's arguments as the driver will send them.
	args []any
	// index is the position in the caller's list.
	index int
}

func (s step) needsResult() bool { return s.Counted || s.Each != nil }

// Run joins statements into packets. See store.Conn.
func (c *conn) Run(ctx context.Context, statements []*store.Statement, exact bool) (int, error) {
	store.ClearResults(statements)
	steps, finish, failed, err := c.plan(statements)
	if err != nil {
		return failed, store.NotPrepared(err)
	}
	if len(steps) > 0 && steps[0].shape.looksBack {
		if err := c.checkLookBack(); err != nil {
			return 0, err
		}
	}
	// The statements before one that fails need their counts too.
	defer func() {
		for _, f := range finish {
			f()
		}
	}()
	for len(steps) > 0 {
		n := c.packetLength(steps)
		if failed, err := c.send(ctx, steps[:n], exact); err != nil {
			return failed, err
		}
		steps = steps[n:]
	}
	return store.Unknown, nil
}

// plan checks each statement by itself: arguments are bound across the whole
// packet, so one too few would shift every later statement's.
func (c *conn) plan(statements []*store.Statement) (steps []step, finish []func(), failed int, err error) {
	shapes := map[string]*shape{}
	steps = make([]step, 0, len(statements))
	for i, s := range statements {
		form := shapes[s.SQL]
		if form == nil {
			form = newShape(s.SQL)
			shapes[s.SQL] = form
		}
		args, err := c.convert(s.Args)
		switch {
		case err != nil:
			return nil, nil, i, err
		case form.several:
			return nil, nil, i, errors.New("queue one statement at a time")
		case form.joinable && form.placeholders != len(s.Args):
			return nil, nil, i, fmt.Errorf("the statement has %d placeholders and %d arguments", form.placeholders, len(s.Args))
		case s.Counted && !s.Changes && !c.foundRows && form.verb.Is("UPDATE"):
			// This connection counts changed rows, where every other store
			// counts matched ones. So count those first.
			query, skipped, ok := form.matching()
			if !ok {
				return nil, nil, i, errors.New("counting the rows that this UPDATE matches needs clientFoundRows=true in the DSN, which mysqlstore.Open sets")
			}
			matched := &store.Statement{SQL: query, Counted: true}
			steps = append(steps, step{matched, newShape(query), args[skipped:], i})
			finish = append(finish, func() { s.Count = max(s.Count, matched.Count) })
		}
		steps = append(steps, step{s, form, args, i})
	}
	return steps, finish, store.Unknown, nil
}

func (c *conn) packetLength(steps []step) int {
	size := 0
	for i, s := range steps {
		size += len(s.SQL)
		for _, arg := range s.args {
			size += argumentSize(arg)
		}
		if !c.pipelined || !s.shape.joinable || c.mustGoAlone(steps, i) || size > c.packetBytes {
			return max(i, 1)
		}
	}
	return len(steps)
}

func argumentSize(arg any) int {
	switch arg := arg.(type) {
	case string:
		return len(arg)
	case []byte:
		return len(arg)
	case json.RawMessage:
		return len(arg)
	}
	return 24
}

// convert resolves pointers and Valuers, and passes JSON in a []byte as text. The
// driver would write it as a binary string, which a JSON column refuses, though
// it accepts the same argument in a prepared statement.
func (c *conn) convert(args []any) ([]any, error) {
	converted := make([]any, len(args))
	for i, arg := range args {
		switch arg.(type) {
		case string, int64, int, []byte:
		default:
			var err error
			if arg, err = c.Convert(arg); err != nil {
				return nil, fmt.Errorf("argument %d: %w", i+1, err)
			}
		}
		if text, ok := arg.([]byte); ok && looksLikeJSON(text) && json.Valid(text) && utf8.Valid(text) {
			arg = string(text)
		}
		converted[i] = arg
	}
	return converted, nil
}

// looksLikeJSON spares most binary arguments the cost of a failed validation.
func looksLikeJSON(text []byte) bool {
	return len(text) > 0 && strings.IndexByte("{[\"-0123456789tfn \t\r\n", text[0]) >= 0
}

func (c *conn) send(ctx context.Context, steps []step, exact bool) (failed int, err error) {
	c.endedInMarker = false
	if len(steps) == 1 {
		s := steps[0]
		return s.index, c.RunOne(ctx, s.Statement, s.shape.text, s.args, s.shape.returnsRows || !s.shape.joinable && s.Each != nil)
	}
	// Only result sets show how far the server got, and they are not free.
	reads := exact || slices.ContainsFunc(steps, func(s step) bool { return s.shape.returnsRows })
	p := c.join(steps, exact, reads)
	if reads {
		failed, err = c.query(sqlconn.Own(ctx, true), p)
	} else {
		err = c.exec(sqlconn.Own(ctx, true), p)
	}
	if errors.Is(err, sqlconn.ErrNeedsPreparing) {
		// The packet is over a limit that the DSN sets.
		half := len(steps) / 2
		if failed, err := c.send(ctx, steps[:half], exact); err != nil {
			return failed, err
		}
		return c.send(ctx, steps[half:], exact)
	}
	if _, refused := errors.AsType[*mysql.MySQLError](err); !exact || !refused && ctx.Err() == nil {
		// An argument that cannot be written as text fails before anything is sent,
		// and the server runs the rest of a packet whatever Each makes of a row.
		failed = store.Unknown
	}
	return failed, err
}

// packet is several statements as one text.
type packet struct {
	text strings.Builder
	args []any
	// results holds a step for each result that the caller will read: each
	// count of an Exec, or each result set of a Query.
	results []step
}

func (c *conn) join(steps []step, exact, reads bool) *packet {
	p := &packet{}
	for i, s := range steps {
		if i > 0 {
			p.text.WriteByte(';')
		}
		p.args = append(p.args, s.args...)
		form := s.shape
		p.text.WriteString(form.text)

		marked := reads && !form.returnsRows && (exact || s.needsResult())
		if marked {
			p.text.WriteString(marker)
		}
		c.endedInMarker = marked
		if !reads || marked || form.returnsRows {
			p.results = append(p.results, s)
		}
	}
	return p
}

func (c *conn) exec(ctx context.Context, p *packet) error {
	if _, err := c.SQL.ExecContext(ctx, p.text.String(), p.args...); err != nil {
		return err
	}
	result, ok := c.LastResult().(mysql.Result)
	if !ok {
		return nil
	}
	counts := result.AllRowsAffected()
	if len(counts) != len(p.results) {
		return fmt.Errorf("%d statements gave %d results", len(p.results), len(counts))
	}
	for i, s := range p.results {
		s.Count = counts[i]
	}
	return nil
}

func (c *conn) query(ctx context.Context, p *packet) (failed int, err error) {
	p.results[0].Began = time.Now()
	rows, err := c.SQL.QueryContext(ctx, p.text.String(), p.args...)
	if err != nil {
		return p.results[0].index, err
	}
	defer rows.Close()
	for i, s := range p.results {
		if s.Began = time.Now(); i > 0 && !rows.NextResultSet() {
			return s.index, cmp.Or(rows.Err(), errors.New("a statement gave no result"))
		}
		if err := readResult(rows, s); err != nil {
			return s.index, err
		}
	}
	// Statements may follow the last result set, and may fail.
	if rows.NextResultSet() {
		return store.Unknown, errors.New("the statements gave more results than expected")
	}
	return store.Unknown, cmp.Or(rows.Err(), rows.Close())
}

func readResult(rows *sql.Rows, s step) error {
	if s.shape.returnsRows {
		return sqlconn.Read(s.Statement, rows)
	}
	for rows.Next() {
		if err := rows.Scan(&s.Count); err != nil {
			return err
		}
	}
	return rows.Err()
}

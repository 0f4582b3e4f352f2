package batches_test

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pawl/pawl"
)

// program is some records that share a few rows. Every row carries the program's
// seed, so programs can run together and never meet.
type program struct {
	seed  int
	style style
	// cells is how many rows it has at the start.
	cells int
	// mayFail says that records can be dead-lettered.
	mayFail bool
	// logged says that each record adds its number to the table commits.
	logged bool
	// deferred says that it writes to the tables with a deferred foreign key.
	deferred bool
	records  []record
}

type record struct {
	key, inboxKey string
	steps         []step
}

// action is what a step does.
type action string

const (
	write action = "write"
	// count is a write whose continuation uses the number of rows matched.
	count   action = "count"
	scan    action = "scan"
	scanAll action = "each"
	// scanID reads a generated ID, which differs between runs and so is only
	// ever used as the argument lastID.
	scanID  action = "scan ID"
	publish action = "publish"
	refuse  action = "return Permanent"
	fail    action = "return an error"
	crash   action = "panic"
)

// step is one line of a handler or a continuation.
type step struct {
	action action
	sql    string
	args   []any
	native bool
	// oneIn, if set, lets the step run for only one in so many of the values seen.
	oneIn int64
	then  []step
}

// computed is an argument, below its own value, that depends on the values seen.
type computed int64

// lastID is the argument that stands for what scanID has read.
type lastID struct{}

// memory is what a handler or a continuation knows.
type memory struct {
	// seen is a digest of every value read on the way here, so that one wrong
	// read changes the writes, the publishes and the errors that follow it.
	seen int64
	id   int64
}

func (m memory) with(values ...int64) memory {
	for _, v := range values {
		m.seen = (m.seen*31 + v + 2) % 1_000_003
	}
	return m
}

func (m memory) bind(args []any) []any {
	args = slices.Clone(args)
	for i, arg := range args {
		switch arg := arg.(type) {
		case computed:
			args[i] = m.seen % int64(arg)
		case lastID:
			args[i] = m.id
		}
	}
	return args
}

var errDecided = errors.New("the program decided to fail")

// handle is the handler of the program's records.
func (p *program) handle(tx transaction, n int) error {
	if p.logged {
		tx.Queue("INSERT INTO commits (program, record) VALUES (?, ?)", p.seed, n)
	}
	return p.runSteps(tx, n, p.records[n].steps, memory{seen: int64(p.seed + 7*n)})
}

func (p *program) runSteps(tx transaction, n int, steps []step, m memory) error {
	// A continuation also uses what the statements before its own have read.
	var results []*result
	for _, s := range steps {
		if s.oneIn > 0 && m.seen%s.oneIn != 0 {
			continue
		}
		var err error
		switch {
		case s.action == publish:
			// One key for all, since the outbox keeps order only within a key.
			err = tx.Publish(strconv.Itoa(p.seed), fmt.Sprintf("%d:%d", n, m.seen))
		case s.action == refuse:
			err = pawl.Permanent(errDecided)
		case s.action == fail:
			err = errDecided
		case s.action == crash:
			panic(errDecided)
		case s.native:
			m, err = runNative(tx, s, m)
		default:
			results = append(results, p.queue(tx, n, s, m, slices.Clone(results)))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// result is where a statement's rows go.
type result struct {
	first, id int64
	all       []int64
}

func (r *result) add(row pawl.Row) error {
	var value int64
	err := row.Scan(&value)
	r.all = append(r.all, value)
	return err
}

func (p *program) queue(tx transaction, n int, s step, m memory, earlier []*result) *result {
	own := &result{first: -1}
	queued := tx.Queue(s.sql, m.bind(s.args)...)
	switch s.action {
	case scan:
		queued = queued.Scan(&own.first)
	case scanID:
		queued = queued.Scan(&own.id)
	case scanAll:
		queued = queued.Each(own.add)
	}
	if s.then == nil {
		return own
	}
	queued.Then(func(rows int64) error {
		next := m
		for _, r := range slices.Concat(earlier, []*result{own}) {
			next = next.with(r.first).with(r.all...)
		}
		if s.action != write {
			next = next.with(rows)
		}
		next.id = own.id
		return p.runSteps(tx, n, s.then, next)
	})
	return own
}

func runNative(tx transaction, s step, m memory) (memory, error) {
	conn, err := tx.Native()
	if err != nil {
		return m, err
	}
	var own result
	var read func(pawl.Row) error
	if s.action == scan || s.action == scanAll {
		read = own.add
	}
	_, err = conn.run(s.sql, m.bind(s.args), read)
	return m.with(own.all...), err
}

func (p *program) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "program %d: %s, %d cells, logged: %t\n", p.seed, p.style, p.cells, p.logged)
	for n, r := range p.records {
		fmt.Fprintf(&text, "record %d, key %q, inbox key %q\n", n, r.key, r.inboxKey)
		printSteps(&text, r.steps, "  ")
	}
	return text.String()
}

func printSteps(text *strings.Builder, steps []step, indent string) {
	for _, s := range steps {
		text.WriteString(indent)
		if s.oneIn > 0 {
			fmt.Fprintf(text, "if seen%%%d == 0: ", s.oneIn)
		}
		if s.native {
			text.WriteString("native ")
		}
		text.WriteString(string(s.action))
		if s.sql != "" {
			fmt.Fprint(text, " ", s.sql, " ", s.args)
		}
		text.WriteString("\n")
		printSteps(text, s.then, indent+"  then ")
	}
}

func (c computed) String() string { return fmt.Sprintf("seen%%%d", int64(c)) }
func (lastID) String() string     { return "ID" }

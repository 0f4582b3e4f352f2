package sim

import (
	"context"
	"fmt"
	"slices"

	"github.com/pawl/pawl/internal/exec"
	"github.com/pawl/pawl/internal/outbox"
	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/internal/testkit/fakedb"
)

// The verbs that send no statement.
const (
	publish = "publish"
	// failIf fails if the value at hand is a multiple of the op's number.
	failIf = "fail if"
)

// op is a step of a record's handler. It works on the value at hand: the result of
// the statement whose continuation it is in, or 0.
type op struct {
	id int
	// verb is one of the above, or a statement of the fake database.
	verb        string
	row, number int64
	// ifEven skips the op for an odd value, so that results decide which SQL is sent.
	ifEven bool
	native bool
	// each reads the result with Each instead of Scan.
	each bool
	// then is the continuation. After a native statement it runs at once.
	then []op
}

// label is the last argument of a statement, and says where it comes from.
type label struct {
	entry *entry
	op    int
}

func (l label) String() string       { return fmt.Sprintf("#%d.%d", l.entry.id, l.op) }
func labelOf(r fakedb.Request) label { return r.Args[len(r.Args)-1].(label) }

func (o op) skips(value int64) bool { return o.ifEven && value%2 != 0 }

// args returns a row or a setting, a number and a label.
func (o op) args(e *entry, value int64) []any {
	first, number := o.row, o.number
	switch o.verb {
	case fakedb.Configure, fakedb.Opaque:
		first = e.setting()
	case fakedb.Set, fakedb.Raise:
		number = (value + number) % 100
	}
	return []any{first, number, label{e, o.id}}
}

func (e *entry) setting() int64 { return int64(e.id) + 1 }

func (o op) message(e *entry, value int64) string { return fmt.Sprint(label{e, o.id}, " saw ", value) }

func canFail(program []op) bool {
	return slices.ContainsFunc(program, func(o op) bool {
		return o.number < 0 || canFail(o.then) || slices.Contains([]string{failIf, fakedb.Refuse, fakedb.Garbled, fakedb.CheckLater}, o.verb)
	})
}

func usesNative(program []op) bool {
	return slices.ContainsFunc(program, func(o op) bool { return o.native || usesNative(o.then) })
}

// author writes the programs of one seed. Each seed leaves some features out, since
// with all of them a transaction would seldom get far.
type author struct {
	*world
	verbs                      []string
	rows                       int64
	continues, native, failing float64
	// quiet continuations queue no statements.
	quiet bool
	// picky continuations often fail, on rows that most records change.
	picky bool
	ops   int
}

func (w *world) newAuthor() *author {
	a := &author{
		world: w, rows: pick[int64](w, 1, 3, 10, 200), quiet: w.chance(0.2),
		continues: pick(w, 0, 0.3, 0.8, 0.8), native: pick(w, 0, 0, 0.03, 0.3), failing: pick(w, 0, 0.02, 0.15),
	}
	if a.picky = w.chance(0.2); a.picky {
		a.rows, a.continues, a.failing, a.native = 1, 0.5, 0, pick(w, 0, 0.5, 0.5)
	}
	for range 4 {
		a.verbs = append(a.verbs, fakedb.Read, fakedb.Lock, fakedb.Lock, fakedb.Set, fakedb.Add, fakedb.Raise, publish)
	}
	if w.config.Workers > 0 {
		a.native = 0
	}
	if w.chance(0.25) {
		a.verbs = append(a.verbs, fakedb.Stamp, fakedb.Stamp)
	}
	// pawl cannot tell where a record of a slice ends, so those share their settings.
	if w.chance(0.3) && !w.inSlices {
		a.verbs = append(a.verbs, fakedb.Configure, fakedb.Configure, fakedb.Show, fakedb.Show)
	}
	if w.chance(0.15) && !w.inSlices {
		a.verbs = append(a.verbs, fakedb.Opaque)
	}
	if w.chance(0.15) && !w.inSlices {
		a.verbs = append(a.verbs, fakedb.CheckLater)
	}
	return a
}

func (a *author) program() []op {
	a.ops = 0
	if a.chance(0.03) {
		return nil
	}
	return a.block(0)
}

func (a *author) block(depth int) (block []op) {
	for range pick(a.world, 1, 1, 2, 3) {
		a.ops++
		o := op{id: a.ops, verb: pick(a.world, a.verbs...), row: a.Int64N(a.rows), number: 1 + a.Int64N(9), ifEven: a.chance(0.2), each: a.chance(0.2)}
		switch {
		case a.picky && depth > 0 && a.chance(0.5):
			o.verb, o.number = failIf, 3
		case !a.chance(a.failing):
			if a.quiet && depth > 0 {
				o.verb = publish
			}
		case depth > 0 && a.chance(0.6):
			o.verb, o.number = failIf, pick[int64](a.world, 2, 3)
		case a.chance(0.7):
			o.verb, o.number = fakedb.Add, -3*o.number
		default:
			o.verb = pick(a.world, fakedb.Refuse, fakedb.Garbled)
		}
		if o.verb != publish && o.verb != failIf {
			o.native = a.chance(a.native)
			if depth < 3 && a.chance(a.continues/float64(1+depth)) {
				o.then = a.block(depth + 1)
			}
		}
		block = append(block, o)
	}
	return block
}

// run is one run of a record's handler.
type run struct {
	ctx    context.Context
	writes *exec.Writes
	entry  *entry
	// blame may say which record of a slice an error belongs to.
	blame func(error) error
}

func (r run) do(block []op, value int64) error {
	for _, o := range block {
		var err error
		switch {
		case o.skips(value):
		case o.verb == publish:
			err = r.publish(o.message(r.entry, value))
		case o.verb == failIf:
			if value%o.number == 0 {
				err = errData
			}
		case o.native:
			err = r.doNative(o, value)
		default:
			r.queue(o, value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r run) publish(message string) error {
	return r.writes.Publish(outbox.Record{Topic: "out", Value: []byte(message)})
}

func (r run) queue(o op, value int64) {
	s := r.writes.Queue(o.verb, o.args(r.entry, value))
	if o.then == nil {
		return
	}
	var result int64
	switch {
	case !fakedb.ReturnsRow(o.verb):
	case o.each:
		s.Each(func(row store.Row) error { return row.Scan(&result) })
	default:
		s.Scan([]any{&result})
	}
	s.Then(func(count int64) error {
		if !fakedb.ReturnsRow(o.verb) {
			result = count
		}
		return r.blame(r.do(o.then, result))
	})
}

func (r run) doNative(o op, value int64) error {
	borrowing := &jobOf(r.ctx).borrowing
	borrowing.Store(true)
	handle, err := r.writes.Native()
	borrowing.Store(false)
	if err != nil {
		return err
	}
	result, err := handle.(*fakedb.Native).Run(r.ctx, o.verb, o.args(r.entry, value)...)
	if err != nil {
		return err
	}
	return r.do(o.then, result)
}

package exec

import (
	"reflect"

	"github.com/pawl/pawl/internal/store"
)

// Statement is a user's queued statement. It may be sent several times, but its
// reader and its continuation see one result, with which later ones are compared.
type Statement struct {
	SQL  string
	Args []any

	owner *Writes
	each  func(store.Row) error
	dest  []any
	then  func(int64) error
	// overtaken says that whoever queued the statement went on to publish.
	overtaken bool

	// sealed says that the statement has been sent, and can get no reader any more.
	sealed bool
	// started says that the reader has had a row, and seen is the whole result.
	started bool
	seen    *result
}

// result is what a statement gave, as far as the user's code can tell.
type result struct {
	count  int64
	digest uint64
}

func (s *Statement) checkUnsent() {
	s.owner.checkOpen()
	if s.sealed {
		panic("pawl: the statement has already been sent")
	}
}

// Each has f called for every row that the statement returns.
func (s *Statement) Each(f func(store.Row) error) {
	s.checkUnsent()
	s.each, s.dest = f, nil
}

// Scan has the first row stored in dest.
func (s *Statement) Scan(dest []any) {
	s.checkUnsent()
	s.each, s.dest = nil, dest
}

// Then has f called with the statement's count once it has run.
func (s *Statement) Then(f func(int64) error) {
	s.checkUnsent()
	if s.then != nil {
		panic("pawl: a statement can have only one continuation")
	}
	s.then = f
	s.owner.pending++
}

func (s *Statement) reads() bool { return s.each != nil || s.dest != nil }

// IsObserved reports whether the user's code learns anything from the result.
func (s *Statement) IsObserved() bool { return s.then != nil || s.reads() }

// IsSeen reports whether it has done so already.
func (s *Statement) IsSeen() bool { return s.seen != nil }

// Reading is one sending of a statement.
type Reading struct {
	store.Statement

	of *Statement
	// reader is nil unless the user's code gets the rows.
	reader *reader
}

// reader keeps the error of the user's code from the driver, since the server goes on
// with the statements that follow all the same.
type reader struct {
	of    *Statement
	guard Guard
	rows  int
	err   error
}

// Guard runs the user's code that reads a row, or refuses to.
type Guard interface{ Read(func() error) error }

// Send returns the statement for a driver to run.
func (s *Statement) Send(guard Guard) Reading {
	s.sealed = true
	r := Reading{Statement: store.Statement{SQL: s.SQL, Args: s.Args, Counted: s.then != nil}, of: s}
	switch {
	case !s.reads():
	case s.seen != nil:
		r.Each = func(store.Row) error { return nil }
	default:
		r.reader = &reader{of: s, guard: guard}
		r.Each = r.reader.read
	}
	return r
}

// Err returns the error of the user's code that read the rows.
func (r *Reading) Err() error {
	if r.reader == nil {
		return nil
	}
	return r.reader.err
}

func (r *reader) read(row store.Row) error {
	r.rows++
	if r.err == nil && (r.rows == 1 || r.of.each != nil) {
		r.err = r.guard.Read(func() error { return r.of.read(row) })
	}
	return nil
}

func (s *Statement) read(row store.Row) error {
	s.started = true
	if s.each != nil {
		return s.each(row)
	}
	if w := s.owner; w.called != nil {
		w.scanned = append(w.scanned, snapshot(s.dest))
	}
	return row.Scan(s.dest...)
}

// Accept takes the result of a statement that has run. It reports false if the
// user's code has seen another one, or has failed to read this one.
func (r *Reading) Accept() bool {
	s := r.of
	if s == nil || !s.IsObserved() {
		return true
	}
	if r.Err() != nil {
		return false
	}
	got := result{digest: r.Digest}
	if s.then != nil {
		got.count = r.Count
	}
	if s.seen == nil {
		s.seen = &got
	}
	if *s.seen != got {
		s.owner.torn = true
	}
	return *s.seen == got
}

// snapshot returns a function that gives the variables their present values again.
func snapshot(dest []any) (restore func()) {
	var variables, values []reflect.Value
	for _, d := range dest {
		if pointer := reflect.ValueOf(d); pointer.Kind() == reflect.Pointer && !pointer.IsNil() {
			value := reflect.New(pointer.Type().Elem()).Elem()
			value.Set(pointer.Elem())
			variables, values = append(variables, pointer.Elem()), append(values, value)
		}
	}
	return func() {
		for i, variable := range variables {
			variable.Set(values[i])
		}
	}
}

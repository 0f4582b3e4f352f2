package fakedb

import "slices"

// The statements for handlers. Their arguments are of type int or int64, and any
// after those that are described here only label the statement.
const (
	// Read and Lock return the value of a row, and Lock locks it.
	Read = "read"
	Lock = "lock"
	// Set, Add and Raise take a row and a number, and lock the row. A row that would
	// be negative is refused. Raise sets a row only if it holds less, and counts 0 if not.
	Set   = "set"
	Add   = "add"
	Raise = "raise"
	// Refuse fails when it runs, and Garbled when it is prepared.
	Refuse  = "refuse"
	Garbled = "garbled"
	// CheckLater takes a row and locks it. The transaction is refused at its end if
	// the row is then a multiple of Unlucky.
	CheckLater = "check later"
	// Configure gives the transaction's one setting a number, and Show returns it.
	// Opaque does what Configure does, but its footprint cannot tell.
	Configure = "configure"
	Opaque    = "opaque"
	Show      = "show"
	// Stamp writes the time, which is its Value in the log.
	Stamp = "stamp"
)

// Unlucky is explained at CheckLater.
const Unlucky = 5

var handlers = []string{Read, Lock, Set, Add, Raise, Refuse, Garbled, CheckLater, Configure, Opaque, Show, Stamp}

// IsHandlers reports whether the statement is a handler's, and not pawl's own.
func (r Request) IsHandlers() bool { return slices.Contains(handlers, r.SQL) }

// ReturnsRow reports whether a handler's statement has a value to scan into an int64.
func ReturnsRow(sql string) bool { return sql == Read || sql == Lock || sql == Show }

func (r Request) number(arg int) int64 {
	if n, ok := r.Args[arg].(int); ok {
		return int64(n)
	}
	return r.Args[arg].(int64)
}

func (s *Server) executeHandlers(session *Session, r Request) (Result, error) {
	value, err := s.evaluate(session, r)
	switch {
	case ReturnsRow(r.SQL):
		return Result{Value: value, rows: [][]any{{value}}}, err
	case r.SQL == Stamp:
		return Result{Value: value, count: 1}, err
	}
	return Result{Value: value, count: value}, err
}

func (s *Server) evaluate(session *Session, r Request) (int64, error) {
	tx := session.tx
	switch r.SQL {
	case Refuse:
		return 0, ErrRefused
	case Configure, Opaque:
		tx.setting = r.number(0)
		return 1, nil
	case Show:
		return tx.setting, nil
	case Stamp:
		if s.manner.MySQL {
			return s.clock, nil
		}
		return tx.began, nil
	}

	row := r.number(0)
	value := visible(tx.Rows, s.data.Rows, row)
	if r.SQL == Read {
		return value, nil
	}
	if err := lockAll(s, session, row); err != nil {
		return 0, err
	}
	switch r.SQL {
	case Lock:
		return value, nil
	case CheckLater:
		tx.deferred = append(tx.deferred, row)
		return 1, nil
	case Add:
		value += r.number(1)
	case Raise:
		if value >= r.number(1) {
			return 0, nil
		}
		fallthrough
	case Set:
		value = r.number(1)
	}
	if s.full {
		return 0, ErrFull
	}
	if value < 0 {
		return 0, ErrRefused
	}
	tx.Rows[row] = value
	return 1, nil
}

func (s *Server) checkDeferred(tx *Transaction) error {
	for _, row := range tx.deferred {
		if visible(tx.Rows, s.data.Rows, row)%Unlucky == 0 {
			return ErrRefused
		}
	}
	tx.deferred = nil
	return nil
}

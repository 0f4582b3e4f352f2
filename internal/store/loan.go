package store

import (
	"errors"
	"slices"
	"sync"
)

// ErrEnded is what a handler gets for trying to end pawl's transaction.
var ErrEnded = errors.New("a handler must not commit or roll back pawl's transaction, or run a statement that does, or change its database with USE: return nil or an error instead")

var errReturned = errors.New("the native transaction was used after its handler had returned")

// UnseenSQL stands for statements that a handler may have sent around its Loan.
// Its footprint is Opaque.
const UnseenSQL = "UNSEEN"

// Rules is what a Loan must know about its database.
type Rules interface {
	// Ends reports whether a statement would end the open transaction.
	Ends(sql string) bool
	Classify(err error) Class
}

// Loan watches a handler's use of the native transaction, so that pawl does not
// depend on the handler passing errors on. It is safe for concurrent use.
type Loan struct {
	Rules Rules

	mu       sync.Mutex
	spoiled  error
	returned bool
	sent     []string
	count    int
}

// Check returns an error if the statement must not be sent, and otherwise adds it
// to Statements. sql is empty for one that has been added before.
func (l *Loan) Check(sql string) error {
	if l.Rules.Ends(sql) {
		return l.Refuse()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.returned {
		return errReturned
	}
	l.count++
	// A loop's repeats are among the last few, and searching all would be quadratic.
	if recent := l.sent[max(0, len(l.sent)-8):]; sql != "" && !slices.Contains(recent, sql) {
		l.sent = append(l.sent, sql)
	}
	return l.spoiled
}

// Statements returns the SQL that the handler has sent or prepared, in order.
// Repeats of one text may be left out.
func (l *Loan) Statements() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clip(l.sent)
}

// Count returns how many statements the handler has sent or prepared.
func (l *Loan) Count() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.count
}

// Refuse answers an attempt to end the transaction.
func (l *Loan) Refuse() error {
	l.spoil(ErrEnded)
	return ErrEnded
}

// Note remembers an error that is the database's doing, and returns err. MySQL
// goes on after a lock wait, so a handler that ignored one would lose its write.
func (l *Loan) Note(err error) error {
	if err != nil && l.Rules.Classify(err).IsPassing() {
		l.spoil(err)
	}
	return err
}

func (l *Loan) spoil(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.spoiled == nil {
		l.spoiled = err
	}
}

// Return ends the loan. After an error the transaction must not commit.
func (l *Loan) Return() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.returned = true
	return l.spoiled
}

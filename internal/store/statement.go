package store

import (
	"errors"
	"hash/maphash"
	"time"
)

// Row is the current row of a result.
type Row interface{ Scan(dest ...any) error }

// Statement is one SQL statement and, once it has run, its result. It may be run
// again: each run replaces Count, Digest and Began, and changes nothing else.
type Statement struct {
	SQL  string
	Args []any
	// Each, if set, is called for every row returned.
	Each func(Row) error
	// Digest is a hash of the rows that Each was given. Two runs in one process
	// have the same digest if they return the same rows in the same order.
	Digest uint64
	// Counted asks for Count: the rows returned, or else the rows matched.
	Counted bool
	Count   int64
	// Changes says that an UPDATE changes every row that it matches.
	Changes bool
	// Plain marks a statement without arguments that is not worth preparing.
	Plain bool
	// Barrier says that later statements must not be prepared before this one has
	// run, because it changes what their names refer to.
	Barrier bool
	// Began is when the statement started, if the connection could tell.
	Began time.Time
}

// ClearResults forgets what an earlier run of the statements returned.
func ClearResults(statements []*Statement) {
	for _, s := range statements {
		s.Count, s.Digest, s.Began = 0, 0, time.Time{}
	}
}

// Rows is a result that is being read.
type Rows interface {
	Row
	Next() bool
	Err() error
}

// Read counts the rows and hands each to Each. addRow adds the current row's
// values to the digest.
func (s *Statement) Read(rows Rows, addRow func(*Digest) error) error {
	var digest Digest
	for s.Count = 0; rows.Next(); s.Count++ {
		if s.Each == nil {
			continue
		}
		if err := addRow(&digest); err != nil {
			return err
		}
		if err := s.Each(rows); err != nil {
			return err
		}
	}
	s.Digest = digest.sum
	return rows.Err()
}

// Digest hashes a sequence of values. The zero value is the empty sequence.
type Digest struct{ sum uint64 }

var digestSeed = maphash.MakeSeed()

// Add adds a value that is not NULL.
func (d *Digest) Add(value []byte) { d.add(maphash.Bytes(digestSeed, value)) }

// AddNull adds a NULL.
func (d *Digest) AddNull() { d.add(0) }

func (d *Digest) add(hash uint64) { d.sum = maphash.Comparable(digestSeed, [2]uint64{d.sum, hash}) }

// ErrNotPrepared marks the error of a statement that was refused before it was
// run. The statements before it may not have run either.
var ErrNotPrepared = errors.New("the statement could not be prepared")

// NotPrepared marks err with ErrNotPrepared, and keeps its text.
func NotPrepared(err error) error { return notPrepared{err} }

type notPrepared struct{ error }

func (e notPrepared) Unwrap() error      { return e.error }
func (notPrepared) Is(target error) bool { return target == ErrNotPrepared }

// Savepoint sets pawl's savepoint.
func Savepoint() *Statement { return &Statement{SQL: "SAVEPOINT pawl_batch", Plain: true} }

// ReleaseSavepoint keeps what was done since Savepoint, and ends the savepoint.
func ReleaseSavepoint() *Statement {
	return &Statement{SQL: "RELEASE SAVEPOINT pawl_batch", Plain: true}
}

// RollbackToSavepoint undoes what was done since Savepoint, and keeps the
// savepoint. After a failure it must be the first statement of its Run. It fails
// if the server has ended the whole transaction, as MySQL does after a deadlock.
func RollbackToSavepoint() *Statement {
	return &Statement{SQL: "ROLLBACK TO SAVEPOINT pawl_batch", Plain: true}
}

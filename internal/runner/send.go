package runner

import (
	"database/sql/driver"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/core"
	"github.com/pawl/pawl/internal/store"
)

// sendSlack lets a server that limits statements answer first, since it can say
// which one was slow.
const sendSlack = time.Second

var (
	errEntangled = errors.New("records of one batch wait for each other's locking reads")
	lockingRead  = regexp.MustCompile(`(?i)\bFOR\s+(NO\s+KEY\s+)?UPDATE\b`)
)

func (a *attempt) sendTime() time.Duration { return store.StatementTime(a.run.Timeout) + sendSlack }

// send makes one round trip with the queue, followed by own.
func (a *attempt) send(own []*store.Statement) {
	sending := a.takeQueue()
	if len(sending) == 0 && len(a.queue) > 0 && len(a.due) == 0 {
		a.doomed = &fault{failure: &core.Failure{Kind: core.Contended, Err: errEntangled}}
	}
	if a.doomed != nil || len(sending)+len(own) == 0 {
		return
	}
	statements := make([]*store.Statement, len(sending), len(sending)+len(own))
	for i, q := range sending {
		statements[i], q.sent = &q.Statement, true
	}
	a.watch(a.sendTime())
	failed, returned := store.Unknown, false
	err := protect(func() (err error) {
		failed, err = a.tx.Run(a.ctx, append(statements, own...), a.exact)
		returned = true
		return err
	})
	switch {
	case err == nil:
		for _, q := range sending {
			if q.then != nil {
				a.due = append(a.due, q)
			}
		}
	case a.doomed != nil:
	case !returned:
		a.doomed = &fault{failure: a.run.classify(err), driverPanicked: true}
	case len(sending) > 0 && a.ctx.Err() != nil && (failed < 0 || failed >= len(sending) || time.Since(sending[failed].Began) < a.run.Timeout):
		// The statements before this one used the time up.
		a.doomed = &fault{failure: a.run.classify(err), inStatement: true}
	case failed >= len(sending) || len(sending) == 0:
		a.doomed = a.run.ownFault(err)
	case failed == store.Unknown:
		a.doomed = &fault{failure: a.run.classify(err), inStatement: true}
	default:
		a.blame(sending[failed].owner, err)
	}
}

// sendFor empties the queue so that w can use the native transaction.
func (a *attempt) sendFor(w *Writes) error {
	if a.doomed == nil && len(a.queue) > 0 {
		// The handler's own clock stops while other records' statements run.
		remaining := a.remaining()
		a.send(nil)
		a.watch(remaining, w.entries...)
		if a.doomed == nil && slices.ContainsFunc(a.queue, func(q *Queued) bool { return q.owner == w }) {
			a.doomed = &fault{failure: &core.Failure{Kind: core.Contended, Err: errEntangled}}
		}
	}
	if a.doomed != nil {
		return fmt.Errorf("a queued statement of the batch has failed: %w", a.doomed.failure.Err)
	}
	return a.ctx.Err()
}

// takeQueue returns the statements to send now, and leaves the others queued.
//
// Records that share a transaction do not block each other, so two with
// different keys that lock and read the same row would both see its old value.
// The second therefore waits here, as it would have in the database, until the
// first has decided and queued its writes.
func (a *attempt) takeQueue() (sending []*Queued) {
	if !slices.ContainsFunc(a.queue, func(q *Queued) bool { return q.then != nil }) {
		sending, a.queue = a.queue, nil
		return sending
	}
	if a.readers == nil {
		a.readers = map[string]*Writes{}
	}
	// Locking reads go last, with what their records queued after them. A write
	// that ran between a read and its decision would be overwritten.
	var reads []*Queued
	reading, locking := map[*Writes]bool{}, map[string]bool{}
	for _, q := range a.queue {
		if q.then != nil {
			locks, known := locking[q.SQL]
			if !known {
				locks = a.isLockingRead(q.SQL)
				locking[q.SQL] = locks
			}
			if locks {
				reading[q.owner] = true
			}
		}
		if reading[q.owner] {
			reads = append(reads, q)
		} else {
			sending = append(sending, q)
		}
	}
	a.queue = nil
	waiting := map[*Writes]bool{}
	for _, q := range reads {
		if waiting[q.owner] || q.then != nil && locking[q.SQL] && !a.takeRead(q) {
			waiting[q.owner], a.queue = true, append(a.queue, q)
		} else {
			sending = append(sending, q)
		}
	}
	return sending
}

func (a *attempt) isLockingRead(sql string) bool {
	if a.run.Store.NoWait() != "" {
		return lockingRead.MatchString(sql)
	}
	// Without row locks, every read in a transaction is a locking one.
	verb, _ := store.Word(sql)
	return verb == "SELECT" || verb == "WITH"
}

// takeRead reports whether no other record is deciding on the same read.
func (a *attempt) takeRead(q *Queued) bool {
	if q.read == "" {
		name := []byte(q.SQL)
		for _, arg := range q.Args {
			// An argument that cannot be converted fails when it is sent.
			_ = protect(func() error {
				value, err := driver.DefaultParameterConverter.ConvertValue(arg)
				if err == nil {
					arg = value
				}
				return err
			})
			name = fmt.Append(append(name, 0), arg)
		}
		q.read = string(name)
	}
	if reader := a.readers[q.read]; reader != nil && reader != q.owner && reader.pending > 0 {
		return false
	}
	a.readers[q.read] = q.owner
	return true
}

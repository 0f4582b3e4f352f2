package runner

import (
	"fmt"
	"time"

	"github.com/pawl/pawl/internal/store"
)

// sendSlack lets a server that limits statements answer first, since it can say
// which one was slow.
const sendSlack = time.Second

func (a *attempt) sendTime() time.Duration { return store.StatementTime(a.run.Timeout) + sendSlack }

// send makes one round trip with the queue, followed by own.
func (a *attempt) send(own []*store.Statement) {
	sending := a.queue
	a.queue = nil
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
	}
	if a.doomed != nil {
		return fmt.Errorf("a queued statement of the batch has failed: %w", a.doomed.failure.Err)
	}
	return a.ctx.Err()
}

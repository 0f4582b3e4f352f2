package pawltest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/store"
)

var (
	errRerun = errors.New("pawltest rolled the transaction back")
	errCrash = errors.New("pawltest crashed the consumer")
)

// faults stands between the consumer and its database. As the tracer it sees
// which handlers run, and as the driver it decides whether they commit.
type faults struct {
	store.Driver
	unharmed *store.Store
	tracer   pawl.Tracer
	// turn lets one transaction be open at a time, so that a commit is known to
	// be that of the handlers that have just run.
	turn chan struct{}

	mu           sync.Mutex
	rerun, crash bool
	seen         map[string]bool
	// ranFirst says that a record has had its first run since the last rollback,
	// and doomed that the crash is due.
	ranFirst, doomed, dead bool
	die                    func()
}

func install[T any](t testing.TB, s *pawl.Store[T]) *faults {
	tables := store.Of(s)
	f := &faults{Driver: tables.Driver, unharmed: &store.Store{Driver: tables.Driver}, tracer: s.Tracer, turn: make(chan struct{}, 1), seen: map[string]bool{}}
	tables.Driver, s.Tracer = f, f
	t.Cleanup(func() { tables.Driver, s.Tracer = f.Driver, f.tracer })
	return f
}

func (f *faults) change(apply func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	apply()
}

func (f *faults) revive(die func()) { f.change(func() { f.dead, f.die = false, die }) }

func (f *faults) Start(ctx context.Context, group string, records []*pawl.Record, attempt int) (context.Context, func(error)) {
	f.change(func() {
		f.doomed, f.crash = f.doomed || f.crash, false
		for _, r := range records {
			place := fmt.Sprint(r.Topic, "/", r.Offset)
			f.ranFirst, f.seen[place] = f.ranFirst || f.rerun && !f.seen[place], true
		}
	})
	if f.tracer == nil {
		return ctx, func(error) {}
	}
	return f.tracer.Start(ctx, group, records, attempt)
}

func (f *faults) Inject(ctx context.Context, headers []pawl.Header) []pawl.Header {
	if f.tracer == nil {
		return headers
	}
	return f.tracer.Inject(ctx, headers)
}

func (f *faults) Transactions() int { return 1 }

// Classify asks for the same statements again, which spends no attempt. After a
// conflict pawl would run smaller batches, and the records would no longer share one.
func (f *faults) Classify(err error) store.Class {
	if errors.Is(err, errRerun) {
		return store.Stale
	}
	return f.Driver.Classify(err)
}

func (f *faults) Acquire(ctx context.Context) (store.Conn, error) {
	select {
	case f.turn <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	conn, err := f.Driver.Acquire(ctx)
	if err != nil {
		<-f.turn
		return nil, err
	}
	return faultyConn{conn, f}, nil
}

// veto returns the error that a statement gets instead of running.
func (f *faults) veto(sql string) (err error) {
	f.change(func() {
		switch {
		// The next consumer need not wait for the relay's lease to expire.
		case sql == "ROLLBACK", strings.Contains(sql, "pawl_leases"):
		case f.dead || sql == "COMMIT" && f.doomed:
			f.doomed, f.dead, err = false, true, errCrash
			f.die()
		case sql == "COMMIT" && f.ranFirst:
			f.ranFirst, err = false, errRerun
		}
	})
	return err
}

type faultyConn struct {
	store.Conn
	faults *faults
}

func (c faultyConn) Run(ctx context.Context, statements []*store.Statement, exact bool) (int, error) {
	if len(statements) > 0 {
		if err := c.faults.veto(statements[0].SQL); err != nil {
			return store.Unknown, err
		}
	}
	return c.Conn.Run(ctx, statements, exact)
}

func (c faultyConn) Release() {
	c.Conn.Release()
	<-c.faults.turn
}

func (c faultyConn) Discard() {
	c.Conn.Discard()
	<-c.faults.turn
}

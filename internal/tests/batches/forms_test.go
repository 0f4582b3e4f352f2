package batches_test

import (
	"context"
	"errors"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
)

// handler is the work of record n. It is written once, and runs in every form
// and on the reference.
type handler func(tx transaction, n int) error

// transaction is pawl.Tx for any driver, with ? for placeholders.
type transaction interface {
	Queue(sql string, args ...any) statement
	Publish(key, value string) error
	Native() (connection, error)
}

// statement is pawl.Statement.
type statement interface {
	Scan(dest ...any) statement
	Each(read func(pawl.Row) error) statement
	Then(continuation func(rows int64) error)
}

// form is a way to give a handler to pawl.
type form string

const (
	apply form = "apply"
	// loop is an ApplyBatch that calls the handler for each message of its slice.
	loop form = "loop"
	// namingLoop also passes each error through FailedAt.
	namingLoop form = "failed-at"
	call       form = "call"
	// native is an Apply that runs every statement on the driver's transaction.
	native form = "native"
)

var (
	everyForm = []form{apply, loop, call, native}
	// perRecord leaves out the loop, whose records share settings and deferred
	// checks because a slice is one run of a handler.
	perRecord = []form{apply, call, native}
)

func (f form) loops() bool { return f == loop || f == namingLoop }

func newConsumer[T any](w *world, store *pawl.Store[T], wrap func(context.Context, T) execer, h handler) consumer {
	c := rig.New(w.t, store, w.group.Config())
	adapt := func(ctx context.Context, tx *pawl.Tx[T]) *shared {
		return &shared{writes: tx.Writes, rebind: w.db.Rebind, native: func() (execer, error) {
			handle, err := tx.Native()
			return wrap(ctx, handle), err
		}}
	}
	switch w.form {
	case apply:
		pawl.Apply(c, w.group.Topic, func(ctx context.Context, tx *pawl.Tx[T], m pawl.Message[int]) error {
			return h(adapt(ctx, tx), m.Value)
		}, w.options)
	case native:
		pawl.Apply(c, w.group.Topic, func(ctx context.Context, tx *pawl.Tx[T], m pawl.Message[int]) error {
			outer := adapt(ctx, tx)
			conn, err := outer.Native()
			if err != nil {
				return err
			}
			return (&direct{conn: conn, publish: outer.Publish}).run(h, m.Value)
		}, w.options)
	case loop, namingLoop:
		pawl.ApplyBatch(c, w.group.Topic, func(ctx context.Context, tx *pawl.Tx[T], batch []pawl.Message[int]) error {
			for i, m := range batch {
				one := adapt(ctx, tx)
				one.names, one.index = w.form == namingLoop, i
				if err := h(one, m.Value); err != nil {
					return one.blame(err)
				}
			}
			return nil
		}, w.options)
	case call:
		pawl.Call(c, w.group.Topic, func(_ context.Context, writes *pawl.Writes, m pawl.Message[int]) error {
			return h(&shared{writes: writes, rebind: w.db.Rebind}, m.Value)
		}, w.options)
	}
	return c
}

// shared is a record's view of pawl's transaction.
type shared struct {
	writes *pawl.Writes
	rebind func(string) string
	native func() (execer, error)
	// names says that errors carry index, the record's place in its slice.
	names bool
	index int
}

func (s *shared) Queue(sql string, args ...any) statement {
	return queued{s.writes.Queue(s.rebind(sql), args...), s}
}

func (s *shared) Publish(key, value string) error {
	return s.writes.Publish(outputTopic, []byte(key), []byte(value))
}

func (s *shared) Native() (connection, error) {
	if s.native == nil {
		return connection{}, errors.New("a call has no native transaction")
	}
	handle, err := s.native()
	return connection{handle, s.rebind}, err
}

func (s *shared) blame(err error) error {
	if s.names {
		return pawl.FailedAt(s.index, err)
	}
	return err
}

type queued struct {
	inner *pawl.Statement
	owner *shared
}

func (q queued) Scan(dest ...any) statement { return queued{q.inner.Scan(dest...), q.owner} }

func (q queued) Each(read func(pawl.Row) error) statement { return queued{q.inner.Each(read), q.owner} }

func (q queued) Then(continuation func(int64) error) {
	q.inner.Then(func(rows int64) error { return q.owner.blame(continuation(rows)) })
}

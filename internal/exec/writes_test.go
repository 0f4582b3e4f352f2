package exec_test

import (
	"errors"
	"testing"
	"time"

	"github.com/pawl/pawl/internal/exec"
	"github.com/pawl/pawl/internal/outbox"
	"github.com/pawl/pawl/internal/store"
)

type unguarded struct{}

func (unguarded) Read(read func() error) error { return read() }

type row int

func (r row) Scan(dest ...any) error {
	*dest[0].(*int) = int(r)
	return nil
}

// answer runs a statement that returns the rows, and reports whether that is accepted.
func answer(s *exec.Statement, rows ...row) bool {
	r := s.Send(unguarded{})
	for _, value := range rows {
		if r.Each != nil {
			_ = r.Each(value)
		}
		r.Count, r.Digest = r.Count+1, r.Digest*31+uint64(value)
	}
	return r.Accept()
}

func handle(t *testing.T, handler func(*exec.Writes)) *exec.Writes {
	w := &exec.Writes{}
	w.Init(t.Context(), &exec.Runner{MaxPublishBytes: 1000}, &outbox.Encoder{}, nil)
	if err := w.Run(func() error { handler(w); return nil }); err != nil {
		t.Fatal(err)
	}
	return w
}

func TestAReaderSeesOneResultAndLaterOnesAreCompared(t *testing.T) {
	read := 0
	w := handle(t, func(w *exec.Writes) {
		w.Queue("read", nil).Each(func(store.Row) error { read++; return nil })
		w.Queue("write", nil)
	})
	first, again := answer(w.Statements[0], 1, 2), answer(w.Statements[0], 1, 2)
	if !first || !again || read != 2 || w.IsTorn() {
		t.Errorf("the same result was refused, or %d rows were read", read)
	}
	if !answer(w.Statements[1], 1) || !answer(w.Statements[1], 1, 2) {
		t.Error("a count that nobody has asked for was compared")
	}
	if answer(w.Statements[0], 1, 3) || read != 2 || !w.IsTorn() {
		t.Errorf("another result was accepted, or %d rows were read", read)
	}
}

func TestAReadersErrorIsKeptFromTheDriver(t *testing.T) {
	broken := errors.New("broken")
	w := handle(t, func(w *exec.Writes) { w.Queue("read", nil).Each(func(store.Row) error { return broken }) })
	r := w.Statements[0].Send(unguarded{})
	if err := r.Each(row(1)); err != nil || !errors.Is(r.Err(), broken) || r.Accept() || !w.IsTorn() {
		t.Errorf("the driver got %v, and the reading has %v", err, r.Err())
	}
}

func TestReorderedSaysThatAContinuationCameTooLate(t *testing.T) {
	nothing := func(*exec.Writes) {}
	queue := func(w *exec.Writes) { w.Queue("write", nil) }
	publish := func(w *exec.Writes) { _ = w.Publish(outbox.Record{Topic: "out"}) }
	for name, c := range map[string]struct {
		continuation, afterwards func(*exec.Writes)
		want                     bool
	}{
		"queues, and was last":         {queue, nothing, false},
		"queues behind a statement":    {queue, queue, true},
		"queues behind a record":       {queue, publish, false},
		"publishes behind a statement": {publish, queue, false},
		"publishes behind a record":    {publish, publish, true},
	} {
		w := handle(t, func(w *exec.Writes) {
			w.Queue("read", nil).Then(func(int64) error { c.continuation(w); return nil })
			c.afterwards(w)
		})
		if w.IsDue() || !answer(w.Statements[0]) || !w.IsDue() || w.Continue() != nil || !w.IsComplete() || w.Reordered != c.want {
			t.Errorf("a continuation that %s: Reordered is %t", name, w.Reordered)
		}
	}
}

func TestAnIgnoredRefusalFailsTheHandler(t *testing.T) {
	w := handle(t, func(*exec.Writes) {})
	err := w.Run(func() error {
		_ = w.Publish(outbox.Record{Topic: "out", Value: make([]byte, 2000)})
		return nil
	})
	if !errors.Is(err, outbox.ErrTooLarge) || len(w.Published) > 0 {
		t.Errorf("the handler ended in %v with %d records", err, len(w.Published))
	}
}

func TestTracingThatIsOffAllocatesNothing(t *testing.T) {
	runner, w, m := &exec.Runner{Timeout: time.Second}, &exec.Writes{}, &exec.Message{}
	ctx := t.Context()
	if got := testing.AllocsPerRun(100, func() {
		w.Init(ctx, runner, nil, nil, m)
		w.EndSpan(nil)
	}); got > 0 {
		t.Errorf("it allocates %v times for a record", got)
	}
}

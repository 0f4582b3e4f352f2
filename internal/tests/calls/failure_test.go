package calls_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
)

func returning(err error) handler { return func(context.Context, message) error { return err } }

func TestByDefaultARecordIsRetriedThreeTimesASecondApartWhileItsKeyWaits(t *testing.T) {
	each(t, allKinds, fake, 1, func(t *testing.T, w *world) {
		w.ProduceSeries(2, "bad", "good")
		var o options
		if slices.Contains(calls, w.kind) {
			o.Workers = 1
		}
		w.start(failKey(returning(errBroken)), o).Await(3, 1)
		runs := w.runs.Of("bad", 0)
		last := runs[len(runs)-1]
		if last.Attempt != 4 || last.Began.Sub(runs[0].Began) < 3*time.Second {
			t.Errorf("attempt %d was the last, %s after the first", last.Attempt, last.Began.Sub(runs[0].Began))
		}
		if w.runs.Of("bad", 1)[0].Began.Before(last.Ended) {
			t.Error("the key went on before the last attempt")
		}
		if origin := w.AwaitOrigin(); origin.Attempts != 4 || origin.ErrorType != "pawl.RetriesExhausted" || origin.Error != "broken" {
			t.Errorf("the dead letter says %+v", origin)
		}
	})
}

func TestAWaitingRecordHoldsNoWorker(t *testing.T) {
	each(t, allKinds, fake, 1, func(_ *testing.T, w *world) {
		w.ProduceSeries(3, "bad", "good")
		o := options{Retry: pawl.Retry{Delay: time.Hour}, Transactions: 1}
		if slices.Contains(calls, w.kind) {
			o.Workers = 1
		}
		w.start(failKey(returning(errBroken)), o).Await(3, 0)
		w.runs.CheckKeyOrder(w.T)
	})
}

func TestExponentialRetriesWaitLongerEachTime(t *testing.T) {
	each(t, allKinds, fake, 1, func(t *testing.T, w *world) {
		w.ProduceSeries(1, "bad")
		w.start(returning(errBroken), options{Retry: pawl.Retry{Attempts: 6, Delay: 40 * time.Millisecond, MaxDelay: time.Second}}).Await(0, 1)
		runs := w.runs.All()
		if len(runs) != 6 {
			t.Fatalf("%d attempts", len(runs))
		}
		for i, r := range runs[1:] {
			// Jitter takes off up to a half.
			if wait, least := r.Began.Sub(runs[i].Ended), 20*time.Millisecond<<i; wait < least {
				t.Errorf("wait %d took %s, want at least %s", i+1, wait, least)
			}
		}
	})
}

func TestSomeFailuresOutlastAnyNumberOfAttempts(t *testing.T) {
	t.Parallel()
	once := pawl.Retry{Attempts: 1, Delay: quickly.Delay}
	for name, c := range map[string]struct {
		err     error
		options options
		wait    time.Duration
		spends  bool
	}{
		"Forever":     {errBroken, options{Retry: pawl.Retry{Attempts: pawl.Forever, Delay: quickly.Delay}}, quickly.Delay, true},
		"Unavailable": {fmt.Errorf("wrapped: %w", pawl.Unavailable(errBroken)), options{Retry: once, BreakAfter: pawl.Never}, quickly.Delay, false},
		"RetryAfter":  {pawl.RetryAfter(150*time.Millisecond, errBroken), options{Retry: once}, 150 * time.Millisecond, false},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, allKinds, fake, 1, func(t *testing.T, w *world) {
				w.ProduceSeries(2, "bad", "good")
				cured := rig.NewGate(t)
				m := w.start(failKey(failingUntil(cured, c.err)), c.options)
				w.Until("six failures", func() bool { return m.Counts().Failures >= 6 || m.Counts().DeadLetters > 0 })
				m.Await(2, 0)
				cured.Open()
				m.Await(4, 0)
				w.runs.CheckKeyOrder(w.T)
				runs := w.runs.Of("bad", 0)
				last := runs[len(runs)-1]
				if spent := last.Attempt > 1; spent != c.spends || last.Began.Sub(runs[0].Began) < 5*c.wait || w.breakerOpened() {
					t.Errorf("it succeeded at attempt %d after %s; breaker opened: %v", last.Attempt, last.Began.Sub(runs[0].Began), w.breakerOpened())
				}
			})
		})
	}
}

// wrapper's methods panic on a nil pointer, as most errors' do.
type wrapper struct{ cause error }

func (w *wrapper) Error() string { return w.cause.Error() }
func (w *wrapper) Unwrap() error { return w.cause }

func TestAFailingRecordIsDeadLetteredAndItsKeyGoesOn(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		fail            handler
		attempts        int
		errorType, text string
		limit           time.Duration
	}{
		"Permanent":               {returning(pawl.Permanent(errBroken)), 1, "pawl.Permanent", "broken", 0},
		"panic":                   {func(context.Context, message) error { panic("boom") }, 2, "pawl.Panic", "boom", 0},
		"Goexit":                  {func(context.Context, message) error { runtime.Goexit(); return nil }, 2, "pawl.RetriesExhausted", "ended its goroutine", 0},
		"nil pointer as an error": {returning((*wrapper)(nil)), 2, "pawl.Panic", "reading the returned error", 0},
		"time limit": {func(ctx context.Context, _ message) error {
			<-ctx.Done()
			return ctx.Err()
		}, 2, "pawl.RetriesExhausted", "time limit of 300ms", 300 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, allKinds, fake, 1, func(t *testing.T, w *world) {
				w.ProduceSeries(2, "good", "bad")
				w.start(failKey(c.fail), options{Timeout: c.limit, Retry: pawl.Retry{Attempts: 2, Delay: quickly.Delay}}).Await(3, 1)
				origin := w.AwaitOrigin()
				if origin.Offset != 1 || origin.Attempts != c.attempts || origin.ErrorType != c.errorType || !strings.Contains(origin.Error, c.text) {
					t.Errorf("the dead letter says %+v", origin)
				}
				if strings.HasPrefix(origin.CauseType, "*fmt.") {
					t.Errorf("the innermost cause is a wrapper, %s", origin.CauseType)
				}
				if name == "panic" && (!strings.Contains(origin.Stack, "failure_test.go") || !w.Logs.Contains("failure_test.go")) {
					t.Error("the dead letter or the log lacks the panic's stack")
				}
			})
		})
	}
}

func TestACallHasAMinuteByDefault(t *testing.T) {
	each(t, calls, fake, 1, func(t *testing.T, w *world) {
		w.ProduceSeries(1, "k")
		w.start(func(ctx context.Context, _ message) error {
			if deadline, _ := ctx.Deadline(); time.Until(deadline).Round(20*time.Second) != time.Minute {
				t.Errorf("the call has %s", time.Until(deadline))
			}
			return nil
		}, options{}).Await(1, 0)
	})
}

func TestATransactionsHandlerHasFiveSecondsByDefault(t *testing.T) {
	each(t, applies, fake, 1, func(t *testing.T, w *world) {
		w.ProduceSeries(1, "k")
		w.start(waitingAt(rig.NewGate(t)), options{Retry: pawl.Retry{Attempts: 1}}).Await(0, 1)
		if text := w.AwaitOrigin().Error; !strings.Contains(text, "time limit of 5s") {
			t.Errorf("the dead letter says %q", text)
		}
	})
}

// slowToClassify stands for an error whose text takes long to redact.
type slowToClassify struct {
	error
	wait time.Duration
}

// As is slow only when pawl asks whether the handler has marked the error.
func (e slowToClassify) As(target any) bool {
	if reflect.TypeOf(target).Elem() == reflect.TypeOf(pawl.Permanent(errBroken)) {
		time.Sleep(e.wait)
	}
	return false
}

func TestClassifyingAnErrorIsNotOnTheHandlersClock(t *testing.T) {
	each(t, applies, fake, 1, func(t *testing.T, w *world) {
		const limit = 300 * time.Millisecond
		w.ProduceSeries(1, "k")
		w.start(returning(slowToClassify{errors.New("refused"), 2 * limit}), options{Timeout: limit, Retry: pawl.Retry{Attempts: 1}}).Await(0, 1)
		if text := w.AwaitOrigin().Error; text != "refused" {
			t.Errorf("the dead letter says %q", text)
		}
	})
}

func TestClassifyingAnErrorIsNotOnTheDecodersClock(t *testing.T) {
	each(t, allKinds, fake, 1, func(t *testing.T, w *world) {
		const limit = 300 * time.Millisecond
		w.ProduceSeries(1, "k")
		w.start(succeed, options{Timeout: limit, Decode: func(context.Context, *pawl.Record) (int, error) {
			return 0, slowToClassify{errors.New("refused"), 2 * limit}
		}}).Await(0, 1)
	})
}

func TestAHandlerThatIgnoresItsContextIsReportedAndKeepsOnlyItsKey(t *testing.T) {
	each(t, allKinds, fake, 1, func(t *testing.T, w *world) {
		w.ProduceSeries(1, "bad")
		held := rig.NewGate(t)
		m := w.start(failKey(stuckAt(held)), options{Timeout: 300 * time.Millisecond, Retry: quickly})
		w.Until("the report", func() bool { return m.Counts().Stuck == 1 && w.Logs.Contains("a handler is stuck") })
		w.Kafka.Produce(t, w.Record("bad", "1"), w.Record("good", "0"))
		m.Await(1, 0)
		if copies := len(w.runs.Of("bad", 0)); copies != 1 {
			t.Errorf("%d copies of the stuck handler have started", copies)
		}
		held.Open()
		m.Await(3, 0)
		w.runs.CheckKeyOrder(w.T)
		w.Until("the report to end", func() bool { return m.Counts().Stuck == 0 })
		// A call that returns nil in the end has succeeded.
		if failures := m.Counts().Failures; (failures == 0) != slices.Contains(calls, w.kind) {
			t.Errorf("%d failures are counted", failures)
		}
	})
}

func TestACallThatIgnoresAShutdownIsReportedBeforeItsTimeLimit(t *testing.T) {
	each(t, calls, fake, 1, func(t *testing.T, w *world) {
		w.ProduceSeries(1, "k")
		w.config.Grace = 10 * time.Millisecond
		m := w.start(stuckAt(rig.NewGate(t)), options{Timeout: time.Hour})
		w.Until("the call", func() bool { return len(w.runs.All()) == 1 })
		m.Stop()
		w.Until("the report", func() bool { return m.Counts().Stuck == 1 })
	})
}

func TestAMalformedValueStaysOutOfTheLog(t *testing.T) {
	t.Parallel()
	type value struct {
		N  int8
		At time.Time
	}
	for name, raw := range map[string]string{"number": `{"N":4111111111111111}`, "time": `{"At":"4111111111111111"}`} {
		t.Run(name, func(t *testing.T) {
			each(t, noStore, fake, 1, func(t *testing.T, w *world) {
				w.Kafka.Produce(t, w.Record("k", raw))
				c := rig.New(t, pawl.NoStore(), w.Config())
				pawl.Call(c, w.Topic, func(context.Context, *pawl.Writes, pawl.Message[value]) error { return nil })
				w.Run(c).Await(0, 1)
				if w.AwaitOrigin().ErrorType != "pawl.Malformed" || w.Logs.Contains("4111111111111111") {
					t.Error("the value is not called malformed, or the log quotes it")
				}
			})
		})
	}
}

package calls_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

// The quick outage still outlasts the default four attempts.
var outage = rig.Scale(5*time.Second, time.Minute)

var errRefused = fmt.Errorf("posting: %w", &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED})

// survive runs an outage in which each of the keys gets a record at every
// interval, with default settings.
func survive(w *world, err error, interval time.Duration, keys ...string) {
	recovered := rig.NewGate(w.T)
	failing := failingUntil(recovered, err)
	m := w.start(func(ctx context.Context, m message) error {
		if string(m.Key) == "before" {
			return nil
		}
		return failing(ctx, m)
	}, options{})
	w.ProduceSeries(5, "before")
	m.Await(5, 0)

	rounds := int(outage / interval)
	for n := range rounds {
		records := rig.Series(w.Topic, 1, keys...)
		for _, r := range records {
			r.Value = []byte(strconv.Itoa(n))
		}
		w.Kafka.Produce(w.T, records...)
		time.Sleep(interval)
	}
	w.Until("the breaker to open", w.breakerOpened)
	recovered.Open()
	m.Await(5+rounds*len(keys), 0)
	w.runs.CheckKeyOrder(w.T)
}

func TestAnOutageUnderLoadDeadLettersNothing(t *testing.T) {
	each(t, allKinds, testenv.Kafka, 3, func(_ *testing.T, w *world) {
		survive(w, errBroken, 250*time.Millisecond, rig.Names("k", 100)...)
	})
}

func TestAnOutageOnAQuietTopicDeadLettersNothing(t *testing.T) {
	t.Parallel()
	for name, err := range map[string]error{"Unavailable": pawl.Unavailable(errBroken), "refused": errRefused} {
		t.Run(name, func(t *testing.T) {
			each(t, allKinds, testenv.Kafka, 3, func(_ *testing.T, w *world) {
				survive(w, err, min(outage, 10*time.Second), "k")
			})
		})
	}
}

func TestAnHTTPCallThatReachesNoServerIsAFailureToConnect(t *testing.T) {
	t.Parallel()
	dropping := func(linger int) func(*httptest.Server) {
		return func(server *httptest.Server) {
			server.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
					_ = conn.(*net.TCPConn).SetLinger(linger)
					_ = conn.Close()
				}
			})
			server.Start()
		}
	}
	for name, start := range map[string]func(*httptest.Server){
		"reset": dropping(0), "closed": dropping(-1), "untrusted certificate": (*httptest.Server).StartTLS,
	} {
		t.Run(name, func(t *testing.T) {
			each(t, calls, fake, 1, func(t *testing.T, w *world) {
				server := httptest.NewUnstartedServer(nil)
				server.Config.ErrorLog = log.New(io.Discard, "", 0)
				start(server)
				defer server.Close()
				response, err := http.Get(server.URL)
				if err == nil {
					_ = response.Body.Close()
					t.Fatal("the server answered")
				}
				recovered := rig.NewGate(t)
				w.ProduceSeries(1, "k")
				m := w.start(failingUntil(recovered, err), options{Retry: pawl.Retry{Attempts: 1}})
				w.Until("a verdict", func() bool { return w.breakerOpened() || m.Counts().DeadLetters > 0 })
				recovered.Open()
				m.Await(1, 0)
			})
		})
	}
}

func poisoned(err error) handler {
	return func(_ context.Context, m message) error {
		if strings.HasPrefix(string(m.Key), "bad") {
			return err
		}
		return nil
	}
}

func TestAFewPoisonRecordsAreDeadLetteredWithoutOpeningTheBreaker(t *testing.T) {
	each(t, allKinds, testenv.Kafka, 3, func(t *testing.T, w *world) {
		keys := rig.Names("k", 300)
		for i := 30; i < len(keys); i += 60 {
			keys[i] = "bad" + keys[i]
		}
		w.ProduceSeries(1, keys...)
		w.start(poisoned(errBroken), options{}).Await(295, 5)
		if w.breakerOpened() {
			t.Error("the breaker opened")
		}
	})
}

func TestOneUnreachableHostAmongGoodOnesIsDeadLettered(t *testing.T) {
	each(t, allKinds, fake, 1, func(t *testing.T, w *world) {
		w.ProduceSeries(1, "bad")
		m := w.start(poisoned(errRefused), options{Retry: quickly})
		w.Until("the dead letter", func() bool {
			w.ProduceSeries(1, "good")
			return m.Counts().DeadLetters == 1
		})
	})
}

func TestTheBreakerIgnoresPermanentErrorsAndCanBeTurnedOff(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		err        error
		breakAfter int
	}{"Permanent": {pawl.Permanent(errBroken), 0}, "Never": {errBroken, pawl.Never}} {
		t.Run(name, func(t *testing.T) {
			each(t, allKinds, fake, 1, func(t *testing.T, w *world) {
				w.ProduceSeries(1, rig.Names("k", 25)...)
				w.start(returning(c.err), options{Retry: quickly, BreakAfter: c.breakAfter}).Await(0, 25)
				if w.breakerOpened() {
					t.Error("the breaker opened")
				}
			})
		})
	}
}

func TestOneGoodRecordClosesTheBreakerAndTheBadOnesAreThenDeadLettered(t *testing.T) {
	each(t, allKinds, fake, 1, func(_ *testing.T, w *world) {
		w.ProduceSeries(1, rig.Names("bad", 3)...)
		m := w.start(poisoned(errBroken), options{BreakAfter: 3, Retry: pawl.Retry{Delay: 200 * time.Millisecond}})
		w.Until("the breaker to open", w.breakerOpened)
		w.Until("the dead letters", func() bool {
			w.ProduceSeries(1, "good")
			return m.Counts().DeadLetters == 3
		})
	})
}

func TestAnOpenBreakerLetsThroughOneProbeASecond(t *testing.T) {
	each(t, allKinds, fake, 1, func(t *testing.T, w *world) {
		w.ProduceSeries(1, "first")
		w.start(returning(pawl.Unavailable(errBroken)), options{})
		w.Until("the breaker to open", w.breakerOpened)
		w.ProduceSeries(1, rig.Names("k", 50)...)
		w.Until("two probes", func() bool { return len(w.runs.All()) >= 3 })
		if runs := w.runs.All(); runs[2].Began.Sub(runs[0].Began) < 2*time.Second || runs[1].Key == runs[2].Key {
			t.Errorf("the probes were %+v", runs[1:3])
		}
	})
}

package main

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/examples/internal/launch"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

func TestMain(m *testing.M) { rig.Main(m) }

func TestTheDemonstrationBalances(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	err := demonstrate(t.Context(), &out)
	if t.Log("\n", out.String()); err != nil || !strings.Contains(out.String(), "The books balance.") {
		t.Fatalf("the demonstration failed: %v", err)
	}
}

// world is the example between a broker of its own, since its topic's name is
// fixed, and a supplier behind a proxy.
type world struct {
	kafka    *testenv.Broker
	db       *testenv.Database
	supplier *demoSupplier
	proxy    *testenv.Proxy
	logs     *testenv.Logs
}

func start(t *testing.T, db *testenv.Database) *world {
	w := &world{kafka: testenv.FakeKafka(t), db: db, supplier: newDemoSupplier(0), logs: testenv.NewLogs(t)}
	w.kafka.CreateTopic(t, eventTopic, 2)
	server := httptest.NewServer(w.supplier)
	t.Cleanup(server.Close)
	w.proxy = testenv.NewProxy(t, server.Listener.Addr().String())
	client := newClient()
	client.Timeout = rig.Scale(time.Second, 0)
	flags := launch.Flags{DB: db.URL, Config: pawl.Config{Brokers: w.kafka.Addrs, Group: "supplier", Logger: w.logs.Logger()}}
	rig.Start(t, func(ctx context.Context) error {
		return run(ctx, flags, submitter{client: client, url: "http://" + w.proxy.Addr()})
	})
	w.kafka.Produce(t, eventRecord("first", 1))
	testenv.Eventually(t, "the first call", func() bool { return w.supplier.read().accepted == 1 })
	w.awaitSaved(t, 1)
	return w
}

func (w *world) awaitSaved(t *testing.T, n int64) {
	t.Helper()
	testenv.Eventually(t, "the outcomes", func() bool { return w.db.Int(t, "SELECT count(*) FROM submissions") == n })
}

func TestOutcomesAreSavedOnEveryDatabase(t *testing.T) {
	t.Parallel()
	testenv.EachDatabase(t, func(t *testing.T, db *testenv.Database) {
		w := start(t, db)
		w.supplier.setOutage(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "a\x00b\xff") })
		w.kafka.Produce(t, eventRecord("first", 1), eventRecord("first", 2))
		w.awaitSaved(t, 2)
		got := strings.Join(db.Strings(t, "SELECT reply FROM submissions ORDER BY version"), " ")
		if want := `{"reference":"S-1"} ab?`; got != want {
			t.Errorf("the replies are %s, want %s", got, want)
		}
	})
}

func TestNoKindOfOutageDeadLettersAGoodEvent(t *testing.T) {
	t.Parallel()
	serve := func(outage http.HandlerFunc) func(*world) {
		return func(w *world) { w.supplier.setOutage(outage) }
	}
	for name, begin := range map[string]func(*world){
		"refuses connections": func(w *world) { w.proxy.Down() },
		"resets connections": serve(func(w http.ResponseWriter, _ *http.Request) {
			if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
				_ = conn.(*net.TCPConn).SetLinger(0)
				_ = conn.Close()
			}
		}),
		"hangs": serve(func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			<-r.Context().Done()
		}),
		"breaks off its reply": serve(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "100") }),
		"answers 502":          serve(answer(http.StatusBadGateway)),
		"answers 503":          serve(answer(http.StatusServiceUnavailable)),
		"redirects":            serve(http.RedirectHandler("/maintenance", http.StatusFound).ServeHTTP),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := start(t, testenv.SQLite(t))
			begin(w)
			// One order is too few to open the breaker by its count.
			w.kafka.Produce(t, goodEvents(1)...)
			testenv.Eventually(t, "the breaker to open", func() bool { return w.logs.Contains("the breaker is open") })
			// The outage outlasts the attempts that an ordinary error would get.
			time.Sleep(rig.Scale(4*time.Second, time.Minute))
			w.supplier.setOutage(nil)
			w.proxy.Up()
			w.awaitSaved(t, 1+demoVersions)
			if books := w.supplier.read(); books.accepted != 1+demoVersions || books.outOfOrder > 0 || w.logs.Contains("dead-lettered") {
				t.Errorf("the supplier has %+v, or an event was dead-lettered", books)
			}
		})
	}
}

func TestABadAddressIsRefusedAtTheStart(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ supplier, db, want string }{
		{"", "sqlite:unused", "-supplier"},
		{"localhost:8080", "sqlite:unused", "-supplier"},
		{"http://localhost:8080", "orders.db", "-db"},
	} {
		err := run(t.Context(), launch.Flags{DB: c.db}, submitter{client: newClient(), url: c.supplier})
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

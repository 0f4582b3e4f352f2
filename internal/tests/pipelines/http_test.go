package pipelines

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

type call struct {
	http.Header
	body string
	at   time.Time
}

// endpoint notes its calls by the record's key.
type endpoint struct {
	*httptest.Server
	mu    sync.Mutex
	calls map[string][]call
}

// serve passes answer the key, and how many calls it has had before.
func serve(t *testing.T, answer func(w http.ResponseWriter, r *http.Request, key string, earlier int)) *endpoint {
	e := &endpoint{calls: map[string][]call{}}
	e.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		key := r.Header.Get("Pawl-Key")
		e.mu.Lock()
		earlier := len(e.calls[key])
		e.calls[key] = append(e.calls[key], call{r.Header, string(body), time.Now()})
		e.mu.Unlock()
		answer(w, r, key, earlier)
	}))
	t.Cleanup(e.Close)
	return e
}

func (e *endpoint) of(key string) []call {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.calls[key]
}

func TestSupplierExampleSendsTheRecordWithItsKeyAndTrace(t *testing.T) {
	t.Parallel()
	e := serve(t, func(w http.ResponseWriter, _ *http.Request, key string, earlier int) {
		if key == "a%20b%0A" && earlier == 0 {
			w.WriteHeader(http.StatusInternalServerError)
		}
	})
	w := newWorld(t, nil)
	w.env["SUPPLIER_URL"], w.env["SUPPLIER_TOKEN"] = e.URL, secret+"\n"
	w.send("a b\n", `{"n": 1.0}`, pawl.Header{Key: "traceparent", Value: []byte(traceparent)}, pawl.Header{Key: "tracestate", Value: []byte("v=1")})
	w.send("other", "{}", pawl.Header{Key: "traceparent", Value: []byte("not\na trace")})
	w.send(strings.Repeat("k", 10_000), "long")
	w.sendTombstone("skipped")
	w.runExample("supplier.yaml")
	w.finish()
	calls, other := e.of("a%20b%0A"), e.of("other")
	if len(calls) != 2 || len(other) != 1 || len(e.of("")) != 1 || len(e.of("skipped")) != 0 {
		t.Fatalf("the calls are %v and %v", calls, other)
	}
	for i, c := range calls {
		same(t, []string{c.body, c.Get("Authorization"), c.Get("Traceparent"), c.Get("Tracestate"), c.Get("Content-Type"), c.Get("Pawl-Attempt"), c.Get("Pawl-Topic")},
			`{"n": 1.0}`, "Bearer "+secret, traceparent, "v=1", "application/json", strconv.Itoa(i+1), w.Topic)
	}
	if key := calls[0].Get("Idempotency-Key"); key == "" || key != calls[1].Get("Idempotency-Key") || key == other[0].Get("Idempotency-Key") {
		t.Errorf("the idempotency keys are wrong in %v and %v", calls, other)
	}
}

func TestEachAnswerHasItsOutcome(t *testing.T) {
	t.Parallel()
	// A key is the status that its first three calls get, one more than the attempts.
	e := serve(t, func(w http.ResponseWriter, _ *http.Request, key string, earlier int) {
		code, _ := strconv.Atoi(key[:3])
		if strings.HasSuffix(key, "-after") {
			w.Header().Set("Retry-After", map[bool]string{true: "2", false: "0"}[earlier == 0])
		} else if strings.HasSuffix(key, "-date") {
			w.Header().Set("Retry-After", time.Now().Add(time.Duration(3-3*earlier)*time.Second).UTC().Format(http.TimeFormat))
		}
		if earlier < 3 {
			w.WriteHeader(code)
			fmt.Fprint(w, secret, ": the link must use HTTPS")
		}
	})
	d := testenv.SQLite(t)
	d.Exec(t, "CREATE TABLE called (k)")
	w := newWorld(t, d)
	done, refused, spent := strings.Fields("200 202 204"), strings.Fields("400 412 413 422"), strings.Fields("408 409 500")
	free := strings.Fields("401 404 429 502 503 504 429-after 500-after 408-date")
	wantCalls := map[int][]string{1: append(refused, done...), 2: spent, 4: free}
	for _, keys := range wantCalls {
		for _, key := range keys {
			w.send(key, "{}")
		}
	}
	w.run("http: "+e.URL, "sql: INSERT INTO called VALUES (:key)", "retry: {attempts: 2, delay: 10ms}", "break_after: never")
	w.finish(append(spent, refused...)...)
	same(t, d.Strings(t, "SELECT k FROM called"), append(free, done...)...)
	for want, keys := range wantCalls {
		for _, key := range keys {
			if calls := e.of(key); len(calls) != want {
				t.Errorf("%s was called %d times, want %d", key, len(calls), want)
			} else if len(key) > 3 && calls[1].at.Sub(calls[0].at) < 1900*time.Millisecond {
				t.Errorf("%s was called again before its Retry-After", key)
			}
		}
	}
}

func TestCallThatHangsIsCutOff(t *testing.T) {
	t.Parallel()
	e := serve(t, func(_ http.ResponseWriter, r *http.Request, _ string, _ int) { <-r.Context().Done() })
	w := newWorld(t, nil)
	w.send("hangs", "{}")
	w.run("http: "+e.URL+"/?token=${SECRET}", "timeout: 300ms", "retry: {attempts: 2, delay: 10ms}")
	holds(t, w.finish("hangs"), "time limit")
}

// pauses checks that the topic pauses, and that a probe, which comes long after
// the only attempt, dead-letters nothing either.
func (w *world) pauses(url string, settings ...string) {
	w.send("a", "{}")
	w.send("b", "{}")
	w.run(append(settings, "http: "+url+"/?token=${SECRET}", "retry: {attempts: 1}")...)
	w.Until("the topic to pause and probe", func() bool {
		s := w.status()
		if s.Counts.DeadLetters+s.Counts.Handled > 0 || strings.Contains(s.Breaker.Cause+w.Logs.String(), secret) {
			w.T.Fatalf("a record is done, or the secret is shown: %+v %s", s.Counts, s.Breaker.Cause)
		}
		return s.Breaker.Open && s.Counts.Failures > 2
	})
}

func TestWrongPathOrCredentialsPauseTheTopicUntilTheyAreRight(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		code         int
		header, body string
	}{
		"path": {404, "", ""}, "method": {405, "", ""}, "redirect": {302, "Location", ""},
		"expired": {401, "", ""}, "forbidden": {403, "", ""}, "challenge": {400, "WWW-Authenticate", ""},
		"Tomcat's TLS port": {400, "", "Bad Request\r\nThis combination of host and port requires TLS.\r\n"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var cured atomic.Bool
			e := serve(t, func(w http.ResponseWriter, r *http.Request, _ string, _ int) {
				if !cured.Load() && r.URL.Path != "/login" {
					w.Header().Set(c.header, "/login")
					http.Error(w, c.body, c.code)
				}
			})
			w := newWorld(t, nil)
			w.pauses(e.URL)
			cured.Store(true)
			w.finish()
		})
	}
}

func TestWrongHostOrSchemePausesTheTopic(t *testing.T) {
	t.Parallel()
	plain, secure := httptest.NewServer(nil), httptest.NewUnstartedServer(nil)
	secure.Config.ErrorLog = log.New(io.Discard, "", 0)
	secure.StartTLS()
	t.Cleanup(plain.Close)
	t.Cleanup(secure.Close)
	down := testenv.NewProxy(t, plain.Listener.Addr().String())
	down.Down()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Check(t, err)
	t.Cleanup(func() { _ = silent.Close() })
	for name, url := range map[string]string{
		"nothing listens":       "http://" + down.Addr(),
		"https to a plain port": "https://" + plain.Listener.Addr().String(),
		"http to a TLS port":    "http://" + secure.Listener.Addr().String(),
		"unknown certificate":   secure.URL,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			newWorld(t, nil).pauses(url)
		})
	}
	t.Run("connecting hangs", func(t *testing.T) {
		t.Parallel()
		newWorld(t, nil).pauses("https://"+silent.Addr().String(), "timeout: 1s")
	})
}

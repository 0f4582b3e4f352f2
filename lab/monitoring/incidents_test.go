package monitoring

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

type order struct{ Card string }

// shop is a consumer whose supplier, database and broker can each be made to fail.
type shop struct {
	*rig.Group
	hung atomic.Bool
	// Until poisonSeen is set, a poison record spends no attempt, and so stays on the page.
	poisonSeen atomic.Bool
	database   *testenv.Proxy
	admin      *httptest.Server
	orders     int
}

func openShop(t *testing.T, partitions int) *shop {
	broker := testenv.FakeKafka(t)
	s := &shop{Group: &rig.Group{Kafka: broker, Name: "orders", Topic: "order-event", Logs: testenv.NewLogs(t)}}
	broker.CreateTopic(t, s.Topic, partitions)
	broker.CreateTopic(t, "order-sent", 1)
	supplier := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if s.hung.Load() {
			<-r.Context().Done()
		}
	}))
	t.Cleanup(supplier.Close)
	d := testenv.Postgres(t)
	address, _ := url.Parse(d.URL)
	s.database = testenv.NewProxy(t, address.Host)
	store, _ := rig.PgxStore(t, d.Via(s.database.Addr()))

	consumer := rig.New(t, store, s.Config())
	pawl.Call(consumer, s.Topic, func(ctx context.Context, w *pawl.Writes, m pawl.Message[order]) error {
		if strings.HasPrefix(string(m.Key), "<") {
			err := errors.New("the supplier knows no order " + string(m.Key))
			if !s.poisonSeen.Load() {
				return pawl.RetryAfter(time.Second, err)
			}
			return err
		}
		request, _ := http.NewRequestWithContext(ctx, http.MethodGet, supplier.URL, nil)
		response, err := supplier.Client().Do(request)
		if err != nil {
			return err
		}
		response.Body.Close()
		return w.Publish("order-sent", m.Key, m.Raw)
	}, pawl.Options[order]{Timeout: 3 * time.Second, Retry: pawl.Retry{Delay: 1500 * time.Millisecond}})
	s.admin = serve(t, consumer)
	rig.Start(t, consumer.Run)
	return s
}

func (s *shop) order(t *testing.T, n int) {
	records := make([]*kgo.Record, n)
	for i := range records {
		s.orders++
		records[i] = s.Record(fmt.Sprint("order-", s.orders), `{"card": "secret"}`)
	}
	s.Kafka.Produce(t, records...)
}

func TestEachIncidentShowsInTheMetricsAndOnThePageWithItsCause(t *testing.T) {
	t.Parallel()
	s := openShop(t, 6)
	metrics, page := startPrometheus(t, s.admin), open(t, s.admin)
	shows := func(kind string, cause ...string) {
		t.Helper()
		page.awaitText("[data-kind="+kind+"]", cause...)
		metrics.await(`pawl_problem{group="orders", kind="` + kind + `"} == 1`)
		if page.screenshot(kind); strings.Contains(page.evaluate("document.body.outerHTML"), "secret") {
			t.Error("the page shows a payload")
		}
	}
	recovers := func() {
		t.Helper()
		metrics.await(fmt.Sprint(`pawl_records_total{outcome="handled"} == `, s.orders, " unless on () pawl_problem"))
		page.awaitText("h1", "OK", "All is well")
	}
	s.order(t, 100)
	recovers()

	t.Log("the supplier hangs")
	s.hung.Store(true)
	s.order(t, 30)
	shows("breaker_open", "time limit of 3s", "deadline exceeded")
	page.awaitText("h1", "Failing", "breaker is open")
	page.awaitText(".records", "order-1", "time limit")
	metrics.await("pawl_breaker_open == 1 and on () sum(pawl_lag_records) == 30 and on () max(pawl_lag_seconds) > 3")
	metrics.await(`ALERTS{alertname="PawlBreakerOpen"} and on () ALERTS{alertname="PawlHandlerSlow"}`)
	s.hung.Store(false)
	recovers()

	t.Log("the database is down")
	s.database.Down()
	s.order(t, 30)
	shows("commit_failing", "Progress cannot be committed", s.database.Addr())
	page.awaitText("h1", "Failing")
	metrics.await(`ALERTS{alertname="PawlFailing", kind="commit_failing"} and on () sum(pawl_lag_records) == 30`)
	s.database.Up()
	recovers()

	t.Log("offset commits fail")
	fault := s.Kafka.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.GroupAuthorizationFailed, Count: -1})
	s.order(t, 30)
	shows("offset_commit_failing", "GROUP_AUTHORIZATION_FAILED")
	page.awaitText("h1", "Warning")
	metrics.await(`pawl_offset_commit_failures_total > 0 and on () ALERTS{alertname="PawlOffsetCommitsFailing", alertstate="firing"}`)
	fault.Remove()
	recovers()

	t.Log("a record is poison")
	const markup = `<img src="data:," onerror="document.title = 'ran'"><b>x</b>`
	s.Kafka.Produce(t, s.Record(markup, `{"card": "secret"}`))
	page.awaitText(".records .key-text", markup)
	page.awaitText(".records .error", markup)
	if n := page.evaluate("document.querySelectorAll('img, code *').length"); n != "0" {
		t.Errorf("a key or an error has become %s elements", n)
	}
	s.poisonSeen.Store(true)
	shows("dead_letters", "order-event.DLT", "the supplier knows no order "+markup)
	metrics.await(`pawl_records_total{outcome="dead_letter"} == 1 and on () ALERTS{alertname="PawlDeadLetters", alertstate="firing"}`)

	t.Log("every query of the dashboard has data")
	for _, query := range dashboardQueries(t, s.Name, s.Topic) {
		metrics.await(query)
	}
}

func TestThePageShows256PartitionsAndNoticesADeadProcess(t *testing.T) {
	t.Parallel()
	s := openShop(t, 256)
	page := open(t, s.admin)
	s.order(t, 500)
	page.awaitText(".tile", "500 handled")
	if *screenshots != "" {
		s.playAnOutage(t, page)
	}
	page.awaitText("h3", "256 partitions")
	page.evaluate("document.querySelector('table.partitions').closest('details').open = true")
	s.order(t, 1)
	page.awaitText(".tile", " handled", fmt.Sprintf("%03d handled", s.orders%1000))
	for script, want := range map[string]string{
		"document.querySelectorAll('.grid span').length":                                        "256",
		"document.querySelectorAll('details[open] .partitions tbody tr').length":                "256",
		"document.querySelectorAll('polyline.done, polyline.lag').length > 0":                   "true",
		"/undefined|NaN|null|false/.test(document.body.innerText)":                              "false",
		"getComputedStyle(document.querySelector('.grid')).display":                             "grid",
		"performance.getEntriesByType('resource').every((r) => r.name.endsWith('status.json'))": "true",
	} {
		if got := page.evaluate(script); got != want {
			t.Errorf("%s is %s, want %s", script, got, want)
		}
	}
	s.admin.Close()
	page.awaitText("h1", "No answer", "out of date")
}

// playAnOutage gives the screenshots a history: steady work, and then a supplier that hangs.
func (s *shop) playAnOutage(t *testing.T, page page) {
	for tick := range 310 {
		// Orders thin out during the outage, so that some partitions stay idle.
		if s.order(t, max(2, min(30, 150-tick))); tick == 130 {
			page.screenshot("healthy")
			s.hung.Store(true)
		}
		time.Sleep(200 * time.Millisecond)
	}
	page.screenshot("status-page")
	s.hung.Store(false)
}

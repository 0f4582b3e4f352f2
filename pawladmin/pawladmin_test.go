package pawladmin_test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/pawl/pawl/pawladmin"
	"github.com/pawl/pawl/status"
)

type fixed status.Consumer

func (f fixed) Status() status.Consumer { return status.Consumer(f) }

func consumer(group string) fixed {
	problem := status.Problem{Kind: status.FetchFailing, Verdict: status.Failing, Topic: "t"}
	return fixed{
		Group: group, Phase: status.Running, Problems: []status.Problem{problem, problem}, Outbox: &status.Outbox{},
		Topics: []status.Topic{{
			Name: "t", HandlerTime: status.NewHistogram([]float64{1, 2}, []uint64{3, 4, 5}, 60),
			Partitions: []status.Partition{{ID: 7, End: 10, Lag: 4}, {ID: 8, End: -1}},
		}},
	}
}

func request(handler http.Handler, method, path string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, httptest.NewRequest(method, path, nil))
	return response
}

func TestTheHandlerWorksUnderAnyPrefixAndOnlyReads(t *testing.T) {
	admin, mux := pawladmin.Handler(consumer("g")), http.NewServeMux()
	mux.Handle("/", admin)
	mux.Handle("/debug/metrics/", admin)
	mux.Handle("/stripped/", http.StripPrefix("/stripped/", admin))
	for _, prefix := range []string{"/", "/debug/metrics/", "/stripped/"} {
		for path, want := range map[string]string{"": "<!doctype html>", "metrics": "pawl_phase", "healthz": "running", "readyz": "running", "status.json": `"group":"g"`} {
			if got := request(mux, http.MethodGet, prefix+path); got.Code != http.StatusOK || !strings.Contains(got.Body.String(), want) {
				t.Errorf("%s answers %d without %q", prefix+path, got.Code, want)
			}
		}
		if code := request(mux, http.MethodGet, prefix+"health").Code; code != http.StatusNotFound {
			t.Errorf("a probe with a mistyped path gets %d", code)
		}
		if code := request(mux, http.MethodPost, prefix).Code; code != http.StatusMethodNotAllowed {
			t.Errorf("a POST gets %d", code)
		}
	}
}

func TestMetricsSayWhatTheStatusSays(t *testing.T) {
	body := request(pawladmin.Handler(consumer("g")), http.MethodGet, "/metrics").Body.String()
	for _, line := range []string{
		`pawl_lag_records{group="g",partition="7",topic="t"} 4`,
		`pawl_problem{group="g",kind="fetch_failing",topic="t",verdict="failing"} 1`,
		`pawl_handler_duration_seconds_bucket{group="g",topic="t",le="2"} 7`,
		`pawl_handler_duration_seconds_bucket{group="g",topic="t",le="+Inf"} 12`,
		`pawl_phase{group="g",phase="stopped"} 0`,
	} {
		if !strings.Contains(body, line+"\n") {
			t.Errorf("missing: %s", line)
		}
	}
	if strings.Contains(body, `partition="8"`) {
		t.Error("a lag that is not known is reported")
	}
}

func TestMetricsKeepToPrometheusConventions(t *testing.T) {
	if findings, err := testutil.CollectAndLint(pawladmin.NewCollector(consumer("g"))); err != nil || len(findings) > 0 {
		t.Error(findings, err)
	}
}

func TestConsumersShareARegistry(t *testing.T) {
	groups := prometheus.NewPedanticRegistry()
	groups.MustRegister(pawladmin.NewCollector(consumer("a")), pawladmin.NewCollector(consumer("b")))
	members := prometheus.NewPedanticRegistry()
	for _, name := range []string{"first", "second"} {
		prometheus.WrapRegistererWith(prometheus.Labels{"consumer": name}, members).MustRegister(pawladmin.NewCollector(consumer("a")))
	}
	for _, registry := range []prometheus.Gatherer{groups, members} {
		if n, err := testutil.GatherAndCount(registry, "pawl_lag_records"); n != 2 || err != nil {
			t.Errorf("%d series: %v", n, err)
		}
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func matches(pattern, text string) (all []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		all = append(all, match[1])
	}
	return all
}

func TestTheDocsAndTheRulesAgreeWithTheMetrics(t *testing.T) {
	exposed := request(pawladmin.Handler(consumer("g")), http.MethodGet, "/metrics").Body.String()
	manual, runbook, rules := read(t, "../docs/monitoring.md"), read(t, "../docs/runbook.md"), read(t, "../deploy/monitoring/alerts.yml")
	kinds := read(t, "../status/problem.go")
	for _, name := range append(matches(`# TYPE (pawl_\w+)`, exposed), matches(`Kind = "(\w+)"`, kinds)...) {
		if !strings.Contains(manual, "`"+name+"`") {
			t.Errorf("docs/monitoring.md does not describe %s", name)
		}
	}
	for _, name := range matches(`\b(pawl_\w+)`, manual+rules) {
		if !strings.Contains(exposed, name+"{") && !strings.Contains(exposed, "# TYPE "+name+" ") {
			t.Errorf("there is no metric %s", name)
		}
	}
	tests := read(t, "../deploy/monitoring/alerts_test.yml")
	for _, alert := range matches(`alert: (\w+)`, rules) {
		if !strings.Contains(runbook, "\n## "+alert+"\n") || !strings.Contains(rules, "runbook.md#"+strings.ToLower(alert)+"\n") || !strings.Contains(tests, "alertname: "+alert+"\n") {
			t.Errorf("%s lacks its section of the runbook, its link or its test", alert)
		}
	}
}

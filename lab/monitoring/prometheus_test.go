package monitoring

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/pawl/pawl/internal/testkit/testenv"
)

const deployed = "../../deploy/monitoring"

func TestAlertRules(t *testing.T) {
	t.Parallel()
	for _, args := range [][]string{{"check", "rules", "alerts.yml"}, {"test", "rules", "alerts_test.yml"}} {
		command := exec.Command(program(t, "promtool"), args...)
		command.Dir = deployed
		if output, err := command.CombinedOutput(); err != nil {
			t.Errorf("promtool %v: %v\n%s", args, err, output)
		}
	}
}

// prometheus is a real one, which scrapes a consumer and evaluates the alert rules.
type prometheus struct {
	t       *testing.T
	address string
}

func startPrometheus(t *testing.T, target *httptest.Server) prometheus {
	t.Helper()
	dir := t.TempDir()
	rules, _ := filepath.Abs(filepath.Join(deployed, "alerts.yml"))
	config := fmt.Sprintf(`
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs: [{job_name: pawl, metrics_path: %s/metrics, static_configs: [{targets: [%q]}]}]
`, rules, mountPath, target.Listener.Addr())
	if err := os.WriteFile(filepath.Join(dir, "prometheus.yml"), []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	logs := testenv.NewLogs(t)
	command := exec.CommandContext(t.Context(), program(t, "prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0")
	command.Dir, command.Stderr = dir, logs
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = command.Wait() })
	listening := regexp.MustCompile(`"Listening on".* address=(\S+)`)
	testenv.Eventually(t, "Prometheus", func() bool { return logs.Contains("ready to receive") && listening.MatchString(logs.String()) })
	return prometheus{t, listening.FindStringSubmatch(logs.String())[1]}
}

// await waits until the query returns a number.
func (p prometheus) await(query string) {
	p.t.Helper()
	testenv.Eventually(p.t, query, func() bool {
		response, err := http.Get("http://" + p.address + "/api/v1/query?query=" + url.QueryEscape(query))
		if err != nil {
			p.t.Fatal(err)
		}
		defer response.Body.Close()
		var answer struct {
			Error string
			Data  struct{ Result []struct{ Value [2]any } }
		}
		if err := json.NewDecoder(response.Body).Decode(&answer); err != nil || answer.Error != "" {
			p.t.Fatalf("%s: %v %s", query, err, answer.Error)
		}
		return len(answer.Data.Result) > 0 && answer.Data.Result[0].Value[1] != "NaN"
	})
}

// dashboardQueries returns every query, with the variables as Grafana fills them in.
func dashboardQueries(t *testing.T, group, topic string) (queries []string) {
	t.Helper()
	var dashboard struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct{ Targets []struct{ Expr string } }
	}
	text, err := os.ReadFile(filepath.Join(deployed, "dashboard.json"))
	if err == nil {
		err = json.Unmarshal(text, &dashboard)
	}
	if err != nil {
		t.Fatal(err)
	}
	fill := strings.NewReplacer("$group", group, "$topic", topic, "$__rate_interval", "5m")
	labelValues := regexp.MustCompile(`^label_values\((.*), (\w+)\)$`)
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			queries = append(queries, labelValues.ReplaceAllString(fill.Replace(variable.Query), `label_replace($1, "value", "yes", "$2", ".+") and on (value) label_replace(vector(1), "value", "yes", "", "")`))
		}
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, fill.Replace(target.Expr))
		}
	}
	if want := strings.Count(string(text), `"expr"`) + strings.Count(string(text), "label_values("); len(queries) != want {
		t.Fatalf("found %d of the dashboard's %d queries", len(queries), want)
	}
	return queries
}

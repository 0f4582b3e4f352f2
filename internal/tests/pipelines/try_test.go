package pipelines

import (
	"net/http"
	"strings"
	"testing"

	"github.com/pawl/pawl/internal/tool/cli"
)

// command returns all that pawl prints, with each run of white space as one space.
func command(t *testing.T, wantCode int, env map[string]string, args ...string) string {
	t.Helper()
	var out strings.Builder
	if code := cli.Run(t.Context(), args, cli.Terminal{Out: &out, Err: &out, Getenv: func(name string) string { return env[name] }}); code != wantCode {
		t.Errorf("exit code %d, want %d:\n%s", code, wantCode, &out)
	}
	return strings.Join(strings.Fields(out.String()), " ")
}

func TestCheckNamesFileAndLine(t *testing.T) {
	t.Parallel()
	const file = examples + "orders.yaml"
	holds(t, command(t, 0, map[string]string{"PAWL_BROKERS": "b", "PAWL_DB": "mysql://u@h/d"}, "check", file), "in order")
	holds(t, command(t, 1, nil, "check", file), file+":6: the environment variable PAWL_BROKERS", file+":8: ")
	holds(t, command(t, 1, nil, "check", "--json", file), `"line":6`)
}

func TestTryNeedsNoServers(t *testing.T) {
	t.Parallel()
	holds(t, command(t, 0, nil, "try", examples+"orders.yaml", examples+"orders.jsonl"),
		"order-event 3 1 1", "order-1 paid 2 4200 2", "topic order-applied (3)", "no value.amount_cents")
}

func TestTryCallsTheEndpointAndSaysWhyItCannotFinish(t *testing.T) {
	t.Parallel()
	e := serve(t, func(w http.ResponseWriter, r *http.Request, _ string, _ int) {
		if r.Header.Get("Authorization") != "Bearer good" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	env := map[string]string{"SUPPLIER_URL": e.URL, "SUPPLIER_TOKEN": "good"}
	holds(t, command(t, 0, env, "try", examples+"supplier.yaml", examples+"orders.jsonl"), "order-event 5 0 0")
	env["SUPPLIER_TOKEN"] = "expired"
	holds(t, command(t, 1, env, "try", "--wait", "5s", examples+"supplier.yaml", examples+"orders.jsonl"), "401 Unauthorized")
}

package main

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/pawl/pawl/examples/internal/launch"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

func TestTheDemonstrationBalances(t *testing.T) {
	var out strings.Builder
	if err := demonstrate(t.Context(), &out); err != nil {
		t.Errorf("%v\n%s", err, &out)
	}
}

func TestAdminServesThePageTheMetricsAndTheProbes(t *testing.T) {
	g := rig.NewGroup(t, testenv.FakeKafka(t), 1)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Check(t, err)
	defer listener.Close()
	flags := launch.Flags{Config: g.Config(), DB: testenv.SQLite(t).URL, Admin: listener.Addr().String()}
	if err := run(t.Context(), flags); err == nil || !strings.Contains(err.Error(), "-admin") {
		t.Errorf("with the address in use, run returns %v", err)
	}

	// The default logger says which port was chosen.
	defer log.SetOutput(log.Writer())
	log.SetOutput(g.Logs)
	flags.Admin = "127.0.0.1:0"
	rig.Start(t, func(ctx context.Context) error { return run(ctx, flags) })
	served := regexp.MustCompile(`http://127\.0\.0\.1:\d+`)
	testenv.Eventually(t, "the admin address", func() bool { return served.MatchString(g.Logs.String()) })
	admin := served.FindString(g.Logs.String())
	for path, want := range map[string]string{"/": "<title>pawl", "/metrics": `topic="order-event"`, "/healthz": "", "/readyz": "order-event does not exist"} {
		testenv.Eventually(t, path, func() bool {
			response, err := http.Get(admin + path)
			if err != nil {
				return false
			}
			defer response.Body.Close()
			body, _ := io.ReadAll(response.Body)
			return response.StatusCode == http.StatusOK && strings.Contains(string(body), want)
		})
	}
}

package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/lab/drill/incident"
	"github.com/pawl/pawl/lab/watch"
)

func TestMain(m *testing.M) {
	incident.ServeChild()
	rig.Main(m)
}

func wantTable(t *testing.T, drill, rows string) {
	t.Parallel()
	// These skip the test where the command would fail for want of a server.
	testenv.RealKafka(t)
	testenv.MySQL(t)
	var out strings.Builder
	status := run(t.Context(), incident.Drills, []string{drill}, &out, testenv.NewLogs(t))
	if status != 0 || !regexp.MustCompile(rows).MatchString(out.String()) {
		t.Errorf("exit status %d, want 0 and rows that match %q:\n%s", status, rows, &out)
	}
}

func TestLostUpdateHitsSpringAndNotPawl(t *testing.T) {
	wantTable(t, "lost-update", `Spring Kafka +3 +0 +0 +\d+\npawl +0 +0 +0 +1\n`)
}

func TestRedeliveryLoopHitsSpringAndNotPawl(t *testing.T) {
	wantTable(t, "redelivery-loop", `Spring Kafka +0 +[1-9]\d* +[1-9]\d* +[1-9]\d*\npawl +0 +0 +0 +0\n`)
}

func TestSpringLoopGoesOnByItself(t *testing.T) {
	t.Parallel()
	loop := incident.StartSpringLoop(t)
	testenv.Eventually(t, "a third delivery", func() bool { return loop.SlowCalls() >= 3 })
	if rebalances, committed := loop.Rebalances(), watch.Committed(t, loop.Group); rebalances < 2 || committed >= 30 {
		t.Errorf("%d rebalances and %d of 30 records committed, want a group that churns and lags", rebalances, committed)
	}
}

func TestDrillFailsUnlessOnlySpringIsHarmed(t *testing.T) {
	harmed := incident.Result{Lost: 3, RepeatedCalls: 9, Rebalances: 9}
	for name, fake := range map[string]func(testing.TB, incident.Consumer) incident.Result{
		"did not show the fault": func(testing.TB, incident.Consumer) incident.Result { return incident.Result{} },
		"harmed pawl":            func(testing.TB, incident.Consumer) incident.Result { return harmed },
		"no server": func(t testing.TB, _ incident.Consumer) incident.Result {
			t.Skipf("no server")
			return harmed
		},
	} {
		for _, drill := range incident.Drills {
			drill.Run = fake
			var out strings.Builder
			status := run(t.Context(), []incident.Drill{drill}, []string{drill.Name}, &out, &out)
			if status != 1 || !strings.Contains(out.String(), name) {
				t.Errorf("%s: exit status %d, want 1 and %q:\n%s", drill.Name, status, name, &out)
			}
		}
	}
}

package main

import (
	"fmt"
	"net/http"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/lab/chaos/crash"
	"github.com/pawl/pawl/lab/chaos/load"
	"github.com/pawl/pawl/lab/chaos/process"
)

func TestOrdersExample(t *testing.T) {
	t.Parallel()
	binary, err := process.Build(t.Context(), t.TempDir(), "examples/orders")
	testenv.Check(t, err)
	program := func(brokers, databaseURL, group string) *exec.Cmd {
		return exec.Command(binary, "-brokers", brokers, "-db", databaseURL, "-group", group)
	}
	t.Run("is exact after kills and freezes", func(t *testing.T) {
		t.Parallel()
		crash.KillAndFreeze(t, program)
	})
	t.Run("keeps its contract", func(t *testing.T) {
		t.Parallel()
		testenv.EachDatabase(t, func(t *testing.T, d *testenv.Database) { keepsContract(t, d, program) })
	})
	t.Run("balances with no flags", func(t *testing.T) {
		t.Parallel()
		if output, err := exec.Command(binary).CombinedOutput(); err != nil || !strings.Contains(string(output), "total_cents") {
			t.Errorf("%v:\n%s", err, output)
		}
	})
}

func TestOrdersPipelineIsExactAfterKillsAndFreezes(t *testing.T) {
	t.Parallel()
	testenv.RealKafka(t)
	binary, err := process.Build(t.Context(), t.TempDir(), "cmd/pawl")
	testenv.Check(t, err)
	rig.Scale(crash.KillAndFreezeBriefly, crash.KillAndFreeze)(t, func(brokers, databaseURL, group string) *exec.Cmd {
		return exec.Command(binary, "run", process.InClone("examples/pipelines/orders.yaml"), "--brokers", brokers, "--db", databaseURL, "--group", group)
	})
}

var adminURL = regexp.MustCompile(`http://127\.0\.0\.1:\d+`)

func keepsContract(t *testing.T, d *testenv.Database, program crash.Program) {
	// A broker of its own, with only the input on it.
	kafka, logs := testenv.FakeKafka(t), testenv.NewLogs(t)
	kafka.CreateTopic(t, load.OrdersInput, 2)
	start := func() *process.Process {
		command := program(kafka.Addrs[0], d.URL, "shop")
		command.Args = append(command.Args, "-admin", "127.0.0.1:0")
		p, err := process.Start(command, logs)
		testenv.Check(t, err)
		t.Cleanup(p.Kill)
		return p
	}
	sent := map[string][]string{}
	var produced int64
	// send produces a value that is to end up in the given topic, or in none.
	send := func(key, value, to string) {
		kafka.Produce(t, &kgo.Record{Topic: load.OrdersInput, Key: []byte(key), Value: []byte(value)})
		sent[to] = append(sent[to], key+" "+value)
		produced++
	}
	event := func(order, status string, version, cents int, rest string) string {
		return fmt.Sprintf(`{"order_id":%q,"status":%q,"version":%d,"amount_cents":%d%s}`, order, status, version, cents, rest)
	}
	const applied, dead, skipped = load.OrdersOutput, load.OrdersInput + ".DLT", ""
	stopAndCheck := func(p *process.Process, wantRows ...string) {
		t.Helper()
		for _, topic := range []string{applied, dead} {
			var got []string
			testenv.Eventually(t, "the records of "+topic, func() bool {
				testenv.Check(t, p.Alive())
				got = nil
				for _, r := range kafka.ReadAll(t, topic) {
					got = append(got, string(r.Key)+" "+string(r.Value))
				}
				return len(got) >= len(sent[topic])
			})
			wantSame(t, topic, got, sent[topic])
		}
		testenv.Check(t, p.Stop())
		wantSame(t, "orders", d.Strings(t, "SELECT concat(order_id, ' ', status, ' ', version, ' ', total_cents, ' ', events) FROM orders"), wantRows)
		var committed int64
		for _, commit := range kafka.Committed(t, "shop", load.OrdersInput) {
			committed += commit.At
		}
		groups, err := kafka.Admin.DescribeGroups(t.Context(), "shop")
		testenv.Check(t, err)
		if left := len(groups["shop"].Members); committed != produced || left > 0 {
			t.Errorf("after SIGTERM, %d of %d records are committed and the group has %d members", committed, produced, left)
		}
	}

	paid := event("A", "paid", 2, 200, `,"event_id":"a2","unknown":true`)
	send("A", event("A", "created", 1, 1, `,"event_id":"a1"`), applied)
	send("A", paid, applied)
	send("A", paid, skipped)
	send("A", "not JSON", dead)
	send("A", event("A", "late", 1, 30, `,"event_id":"a0"`), applied)
	// Without an event_id nothing is a duplicate, and "a" is not "A".
	send("a", event("a", "created", 1, 5_000_000_000, ""), applied)
	send("a", event("a", "created", 1, 5_000_000_000, ""), applied)
	first := start()
	var admin string
	testenv.Eventually(t, "the admin address", func() bool {
		testenv.Check(t, first.Alive())
		admin = adminURL.FindString(logs.String())
		return admin != ""
	})
	for _, path := range []string{"/readyz", "/healthz", "/metrics", "/"} {
		testenv.Eventually(t, path+" to answer with 200", func() bool {
			testenv.Check(t, first.Alive())
			response, err := http.Get(admin + path)
			return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
		})
	}
	stopAndCheck(first, "A paid 2 231 3", "a created 1 10000000000 2")

	send("A", paid, skipped)
	send("A", event("A", "shipped", 3, -31, `,"event_id":"a3"`), applied)
	stopAndCheck(start(), "A shipped 3 200 4", "a created 1 10000000000 2")
}

func wantSame(t *testing.T, what string, got, want []string) {
	t.Helper()
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		t.Errorf("%s holds %q, want %q", what, got, want)
	}
}

package main

import (
	"bytes"
	"encoding/xml"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/lab/bench/trial"
)

func TestMain(m *testing.M) {
	// The harness starts its own binary as each Go contestant.
	if os.Getenv(trial.ContestantEnv) != "" {
		main()
		return
	}
	m.Run()
}

// A trial that does not reconcile fails the run, so this checks every
// contestant's effects. It asserts no timing.
func TestQuickFormReconciles(t *testing.T) {
	dir := t.TempDir()
	results, chart := filepath.Join(dir, "results.json"), filepath.Join(dir, "chart.svg")
	args := []string{"-quick", "-json", results}
	o, err := parseOptions(args, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := findServers(o.chosen()); err != nil && os.Getenv("CI") != "true" {
		t.Skip(err)
	}

	var table, again bytes.Buffer
	if err := run(t.Context(), args, &table, testenv.NewLogs(t)); err != nil {
		t.Fatal(err)
	}
	r, err := readReport(results)
	if err != nil {
		t.Fatal(err)
	}
	measured := map[string]bool{}
	for _, s := range r.Series {
		measured[s.Contestant] = len(s.Rounds) == 1 && s.Rounds[0].Records > 0
	}
	for _, sc := range scenarios() {
		for _, name := range sc.contestants() {
			if !measured[name] {
				t.Errorf("the quick form did not measure %s, which %s needs", name, sc.name)
			}
		}
	}

	if err := run(t.Context(), []string{"-from", results, "-svg", chart}, &again, io.Discard); err != nil {
		t.Fatal(err)
	}
	if table.String() != again.String() {
		t.Errorf("the run printed\n%s\nand its JSON gives\n%s", &table, &again)
	}
	svg, err := os.ReadFile(chart)
	if err != nil {
		t.Fatal(err)
	}
	if err := xml.Unmarshal(svg, new(struct{})); err != nil || !bytes.Contains(svg, []byte("spring-record")) {
		t.Errorf("the chart is wrong (%v):\n%s", err, svg)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	t.Setenv("PAWL_TEST_KAFKA", "")
	for args, want := range map[string]string{
		"-scenarios lean":      `no scenario matches "lean"`,
		"-contestants sprong*": `no contestant matches "sprong*"`,
		"-rounds 0":            "must be positive",
		"quick":                `unexpected argument "quick"`,
		"-quick":               "set PAWL_TEST_KAFKA",
	} {
		if err := run(t.Context(), strings.Fields(args), io.Discard, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}

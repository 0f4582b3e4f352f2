package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/lab/chaos/worker"
)

func TestMain(m *testing.M) {
	worker.ServeIfAsked()
	rig.Main(m)
}

// The short form has every kind of fault on both databases under both
// protocols. It asserts no timing, except that work does resume.
func TestChaosBreaksNoGuarantee(t *testing.T) {
	t.Parallel()
	testenv.RealKafka(t) // The run starts its own servers, but only where some are set up.
	logs := t.TempDir()
	var report strings.Builder
	err := run(t.Context(), []string{"-for", "40s", "-records", "40000", "-logs", logs}, &report, testenv.NewLogs(t))
	t.Log("\n" + report.String())
	if err != nil {
		t.Error(err)
		files, _ := filepath.Glob(filepath.Join(logs, "*.log"))
		for _, file := range files {
			text, _ := os.ReadFile(file)
			t.Logf("%s:\n%s", filepath.Base(file), text)
		}
	}
}

func TestResumeCountsFromWhenTheServerAnswers(t *testing.T) {
	s, start := &stalls{flows: 1}, time.Now()
	at := func(second time.Duration) time.Time { return start.Add(second * time.Second) }
	s.see("flow", "0", at(0))
	s.see("flow", "1", at(1))
	s.latest = mark{kind: databaseKill, at: at(20)}
	s.see("flow", "1", at(21))
	if s.movedSince(at(20)) == nil {
		t.Error("a flow that stands still has passed for resumed")
	}
	s.see("flow", "2", at(23))
	if err := s.movedSince(at(20)); err != nil || s.worst[databaseKill] != 3*time.Second || s.longest != 22*time.Second {
		t.Errorf("resumed in %v of a stall of %v (%v), want 3s of 22s", s.worst, s.longest, err)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for args, want := range map[string]string{
		"-databases sqlite": "choose from postgres,mysql",
		"-for 1h":           "-records at least 1000 for each second",
		"now":               `unexpected argument "now"`,
	} {
		if _, err := parseOptions(strings.Fields(args), io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}

package sim

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
)

var (
	seedFlag  = flag.Uint64("seed", 0, "replay this seed alone; with -v, print its events")
	seedsFlag = flag.Uint64("seeds", 0, "run the seeds from 1 to this")
)

func TestGuaranteesHoldUnderSeededFaults(t *testing.T) {
	first, last := uint64(1), uint64(500)
	var trace func(string)
	switch {
	case *seedFlag > 0:
		first, last, trace = *seedFlag, *seedFlag, func(line string) { t.Log(line) }
	case *seedsFlag > 0:
		last = *seedsFlag
	case os.Getenv("PAWL_TEST_FULL") != "":
		last = 100_000
	}
	seen := map[string]int{}
	for seed := first; seed <= last; seed++ {
		if err := simulate(seed, seen, trace); err != nil {
			t.Fatalf("seed %d: %v\nreplay it with: go test ./internal/sim -run %s -seed %d -v", seed, err, t.Name(), seed)
		}
	}
	t.Logf("events in %d seeds: %v", last-first+1, seen)
	if last-first < 100 {
		return
	}
	for _, event := range []string{
		"crash", "freeze", "expel", "move", "store outage", "supplier outage", "lost reply", "lost commit", "fenced",
		"breaker opens", "stuck", "dead letter", "skip", "full", "pause", "held key is freed", "rolled back",
	} {
		if seen[event] == 0 {
			t.Errorf("no seed led to the event %q", event)
		}
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	for seed := uint64(1); seed <= 20; seed++ {
		var traces [2]strings.Builder
		for i := range traces {
			fmt.Fprint(&traces[i], simulate(seed, map[string]int{}, func(line string) { traces[i].WriteString(line) }))
		}
		if traces[0].String() != traces[1].String() {
			t.Fatalf("two runs of seed %d differ", seed)
		}
	}
}

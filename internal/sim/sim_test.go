package sim

import (
	"context"
	"flag"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
)

var (
	seedFlag  = flag.Uint64("seed", 0, "replay this seed alone; with -v, print its events")
	seedsFlag = flag.Uint64("seeds", 0, "run this many seeds")
	fromFlag  = flag.Uint64("from", 1, "begin with this seed")
)

// maxFailures ends a run. One bug would otherwise hide the others.
const maxFailures = 10

// events are those that some seed must reach.
var events = []string{
	"crash", "freeze", "expel", "move", "store outage", "supplier outage", "lost reply", "lost commit", "fenced",
	"breaker opens", "stuck", "dead letter", "skip", "full", "pause", "held key is freed", "rolled back",
	"ran ahead", "wrong guess", "rollback to a savepoint", "lost transaction", "lock wait", "cut short", "native catch-up",
	"deadlock", "evict", "duplicate", "not prepared", "stale statement",
}

func TestMain(m *testing.M) {
	// A panic on one of pawl's own goroutines cannot be recovered, so its trace must
	// name the seed.
	os.Setenv("GODEBUG", os.Getenv("GODEBUG")+",tracebacklabels=1")
	// The heap is tiny, so the collector would otherwise run all the time.
	debug.SetGCPercent(1000)
	m.Run()
}

// runSeed uses a bubble, in which pawl's own timers run on simulated time.
func runSeed(t *testing.T, seed uint64, seen map[string]int, trace func(string)) (err error) {
	pprof.Do(t.Context(), pprof.Labels("seed", fmt.Sprint(seed)), func(context.Context) {
		synctest.Test(t, func(*testing.T) { err = simulate(seed, seen, trace) })
	})
	return err
}

func TestGuaranteesHoldUnderSeededFaults(t *testing.T) {
	first, count := *fromFlag, uint64(500)
	var trace func(string)
	switch {
	case *seedFlag > 0:
		first, count, trace = *seedFlag, 1, func(line string) { fmt.Fprintln(t.Output(), line) }
	case *seedsFlag > 0:
		count = *seedsFlag
	case os.Getenv("PAWL_TEST_FULL") != "":
		count = 100_000
	}
	var workers sync.WaitGroup
	var taken, failed atomic.Uint64
	counts := make([]map[string]int, runtime.GOMAXPROCS(0))
	for i := range counts {
		counts[i] = map[string]int{}
		workers.Go(func() {
			for n := taken.Add(1); n <= count && failed.Load() < maxFailures; n = taken.Add(1) {
				seed := first + n - 1
				if err := runSeed(t, seed, counts[i], trace); err != nil {
					failed.Add(1)
					t.Errorf("seed %d: %v\nreplay it with: go test ./internal/sim -run %s -seed %d -v", seed, err, t.Name(), seed)
				}
			}
		})
	}
	workers.Wait()
	if t.Failed() {
		return
	}
	seen := map[string]int{}
	for _, own := range counts {
		for event, n := range own {
			seen[event] += n
		}
	}
	t.Logf("events in %d seeds: %v", count, seen)
	for _, event := range events {
		if seen[event] == 0 && count > 100 {
			t.Errorf("no seed led to the event %q", event)
		}
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	count := uint64(40)
	if *seedsFlag > 0 {
		count = max(count, *seedsFlag/50)
	}
	for seed := *fromFlag; seed < *fromFlag+count; seed++ {
		var traces [2][]string
		for i := range traces {
			err := runSeed(t, seed, map[string]int{}, func(line string) { traces[i] = append(traces[i], line) })
			traces[i] = append(traces[i], fmt.Sprint("the end: ", err))
		}
		for i, line := range traces[0] {
			if other := traces[1][i]; line != other {
				t.Fatalf("two runs of seed %d differ after\n%s\n\n%s\n%s", seed, strings.Join(traces[0][max(0, i-5):i], "\n"), line, other)
			}
		}
	}
}

package batches_test

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

var (
	programsFlag = flag.Int("programs", 0, "how many random programs each driver runs, divided among the four forms of handler")
	seedFlag     = flag.Int("seed", 0, "the first program's seed; without -programs, run only that one and print it")
)

// waveRecords is about how many records are in flight together.
const waveRecords = 300

// TestRandomPrograms runs random handlers through pawl, and again one by one
// without it, and compares all that they leave. For a long run:
//
//	go test ./internal/tests/batches -run 'RandomPrograms/^postgres$' -programs 10000 -timeout 1h
func TestRandomPrograms(t *testing.T) {
	forms := []form{apply, loop, namingLoop, call}
	each(t, []driver{postgres, postgresSQL, mysql, mysqlPlain, sqlite}, forms, func(t *testing.T, w *world) {
		first, n := seeds(w.driver, len(forms))
		programs := make([]*program, n)
		for i := range programs {
			programs[i] = generate(first+i, w.db.Kind, w.form)
		}
		if n == 1 {
			t.Log(programs[0])
		}

		start := time.Now()
		histories := runPrograms(w, programs)
		inPawl := time.Since(start)
		compare(w, programs, histories)
		t.Logf("%d programs: %d records, %d dead letters, %d duplicates; %.1f s in pawl and %.1f s on the reference",
			n, w.produced, w.counts().DeadLetters, w.counts().Duplicates, inPawl.Seconds(), (time.Since(start) - inPawl).Seconds())
	})
}

// seeds returns the first seed and how many programs each form runs.
func seeds(d driver, forms int) (first, n int) {
	switch {
	case *programsFlag > 0:
		return max(1, *seedFlag), (*programsFlag + forms - 1) / forms
	case *seedFlag > 0:
		return *seedFlag, 1
	case d.name == postgresSQL.name || d.name == mysqlPlain.name:
		// These only send statements in another way, so a few programs do.
		return 31, 8
	}
	return 1, styleRun * len(styles)
}

// place says which record of which program is at an offset.
type place struct {
	program *program
	n       int
}

func (p place) record() record { return p.program.records[p.n] }

// runPrograms has one consumer run all the programs, and returns their histories
// by seed.
func runPrograms(w *world, programs []*program) map[int]history {
	createTables(w.t, w.db, programs)
	var places []place
	for _, p := range programs {
		for n := range p.records {
			places = append(places, place{p, n})
		}
	}
	w.key = func(offset int) string { return places[offset].record().key }
	w.options.InboxKey = func(m pawl.Message[int]) string { return places[m.Value].record().inboxKey }
	w.start(func(tx transaction, offset int) error { return places[offset].program.handle(tx, places[offset].n) })

	wave := 0
	for i, p := range programs {
		if wave += len(p.records); wave < waveRecords && i < len(programs)-1 {
			continue
		}
		w.produceTogether(wave)
		testenv.Eventually(w.t, fmt.Sprint("the programs up to ", p.seed, " to end"), func() bool { return w.done() >= w.produced })
		wave = 0
	}

	published := map[string][]string{}
	for _, r := range w.sent(outputTopic) {
		published[string(r.Key)] = append(published[string(r.Key)], string(r.Value))
	}
	commits, histories := readCommits(w.t, w.db), map[int]history{}
	for _, p := range programs {
		histories[p.seed] = history{commits: commits[p.seed], published: published[strconv.Itoa(p.seed)], dead: map[int][]string{}}
	}
	for _, letter := range w.deadLetters() {
		at := places[letter.record]
		dead := histories[at.program.seed].dead
		dead[at.n] = append(dead[at.n], letter.cause)
	}
	return histories
}

// compare replays the programs on the reference, and reports those that differ.
func compare(w *world, programs []*program, histories map[int]history) {
	reference := newReference(w.t, w.driver, programs)
	faults := make([]error, len(programs))
	var replays errgroup.Group
	replays.SetLimit(reference.workers)
	for i, p := range programs {
		replays.Go(func() error {
			published, err := reference.replay(p, w.form, histories[p.seed])
			if err == nil {
				err = difference("published record", histories[p.seed].published, published)
			}
			faults[i] = err
			return nil
		})
	}
	_ = replays.Wait()

	got, want := readTables(w.t, w.db), readTables(w.t, reference.db)
	var wrong []int
	for i, p := range programs {
		if faults[i] == nil {
			faults[i] = difference("row", got[p.seed], want[p.seed])
		}
		if faults[i] == nil {
			continue
		}
		if wrong = append(wrong, p.seed); len(wrong) <= 3 {
			h := histories[p.seed]
			w.t.Errorf("program %d (%s): %v\nlogged order %v, dead letters %v\nto run it alone: -run 'RandomPrograms/^%s$/%s' -seed %d",
				p.seed, p.style, faults[i], h.commits, slices.Sorted(maps.Keys(h.dead)), w.driver.name, w.form, p.seed)
		}
	}
	if len(wrong) > 0 {
		w.t.Errorf("%d of %d programs differ, first %v", len(wrong), len(programs), wrong[:min(20, len(wrong))])
	}
}

func difference(what string, got, want []string) error {
	if slices.Equal(got, want) {
		return nil
	}
	i := 0
	for i < min(len(got), len(want)) && got[i] == want[i] {
		i++
	}
	return fmt.Errorf("from %s %d on, pawl left %q, and single transactions leave %q",
		what, i, got[i:min(i+3, len(got))], want[i:min(i+3, len(want))])
}

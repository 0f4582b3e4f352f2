package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// The quick form touches every contestant and both databases, and is too short
// for its figures to mean much.
const (
	quickBacklog = 50_000
	quickFlags   = "-rounds=1 -box=500ms -warm-up=0 -sweep=false -scenarios=full-postgres,decide-mysql-1ms,transfers-postgres,beside-mysql,slow-best,empty"
)

type options struct {
	quick, sweep, list       bool
	scenarios, contestants   patterns
	rounds, records, workers int
	box, warmUp              time.Duration
	json, svg, from          string
}

// patterns is a flag of comma-separated names, in which * matches anything.
// With none, every name matches.
type patterns []string

func (p *patterns) String() string { return strings.Join(*p, ",") }

func (p *patterns) Set(value string) error {
	*p = strings.Split(value, ",")
	return nil
}

func (p *patterns) match(name string) bool {
	return len(*p) == 0 || slices.ContainsFunc(*p, func(pattern string) bool {
		ok, _ := path.Match(pattern, name)
		return ok
	})
}

// check fails on a pattern that matches no name, which is probably a typo.
func (p *patterns) check(kind string, names []string) error {
	for _, pattern := range *p {
		if !slices.ContainsFunc(names, (&patterns{pattern}).match) {
			return fmt.Errorf("no %s matches %q; -list shows them all", kind, pattern)
		}
	}
	return nil
}

func parseOptions(args []string, stderr io.Writer) (options, error) {
	var o options
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.BoolVar(&o.quick, "quick", false, "check in about a minute that all works, on short inputs and with the defaults\n"+quickFlags)
	flags.Var(&o.scenarios, "scenarios", "run only these `names`, such as lean-*,empty")
	flags.Var(&o.contestants, "contestants", "run only these `names`, such as pawl-*,franz-loop")
	flags.IntVar(&o.rounds, "rounds", 3, "rounds to measure")
	flags.DurationVar(&o.box, "box", 3*time.Second, "give each contestant the records that it handles in about this time")
	flags.IntVar(&o.records, "records", 0, "give every contestant this many records instead")
	flags.BoolVar(&o.sweep, "sweep", true, "find each contestant's best number of workers")
	flags.IntVar(&o.workers, "workers", 0, "use this many workers instead, for all who have them")
	flags.DurationVar(&o.warmUp, "warm-up", 21*time.Second, "how long a JVM works on each database before it is measured")
	flags.StringVar(&o.json, "json", filepath.Join(os.TempDir(), "pawl-bench.json"), "write the results to this `file`")
	flags.StringVar(&o.svg, "svg", "", "draw the chosen scenarios to this `file`")
	flags.StringVar(&o.from, "from", "", "run nothing, and take the results from this JSON `file`")
	flags.BoolVar(&o.list, "list", false, "list the scenarios and their contestants")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	if o.quick {
		// Again, so that the caller's flags override the quick form's.
		if err := flags.Parse(append(strings.Fields(quickFlags), args...)); err != nil {
			return o, err
		}
	}
	if flags.NArg() > 0 {
		return o, fmt.Errorf("unexpected argument %q; -h shows the flags", flags.Arg(0))
	}
	if o.rounds < 1 || o.box <= 0 || o.records < 0 || o.workers < 0 {
		return o, errors.New("-rounds, -box, -records and -workers must be positive")
	}
	var scenarioNames, contestantNames []string
	for _, sc := range scenarios() {
		scenarioNames, contestantNames = append(scenarioNames, sc.name), append(contestantNames, sc.contestants()...)
	}
	return o, errors.Join(o.scenarios.check("scenario", scenarioNames), o.contestants.check("contestant", contestantNames))
}

func (o options) chosen() []*scenario {
	return slices.DeleteFunc(scenarios(), func(sc *scenario) bool { return !o.scenarios.match(sc.name) })
}

package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/pawl/pawl/lab/bench/contestant"
	"github.com/pawl/pawl/lab/bench/orders"
	"github.com/pawl/pawl/lab/bench/report"
	"github.com/pawl/pawl/lab/bench/trial"
)

// A scenario is a set of conditions with its targets. Whoever a target names
// takes part.
type scenario struct {
	name string
	trial.Conditions
	targets []report.Target
	// baseline, if set, also takes part, for another scenario's target to compare with.
	baseline string
	// workers, if set, replaces each contestant's best number.
	workers int
	// records, if set, replaces the time box for all but the per-record peers,
	// which would take minutes over it.
	records int
	// stretch multiplies the time box, where a trial has a long ramp or tail.
	stretch time.Duration
	// paced measures latency at a tenth of the best per-record peer's rate.
	paced bool
}

const (
	queued       = "pawl-queued"
	continuation = "pawl-continuation"
	native       = "pawl-native"
	batch        = "pawl-batch"
	call         = "pawl-call"
	callNoStore  = "pawl-call-nostore"
)

var (
	perRecordPeers = []string{"spring-record", "watermill", "franz-loop"}
	dialects       = []orders.Dialect{orders.Postgres, orders.MySQL}
	baseInput      = trial.Shape{Partitions: 32, ValueBytes: 300, Backlog: 400_000}
)

const (
	longBacklog = 2_000_000
	// The last refused record waits 3 s for its retries, however fast the rest
	// went. refusedBacklog makes a round last about half a minute, so that this
	// wait is about a tenth of it and does not decide the ratio.
	refusedBacklog = 1_000_000
)

// scenarios lists everything that the full form runs, in order. The large
// values come late, so that they cannot swell a JVM before its memory is measured.
func scenarios() []*scenario {
	var all []*scenario
	for _, dialect := range dialects {
		for _, workload := range []contestant.Workload{contestant.Lean, contestant.Full} {
			all = append(all, nearby(workload, dialect), distant(workload, dialect))
		}
		all = append(all, decide(dialect), latency(dialect), transfers(dialect), beside(dialect))
	}
	return slices.Concat(all, slow(), long(), poisoned(), []*scenario{
		variation("zipf", func(s *trial.Shape) { s.Keys = trial.Zipf }),
		variation("hot-key", func(s *trial.Shape) { s.Keys = trial.HotKey }),
		variation("1-partition", func(s *trial.Shape) { s.Partitions = 1 }),
		variation("256-partitions", func(s *trial.Shape) { s.Partitions = 256 }),
		variation("100b", func(s *trial.Shape) { s.ValueBytes = 100 }),
		variation("100kb", func(s *trial.Shape) { s.ValueBytes, s.Backlog = 100_000, 1000 }),
	})
}

func newScenario(name string, workload contestant.Workload, dialect orders.Dialect) *scenario {
	return &scenario{name: name, stretch: 1, Conditions: trial.Conditions{Workload: workload, Dialect: dialect, Input: baseInput}}
}

// want adds a target, which is met by clearing any of the bars.
func (s *scenario) want(who string, measure report.Measure, bars ...report.Bar) {
	s.targets = append(s.targets, report.Target{Scenario: s.name, Contestant: who, Measure: measure, Bars: bars})
}

// times is a bar at a multiple of the best of the rivals.
func times(goal float64, rivals ...string) report.Bar { return report.Bar{Goal: goal, Rivals: rivals} }

// contestants returns the names that the scenario's targets compare.
func (s *scenario) contestants() []string {
	var names []string
	if s.baseline != "" {
		names = append(names, s.baseline)
	}
	for _, target := range s.targets {
		named := []string{target.Contestant}
		for _, bar := range target.Bars {
			named = append(named, bar.Rivals...)
		}
		for _, name := range named {
			if !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}

var queuedGoal = map[orders.Dialect]float64{orders.Postgres: 10, orders.MySQL: 5}

func nearby(workload contestant.Workload, dialect orders.Dialect) *scenario {
	s := newScenario(fmt.Sprintf("%s-%s", workload, dialect), workload, dialect)
	s.want(queued, report.Rate, times(queuedGoal[dialect], perRecordPeers...))
	s.want(queued, report.Rate, times(1, "spring-batch"))
	s.want(queued, report.Rate, times(0.8, "direct-pipelined"))
	s.want(queued, report.CPU, times(0.5, "spring-record"))
	s.want(queued, report.Memory, times(0.2, "spring-record"))
	s.want(native, report.Rate, times(2, perRecordPeers...))
	s.want(batch, report.Rate, times(2, "spring-batch"), times(0.9, "direct-set"))
	s.want(batch, report.Rate, times(0.8, "direct-set"))
	return s
}

func delayed(workload contestant.Workload, dialect orders.Dialect) *scenario {
	s := newScenario(fmt.Sprintf("%s-%s-1ms", workload, dialect), workload, dialect)
	s.Delay = time.Millisecond
	return s
}

func distant(workload contestant.Workload, dialect orders.Dialect) *scenario {
	s := delayed(workload, dialect)
	s.want(queued, report.Rate, times(queuedGoal[dialect], perRecordPeers...))
	s.want(native, report.Rate, times(1, perRecordPeers...))
	return s
}

func decide(dialect orders.Dialect) *scenario {
	s := delayed(contestant.Decide, dialect)
	s.want(continuation, report.Rate, times(6, perRecordPeers...))
	return s
}

func latency(dialect orders.Dialect) *scenario {
	s := newScenario("latency-"+string(dialect), contestant.Lean, dialect)
	s.paced = true
	s.want(queued, report.P99, times(1, perRecordPeers...))
	return s
}

func newTransfers(name string, dialect orders.Dialect) *scenario {
	s := newScenario(name+"-"+string(dialect), contestant.Transfers, dialect)
	s.Input.Keys = trial.Accounts
	return s
}

func transfers(dialect orders.Dialect) *scenario {
	s := newTransfers("transfers", dialect)
	s.want(queued, report.Rate, times(1, "franz-loop", "watermill"))
	return s
}

// beside counts the deadlocks that pawl's batches bring upon another program.
// PostgreSQL looks for one only after a second's wait, which leaves a batch time
// to give way. MySQL looks at once and picks the smaller transaction, so there
// the figure has no target.
func beside(dialect orders.Dialect) *scenario {
	s := newTransfers("beside", dialect)
	s.Beside, s.stretch = true, 2
	s.targets = []report.Target{{Scenario: s.name, Contestant: queued, Measure: report.Victims, WantNone: dialect == orders.Postgres}}
	return s
}

func slow() []*scenario {
	fixed := newScenario("slow-1000", contestant.Slow, orders.Postgres)
	best := newScenario("slow-best", contestant.Slow, orders.Postgres)
	fixed.workers = 1000
	for _, s := range []*scenario{fixed, best} {
		s.Input.Partitions, s.stretch = 4, 2
	}
	ideal := float64(fixed.workers) / trial.CallTime.Seconds()
	for _, who := range []string{call, callNoStore} {
		fixed.want(who, report.Rate, report.Bar{Goal: 0.9, Fixed: ideal}, times(0.9, "http-loop"))
		best.want(who, report.Rate, times(2, "parallel-consumer"), times(0.9, "http-loop"))
	}
	return []*scenario{fixed, best}
}

// long returns the scenarios that share the long backlog.
func long() []*scenario {
	empty := newScenario("empty", contestant.Empty, orders.Postgres)
	empty.Input.Backlog, empty.records = longBacklog, longBacklog
	empty.want(queued, report.Rate, times(0.5, "franz-bare"))
	empty.want(callNoStore, report.Rate, times(0.5, "franz-bare"))

	once := newScenario("backlog-1x", contestant.Lean, orders.Postgres)
	once.Input, once.records = empty.Input, longBacklog/10
	underLimit := report.Bar{Goal: 1, Fixed: 256}
	once.want(queued, report.Memory, underLimit)

	tenfold := newScenario("backlog-10x", contestant.Lean, orders.Postgres)
	tenfold.Input, tenfold.records = empty.Input, longBacklog
	tenfold.want(queued, report.Memory, underLimit)
	// "The same" allows a tenth for the garbage collector's timing.
	tenfold.want(queued, report.Memory, report.Bar{Goal: 1.1, Rivals: []string{queued}, Scenario: once.name})
	tenfold.want(queued, report.Seconds, report.Bar{Goal: 10, Rivals: []string{queued}, Scenario: once.name})
	return []*scenario{empty, once, tenfold}
}

func poisoned() []*scenario {
	malformed := newScenario("poison-malformed", contestant.Full, orders.Postgres)
	malformed.Input.Poison = trial.Malformed
	refused := newScenario("poison-refused", contestant.Full, orders.Postgres)
	refused.Input.Poison = trial.Refused
	// The rate falls as the inbox grows, so the clean one needs as many records.
	clean := newScenario("poison-clean", contestant.Full, orders.Postgres)
	clean.baseline = queued
	for _, s := range []*scenario{clean, refused} {
		s.Input.Backlog, s.records = refusedBacklog, refusedBacklog
	}
	for s, against := range map[*scenario]string{malformed: "full-postgres", refused: clean.name} {
		s.want(queued, report.Rate, report.Bar{Goal: 0.7, Rivals: []string{queued}, Scenario: against})
		s.want(queued, report.Rate, times(0, "spring-record", "franz-loop"))
	}
	return []*scenario{malformed, clean, refused}
}

// variation changes one thing about the input of full-postgres. To save time
// the hand-written loop stands for all the per-record peers.
func variation(name string, change func(*trial.Shape)) *scenario {
	s := newScenario(name, contestant.Full, orders.Postgres)
	change(&s.Input)
	s.want(queued, report.Rate, times(1, "spring-batch"))
	s.want(queued, report.Rate, times(0, "franz-loop"))
	return s
}

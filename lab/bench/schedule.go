package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/pawl/pawl/lab/bench/contestant"
	"github.com/pawl/pawl/lab/bench/orders"
	"github.com/pawl/pawl/lab/bench/report"
	"github.com/pawl/pawl/lab/bench/trial"
)

const (
	// minRecords keeps a trial from being too small to mean anything.
	minRecords = 256
	// ramp is left out of the time of the JVMs and the per-record peers, which
	// are slow to get dozens of members and connections going. The others pay for
	// their own start: a batch that was half done at the end of a ramp would
	// count as if it had cost nothing.
	ramp = 700 * time.Millisecond
	// transferPace replaces each contestant's guess of its rate, because waiting
	// for locks can take away all that batching gains.
	transferPace = 2000
)

// A schedule decides which trials to run, and remembers what earlier ones found.
type schedule struct {
	options
	rig *trial.Rig
	log io.Writer
	// warm holds the JVMs that have warmed up, and on which driver.
	warm map[setting]bool
	// best holds the number of workers that a sweep has found.
	best map[setting]int
	// rates holds each contestant's latest rate on a backlog.
	rates map[rateKey]float64
}

// A setting is what a contestant's tuning depends on. Other differences between
// scenarios are not worth the time of a sweep.
type setting struct {
	contestant string
	dialect    orders.Dialect
	delay      time.Duration
	instances  int
}

type rateKey struct {
	contestant string
	conditions trial.Conditions
}

// An entry is a contestant in a scenario.
type entry struct {
	trial.Trial
	series *report.Series
	// box is how long a round should last, unless Records is fixed.
	box time.Duration
}

// play runs a scenario: first each contestant's preparation, then the rounds.
func (s *schedule) play(ctx context.Context, sc *scenario) []*report.Series {
	var entries []*entry
	var all []*report.Series
	for _, c := range s.entrants(sc) {
		e := &entry{
			Trial:  trial.Trial{Conditions: sc.Conditions, Contestant: c},
			series: &report.Series{Scenario: sc.name, Contestant: c.Name},
			box:    s.box * sc.stretch,
		}
		if s.records > 0 {
			e.Input.Backlog = s.records
		} else if s.quick {
			e.Input.Backlog = min(e.Input.Backlog, quickBacklog)
		}
		s.note(e, s.prepare(ctx, sc, e))
		entries, all = append(entries, e), append(all, e.series)
	}
	if sc.paced {
		s.pace(entries)
	}
	for range s.rounds {
		for _, e := range entries {
			if e.series.Error != "" {
				continue
			}
			t := e.Trial
			if t.Records == 0 {
				t = s.sized(e, e.box)
			}
			result, err := s.try(ctx, e, "round", t)
			if s.note(e, err); err == nil {
				e.series.Rounds = append(e.series.Rounds, result)
			}
		}
		// Going back and forth gives no one the better place in every round.
		slices.Reverse(entries)
	}
	return all
}

// entrants returns those of a scenario's contestants that exist and were chosen.
func (o options) entrants(sc *scenario) []contestant.Contestant {
	var entrants []contestant.Contestant
	for _, name := range sc.contestants() {
		if c, ok := contestant.Find(name); ok && o.contestants.match(name) {
			entrants = append(entrants, c)
		}
	}
	return entrants
}

func (s *schedule) note(e *entry, err error) {
	if err != nil {
		e.series.Error = err.Error()
		fmt.Fprintf(s.log, "%s, %s: %v\n", e.series.Scenario, e.series.Contestant, err)
	}
}

// prepare warms a contestant up, and chooses its workers and its records.
func (s *schedule) prepare(ctx context.Context, sc *scenario, e *entry) error {
	c, box := e.Contestant, e.box
	here := setting{c.Name, sc.Dialect, sc.Delay, sc.Workload.Instances()}
	sweep := s.sweep && len(c.Workers) > 1 && cmp.Or(s.workers, sc.workers, s.best[here]) == 0
	if len(c.Workers) > 0 {
		e.Workers = cmp.Or(s.workers, sc.workers, s.best[here], c.Workers[0])
	}

	if driver := (setting{contestant: c.Name, dialect: sc.Dialect}); c.Java() && !s.warm[driver] {
		// In steps, because the rate that sizes them climbs as the JVM compiles.
		for left := s.warmUp; left > 0; {
			result, err := s.try(ctx, e, "warm-up", s.sized(e, s.warmUp/3))
			if err != nil {
				return err
			}
			left -= max(time.Duration(result.Seconds*float64(time.Second)), s.warmUp/3)
		}
		s.warm[driver] = true
	}

	fixed := s.records
	if fixed == 0 && !slices.Contains(perRecordPeers, c.Name) {
		fixed = min(sc.records, e.Input.Backlog)
	}
	if _, known := s.rates[e.key()]; !known && (sc.paced || fixed == 0 && !s.quick) {
		if _, err := s.try(ctx, e, "sizing", s.sized(e, box/2)); err != nil {
			return err
		}
	}
	if sweep {
		if err := s.sweepWorkers(ctx, e, box*3/4); err != nil {
			return err
		}
		s.best[here] = e.Workers
	}
	e.Records, e.series.Workers = fixed, e.Workers
	return nil
}

func (s *schedule) sweepWorkers(ctx context.Context, e *entry, box time.Duration) error {
	rates := map[int]float64{}
	// One size for all, so that the start and the tail weigh the same in each.
	t := s.sized(e, box)
	for _, t.Workers = range e.Contestant.Workers {
		result, err := s.try(ctx, e, "sweep", t)
		if err != nil {
			return err
		}
		if rates[t.Workers] = result.Rate(); rates[t.Workers] > rates[e.Workers] {
			e.Workers = t.Workers
		}
	}
	s.rates[e.key()], e.series.Sweep = rates[e.Workers], rates
	return nil
}

// pace turns the entries' trials into paced ones, at a tenth of the best
// per-record peer's rate. With no peer chosen, the slowest entry stands in.
func (s *schedule) pace(entries []*entry) {
	var capacity, slowest float64
	for _, e := range entries {
		rate := s.rates[e.key()]
		if slices.Contains(perRecordPeers, e.Contestant.Name) {
			capacity = max(capacity, rate)
		}
		slowest = min(cmp.Or(slowest, rate), cmp.Or(rate, slowest))
	}
	for _, e := range entries {
		e.Pace = cmp.Or(capacity, slowest) / 10
		// Twice the time box, to have enough records for a percentile.
		e.Records = cmp.Or(s.records, max(minRecords, int(e.Pace*2*s.box.Seconds())))
	}
}

func (e *entry) key() rateKey { return rateKey{e.Contestant.Name, e.Conditions} }

// sized returns a trial that should keep the entry busy for about so long.
func (s *schedule) sized(e *entry, box time.Duration) trial.Trial {
	t := e.Trial
	rate, known := s.rates[e.key()]
	if !known {
		rate = t.Contestant.Pace
		if t.Workload == contestant.Transfers {
			rate = transferPace
		}
	}
	t.Records = min(max(int(rate*box.Seconds()), minRecords), t.Input.Backlog)
	if known && box > 2*ramp && (t.Contestant.Java() || slices.Contains(perRecordPeers, t.Contestant.Name)) {
		t.Ramp = ramp
	}
	return t
}

func (s *schedule) try(ctx context.Context, e *entry, purpose string, t trial.Trial) (trial.Result, error) {
	start := time.Now()
	result, err := s.rig.Run(ctx, t)
	if err != nil {
		return result, err
	}
	if result.Records < t.Records/3 {
		// The ramp took most of the records, and the rest say little.
		if t.Records == t.Input.Backlog {
			t.Ramp = 0
		}
		t.Records = min(3*t.Records, t.Input.Backlog)
		return s.try(ctx, e, purpose, t)
	}
	if t.Pace == 0 {
		s.rates[e.key()] = result.Rate()
	}
	fmt.Fprintf(s.log, "%-20s %-18s %-7s %4d workers %8d records in %5.2f s (%4.1f s in all) %8.0f/s\n",
		e.series.Scenario, t.Contestant.Name, purpose, t.Workers, result.Records, result.Seconds, time.Since(start).Seconds(), result.Rate())
	return result, nil
}

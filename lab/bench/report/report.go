// Package report turns the results of trials into ratios, a table and a chart.
package report

import (
	"slices"
	"time"

	"github.com/pawl/pawl/lab/bench/trial"
)

// A Report is the JSON that a run writes.
type Report struct {
	Command  []string          `json:"command"`
	Started  time.Time         `json:"started"`
	Seconds  float64           `json:"seconds"`
	Hardware Hardware          `json:"hardware"`
	Versions map[string]string `json:"versions"`
	// Missing gives the reason for each peer that could not take part.
	Missing  map[string]string `json:"missing"`
	Series   []*Series         `json:"series"`
	Verdicts []Verdict         `json:"verdicts"`
}

// Hardware is the machine, which contestants and servers share.
type Hardware struct {
	System      string `json:"system"`
	Processor   string `json:"processor"`
	Cores       int    `json:"cores"`
	MemoryBytes int64  `json:"memory_bytes"`
}

// A Series is the rounds of one contestant in one scenario.
type Series struct {
	Scenario   string `json:"scenario"`
	Contestant string `json:"contestant"`
	Workers    int    `json:"workers,omitempty"`
	// Sweep holds the rate at each number of workers, if they were tried here.
	Sweep  map[int]float64 `json:"sweep,omitempty"`
	Rounds []trial.Result  `json:"rounds"`
	// Error is why the series was given up. None of its rounds then counts.
	Error string `json:"error,omitempty"`
}

// A Measure is one figure of a result.
type Measure string

// The measures.
const (
	Rate    Measure = "records/s"
	CPU     Measure = "CPU µs/record"
	Memory  Measure = "peak MB"
	P99     Measure = "p99 ms"
	Seconds Measure = "seconds"
	// Victims is a count of [trial.Beside], and is never part of a ratio.
	Victims Measure = "deadlock victims"
)

func (m Measure) of(r trial.Result) float64 {
	switch m {
	case Rate:
		return r.Rate()
	case CPU:
		return r.CPUSeconds * 1e6 / float64(r.Records)
	case Memory:
		return float64(r.PeakBytes) / 1e6
	case P99:
		return r.P99Millis
	default:
		return r.Seconds
	}
}

// atLeastAsGood compares two figures, or two ratios of them.
func (m Measure) atLeastAsGood(a, b float64) bool {
	if m == Rate {
		return a >= b
	}
	return a <= b
}

// counted returns the rounds that count. A nil series has none.
func (s *Series) counted() []trial.Result {
	if s == nil || s.Error != "" {
		return nil
	}
	return s.Rounds
}

// values returns a figure for each round, or nil if it was not measured.
func (s *Series) values(m Measure) []float64 {
	var values []float64
	for _, round := range s.counted() {
		values = append(values, m.of(round))
	}
	if slices.Contains(values, 0) {
		return nil
	}
	return values
}

// A Spread summarizes rounds.
type Spread struct {
	Median float64 `json:"median"`
	Min    float64 `json:"min"`
	Max    float64 `json:"max"`
}

// spreadOf returns nil if there are no values.
func spreadOf(values []float64) *Spread {
	n := len(values)
	if n == 0 {
		return nil
	}
	values = slices.Sorted(slices.Values(values))
	return &Spread{(values[(n-1)/2] + values[n/2]) / 2, values[0], values[n-1]}
}

package report

import (
	"fmt"
	"slices"

	"github.com/pawl/pawl/lab/bench/trial"
)

// A Target is what one contestant should reach in one scenario.
type Target struct {
	Scenario   string
	Contestant string
	Measure    Measure
	// Bars are alternatives: the target is met if any is cleared.
	Bars []Bar
	// WantNone takes the place of bars for Victims. Without it their number is
	// only of interest.
	WantNone bool
}

// A Bar is a goal for the ratio of a contestant's figure to another. The ratio
// should be at least Goal for a rate, and at most Goal for any other measure.
type Bar struct {
	// Goal is 0 where the ratio is only of interest.
	Goal float64
	// Rivals are contestants, of which the one with the best median counts.
	Rivals []string
	// Scenario is where the rivals ran, if not in the target's.
	Scenario string
	// Fixed is the figure to compare with, if there are no rivals.
	Fixed float64
}

// An Outcome is how a target fared.
type Outcome string

// The outcomes.
const (
	Met         Outcome = "met"
	Missed      Outcome = "missed"
	NoGoal      Outcome = "no target"
	NotMeasured Outcome = "not measured"
)

// A Verdict is a target with its ratios.
type Verdict struct {
	Scenario    string       `json:"scenario"`
	Contestant  string       `json:"contestant"`
	Measure     Measure      `json:"measure"`
	Comparisons []Comparison `json:"comparisons"`
	Outcome     Outcome      `json:"outcome"`
	// Beside, the sum of all rounds, and WantNone are only for Victims.
	Beside   *trial.Beside `json:"beside,omitempty"`
	WantNone bool          `json:"want_none,omitempty"`
}

// A Comparison is a bar with its ratio, which is nil if a side was not measured.
type Comparison struct {
	Against string  `json:"against"`
	Goal    float64 `json:"goal,omitempty"`
	Ratio   *Spread `json:"ratio"`
}

// Judge adds the verdict on a target.
func (r *Report) Judge(t Target) {
	v := Verdict{Scenario: t.Scenario, Contestant: t.Contestant, Measure: t.Measure, Outcome: NotMeasured}
	if t.Measure == Victims {
		r.judgeVictims(t, &v)
	}
	own := r.series(t.Scenario, t.Contestant).values(t.Measure)
	for _, bar := range t.Bars {
		against, theirs := r.reference(t, bar, len(own))
		// Rounds are paired, so that a slow spell of the machine cancels out.
		var ratios []float64
		for round := range min(len(own), len(theirs)) {
			ratios = append(ratios, own[round]/theirs[round])
		}
		ratio := spreadOf(ratios)
		v.Comparisons = append(v.Comparisons, Comparison{against, bar.Goal, ratio})
		switch {
		case ratio == nil || v.Outcome == Met:
		case bar.Goal == 0:
			v.Outcome = NoGoal
		case t.Measure.atLeastAsGood(ratio.Median, bar.Goal):
			v.Outcome = Met
		default:
			v.Outcome = Missed
		}
	}
	r.Verdicts = append(r.Verdicts, v)
}

func (r *Report) reference(t Target, bar Bar, rounds int) (name string, values []float64) {
	if len(bar.Rivals) == 0 {
		return fmt.Sprintf("%.0f %s", bar.Fixed, t.Measure), slices.Repeat([]float64{bar.Fixed}, rounds)
	}
	scenario, where := t.Scenario, ""
	if bar.Scenario != "" {
		scenario, where = bar.Scenario, " in "+bar.Scenario
	}
	name = bar.Rivals[0]
	for _, rival := range bar.Rivals {
		v := r.series(scenario, rival).values(t.Measure)
		if v != nil && (values == nil || t.Measure.atLeastAsGood(spreadOf(v).Median, spreadOf(values).Median)) {
			name, values = rival, v
		}
	}
	return name + where, values
}

func (r *Report) series(scenario, contestant string) *Series {
	for _, s := range r.Series {
		if s.Scenario == scenario && s.Contestant == contestant {
			return s
		}
	}
	return nil
}

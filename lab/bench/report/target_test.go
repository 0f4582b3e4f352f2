package report

import (
	"testing"

	"github.com/pawl/pawl/lab/bench/trial"
)

func series(name, failure string, rates ...int) *Series {
	s := &Series{Scenario: "s", Contestant: name, Error: failure}
	for _, rate := range rates {
		s.Rounds = append(s.Rounds, trial.Result{Records: rate, Seconds: 1, CPUSeconds: 1})
	}
	return s
}

func TestJudge(t *testing.T) {
	peers := []string{"slow", "fast", "broken", "absent"}
	for name, c := range map[string]struct {
		measure Measure
		bars    []Bar
		want    Outcome
		ratio   string
	}{
		"the best rival counts": {Rate, []Bar{{Goal: 5, Rivals: peers}}, Missed, "4.00 (3.00–5.00)"},
		"one bar is enough":     {Rate, []Bar{{Goal: 4, Rivals: peers}, {Goal: 1, Fixed: 9000}}, Met, "4.00 (3.00–5.00)"},
		"so is the second":      {Rate, []Bar{{Goal: 5, Rivals: peers}, {Goal: 1, Fixed: 500}}, Met, "4.00 (3.00–5.00)"},
		"less CPU is better":    {CPU, []Bar{{Goal: 0.5, Rivals: peers}}, Met, "0.25 (0.20–0.33)"},
		"a failed rival is out": {Rate, []Bar{{Goal: 1, Rivals: []string{"broken"}}}, NotMeasured, "-"},
		"zero is no figure":     {Memory, []Bar{{Goal: 1, Fixed: 256}}, NotMeasured, "-"},
	} {
		r := Report{Series: []*Series{
			series("own", "", 1000, 300, 800), series("slow", "", 50, 50, 900),
			series("fast", "", 200, 100, 200), series("broken", "lost a record", 5000),
		}}
		r.Judge(Target{Scenario: "s", Contestant: "own", Measure: c.measure, Bars: c.bars})
		if v := r.Verdicts[0]; v.Outcome != c.want || v.Comparisons[0].Ratio.String() != c.ratio {
			t.Errorf("%s: %s at %s, want %s at %s", name, v.Outcome, v.Comparisons[0].Ratio, c.want, c.ratio)
		}
	}
}

func TestOneVictimInAnyRoundMissesTheTarget(t *testing.T) {
	for name, c := range map[string]struct {
		victims  int
		wantNone bool
		failure  string
		want     Outcome
		figure   string
	}{
		"none":      {0, true, "", Met, "0 of 300"},
		"one":       {1, true, "", Missed, "1 of 300"},
		"no target": {1, false, "", NoGoal, "1 of 300"},
		"failed":    {0, true, "lost a record", NotMeasured, "-"},
	} {
		own := series("own", c.failure, 1, 1, 1)
		for i, victims := range []int{0, c.victims, 0} {
			own.Rounds[i].Beside = &trial.Beside{Transactions: 100, Victims: victims}
		}
		r := Report{Series: []*Series{own}}
		r.Judge(Target{Scenario: "s", Contestant: "own", Measure: Victims, WantNone: c.wantNone})
		v := r.Verdicts[0]
		if figure, _ := v.victimCells(); v.Outcome != c.want || figure != c.figure {
			t.Errorf("%s: %s at %s, want %s at %s", name, v.Outcome, figure, c.want, c.figure)
		}
	}
}

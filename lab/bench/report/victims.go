package report

import (
	"fmt"

	"github.com/pawl/pawl/lab/bench/trial"
)

// judgeVictims adds the rounds up, because a median would hide a rare victim.
func (r *Report) judgeVictims(t Target, v *Verdict) {
	v.WantNone = t.WantNone
	var sum trial.Beside
	for _, round := range r.series(t.Scenario, t.Contestant).counted() {
		if round.Beside != nil {
			sum.Transactions += round.Beside.Transactions
			sum.Victims += round.Beside.Victims
		}
	}
	switch {
	case sum.Transactions == 0:
		return
	case !t.WantNone:
		v.Outcome = NoGoal
	case sum.Victims == 0:
		v.Outcome = Met
	default:
		v.Outcome = Missed
	}
	v.Beside = &sum
}

// victimCells returns the figure and the target of a verdict on Victims.
func (v Verdict) victimCells() (figure, target string) {
	figure, target = "-", "-"
	if v.Beside != nil {
		figure = fmt.Sprintf("%d of %d", v.Beside.Victims, v.Beside.Transactions)
	}
	if v.WantNone {
		target = "0"
	}
	return figure, target
}

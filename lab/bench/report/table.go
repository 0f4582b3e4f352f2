package report

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"text/tabwriter"
)

// WriteTables writes the figures of each series, and then the ratios.
func (r *Report) WriteTables(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "SCENARIO\tCONTESTANT\tWORKERS\t%s\t%s\t%s\t%s\n", Rate, CPU, Memory, P99)
	for _, s := range r.Series {
		workers := "-"
		if s.Workers > 0 {
			workers = strconv.Itoa(s.Workers)
		}
		rate := spreadOf(s.values(Rate)).String()
		if s.Error != "" {
			rate = "failed"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\n", s.Scenario, s.Contestant, workers, rate,
			spreadOf(s.values(CPU)), spreadOf(s.values(Memory)), spreadOf(s.values(P99)))
	}

	fmt.Fprint(table, "\nSCENARIO\tCONTESTANT\tMEASURE\tAGAINST\tRATIO\tTARGET\tOUTCOME\n")
	for _, v := range r.Verdicts {
		row := func(against, ratio, target string) {
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\n", v.Scenario, v.Contestant, v.Measure, against, ratio, target, v.Outcome)
		}
		if v.Measure == Victims {
			figure, target := v.victimCells()
			row("the application's transactions", figure, target)
		}
		for i, c := range v.Comparisons {
			if i == 0 {
				row(c.Against, c.Ratio.String(), goal(v.Measure, c.Goal))
			} else {
				fmt.Fprintf(table, "\t\t\tor %s\t%s\t%s\t\n", c.Against, c.Ratio, goal(v.Measure, c.Goal))
			}
		}
	}

	fmt.Fprintln(table, "\nEach figure is the median of its rounds, then the lowest and the highest. Deadlock victims are the sum of the rounds.")
	for _, peer := range slices.Sorted(maps.Keys(r.Missing)) {
		fmt.Fprintf(table, "Missing peer %s: %s.\n", peer, r.Missing[peer])
	}
	return table.Flush()
}

func goal(m Measure, ratio float64) string {
	switch {
	case ratio == 0:
		return "-"
	case m == Rate:
		return fmt.Sprintf("≥ %g", ratio)
	default:
		return fmt.Sprintf("≤ %g", ratio)
	}
}

func (s *Spread) String() string {
	switch {
	case s == nil:
		return "-"
	case s.Min == s.Max:
		return figure(s.Median)
	default:
		return fmt.Sprintf("%s (%s–%s)", figure(s.Median), figure(s.Min), figure(s.Max))
	}
}

func figure(v float64) string {
	switch {
	case v >= 100:
		return fmt.Sprintf("%.0f", v)
	case v >= 10:
		return fmt.Sprintf("%.1f", v)
	default:
		return fmt.Sprintf("%.2f", v)
	}
}

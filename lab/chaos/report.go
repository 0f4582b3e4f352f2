package main

import (
	"fmt"
	"io"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/pawl/pawl/lab/chaos/load"
)

// tally counts faults. One that hits several groups is still one fault in total.
type tally struct {
	mu      sync.Mutex
	total   map[kind]int
	byGroup map[groupKind]int
}

type groupKind struct {
	group *group
	kind  kind
}

func (t *tally) add(k kind, groups ...*group) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.total == nil {
		t.total, t.byGroup = map[kind]int{}, map[groupKind]int{}
	}
	t.total[k]++
	for _, g := range groups {
		t.byGroup[groupKind{g, k}]++
	}
}

func seconds(d time.Duration) string {
	if d == 0 {
		return "-"
	}
	return fmt.Sprintf("%.1f s", d.Seconds())
}

// overLoads turns a count for one load into the sum for a group.
func overLoads(count func(*load.Load) int) func(*group) int {
	return func(g *group) (total int) {
		for _, l := range g.loads() {
			total += count(l)
		}
		return total
	}
}

func (t *trial) report(out io.Writer, took time.Duration, violations error) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	row := func(name string, cell func(*group) any, last string) {
		fmt.Fprint(table, name, "\t")
		for _, g := range t.groups {
			fmt.Fprint(table, cell(g), "\t")
		}
		fmt.Fprintln(table, last)
	}
	sum := func(name string, count func(*group) int) (total int) {
		for _, g := range t.groups {
			total += count(g)
		}
		row(name, func(g *group) any { return count(g) }, fmt.Sprint(total))
		return total
	}

	row("", func(g *group) any { return g.name }, "in all\tworst resume")
	var faults int
	var worstOfAll time.Duration
	for _, k := range kinds {
		var worst time.Duration
		for _, g := range t.groups {
			worst = max(worst, g.stalls.worst[k])
		}
		row(string(k), func(g *group) any { return t.faults.byGroup[groupKind{g, k}] }, fmt.Sprintf("%d\t%s", t.faults.total[k], seconds(worst)))
		faults, worstOfAll = faults+t.faults.total[k], max(worstOfAll, worst)
	}
	records := sum("records", overLoads(func(l *load.Load) int { return l.Records }))
	sum("  produced twice", overLoads(func(l *load.Load) int { return l.Records - l.Events }))
	sum("  poison", overLoads(func(l *load.Load) int { return l.Events - l.Good }))
	sum("  transfers", func(g *group) int { return g.transfers.Records })
	sum("checks of the balances", func(g *group) int { return g.audits })
	if violations == nil {
		sum("transfers refused", func(g *group) int { return g.refusedTransfers })
		sum("deliveries repeated", overLoads(func(l *load.Load) int { return int(l.Delivered()) - l.Good }))
		sum("calls repeated", func(g *group) int { return g.repeatedCalls })
	}
	row("longest stall, outages included", func(g *group) any { return seconds(g.stalls.longest) }, "")

	fmt.Fprintf(table, "\n%d faults and %d records in %v.\n", faults, records, took.Round(time.Second))
	fmt.Fprintf(table, "Worst time to resume: %s (the target is %s).\n", seconds(worstOfAll), seconds(resumeTarget))
	if violations == nil {
		fmt.Fprintln(table, "Violations: none.")
	} else {
		fmt.Fprintf(table, "Violations:\n%v\n", violations)
	}
	return table.Flush()
}

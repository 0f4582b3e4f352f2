package main

import (
	"fmt"
	"io"
	"sync"
	"text/tabwriter"
	"time"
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
	records := sum("records", func(g *group) int { return g.apply.Records + g.call.Records })
	sum("  produced twice", func(g *group) int { return g.apply.Records - g.apply.Events + g.call.Records - g.call.Events })
	sum("  poison", func(g *group) int { return g.apply.Events - g.apply.Good + g.call.Events - g.call.Good })
	if violations == nil {
		sum("deliveries repeated", func(g *group) int { return int(g.apply.Delivered()+g.call.Delivered()) - g.apply.Good - g.call.Good })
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

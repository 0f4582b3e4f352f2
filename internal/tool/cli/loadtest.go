package cli

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/internal/tool/inspect"
	"github.com/pawl/pawl/internal/tool/loadtest"
)

func (a *app) loadtest() *cobra.Command {
	var test loadtest.Test
	var text, file, prefix, spread string
	var keys uint64
	command := &cobra.Command{
		Use: "loadtest", Short: "Produce records at a rate, and judge how a running group copes", Args: cobra.NoArgs,
		Long: `Produce records at a rate, and judge how a running group copes. It works on any group.
The records are real, and every group on the topic gets them.

It passes, with exit code 0, if the group keeps up, does not rebalance and, given --admin,
dead-letters nothing and has a handler p99 under half its time limit.

The template is Go's text/template, with {{.Key}}, {{.Seq}}, {{.UUID}}, {{.Now}},
{{.Int 1 100}} and {{.Pick "paid" "shipped"}}.`,
		Example: `  pawl loadtest --group orders --topic order-event --rate 5000 --duration 1m --admin localhost:9464 \
    --template '{"order_id":"{{.Key}}","status":"paid","version":{{.Seq}},"amount_cents":{{.Int 1 999}}}'`,
	}
	flags := command.Flags()
	flags.StringVar(&test.Topic, "topic", "", "the `TOPIC` to produce to")
	flags.StringVar(&text, "template", "", "the value's `TEMPLATE`")
	flags.StringVar(&file, "template-file", "", "read the template from `FILE`")
	flags.Float64Var(&test.Rate, "rate", 1000, "records a second")
	flags.DurationVar(&test.Duration, "duration", 30*time.Second, "how long to produce")
	flags.DurationVar(&test.Drain, "drain", 15*time.Second, "how long the group may take to finish afterwards")
	flags.Uint64Var(&keys, "keys", 10_000, "how many keys; 0 is records without a key")
	flags.StringVar(&prefix, "key-prefix", "loadtest-", "the `TEXT` before each key's number")
	flags.StringVar(&spread, "spread", "uniform", "how records fall on keys: uniform or zipf")
	flags.StringSliceVar(&test.Admins, "admin", nil, "each instance's admin `ADDRESS`")
	_ = command.MarkFlagRequired("topic")
	command.MarkFlagsOneRequired("template", "template-file")
	command.MarkFlagsMutuallyExclusive("template", "template-file")

	command.RunE = func(command *cobra.Command, _ []string) (err error) {
		if valid := test.Rate >= 1 && test.Rate <= 1e7; !valid || test.Duration < time.Second || test.Duration > time.Hour || test.Drain < 0 || test.Drain > time.Hour {
			return usagef("--rate must be from 1 to 10,000,000, --duration from 1s to 1h, and --drain at most 1h")
		}
		if file != "" {
			content, err := os.ReadFile(file)
			if err != nil {
				return usagef("%w", err)
			}
			text = string(content)
		}
		if test.Records, err = loadtest.NewRecords(text, prefix, keys, spread); err != nil {
			return usagef("%w", err)
		}
		return a.runLoadtest(command.Context(), &test)
	}
	return command
}

func (a *app) runLoadtest(ctx context.Context, test *loadtest.Test) error {
	cluster, group, err := a.clusterAndGroup(ctx, test.Topic)
	if err != nil {
		return err
	}
	if !slices.Contains(group.Topics(), test.Topic) {
		return refusef("topic %s does not exist", test.Topic)
	}
	if !slices.ContainsFunc(group.Partitions, func(p inspect.Partition) bool { return p.Topic == test.Topic && p.Owner != "" }) {
		return refusef("no member of group %s is reading %s; start the group first", a.group, test.Topic)
	}
	a.plan("Produce %s to %s, %.0f a second for %s. Every group on the topic will get them.", plural(test.Count(), "record"), test.Topic, test.Rate, test.Duration)
	if err := a.confirm(ctx); err != nil {
		return err
	}
	meter := a.meter()
	test.Cluster, test.Group = cluster, a.group
	test.Tick = func(elapsed time.Duration, lag int64) {
		meter.show(func() string { return fmt.Sprintf("%s of %s, lag %d", elapsed.Round(time.Second), test.Duration, lag) })
	}
	report, err := test.Run(ctx)
	if meter.clear(); err != nil {
		return err
	}
	if a.json {
		err = a.emit(report)
	} else {
		a.printLoadtest(report)
	}
	if err == nil && !report.Passed {
		return errVerdict
	}
	return err
}

func (a *app) printLoadtest(r *loadtest.Report) {
	a.printf("Produced    %d records, %.0f a second\n", r.Produced, r.ProducedRate)
	a.printf("Sustained   %.0f a second\n", r.SustainedRate)
	a.printf("Lag         %d at its peak, %d after %.1f s of draining\n", r.PeakLag, r.FinalLag, r.DrainSeconds)
	a.printf("Rebalances  %d\n", r.Rebalances)
	for _, h := range r.Handlers {
		a.printf("Handler     p99 %.3g s of a limit of %.3g s, over %d runs\n", h.P99Seconds, h.TimeLimitSeconds, h.Runs)
	}
	if r.Passed {
		a.printf("PASS\n")
	}
	for _, failure := range r.Failures {
		a.printf("FAIL: %s\n", failure)
	}
}

package cli

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/internal/tool/doctor"
	"github.com/pawl/pawl/internal/tool/inspect"
	"github.com/pawl/pawl/internal/tool/letters"
)

func (a *app) doctor() *cobra.Command {
	var subject doctor.Subject
	var watch time.Duration
	command := &cobra.Command{
		Use: "doctor", Short: "Watch a group and say what is wrong with it", Args: cobra.NoArgs,
		Long: `Watch a group and say what is wrong with it, with evidence, likely cause and fix. It changes
nothing, works on any group, and exits 1 if it has findings. With --db it also compares
Kafka with the store; with --admin it names the slow or stuck handler.

Watch for at least three of the group's commit intervals, and for a redelivery loop, for
longer than max.poll.interval.ms.`,
		Example: `  pawl doctor --brokers localhost:9092 --group orders
  pawl doctor --group orders --db "$DB" --admin localhost:9464 --watch 1m`,
		RunE: func(command *cobra.Command, _ []string) error { return a.examine(command.Context(), subject, watch) },
	}
	command.Flags().DurationVar(&watch, "watch", 15*time.Second, "how long to watch")
	command.Flags().StringSliceVar(&subject.Admins, "admin", nil, "each instance's admin `ADDRESS`")
	command.Flags().StringSliceVar(&subject.Topics, "topic", nil, "also look at this `TOPIC`, if the group has never committed in it")
	command.Flags().StringSliceVar(&subject.LetterTopics, "dlt-topic", nil, "look for dead letters in this `TOPIC`, instead of in .DLT and -dlt")
	return command
}

func (a *app) examine(ctx context.Context, subject doctor.Subject, watch time.Duration) (err error) {
	if watch < time.Second || watch > time.Hour {
		return usagef("--watch must be from 1s to 1h")
	}
	var group *inspect.Group
	if subject.Cluster, group, err = a.clusterAndGroup(ctx, subject.Topics...); err != nil {
		return err
	}
	for _, topic := range subject.Topics {
		if !slices.Contains(group.Topics(), topic) {
			return refusef("topic %s does not exist", topic)
		}
	}
	if group.State != "Empty" && !group.Exists() && len(subject.Topics) == 0 {
		return refusef("Kafka knows no group %q; check --group, or give --topic", a.group)
	}
	subject.Group = a.group
	if group.Kind() == inspect.WithoutStore {
		if subject.Ledger, err = a.ledger(ctx, subject.Cluster, group); err != nil {
			return err
		}
	} else if a.db != "" {
		if subject.Store, err = a.database(false); err != nil {
			return err
		}
		pending, err := subject.Store.Pending(ctx)
		if err != nil {
			return err
		}
		if len(pending) == 0 {
			subject.Ledger = letters.InStore{Store: subject.Store, Group: a.group}
		}
	}

	meter := a.meter()
	evidence, err := doctor.Watch(ctx, subject, watch, func(elapsed time.Duration) {
		meter.show(func() string { return fmt.Sprintf("watching: %s of %s", elapsed.Round(time.Second), watch) })
	})
	if meter.clear(); err != nil {
		return err
	}
	if evidence.LettersDenied != nil {
		a.plan("Dead letters were not checked: %s", evidence.LettersDenied)
	}
	findings := doctor.Diagnose(evidence)
	if err := a.printFindings(evidence.Samples[len(evidence.Samples)-1], findings); err != nil || len(findings) == 0 {
		return err
	}
	return errVerdict
}

func (a *app) printFindings(group *inspect.Group, findings []doctor.Finding) error {
	if a.json {
		for _, finding := range findings {
			if err := a.emit(finding); err != nil {
				return err
			}
		}
		return nil
	}
	a.printf("Group %s: %s, %s, lag %d.\n", safe(group.Name),
		plural(int64(len(group.Members)), "member"), plural(int64(len(group.Partitions)), "partition"), group.Lag())
	if len(findings) == 0 {
		a.printf("No findings.\n")
	}
	for i, f := range findings {
		a.printf("\n%d. %s\n   Evidence      %s\n   Likely cause  %s\n   Fix           %s\n", i+1, safe(f.Title), safe(f.Evidence), f.Cause, f.Fix)
	}
	return nil
}

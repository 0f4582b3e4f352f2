package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/internal/store"
)

// chooseTopics returns the named topic, or all that the rows are for.
func (a *app) chooseTopics(rows []store.ProgressRow, named string) ([]string, error) {
	var topics []string
	for _, row := range rows {
		topics = append(topics, row.Topic)
	}
	topics = slices.Compact(topics)
	switch {
	case named == "":
		return topics, nil
	case !slices.Contains(topics, named):
		return nil, refusef("group %s does not read %s, only %s", a.group, named, strings.Join(topics, ", "))
	}
	return []string{named}, nil
}

func (a *app) pause(paused bool) *cobra.Command {
	command := &cobra.Command{
		Use: "resume", Short: "Undo a pause", Args: cobra.NoArgs,
		Example: `  pawl resume --group orders --db "$DB"`,
	}
	verb := "Resume"
	if paused {
		verb, command.Use, command.Short = "Pause", "pause", "Pause a group on every instance"
		command.Long = `Pause a group on every instance, within about a second. Handlers that are running finish.
The pause is kept in the store, so it outlives restarts.`
		command.Example = `  pawl pause --group orders --db "$DB" --topic order-event`
	}
	topic := command.Flags().String("topic", "", "only this `TOPIC` (default: all of the group's)")
	command.RunE = func(command *cobra.Command, _ []string) error {
		ctx := command.Context()
		s, rows, err := a.groupStore(ctx)
		if err != nil {
			return err
		}
		topics, err := a.chooseTopics(rows, *topic)
		if err != nil {
			return err
		}
		a.plan("%s %s on every instance of group %s.", verb, strings.Join(topics, ", "), a.group)
		if err := a.confirm(ctx); err != nil {
			return err
		}
		for _, name := range topics {
			if err := s.SetPaused(ctx, store.Topic{Group: a.group, Name: name}, paused); err != nil {
				return err
			}
		}
		return a.done(map[string][]string{command.Name() + "d": topics}, "%sd %s.", verb, strings.Join(topics, ", "))
	}
	return command
}

func (a *app) skip() *cobra.Command {
	command := &cobra.Command{
		Use: "skip PARTITION:OFFSET", Short: "Dead-letter a record that holds its key up", Args: cobra.ExactArgs(1),
		Long: `Have the running group dead-letter a record instead of trying it again. An attempt that is
running is left to end, and may still succeed. If its handler is stuck, restart the instance:
the skip then holds from the start. A replay is skipped by its original offset.`,
		Example: `  pawl skip 3:1207 --group orders --db "$DB" --topic order-event`,
	}
	topic := command.Flags().String("topic", "", "the record's `TOPIC`, if the group has several")
	command.RunE = func(command *cobra.Command, args []string) error {
		at, err := parseSpan(args[0])
		if err != nil {
			return err
		}
		if at.first != at.last {
			return usagef("skip takes one record; `pawl offsets reset` moves over many")
		}
		return a.skipRecord(command.Context(), *topic, store.Place{Partition: at.partition, Offset: at.first})
	}
	return command
}

func (a *app) skipRecord(ctx context.Context, named string, place store.Place) error {
	s, rows, err := a.groupStore(ctx)
	if err != nil {
		return err
	}
	topics, err := a.chooseTopics(rows, named)
	if err != nil {
		return err
	}
	if len(topics) > 1 {
		return usagef("give --topic: group %s reads %s", a.group, strings.Join(topics, ", "))
	}
	topic := topics[0]
	i := slices.IndexFunc(rows, func(row store.ProgressRow) bool { return row.Topic == topic && row.Partition == place.Partition })
	if i < 0 {
		return refusef("group %s has no progress in partition %d of %s", a.group, place.Partition, topic)
	}
	ofGroup, targets := store.Topic{Group: a.group, Name: topic}, []store.Place{place}
	if position := rows[i].Position; position == nil || !position.Has(place.Offset) {
		err = a.checkExists(ctx, topic, place)
	} else if targets, err = s.QueuedAt(ctx, ofGroup, place); err == nil && len(targets) == 0 {
		err = refusef("%s %d:%d is done already", topic, place.Partition, place.Offset)
	}
	if err != nil {
		return err
	}
	a.plan("Dead-letter %s %d:%d for group %s, and let its key go on.", topic, place.Partition, place.Offset, a.group)
	if err := a.confirm(ctx); err != nil {
		return err
	}
	for _, target := range targets {
		if err := s.Skip(ctx, ofGroup, target); err != nil {
			return err
		}
	}
	return a.done(originJSON{Group: a.group, Topic: topic, Partition: place.Partition, Offset: place.Offset},
		"The record's owner will dead-letter it; `pawl dlt list --error skipped` shows it then.")
}

// checkExists keeps a mistyped offset from waiting for an innocent record to get it.
func (a *app) checkExists(ctx context.Context, topic string, place store.Place) error {
	cluster, err := a.cluster(ctx)
	if err != nil {
		return err
	}
	log := kafka.Logs(ctx, cluster.Client, topic, []int32{place.Partition})[place.Partition]
	if log.Err == nil && place.Offset >= log.End {
		return refusef("%s %d:%d does not exist; the partition ends at %d", topic, place.Partition, place.Offset, log.End)
	}
	return log.Err
}

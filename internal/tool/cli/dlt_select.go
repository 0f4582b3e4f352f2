package cli

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/internal/tool/inspect"
	"github.com/pawl/pawl/internal/tool/letters"
)

// selection is the flags that choose dead letters.
type selection struct {
	topic, letterTopic       string
	since, until, key, cause string
	offsets                  string
	states                   []string
	command                  *cobra.Command
}

func (s *selection) bindTopics(command *cobra.Command) {
	s.command = command
	command.Flags().StringVar(&s.topic, "topic", "", "the source `TOPIC`, whose .DLT and -dlt are read (default: all of the group's)")
	command.Flags().StringVar(&s.letterTopic, "dlt-topic", "", "read this dead-letter `TOPIC`, whatever its name")
	command.MarkFlagsMutuallyExclusive("topic", "dlt-topic")
}

func (s *selection) bind(command *cobra.Command, stateNames string) {
	s.bindTopics(command)
	flags := command.Flags()
	flags.StringVar(&s.since, "since", "", "dead-lettered at or after `TIME`: 2027-01-31T14:00:00Z, 2027-01-31, 90m or 7d")
	flags.StringVar(&s.until, "until", "", "dead-lettered before `TIME`")
	flags.StringVar(&s.key, "key", "", "with exactly this `KEY`")
	flags.StringVar(&s.cause, "error", "", "whose error or its type contains `TEXT`, in any case")
	flags.StringVar(&s.offsets, "offset", "", "at `PARTITION:OFFSET` or PARTITION:FIRST-LAST of the dead-letter topic")
	flags.StringSliceVar(&s.states, "state", []string{string(letters.Open)}, "in these `STATES`: "+stateNames)
}

func (s *selection) filter(group string) (filter letters.Filter, err error) {
	filter = letters.Filter{Group: group, Error: s.cause}
	if s.command.Flags().Changed("key") {
		filter.Key = append([]byte{}, s.key...)
	}
	for text, into := range map[*string]*time.Time{&s.since: &filter.Since, &s.until: &filter.Until} {
		if *text == "" {
			continue
		}
		if *into, err = parseTime(*text, time.Now()); err != nil {
			return filter, usagef("%w", err)
		}
	}
	for _, name := range s.states {
		if name == "all" {
			filter.States = nil
			break
		}
		if !slices.Contains(letters.States, letters.State(name)) {
			return filter, usagef("--state is %q; it must be %s", name, everyState)
		}
		filter.States = append(filter.States, letters.State(name))
	}
	return filter, nil
}

// scan returns the chosen dead letters, and the group if one is named.
func (a *app) scan(ctx context.Context, s *selection) (*letters.Scan, *inspect.Group, error) {
	filter, err := s.filter(a.group)
	if err != nil {
		return nil, nil, err
	}
	if s.topic == "" && s.letterTopic == "" && a.group == "" {
		return nil, nil, usagef("give --group, --topic or --dlt-topic")
	}
	scan := &letters.Scan{Filter: filter}
	if scan.Cluster, err = a.cluster(ctx); err != nil {
		return nil, nil, err
	}
	var group *inspect.Group
	if a.group != "" {
		if group, err = scan.Cluster.Group(ctx, a.group); err != nil {
			return nil, nil, err
		}
		if scan.Ledger, err = a.ledger(ctx, scan.Cluster, group); err != nil {
			return nil, nil, err
		}
	}
	if scan.Partitions, err = s.partitions(ctx, scan.Cluster, group); err != nil || s.offsets == "" {
		return scan, group, err
	}
	within, err := parseSpan(s.offsets)
	scan.Partitions = slices.DeleteFunc(scan.Partitions, func(p inspect.Partition) bool { return p.ID != within.partition })
	scan.First, scan.Last = within.first, &within.last
	return scan, group, err
}

func (s *selection) partitions(ctx context.Context, cluster *inspect.Cluster, group *inspect.Group) ([]inspect.Partition, error) {
	named := s.topic + s.letterTopic
	if named == "" {
		if !group.Exists() {
			return nil, refusef("Kafka knows no group %q; check --group, or give --topic", group.Name)
		}
		return letters.Find(ctx, cluster, group.Topics(), false)
	}
	itself, err := cluster.Partitions(ctx, named)
	if err != nil {
		return nil, err
	}
	found := itself
	if s.topic != "" {
		found, err = letters.Find(ctx, cluster, []string{s.topic}, true)
	}
	if err == nil && len(found)+len(itself) == 0 {
		err = refusef("topic %s does not exist", named)
	}
	return found, err
}

// ledger returns nil for a group that does not use pawl, and for one with a
// store if --db is not given.
func (a *app) ledger(ctx context.Context, cluster *inspect.Cluster, group *inspect.Group) (letters.Ledger, error) {
	if group.Kind() == inspect.WithoutStore {
		ledger := letters.NewInKafka(cluster, group.Name)
		a.closers = append(a.closers, ledger.Close)
		return ledger, nil
	}
	s, _, err := a.storeOf(ctx, group)
	if s == nil || err != nil {
		return nil, err
	}
	return letters.InStore{Store: s, Group: group.Name}, nil
}

// each runs a scan with a meter. verb says what is happening to the letters.
func (a *app) each(ctx context.Context, scan *letters.Scan, verb string, visit func([]*letters.Letter) error) error {
	if verb == "" {
		return scan.Each(ctx, visit)
	}
	var read, total int64
	for _, p := range scan.Partitions {
		total += p.End - p.Start
	}
	meter := a.meter()
	defer meter.clear()
	scan.Read = func() {
		if read++; read%256 == 0 {
			meter.show(func() string { return fmt.Sprintf("%s: %d of about %d", verb, read, total) })
		}
	}
	return scan.Each(ctx, visit)
}

// streaming is the verb for a command that prints as it reads. Where that goes
// to a terminal, it is its own progress.
func (a *app) streaming() string {
	if isTerminal(a.Out) {
		return ""
	}
	return "reading"
}

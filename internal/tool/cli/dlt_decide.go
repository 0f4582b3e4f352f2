package cli

import (
	"bytes"
	"context"
	"io"
	"maps"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/internal/deadletter"
	"github.com/pawl/pawl/internal/tool/inspect"
	"github.com/pawl/pawl/internal/tool/letters"
)

// maxCorrectedBytes is above any record that a broker is set up to carry.
const maxCorrectedBytes = 16 << 20

// decision is a replay or a discard of the chosen dead letters.
type decision struct {
	chosen    selection
	state     letters.State
	valueFile string
}

func (a *app) dltDecide(state letters.State) *cobra.Command {
	d := &decision{state: state}
	command := &cobra.Command{
		Use: "discard", Short: "Mark dead letters as dealt with", Args: cobra.NoArgs,
		Long:    "Mark dead letters as dealt with, so that list and doctor no longer show them. They stay in Kafka, and `replay --state discarded` still finds them.",
		Example: `  pawl dlt discard --group orders --db "$DB" --error "test order"`,
		RunE:    func(command *cobra.Command, _ []string) error { return a.decide(command.Context(), d) },
	}
	d.chosen.bind(command, "open or discarded")
	if state == letters.Queued {
		command.Use, command.Short = "replay", "Hand dead letters to the group that failed on them"
		command.Long = `Hand dead letters to the group that failed on them, and to no other. The group handles
them when it runs. With a store, a replay can be interrupted and run again, and applies no
record twice.`
		command.Example = `  pawl dlt replay --group orders --db "$DB" --error "no such customer"
  pawl dlt replay --group orders --db "$DB" --offset 3:1207 --value-file fixed.json`
		command.Flags().StringVar(&d.valueFile, "value-file", "", "replay one dead letter with the bytes of `FILE` as its value")
	}
	return command
}

func (d *decision) correctedValue() ([]byte, error) {
	file, err := os.Open(d.valueFile)
	if err != nil {
		return nil, usagef("%w", err)
	}
	defer file.Close()
	value, err := io.ReadAll(io.LimitReader(file, maxCorrectedBytes+1))
	if err != nil {
		return nil, usagef("%w", err)
	}
	if len(value) > maxCorrectedBytes {
		return nil, usagef("%s is larger than %d bytes", d.valueFile, maxCorrectedBytes)
	}
	// An editor on Windows puts this mark before text, and JSON does not allow it.
	return bytes.TrimPrefix(value, []byte("\xef\xbb\xbf")), nil
}

func (a *app) decide(ctx context.Context, d *decision) (err error) {
	if err := a.needGroup(); err != nil {
		return err
	}
	if len(d.chosen.states) == 0 || slices.ContainsFunc(d.chosen.states, func(s string) bool { return s != string(letters.Open) && s != string(letters.Discarded) }) {
		return usagef("--state can only be open or discarded here: anything else would apply a record twice")
	}
	var corrected []byte
	if d.valueFile != "" {
		if corrected, err = d.correctedValue(); err != nil {
			return err
		}
	}
	scan, group, err := a.scan(ctx, &d.chosen)
	switch {
	case err != nil:
		return err
	case scan.Ledger == nil && group.Kind() == inspect.WithStore:
		return usagef("group %s keeps its progress in a database: give --db", a.group)
	case scan.Ledger == nil:
		return refusef("group %q has no commit by pawl, and only a pawl consumer can be handed a replay; `pawl dlt export` gets the records out", a.group)
	}

	count, err := a.planDecision(ctx, d, scan, group)
	if err != nil {
		return err
	}
	if count > 0 {
		if err := a.confirm(ctx); err != nil {
			return err
		}
		err = a.each(ctx, scan, "writing", func(chunk []*letters.Letter) error {
			chunk = slices.DeleteFunc(chunk, func(l *letters.Letter) bool { return d.obstacle(l, group) != "" })
			if len(chunk) > 0 && d.valueFile != "" {
				chunk[0].Value = corrected
			}
			return scan.Ledger.Decide(ctx, chunk, d.state)
		})
		if err != nil {
			a.plan("Some may have been written. Run the command again for the rest.")
			return err
		}
	}
	facts := map[letters.State]int64{d.state: count}
	if count == 0 {
		return a.done(facts, "No dead letters match; nothing was changed.")
	}
	if d.state == letters.Discarded {
		return a.done(facts, "Discarded %s.", plural(count, "dead letter"))
	}
	return a.done(facts, "Queued %s for group %s; `pawl dlt list --state all` shows what becomes of them.", plural(count, "dead letter"), a.group)
}

// obstacle says why l is left out, or is empty. The headers are anyone's to
// write, so they are trusted only to name a partition that the group reads.
func (d *decision) obstacle(l *letters.Letter, group *inspect.Group) string {
	if _, reads := group.Partition(inspect.Place{Topic: l.Origin.Topic, ID: l.Origin.Partition}); !reads {
		return "no partition that the group reads"
	}
	if l.Origin.Group == "" && d.state == letters.Queued && d.chosen.offsets == "" {
		// Another group may have failed on a record that this one has applied.
		return "no group; if this group is the one that failed, choose them with --offset"
	}
	return ""
}

func (a *app) planDecision(ctx context.Context, d *decision, scan *letters.Scan, group *inspect.Group) (int64, error) {
	var summary letters.Summary
	leftOut, sources, topics := map[string]int64{}, map[string]bool{}, map[string]bool{}
	err := a.each(ctx, scan, "counting", func(chunk []*letters.Letter) error {
		for _, l := range chunk {
			if obstacle := d.obstacle(l, group); obstacle == "" {
				summary.Add(l)
				sources[l.Origin.Topic], topics[l.Topic] = true, true
			} else {
				leftOut[obstacle]++
			}
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	for obstacle, count := range leftOut {
		a.plan("Leaving out %s whose headers name %s.", plural(count, "dead letter"), obstacle)
	}
	if d.chosen.offsets != "" && len(topics) > 1 {
		return 0, refusef("--offset matches in each of %q; choose one with --dlt-topic", slices.Sorted(maps.Keys(topics)))
	}
	if d.valueFile != "" && summary.Total != 1 {
		return 0, refusef("--value-file corrects one dead letter, and %d match; choose it with --topic and --offset", summary.Total)
	}
	switch {
	case summary.Total == 0:
		return 0, nil
	case d.state == letters.Discarded:
		a.plan("Discard %s of group %s.", plural(summary.Total, "dead letter"), a.group)
	case d.valueFile != "":
		a.plan("Replay 1 dead letter to group %s, with the value in %s.", a.group, d.valueFile)
	default:
		a.plan("Replay %s to group %s. A replay comes after the later records of its key.", plural(summary.Total, "dead letter"), a.group)
	}
	if group.Kind() == inspect.WithoutStore {
		for topic := range sources {
			a.plan("The group has no store, so this goes through the topic %s, which its account must be allowed to read.", deadletter.ReplayTopic(a.group, topic))
		}
	}
	return summary.Total, printCauses(a.Err, &summary)
}

package cli

import (
	"fmt"
	"io"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/internal/deadletter"
	"github.com/pawl/pawl/internal/tool/inspect"
	"github.com/pawl/pawl/internal/tool/letters"
)

const everyState = "open, queued, replayed, discarded, superseded or all"

func (a *app) dlt() *cobra.Command {
	return parent("dlt", "List, export, replay and discard dead letters",
		a.dltList(), a.dltShow(), a.dltExport(), a.dltDecide(letters.Queued), a.dltDecide(letters.Discarded))
}

// bytesJSON is text where the bytes are UTF-8, and base64 otherwise. A null
// value has neither.
type bytesJSON struct {
	Text   *string `json:"text,omitempty"`
	Base64 []byte  `json:"base64,omitempty"`
}

func asJSON(b []byte) *bytesJSON {
	switch {
	case b == nil:
		return nil
	case utf8.Valid(b):
		return &bytesJSON{Text: new(string(b))}
	}
	return &bytesJSON{Base64: b}
}

type letterJSON struct {
	Topic     string        `json:"topic"`
	Partition int32         `json:"partition"`
	Offset    int64         `json:"offset"`
	Time      time.Time     `json:"time"`
	State     letters.State `json:"state"`
	Key       *bytesJSON    `json:"key"`
	Origin    *originJSON   `json:"origin"`
	ErrorType string        `json:"error_type"`
	CauseType string        `json:"cause_type"`
	Error     string        `json:"error"`
	Attempts  int           `json:"attempts,omitempty"`
}

type originJSON struct {
	Group     string    `json:"group"`
	Topic     string    `json:"topic"`
	Partition int32     `json:"partition"`
	Offset    int64     `json:"offset"`
	Time      time.Time `json:"time,omitzero"`
}

type wholeLetterJSON struct {
	letterJSON
	Stack   string       `json:"stack,omitempty"`
	Value   *bytesJSON   `json:"value"`
	Headers []headerJSON `json:"headers"`
}

type headerJSON struct {
	Name  string     `json:"name"`
	Value *bytesJSON `json:"value"`
}

func brief(l *letters.Letter) letterJSON {
	o := l.Origin
	j := letterJSON{
		Topic: l.Topic, Partition: l.Partition, Offset: l.Offset, Time: l.Timestamp.UTC(), State: l.State, Key: asJSON(l.Key),
		ErrorType: o.ErrorType, CauseType: o.CauseType, Error: o.Error, Attempts: o.Attempts,
	}
	if l.HasOrigin() {
		j.Origin = &originJSON{o.Group, o.Topic, o.Partition, o.Offset, o.Timestamp.UTC()}
	}
	return j
}

func whole(l *letters.Letter) wholeLetterJSON {
	j := wholeLetterJSON{letterJSON: brief(l), Stack: l.Origin.Stack, Value: asJSON(l.Value), Headers: []headerJSON{}}
	for _, header := range deadletter.Strip(l.Headers) {
		j.Headers = append(j.Headers, headerJSON{header.Key, asJSON(header.Value)})
	}
	return j
}

func (a *app) dltList() *cobra.Command {
	var chosen selection
	var summaryOnly bool
	command := &cobra.Command{
		Use: "list", Short: "List the open dead letters, with a summary by error", Args: cobra.NoArgs,
		Example: `  pawl dlt list --group orders --db "$DB"
  pawl dlt list --topic order-event --since 24h --error timeout
  pawl dlt list --group orders --db "$DB" --state all --summary`,
	}
	chosen.bind(command, everyState)
	command.Flags().BoolVar(&summaryOnly, "summary", false, "print only the summary")
	command.RunE = func(command *cobra.Command, _ []string) error {
		scan, group, err := a.scan(command.Context(), &chosen)
		if err != nil {
			return err
		}
		a.warnOfMissingLedger(scan, group)
		var summary letters.Summary
		width, verb := len("TOPIC"), a.streaming()
		for _, p := range scan.Partitions {
			width = max(width, len(p.Topic))
		}
		if summaryOnly {
			verb = "reading"
		}
		line := func(cells ...any) {
			a.printf("%-*s  %-12s  %-20s  %-10s  %-24s  %s\n", append([]any{width}, cells...)...)
		}
		err = a.each(command.Context(), scan, verb, func(chunk []*letters.Letter) error {
			for _, l := range chunk {
				switch summary.Add(l); {
				case summaryOnly:
				case a.json:
					if err := a.emit(brief(l)); err != nil {
						return err
					}
				default:
					if summary.Total == 1 {
						line("TOPIC", "OFFSET", "TIME", "STATE", "KEY", "ERROR")
					}
					line(l.Topic, fmt.Sprintf("%d:%d", l.Partition, l.Offset), clock(l.Timestamp), l.State, clip(string(l.Key), 24), clip(l.Headline(), 100))
				}
			}
			return a.out.Flush()
		})
		if err != nil {
			return err
		}
		return a.printSummary(&summary, summaryOnly)
	}
	return command
}

func (a *app) warnOfMissingLedger(scan *letters.Scan, group *inspect.Group) {
	if scan.Ledger == nil && group != nil && group.Kind() == inspect.WithStore {
		a.plan("Without --db, dead letters that were replayed or discarded show as open.")
	}
}

func (a *app) printSummary(summary *letters.Summary, alone bool) error {
	switch {
	case a.json && alone:
		for _, cause := range summary.Causes() {
			if err := a.emit(cause); err != nil {
				return err
			}
		}
	case a.json:
	case summary.Total == 0:
		a.printf("No dead letters match.\n")
	default:
		if !alone {
			a.printf("\n")
		}
		a.printf("%s:\n", plural(summary.Total, "dead letter"))
		return printCauses(a.out, summary)
	}
	return nil
}

func printCauses(out io.Writer, summary *letters.Summary) error {
	const shown = 20
	causes := summary.Causes()
	table := newTable(out, "COUNT", "FIRST", "LAST", "ERROR")
	for _, cause := range causes[:min(len(causes), shown)] {
		table.row(cause.Count, clock(cause.First), clock(cause.Last), cause.Error)
	}
	if len(causes) > shown {
		table.row("", "", "", fmt.Sprintf("and %d rarer errors; --summary --json has them all", len(causes)-shown))
	}
	return table.Flush()
}

func (a *app) dltShow() *cobra.Command {
	var chosen selection
	command := &cobra.Command{
		Use: "show PARTITION:OFFSET", Short: "Show one dead letter whole", Args: cobra.ExactArgs(1),
		Example: "  pawl dlt show 3:1207 --topic order-event",
	}
	chosen.bindTopics(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		chosen.offsets = args[0]
		scan, group, err := a.scan(command.Context(), &chosen)
		if err != nil {
			return err
		}
		a.warnOfMissingLedger(scan, group)
		shown := 0
		err = scan.Each(command.Context(), func(chunk []*letters.Letter) error {
			for _, l := range chunk {
				if shown++; !a.json {
					a.printLetter(l, shown == 1)
				} else if err := a.emit(whole(l)); err != nil {
					return err
				}
			}
			return nil
		})
		if err == nil && shown == 0 {
			return refusef("there is no dead letter at %s", args[0])
		}
		return err
	}
	return command
}

func (a *app) printLetter(l *letters.Letter, first bool) {
	if !first {
		a.printf("\n")
	}
	field := func(name, format string, args ...any) {
		a.printf("%-9s %s\n", name, safe(fmt.Sprintf(format, args...)))
	}
	shown := func(b []byte) string {
		if b == nil {
			return "(null)"
		}
		return string(b)
	}
	o := l.Origin
	field("Letter", "%s %d:%d, %s, %s", l.Topic, l.Partition, l.Offset, clock(l.Timestamp), l.State)
	if l.HasOrigin() {
		field("Origin", "%s %d:%d, %s, group %s", o.Topic, o.Partition, o.Offset, clock(o.Timestamp), o.Group)
		field("Type", "%s, caused by %s", o.ErrorType, o.CauseType)
		field("Error", "%s", o.Error)
	}
	if o.Attempts > 0 {
		field("Attempts", "%d", o.Attempts)
	}
	field("Key", "%s", shown(l.Key))
	for _, header := range deadletter.Strip(l.Headers) {
		field("Header", "%s: %s", header.Key, shown(header.Value))
	}
	field("Value", "%s", shown(l.Value))
	if o.Stack != "" {
		a.printf("Stack\n%s\n", safeLines(o.Stack))
	}
}

func (a *app) dltExport() *cobra.Command {
	var chosen selection
	command := &cobra.Command{
		Use: "export", Short: "Print dead letters whole, as JSON Lines", Args: cobra.NoArgs,
		Long:    `Print dead letters whole, as JSON Lines. A key, value or header is {"text": ...} if it is UTF-8, {"base64": ...} if not, or null.`,
		Example: "  pawl dlt export --topic order-event --since 7d > letters.jsonl",
	}
	chosen.bind(command, everyState)
	command.RunE = func(command *cobra.Command, _ []string) error {
		scan, group, err := a.scan(command.Context(), &chosen)
		if err != nil {
			return err
		}
		a.warnOfMissingLedger(scan, group)
		return a.each(command.Context(), scan, a.streaming(), func(chunk []*letters.Letter) error {
			for _, l := range chunk {
				if err := a.emit(whole(l)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return command
}

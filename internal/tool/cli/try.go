package cli

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/internal/embedded"
	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/internal/tool/connect"
	"github.com/pawl/pawl/internal/tool/pipeline"
	"github.com/pawl/pawl/status"
)

// triedRows is how many rows and records of each kind `pawl try` prints.
const triedRows = 20

func (a *app) try() *cobra.Command {
	command := &cobra.Command{
		Use: "try FILE RECORDS", Short: "Try a pipeline on an embedded broker and SQLite", Args: cobra.ExactArgs(2),
		Long: `Try a pipeline on an embedded broker and a temporary SQLite database, and print the tables,
what was published and the dead letters. It never touches the file's brokers or database, but
it does call its HTTP endpoints. It exits 1 if the records do not finish.

RECORDS is JSON Lines: {"topic": "...", "key": "...", "value": {...}, "headers": {"name": "..."}}.
Only value is required, and topic if the file has several.`,
		Example: "  pawl try orders.yaml orders.jsonl",
	}
	patience := command.Flags().Duration("wait", 30*time.Second, "how long the records may take")
	command.RunE = func(command *cobra.Command, args []string) error {
		dir, err := os.MkdirTemp("", "pawl-try-")
		if err != nil {
			return err
		}
		defer func() { a.closers = append(a.closers, func() { _ = os.RemoveAll(dir) }) }()
		file, err := a.readPipeline(args[0], pipeline.Environment{Getenv: a.Getenv, Embedded: true, Group: "try", Database: "sqlite:" + filepath.Join(dir, "try.db")})
		if err != nil {
			return err
		}
		return a.tryPipeline(command.Context(), file, args[1], *patience)
	}
	return command
}

func (a *app) tryPipeline(ctx context.Context, file *pipeline.File, recordsPath string, patience time.Duration) error {
	source, err := os.Open(recordsPath)
	if err != nil {
		return usagef("%w", err)
	}
	defer source.Close()
	records, err := file.ReadRecords(source)
	if err != nil {
		return exit{exitVerdict, fmt.Errorf("%s: %w", recordsPath, err)}
	}
	broker, err := embedded.Start(ctx)
	if err != nil {
		return err
	}
	defer broker.Close()
	var topics []string
	for _, topic := range file.Topics {
		topics = append(topics, topic.Name)
		if err := broker.Create(ctx, topic.Name); err != nil {
			return err
		}
	}
	if err := broker.Client.ProduceSync(ctx, records...).FirstErr(); err != nil {
		return err
	}

	file.Embed(broker.Options.Brokers)
	db, consumer, err := a.openPipeline(ctx, file, a.logger(slog.LevelError+1))
	if err == nil {
		err = db.Store.Migrate(ctx)
	}
	if err != nil {
		return err
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	stopped := make(chan error, 1)
	go func() {
		defer stop()
		stopped <- consumer.Run(running)
	}()
	// The consumer outlives the wait, since one that has stopped has no problems to tell.
	waiting, cancel := context.WithTimeout(running, patience)
	defer cancel()
	unsettled := broker.Settle(waiting, store.Of(db.Store), file.Group, topics)
	problems := consumer.Status().Problems
	stop()
	if err := <-stopped; err != nil {
		return err
	}
	if err := a.printTrial(ctx, broker, db, consumer.Status()); err != nil || unsettled == nil {
		return err
	}
	return exit{exitVerdict, fmt.Errorf("the records were not done after %s: %v", patience, problems)}
}

// section is one table of a trial's outcome.
type section struct {
	Kind    string      `json:"kind"`
	Name    string      `json:"name"`
	Total   int         `json:"total"`
	Columns []string    `json:"columns"`
	Rows    [][]*string `json:"rows"`
}

func (s *section) add(cells ...*string) {
	if s.Total++; s.Total <= triedRows {
		s.Rows = append(s.Rows, cells)
	}
}

func cell(b []byte) *string {
	if b == nil {
		return nil
	}
	return new(string(b))
}

func (a *app) printTrial(ctx context.Context, broker *embedded.Broker, db *connect.Database, final status.Consumer) error {
	counts := section{Kind: "counts", Name: "records", Columns: []string{"topic", "handled", "duplicates", "dead_letters"}}
	var read []string
	for _, topic := range final.Topics {
		c := topic.Counts
		counts.add(&topic.Name, new(fmt.Sprint(c.Handled)), new(fmt.Sprint(c.Duplicates)), new(fmt.Sprint(c.DeadLetters)))
		read = append(read, topic.Name)
	}
	tables, err := tableSections(ctx, db.DB)
	if err != nil {
		return err
	}
	topics, err := topicSections(ctx, broker, read)
	if err != nil {
		return err
	}
	for i, s := range slices.Concat([]section{counts}, tables, topics) {
		if a.json {
			err = a.emit(s)
		} else {
			err = a.printSection(s, i == 0)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (a *app) printSection(s section, first bool) error {
	if !first {
		a.printf("\n%s %s (%d)\n", s.Kind, safe(s.Name), s.Total)
	}
	var header []any
	for _, column := range s.Columns {
		header = append(header, strings.ToUpper(column))
	}
	table := newTable(a.out, header...)
	for _, row := range s.Rows {
		var cells []any
		for _, text := range row {
			if text == nil {
				text = new("NULL")
			}
			cells = append(cells, clip(*text, 160))
		}
		table.row(cells...)
	}
	return table.Flush()
}

func tableSections(ctx context.Context, db *sql.DB) ([]section, error) {
	names, err := querySection(ctx, db, `SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT GLOB 'pawl_*' AND name NOT GLOB 'sqlite_*' ORDER BY name`)
	if err != nil {
		return nil, err
	}
	var sections []section
	for _, row := range names.Rows {
		s, err := querySection(ctx, db, `SELECT * FROM "`+strings.ReplaceAll(*row[0], `"`, `""`)+`" ORDER BY 1`)
		if err != nil {
			return nil, err
		}
		s.Kind, s.Name = "table", *row[0]
		sections = append(sections, s)
	}
	return sections, nil
}

func querySection(ctx context.Context, db *sql.DB, query string) (s section, err error) {
	rows, err := db.QueryContext(ctx, query)
	if err != nil {
		return s, err
	}
	defer rows.Close()
	if s.Columns, err = rows.Columns(); err != nil {
		return s, err
	}
	for rows.Next() {
		cells, targets := make([]*string, len(s.Columns)), make([]any, len(s.Columns))
		for i := range cells {
			targets[i] = &cells[i]
		}
		if err := rows.Scan(targets...); err != nil {
			return s, err
		}
		s.add(cells...)
	}
	return s, rows.Err()
}

// topicSections shows every topic but those that the pipeline reads.
func topicSections(ctx context.Context, broker *embedded.Broker, read []string) ([]section, error) {
	listed, err := broker.Admin.ListTopics(ctx)
	if err != nil {
		return nil, err
	}
	var sections []section
	for _, name := range slices.DeleteFunc(listed.Names(), func(name string) bool { return slices.Contains(read, name) }) {
		records, err := broker.Records(ctx, name)
		if err != nil {
			return nil, err
		}
		s := section{Kind: "topic", Name: name, Columns: []string{"key", "value"}}
		for _, r := range records {
			if origin, dead := r.Origin(); dead {
				s.Columns = []string{"key", "value", "error"}
				s.add(cell(r.Key), cell(r.Raw), &origin.Error)
			} else {
				s.add(cell(r.Key), cell(r.Raw))
			}
		}
		sections = append(sections, s)
	}
	return sections, nil
}

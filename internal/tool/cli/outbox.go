package cli

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/internal/store"
)

func (a *app) outbox() *cobra.Command {
	list := &cobra.Command{
		Use: "list", Short: "List the records that Kafka has refused", Args: cobra.NoArgs,
		Example: `  pawl outbox list --db "$DB"`,
	}
	topic := list.Flags().String("topic", "", "only records for this `TOPIC`")
	list.RunE = func(command *cobra.Command, _ []string) error { return a.listOutbox(command.Context(), *topic) }

	retry := a.changeOutbox(&cobra.Command{
		Use: "retry [ROW...]", Short: "Send refused records again now",
		Long:    "Send refused records again now. The relay also does that by itself, every few seconds.",
		Example: `  pawl outbox retry --db "$DB" --all`,
	}, "Retry %s now.", "retried", (*store.Store).RetryHeld)
	drop := a.changeOutbox(&cobra.Command{
		Use: "drop [ROW...]", Short: "Delete refused records, so that their keys go on",
		Example: `  pawl outbox drop 17 --db "$DB"`,
	}, "Delete %s for good; the records behind them will be sent.", "dropped", (*store.Store).DropHeld)
	return parent("outbox", "List, retry or drop the records that Kafka has refused", list, retry, drop)
}

// eachRefused visits the refused rows, and returns how many wait behind them.
func eachRefused(ctx context.Context, s *store.Store, topic string, visit func(store.HeldRow) error) (behind int64, err error) {
	for after := int64(0); ; {
		rows, err := s.HeldRows(ctx, after)
		if err != nil || len(rows) == 0 {
			return behind, err
		}
		for _, row := range rows {
			switch after = row.ID; {
			case topic != "" && row.Topic != topic:
			case row.Refusal == "":
				behind++
			default:
				if err := visit(row); err != nil {
					return behind, err
				}
			}
		}
	}
}

const heldLine = "%-8v  %-20s  %-36s  %-24s  %s\n"

func (a *app) listOutbox(ctx context.Context, topic string) error {
	s, err := a.store(ctx)
	if err != nil {
		return err
	}
	var refused int64
	behind, err := eachRefused(ctx, s, topic, func(row store.HeldRow) error {
		if refused++; a.json {
			return a.emit(row)
		}
		if refused == 1 {
			a.printf(heldLine, "ROW", "SINCE", "ID", "TOPIC", "REFUSAL")
		}
		a.printf(heldLine, row.ID, clock(row.Since), safe(row.RecordID), safe(row.Topic), safe(row.Refusal))
		return nil
	})
	if err != nil || a.json {
		return err
	}
	backlog, err := s.Backlog(ctx)
	if err != nil {
		return err
	}
	a.printf("%d refused, %d behind them, %d on their way", refused, behind, backlog.Waiting)
	if backlog.Waiting+backlog.Held > 0 {
		a.printf("; the oldest is %s old", backlog.Age.Round(time.Second))
	}
	a.printf(".\n")
	return nil
}

func (a *app) changeOutbox(command *cobra.Command, plan, past string, change func(*store.Store, context.Context, []int64) error) *cobra.Command {
	all := command.Flags().Bool("all", false, "every refused record")
	topic := command.Flags().String("topic", "", "every refused record for this `TOPIC`")
	command.RunE = func(command *cobra.Command, args []string) error {
		ctx := command.Context()
		if (len(args) > 0) == (*all || *topic != "") {
			return usagef("give either the ROW numbers from `pawl outbox list`, or --topic or --all")
		}
		missing := map[int64]bool{}
		for _, arg := range args {
			id, err := strconv.ParseInt(arg, 10, 64)
			if err != nil {
				return usagef("%q is not a ROW number from `pawl outbox list`", arg)
			}
			missing[id] = true
		}
		s, err := a.store(ctx)
		if err != nil {
			return err
		}
		var ids []int64
		_, err = eachRefused(ctx, s, *topic, func(row store.HeldRow) error {
			if len(args) > 0 && !missing[row.ID] {
				return nil
			}
			delete(missing, row.ID)
			if ids = append(ids, row.ID); len(ids) <= 10 {
				a.plan("  row %d for %s: %s", row.ID, row.Topic, row.Refusal)
			}
			return nil
		})
		if err != nil {
			return err
		}
		for id := range missing {
			return refusef("row %d is not a refused record; it may have been sent by now", id)
		}
		count := int64(len(ids))
		if count > 0 {
			a.plan(plan, plural(count, "refused record"))
			if err := a.confirm(ctx); err != nil {
				return err
			}
		}
		for chunk := range slices.Chunk(ids, 1000) {
			if err := change(s, ctx, chunk); err != nil {
				return err
			}
		}
		return a.done(map[string]int64{past: count}, "%s %s.", plural(count, "record"), past)
	}
	return command
}

// Chaos runs groups of real consumer processes on three Kafka brokers,
// PostgreSQL and MySQL, injects faults into all of them, and then checks the
// guarantees for every record.
//
//	go run ./chaos
//	go run ./chaos -for 17m -records 10000000 -each 10
//
// It starts servers of its own. There is a group for each database and group
// protocol, and they run side by side. It exits with 1 after a violation; a
// slow resume is reported, and is not a failure.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/pawl/pawl/lab/chaos/worker"
)

func main() {
	worker.ServeIfAsked()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "chaos:", err)
		os.Exit(1)
	}
}

type options struct {
	duration             time.Duration
	records, each        int
	databases, protocols []string
	logs                 string
}

const kip848 = "kip848"

func parseOptions(args []string, stderr io.Writer) (options, error) {
	o := options{databases: []string{"postgres", "mysql"}, protocols: []string{"classic", kip848}}
	flags := flag.NewFlagSet("chaos", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.DurationVar(&o.duration, "for", time.Minute, "spread the records and the faults over this time; a run goes on until every kind of fault has had its turn")
	flags.IntVar(&o.records, "records", 100_000, "produce at least this many records, over all groups")
	flags.IntVar(&o.each, "each", 1, "how often to restart, and how often to kill, a broker and each database")
	subset := func(name string, chosen *[]string) {
		all := *chosen
		flags.Func(name, "only these `names` of "+strings.Join(all, ","), func(value string) error {
			*chosen = slices.Compact(slices.Sorted(strings.SplitSeq(value, ",")))
			if slices.ContainsFunc(*chosen, func(name string) bool { return !slices.Contains(all, name) }) {
				return fmt.Errorf("choose from %s", strings.Join(all, ","))
			}
			return nil
		})
	}
	subset("databases", &o.databases)
	subset("protocols", &o.protocols)
	flags.StringVar(&o.logs, "logs", "", "keep the consumers' logs in this `folder` (default: a new temporary one)")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	if flags.NArg() > 0 {
		return o, fmt.Errorf("unexpected argument %q; -h shows the flags", flags.Arg(0))
	}
	// With less, a partition that has nothing to do would pass for one that stalls.
	if o.duration <= 0 || o.each < 0 || float64(o.records) < minRate*o.duration.Seconds() {
		return o, fmt.Errorf("-for must be positive, -each not negative, and -records at least %d for each second", minRate)
	}
	return o, nil
}

const minRate = 1000

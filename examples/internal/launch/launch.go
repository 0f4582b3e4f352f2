// Package launch holds what the example programs share and a user would not
// copy: flags, signals and a table that is created at the start.
package launch

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/pawl/pawl"
)

// Flags is what the command line asks for.
type Flags struct {
	Config pawl.Config
	DB     string
	Admin  string
}

// Main parses the command line, and calls run until a signal comes or, with no
// flags, demonstrate. name is the program's, and its default group.
func Main(name string, demonstrate func(context.Context, io.Writer) error, run func(context.Context, Flags) error) {
	var flags Flags
	brokers := flag.String("brokers", "", "Kafka brokers, as `HOST:PORT`[,HOST:PORT...]")
	flag.StringVar(&flags.DB, "db", "", "database `URL`: postgres://..., mysql://... or sqlite:FILE")
	flag.StringVar(&flags.Config.Group, "group", name, "consumer group")
	flag.StringVar(&flags.Admin, "admin", "", "serve the status page, /metrics, /healthz and /readyz at `HOST:PORT`")
	flag.Parse()
	flags.Config.Brokers = strings.Split(*brokers, ",")

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)
	var err error
	switch {
	case flag.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q", flag.Arg(0))
	case flag.NFlag() == 0:
		err = demonstrate(ctx, os.Stdout)
	case *brokers == "" || flags.DB == "":
		err = errors.New("give both -brokers and -db, or no flags for the demonstration")
	default:
		err = run(ctx, flags)
	}
	if err != nil && (ctx.Err() == nil || !errors.Is(err, context.Canceled)) {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
		os.Exit(1)
	}
}

// CreateTable issues no DDL if the table is there, so that an account which may
// only read and write will do, and it lets an instance beside it win the race.
func CreateTable(ctx context.Context, db *sql.DB, table, create string) error {
	ctx, cancel := context.WithTimeout(ctx, 8*time.Second)
	defer cancel()
	if err := db.PingContext(ctx); err != nil {
		return fmt.Errorf("connecting to the database: %w", err)
	}
	exists := func() bool {
		_, err := db.ExecContext(ctx, "SELECT 1 FROM "+table+" WHERE 1 = 0")
		return err == nil
	}
	if exists() {
		return nil
	}
	if _, err := db.ExecContext(ctx, create); err != nil && !exists() {
		return fmt.Errorf("creating the table %s: %w", table, err)
	}
	return nil
}

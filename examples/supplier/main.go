// Command supplier sends order events from Kafka to a slow HTTP supplier, and
// saves each outcome with the event's progress.
//
// With no flags it runs on an in-process broker and SQLite, against a local
// supplier that is slow, fails for a while and recovers. The part to copy is
// supplier.go.
package main

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"net/url"
	"strings"

	"github.com/pawl/pawl/examples/internal/launch"
	"github.com/pawl/pawl/mysqlstore"
	"github.com/pawl/pawl/pgxstore"
	"github.com/pawl/pawl/sqlitestore"
)

func main() {
	supplier := flag.String("supplier", "", "`URL` to which each event is posted")
	launch.Main("supplier", demonstrate, func(ctx context.Context, flags launch.Flags) error {
		return run(ctx, flags, submitter{client: newClient(), url: *supplier})
	})
}

// run opens the database that the flags name, and consumes until ctx ends.
func run(ctx context.Context, flags launch.Flags, s submitter) error {
	if u, err := url.Parse(s.url); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return errors.New("-supplier must be an http:// or https:// URL")
	}
	defer s.client.CloseIdleConnections()
	open, newStore := sqlitestore.Open, sqlitestore.New
	s.save = saveSubmission
	switch scheme, _, _ := strings.Cut(flags.DB, ":"); scheme {
	case "sqlite":
	case "postgres", "postgresql":
		open, newStore = func(url string) (*sql.DB, error) { return sql.Open("pgx", url) }, pgxstore.NewSQL
	case "mysql":
		open, newStore, s.save = mysqlstore.Open, mysqlstore.New, saveSubmissionMySQL
	default:
		return errors.New("-db must start with postgres://, mysql:// or sqlite:FILE")
	}
	db, err := open(flags.DB)
	if err != nil {
		return err
	}
	defer db.Close()
	// database/sql would keep only two connections between uses.
	db.SetMaxIdleConns(8)
	consumer, err := newConsumer(newStore(db), flags.Config, s)
	if err != nil {
		return err
	}
	stopAdmin, err := launch.ServeAdmin(ctx, flags.Admin, consumer)
	if err != nil {
		return err
	}
	defer stopAdmin()
	if err := launch.CreateTable(ctx, db, "submissions", createSubmissions); err != nil {
		return err
	}
	return consumer.Run(ctx)
}

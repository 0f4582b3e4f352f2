package main

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"text/tabwriter"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/examples/internal/launch"
	"github.com/pawl/pawl/sqlitestore"
)

const demoOrders = 2000

var statuses = []string{"created", "paid", "packed", "shipped", "delivered"}

// tally is what was produced, or what was found afterwards.
type tally struct{ orders, delivered, events, cents, applied, deadLetters int64 }

// demonstrate produces orders on an in-process broker, consumes them into
// SQLite with a restart halfway, and compares the table with the input.
func demonstrate(ctx context.Context, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	dir, err := os.MkdirTemp("", "pawl-orders-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	url := "sqlite:" + filepath.Join(dir, "orders.db")
	db, err := sqlitestore.Open(url)
	if err != nil {
		return err
	}
	defer db.Close()
	if err := launch.CreateTable(ctx, db, "orders", createOrders); err != nil {
		return err
	}
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(8, eventTopic, appliedTopic, eventTopic+".DLT"))
	if err != nil {
		return err
	}
	defer cluster.Close()
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...))
	if err != nil {
		return err
	}
	defer client.Close()

	records, want := demoInput()
	if err := client.ProduceSync(ctx, records...).FirstErr(); err != nil {
		return err
	}
	fmt.Fprintf(out, "Produced %d records: %d events, %d of them twice, and %d that is not JSON.\n",
		len(records), want.events, int64(len(records))-want.events-want.deadLetters, want.deadLetters)

	config := pawl.Config{Brokers: cluster.ListenAddrs(), Group: "orders", Logger: slog.New(slog.DiscardHandler)}
	var got tally
	consumeUntil := func(enough func() bool) error {
		running, stop := context.WithCancel(ctx)
		defer stop()
		stopped := make(chan error, 1)
		go func() { stopped <- run(running, launch.Flags{DB: url, Config: config}) }()
		for tick := time.Tick(10 * time.Millisecond); ; {
			select {
			case runErr := <-stopped:
				got, err = readTally(ctx, db, client)
				return cmp.Or(runErr, err)
			case <-tick:
				if got, err = readTally(ctx, db, client); err != nil || enough() {
					stop()
				}
			}
		}
	}
	if err := consumeUntil(func() bool { return got.events >= want.events/4 }); err != nil {
		return err
	}
	fmt.Fprintf(out, "Stopped the consumer after %d events, and started another.\n\n", got.events)
	if err := consumeUntil(func() bool { return got.applied >= want.applied && got.deadLetters >= want.deadLetters }); err != nil {
		return err
	}
	return reconcile(out, want, got)
}

func demoInput() (records []*kgo.Record, want tally) {
	for version, status := range statuses {
		for order := range demoOrders {
			event := Event{OrderID: fmt.Sprintf("order-%04d", order), Status: status, Version: int64(version + 1), AmountCents: int64(100 + order + version)}
			event.EventID = event.OrderID + "/" + status
			value, _ := json.Marshal(event)
			records = append(records, &kgo.Record{Topic: eventTopic, Key: []byte(event.OrderID), Value: value})
			if order%10 == 0 {
				records = append(records, &kgo.Record{Topic: eventTopic, Key: []byte(event.OrderID), Value: value})
			}
			want.events++
			want.cents += event.AmountCents
		}
	}
	records = append(records, &kgo.Record{Topic: eventTopic, Key: []byte("order-0007"), Value: []byte("not JSON")})
	want.orders, want.delivered, want.applied, want.deadLetters = demoOrders, demoOrders, want.events, 1
	return records, want
}

func readTally(ctx context.Context, db *sql.DB, client *kgo.Client) (got tally, err error) {
	ends, err := kadm.NewClient(client).ListEndOffsets(ctx, appliedTopic, eventTopic+".DLT")
	if err != nil {
		return got, err
	}
	ends.Each(func(end kadm.ListedOffset) {
		if end.Topic == appliedTopic {
			got.applied += end.Offset
		} else {
			got.deadLetters += end.Offset
		}
	})
	err = db.QueryRowContext(ctx, "SELECT count(*), count(*) FILTER (WHERE status = 'delivered'), coalesce(sum(events), 0), coalesce(sum(total_cents), 0) FROM orders").
		Scan(&got.orders, &got.delivered, &got.events, &got.cents)
	return got, err
}

func reconcile(out io.Writer, want, got tally) error {
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "\texpected\tfound\t")
	row := func(name string, want, got int64) { fmt.Fprintf(table, "%s\t%d\t%d\t\n", name, want, got) }
	row("orders", want.orders, got.orders)
	row("delivered", want.delivered, got.delivered)
	row("events", want.events, got.events)
	row("total_cents", want.cents, got.cents)
	row(appliedTopic, want.applied, got.applied)
	row(eventTopic+".DLT", want.deadLetters, got.deadLetters)
	if err := table.Flush(); err != nil {
		return err
	}
	if got != want {
		return errors.New("the books do not balance")
	}
	fmt.Fprintln(out, "\nThe books balance.")
	return nil
}

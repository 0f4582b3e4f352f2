package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/examples/internal/launch"
	"github.com/pawl/pawl/sqlitestore"
)

const (
	demoOrders     = 300
	demoVersions   = 3
	demoEvents     = demoOrders * demoVersions
	demoRefused    = 3
	demoPartitions = 2
	demoDelay      = 200 * time.Millisecond
	// The outage outlasts four attempts a second apart.
	demoOutage = 5 * time.Second
)

// demo is the embedded world around the consumer.
type demo struct {
	out      io.Writer
	start    time.Time
	db       *sql.DB
	kafka    *kgo.Client
	supplier *demoSupplier
}

// tally is what the supplier, the table and the dead-letter topic hold.
type tally struct {
	supplierBooks
	saved, deadLetters int64
}

func demonstrate(ctx context.Context, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	d := &demo{out: out, start: time.Now(), supplier: newDemoSupplier(demoDelay)}
	dir, err := os.MkdirTemp("", "pawl-supplier-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	flags := launch.Flags{DB: "sqlite:" + filepath.Join(dir, "supplier.db")}
	if d.db, err = sqlitestore.Open(flags.DB); err != nil {
		return err
	}
	defer d.db.Close()
	if err := launch.CreateTable(ctx, d.db, "submissions", createSubmissions); err != nil {
		return err
	}
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(demoPartitions, eventTopic, eventTopic+".DLT"))
	if err != nil {
		return err
	}
	defer cluster.Close()
	if d.kafka, err = kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...)); err != nil {
		return err
	}
	defer d.kafka.Close()
	server := httptest.NewServer(d.supplier)
	defer server.Close()

	flags.Config = pawl.Config{Brokers: cluster.ListenAddrs(), Group: "supplier", Logger: slog.New(slog.DiscardHandler)}
	running, stop := context.WithCancelCause(ctx)
	var consumer sync.WaitGroup
	consumer.Go(func() { stop(run(running, flags, submitter{client: newClient(), url: server.URL})) })
	defer consumer.Wait()
	defer stop(nil)
	return d.play(running)
}

func (d *demo) play(ctx context.Context) error {
	var records []*kgo.Record
	for order := range demoRefused {
		records = append(records, eventRecord(fmt.Sprint(discontinued, order), 1))
	}
	if err := d.kafka.ProduceSync(ctx, append(records, goodEvents(demoOrders)...)...).FirstErr(); err != nil {
		return err
	}
	d.say("Produced %d events for %d orders on %d partitions, and %d that the supplier will refuse.", demoEvents, demoOrders, demoPartitions, demoRefused)
	d.say("The supplier takes %s a call, so one call at a time would take %s.", demoDelay, demoEvents*demoDelay)
	before, err := d.await(ctx, func(t tally) bool { return t.saved >= demoEvents/3 && t.deadLetters >= demoRefused })
	if err != nil {
		return err
	}
	d.say("%d outcomes are saved, and %d refused events are dead-lettered.", before.saved, before.deadLetters)

	d.supplier.setOutage(answer(http.StatusServiceUnavailable))
	d.say("The supplier goes down, and answers 503 to everything.")
	end := time.Now().Add(demoOutage)
	during, err := d.await(ctx, func(tally) bool { return time.Now().After(end) })
	if err != nil {
		return err
	}
	d.supplier.setOutage(nil)
	d.say("The supplier is back. The breaker held the topic: %d events waited, %d calls failed, %d events were dead-lettered.",
		demoEvents-during.saved, during.turnedAway, during.deadLetters-before.deadLetters)

	after, err := d.await(ctx, func(t tally) bool { return t.saved+t.deadLetters >= demoEvents+demoRefused })
	if err != nil {
		return err
	}
	d.say("A probe succeeded, and the backlog has drained.\n")
	return d.reconcile(after)
}

func (d *demo) say(format string, args ...any) {
	fmt.Fprintf(d.out, "%5.1fs  %s\n", time.Since(d.start).Seconds(), fmt.Sprintf(format, args...))
}

func eventRecord(order string, version int64) *kgo.Record {
	value, _ := json.Marshal(Event{OrderID: order, Version: version, EventID: fmt.Sprint(order, "/", version)})
	return &kgo.Record{Topic: eventTopic, Key: []byte(order), Value: value}
}

func goodEvents(orders int) (records []*kgo.Record) {
	for order := range orders {
		for version := range int64(demoVersions) {
			records = append(records, eventRecord(fmt.Sprintf("order-%03d", order), version+1))
		}
	}
	return records
}

func (d *demo) await(ctx context.Context, enough func(tally) bool) (tally, error) {
	for tick := time.Tick(50 * time.Millisecond); ; <-tick {
		var t tally
		ends, err := kadm.NewClient(d.kafka).ListEndOffsets(ctx, eventTopic+".DLT")
		ends.Each(func(end kadm.ListedOffset) { t.deadLetters += end.Offset })
		err = errors.Join(err, d.db.QueryRowContext(ctx, "SELECT count(*) FROM submissions").Scan(&t.saved))
		if ctx.Err() != nil {
			return t, context.Cause(ctx)
		}
		if t.supplierBooks = d.supplier.read(); err != nil || enough(t) {
			return t, err
		}
	}
}

func (d *demo) reconcile(got tally) error {
	table, balanced := tabwriter.NewWriter(d.out, 0, 0, 3, ' ', tabwriter.AlignRight), true
	fmt.Fprintln(table, "\texpected\tfound\t")
	for _, row := range []struct {
		name      string
		want, got int64
	}{
		{"accepted by the supplier", demoEvents, got.accepted},
		{"out of order", 0, got.outOfOrder},
		{"outcomes saved", demoEvents, got.saved},
		{eventTopic + ".DLT", demoRefused, got.deadLetters},
	} {
		fmt.Fprintf(table, "%s\t%d\t%d\t\n", row.name, row.want, row.got)
		balanced = balanced && row.want == row.got
	}
	if err := table.Flush(); err != nil {
		return err
	}
	if !balanced {
		return errors.New("the books do not balance")
	}
	fmt.Fprintln(d.out, "\nThe books balance.")
	return nil
}

// Drill replays an incident on a Spring Kafka listener and then on pawl, and
// prints what each lost and repeated:
//
//	go run ./drill lost-update
//	go run ./drill redelivery-loop
//
// It exits with 1 unless Spring shows the fault and pawl does not. It needs
// Java, Maven, and the servers that `scripts/servers env` names.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"testing"
	"text/tabwriter"

	"github.com/pawl/pawl/lab/drill/incident"
)

func main() {
	incident.ServeChild()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends the program without cleaning up.
	context.AfterFunc(ctx, stop)
	os.Exit(run(ctx, incident.Drills, os.Args[1:], os.Stdout, os.Stderr))
}

func run(ctx context.Context, drills []incident.Drill, args []string, stdout, stderr io.Writer) (status int) {
	chosen := slices.IndexFunc(drills, func(d incident.Drill) bool { return slices.Equal(args, []string{d.Name}) })
	if chosen < 0 {
		for _, d := range drills {
			fmt.Fprintln(stderr, "usage: drill", d.Name)
		}
		return 2
	}
	drill := drills[chosen]
	fmt.Fprintf(stdout, "%s\n\n", drill.Fault)

	table := tabwriter.NewWriter(stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\tlost updates\trepeated updates\trepeated calls\trebalances")
	results := map[incident.Consumer]incident.Result{}
	for _, consumer := range []incident.Consumer{incident.Spring, incident.Pawl} {
		fmt.Fprintf(stderr, "Running on %s...\n", consumer)
		var r incident.Result
		if !perform(ctx, stderr, func(t testing.TB) { r = drill.Run(t, consumer) }) {
			fmt.Fprintln(stderr, "FAILED: the drill could not be carried out")
			return 1
		}
		results[consumer] = r
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\n", consumer, r.Lost, r.RepeatedUpdates, r.RepeatedCalls, r.Rebalances)
	}
	fmt.Fprintln(stderr)
	_ = table.Flush()
	if err := drill.Judge(results[incident.Spring], results[incident.Pawl]); err != nil {
		fmt.Fprintln(stdout, "\nFAILED:", err)
		return 1
	}
	fmt.Fprintln(stdout, "\nPASSED: Spring Kafka showed the fault, and pawl did not.")
	return 0
}

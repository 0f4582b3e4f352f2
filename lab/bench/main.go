// Bench measures pawl beside its peers, on the same servers and the same records.
//
//	eval "$(../scripts/servers env)"
//	go run ./bench -quick
//	go run ./bench -json results.json
//	go run ./bench -scenarios 'full-*' -contestants pawl-queued,franz-loop -rounds 1
//	go run ./bench -from results.json -scenarios 'full-*' -svg chart.svg
//
// Each contestant is a process of its own, and each trial has a fresh database
// and a fresh group. The clock runs from the first record that reaches a handler
// until the last effect is visible, and the trial counts only if its effects
// reconcile with the input. Contestants read as many records from the end of
// the same topic as they handle in the time box. The JVMs and the per-record
// peers also have their first 0.7 s left out, which can only favour them.
//
// Transfers run on three instances in the contestant's process. Their records
// are produced once the group has formed, and the clock starts with the first.
//
// It exits with 1 if a trial fails. A missed target is not a failure.
package main

import (
	"context"
	"encoding/json"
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

	"github.com/pawl/pawl/lab/bench/contestant"
	"github.com/pawl/pawl/lab/bench/orders"
	"github.com/pawl/pawl/lab/bench/report"
	"github.com/pawl/pawl/lab/bench/trial"
)

func main() {
	var err error
	if os.Getenv(trial.ContestantEnv) != "" {
		err = contestant.Serve(os.Stdin, os.Stdout)
	} else {
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
		err = run(ctx, os.Args[1:], os.Stdout, os.Stderr)
		stop()
	}
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	o, err := parseOptions(args, stderr)
	if err != nil {
		return err
	}
	if o.list {
		for _, sc := range o.chosen() {
			fmt.Fprintf(stdout, "%-20s %s\n", sc.name, strings.Join(sc.contestants(), " "))
		}
		return nil
	}

	var results *report.Report
	if o.from != "" {
		results, err = readReport(o.from)
	} else if results, err = benchmark(ctx, o, stderr); results != nil {
		// What was measured is kept, even if the run was cut short.
		results.Command = append([]string{"go", "run", "./bench"}, args...)
		err = errors.Join(err, writeReport(o.json, results))
		fmt.Fprintln(stderr, "The results are in", o.json)
	}
	if results == nil {
		return err
	}
	err = errors.Join(err, results.WriteTables(stdout))
	if o.svg != "" {
		err = errors.Join(err, writeChart(o, results))
	}
	return err
}

func benchmark(ctx context.Context, o options, log io.Writer) (_ *report.Report, err error) {
	chosen := o.chosen()
	servers, err := findServers(chosen)
	if err != nil {
		return nil, err
	}
	rig, err := trial.NewRig(servers, log)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, rig.Close()) }()

	r := &report.Report{Started: time.Now(), Hardware: hardware(), Versions: goVersions(ctx), Missing: contestant.Missing}
	if r.Versions["kafka"], err = rig.DescribeBroker(ctx); err != nil {
		return nil, err
	}
	for dialect := range servers.Databases {
		if r.Versions[string(dialect)], err = rig.DescribeDatabase(ctx, dialect); err != nil {
			return nil, err
		}
	}
	if slices.ContainsFunc(chosen, func(sc *scenario) bool { return slices.ContainsFunc(o.entrants(sc), contestant.Contestant.Java) }) {
		if err := addJavaVersions(ctx, r.Versions); err != nil {
			return nil, err
		}
	}

	s := &schedule{options: o, rig: rig, log: log, warm: map[setting]bool{}, best: map[setting]int{}, rates: map[rateKey]float64{}}
	for _, sc := range chosen {
		series := s.play(ctx, sc)
		if err = ctx.Err(); err != nil {
			break
		}
		r.Series = append(r.Series, series...)
		for _, target := range sc.targets {
			r.Judge(target)
		}
	}
	for _, series := range r.Series {
		if series.Error != "" {
			err = errors.Join(err, fmt.Errorf("%s failed in %s: %s", series.Contestant, series.Scenario, series.Error))
		}
	}
	r.Seconds = time.Since(r.Started).Seconds()
	return r, err
}

// findServers returns the servers that the scenarios need.
func findServers(chosen []*scenario) (trial.Servers, error) {
	var unset []string
	env := func(name string) string {
		value := os.Getenv(name)
		if value == "" && !slices.Contains(unset, name) {
			unset = append(unset, name)
		}
		return value
	}
	broker, _, _ := strings.Cut(env("PAWL_TEST_KAFKA"), ",")
	servers := trial.Servers{Broker: broker, Databases: map[orders.Dialect]string{}}
	for _, sc := range chosen {
		servers.Databases[sc.Dialect] = env("PAWL_TEST_" + strings.ToUpper(string(sc.Dialect)))
	}
	if len(unset) > 0 {
		return servers, fmt.Errorf(`set %s: start the servers with scripts/servers, and run eval "$(scripts/servers env)"`, strings.Join(unset, ", "))
	}
	return servers, nil
}

func readReport(file string) (*report.Report, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	var r report.Report
	if err := json.Unmarshal(text, &r); err != nil {
		return nil, fmt.Errorf("read %s: %w", file, err)
	}
	return &r, nil
}

func writeReport(file string, r *report.Report) error {
	text, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(file, append(text, '\n'), 0o644)
}

func writeChart(o options, r *report.Report) error {
	chart, err := r.Chart(o.scenarios.match)
	if err != nil {
		return err
	}
	return os.WriteFile(o.svg, chart, 0o644)
}

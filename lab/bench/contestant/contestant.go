// Package contestant holds the consumers that the benchmark compares.
//
// Each runs as a process of its own. The harness writes a [Job] to its standard
// input as one line of JSON, and later an empty line, which means stop. The
// process answers with lines of [Report], and then waits for the end of its
// input or, if it is a JVM, for another job.
package contestant

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/pawl/pawl/lab/bench/orders"
)

// A Workload is the work to do for each record.
type Workload string

// The workloads.
const (
	Lean      Workload = "lean"      // update the order
	Full      Workload = "full"      // claim the event ID in an inbox, update, publish
	Decide    Workload = "decide"    // lock and read the order; if the event is newer, update and publish
	Slow      Workload = "slow"      // post the value to the supplier, in order per key
	Empty     Workload = "empty"     // nothing but Meter.Tally
	Transfers Workload = "transfers" // update two accounts, the lower first
)

// Instances returns how many members the group has. Each has its own Kafka
// client and its own pool, so that only the database can keep them apart.
func (w Workload) Instances() int {
	if w == Transfers {
		return 3
	}
	return 1
}

// share returns one instance's part of a total, rounded up.
func (w Workload) share(total int) int { return (total + w.Instances() - 1) / w.Instances() }

// Publishes says whether each record's key and value go on to [Job.Output].
func (w Workload) Publishes() bool { return w == Full || w == Decide }

// A Job is all that a contestant is told about a trial.
type Job struct {
	Contestant string   `json:"contestant"`
	Workload   Workload `json:"workload"`
	Broker     string   `json:"broker"`
	// Group has committed offsets, which leave Records records of Topic to read.
	Group      string `json:"group"`
	Topic      string `json:"topic"`
	Partitions int    `json:"partitions"`
	Records    int    `json:"records"`
	// Output is the downstream topic. It is empty unless the workload publishes.
	Output string `json:"output"`
	// DeadLetters is Topic + ".DLT".
	DeadLetters string `json:"dead_letters"`
	// Database is the postgres:// or mysql:// URL of a fresh database.
	Database string `json:"database"`
	// Supplier is the URL that the slow workload posts to.
	Supplier string `json:"supplier"`
	// Workers is one of [Contestant.Workers], or 0 if there are none. Instances
	// share them.
	Workers int `json:"workers"`
	// Update, if set, replaces the dialect's for the per-record Go peers. It takes
	// the same arguments.
	Update string `json:"update,omitempty"`
}

// Dialect returns the dialect of the job's database.
func (j Job) Dialect() orders.Dialect { return orders.DialectOf(j.Database) }

// A Contestant is one way to consume the input.
type Contestant struct {
	Name string
	// Run consumes until ctx is cancelled. It is nil for the Java peers.
	Run func(ctx context.Context, job Job, meter *Meter) error
	// Workers are the concurrencies to choose the best from, likeliest first.
	Workers []int
	// Pace is a low guess of records a second, which sizes the first trial.
	Pace float64
}

// Java says whether the contestant is in the Java project.
func (c Contestant) Java() bool { return c.Run == nil }

// runInstances runs the members of the job's group side by side.
func (c Contestant) runInstances(ctx context.Context, job Job, meter *Meter) error {
	job.Workers = job.Workload.share(job.Workers)
	instances, ctx := errgroup.WithContext(ctx)
	for range job.Workload.Instances() {
		instances.Go(func() error { return c.Run(ctx, job, meter) })
	}
	return instances.Wait()
}

var (
	recordWorkers = []int{32, 16, 8}
	batchWorkers  = []int{4, 2, 8}
	callWorkers   = []int{1000, 2000, 4000}
)

var peers = []Contestant{
	{Name: "spring-record", Workers: recordWorkers, Pace: 3_000},
	{Name: "watermill", Run: runWatermill, Workers: recordWorkers, Pace: 3_000},
	{Name: "franz-loop", Run: runFranzLoop, Workers: recordWorkers, Pace: 3_000},
	{Name: "spring-batch", Workers: batchWorkers, Pace: 15_000},
	{Name: "direct-pipelined", Run: direct{}.run, Workers: batchWorkers, Pace: 15_000},
	{Name: "direct-set", Run: direct{setBased: true}.run, Workers: batchWorkers, Pace: 30_000},
	{Name: "parallel-consumer", Workers: callWorkers, Pace: 8_000},
	{Name: "http-loop", Run: runHTTPLoop, Workers: callWorkers, Pace: 15_000},
	{Name: "franz-bare", Run: runFranzBare, Pace: 500_000},
}

// Missing gives, for each peer that belongs in the comparison but is not in it,
// the reason.
var Missing = map[string]string{
	"decaton": "com.linecorp.decaton:decaton-processor could not be installed where this benchmark was written",
}

// Find returns the contestant of that name.
func Find(name string) (Contestant, bool) {
	for _, c := range slices.Concat(peers, pawls) {
		if c.Name == name {
			return c, true
		}
	}
	return Contestant{}, false
}

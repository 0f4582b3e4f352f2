package trial

import (
	"context"
	"errors"
	"time"

	"github.com/pawl/pawl/lab/bench/contestant"
	"github.com/pawl/pawl/lab/bench/orders"
)

// timeLimit is only there to end a trial that hangs.
const timeLimit = 4 * time.Minute

// Conditions are the same for every contestant of a scenario.
type Conditions struct {
	Workload contestant.Workload
	Dialect  orders.Dialect
	// Delay is added to each round trip to the database.
	Delay time.Duration
	Input Shape
	// Beside has an application make transfers of its own while the clock runs.
	Beside bool
}

// A Trial is one run of one contestant.
type Trial struct {
	Conditions
	Contestant contestant.Contestant
	Workers    int
	Records    int
	// Pace, in records a second, makes the trial produce its records while the
	// contestant runs, and measure latency. Without it they come all at once.
	Pace float64
	// Ramp is how long the contestant works before the clock starts. The records
	// that show by then are left out of the result.
	Ramp time.Duration
}

// live says whether the records are produced while the contestant runs. With
// several instances they are, so that the group has formed before the first.
func (t Trial) live() bool { return t.Pace > 0 || t.Workload.Instances() > 1 }

// A Result comes from a trial that reconciled. Zero means not measured.
type Result struct {
	Records         int     `json:"records"`
	Seconds         float64 `json:"seconds"`
	CPUSeconds      float64 `json:"cpu_seconds"`
	PeakBytes       int64   `json:"peak_bytes"`
	RoundTripMillis float64 `json:"database_round_trip_ms"`
	P99Millis       float64 `json:"p99_ms,omitempty"`
	Beside          *Beside `json:"beside,omitempty"`
}

// Rate returns records a second.
func (r Result) Rate() float64 { return float64(r.Records) / r.Seconds }

// Run runs a trial on a fresh database and in a fresh group. It fails unless
// the effects reconcile with the input.
func (r *Rig) Run(ctx context.Context, t Trial) (_ Result, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	if t.live() {
		t.Input.Backlog = 0
	}
	in, err := r.input(ctx, t.Input)
	if err != nil {
		return Result{}, err
	}
	db, err := r.createDatabase(ctx, t.Conditions)
	if err != nil {
		return Result{}, err
	}
	defer func() { err = errors.Join(err, db.drop()) }()

	p, err := r.process(ctx, t.Contestant)
	if err != nil {
		return Result{}, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(context.Cause(p.alive), err)
		}
		if err != nil || !t.Contestant.Java() {
			p.kill()
		}
	}()
	defer context.AfterFunc(p.alive, cancel)()

	job := contestant.Job{
		Contestant: t.Contestant.Name, Workload: t.Workload, Workers: t.Workers, Records: t.Records,
		Broker: r.servers.Broker, Group: r.name(), Topic: in.topic, Partitions: in.Partitions,
		DeadLetters: in.deadLetters(), Database: db.url,
	}
	r.groups = append(r.groups, job.Group)
	var shown effects
	beside := &application{db: db}
	switch t.Workload {
	case contestant.Empty:
		shown = &tally{input: in, process: p}
	case contestant.Slow:
		s := startSupplier(in)
		defer s.Close()
		job.Supplier, shown = s.URL, s
	case contestant.Transfers:
		shown = balances{db, beside}
	default:
		if t.Workload.Publishes() {
			job.Output = in.output()
		}
		output, err1 := r.openOutlet(ctx, in.output())
		deadLetters, err2 := r.openOutlet(ctx, in.deadLetters())
		if err := errors.Join(err1, err2); err != nil {
			return Result{}, err
		}
		shown = stored{in, db, t.Workload.Publishes(), output, deadLetters}
	}

	result, err := (&run{Trial: t, input: in, process: p, effects: shown, application: beside}).measure(ctx, job)
	result.RoundTripMillis = float64(db.roundTrip.Microseconds()) / 1000
	return result, err
}

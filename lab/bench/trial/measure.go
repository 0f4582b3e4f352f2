package trial

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/pawl/pawl/lab/bench/contestant"
)

// A run is a trial that has been set up.
type run struct {
	Trial
	input   *input
	process *process
	effects effects
	// application runs only if the conditions ask for it.
	application *application
	// first is how many of the input's events go before the trial's own.
	first int
}

// A start is where the clock starts, and how many records are then to do.
type start struct {
	at      time.Time
	cpu     time.Duration
	records int
}

func (r *run) events() []event { return r.input.events[r.first:] }

func (r *run) measure(ctx context.Context, job contestant.Job) (Result, error) {
	from, err := r.begin(ctx, job)
	if err != nil {
		return Result{}, err
	}
	var result Result
	work := func() (err error) {
		result, err = r.clock(ctx, from)
		return err
	}
	if r.Beside {
		var beside *Beside
		beside, err = r.application.during(ctx, work)
		result.Beside = beside
	} else {
		err = work()
	}
	if err != nil {
		return Result{}, err
	}
	// Stopping comes before reconciling, so that a late repeat is caught too.
	stopped, err := r.process.stop(ctx)
	if err != nil {
		return Result{}, err
	}
	if err := r.effects.reconcile(ctx, r.events()); err != nil {
		return Result{}, fmt.Errorf("the effects do not reconcile: %w", err)
	}
	if r.Pace > 0 {
		latencies := slices.Sorted(slices.Values(stopped.LatencyMicros))
		if len(latencies) != r.Records {
			return Result{}, fmt.Errorf("the contestant timed %d commits of %d", len(latencies), r.Records)
		}
		result.P99Millis = float64(latencies[len(latencies)*99/100]) / 1000
	}
	return result, nil
}

// clock times the measured records, until the last effect shows.
func (r *run) clock(ctx context.Context, from start) (_ Result, err error) {
	if r.live() {
		from = start{time.Now(), r.process.cpu(), r.Records}
		err = r.input.produce(ctx, r.Records, r.Pace)
	}
	if err == nil && r.Ramp > 0 {
		from, err = r.ramp(ctx, from)
	}
	if err != nil {
		return Result{}, err
	}
	result := Result{Records: from.records}
	err = r.effects.await(ctx, r.events(), func() {
		result.Seconds = time.Since(from.at).Seconds()
		result.CPUSeconds = (r.process.cpu() - from.cpu).Seconds()
		result.PeakBytes = r.process.peakBytes()
	})
	return result, err
}

// begin hands the job over. It returns when the first record is in a handler
// or, in a live trial, when the lead-in is done.
func (r *run) begin(ctx context.Context, job contestant.Job) (start, error) {
	r.first = len(r.input.events) - r.Records
	if r.live() {
		r.first, job.Records = len(r.input.events), r.leadIn()+r.Records
	}
	if err := r.input.skip(ctx, job.Group, r.first); err != nil {
		return start{}, fmt.Errorf("position the group: %w", err)
	}
	if err := r.process.begin(job); err != nil {
		return start{}, err
	}
	if r.live() {
		if err := r.lead(ctx, job.Group); err != nil {
			return start{}, err
		}
	}
	began, err := r.process.await(ctx, contestant.Began)
	return start{time.UnixMicro(began.AtMicros), began.cpu, r.Records}, err
}

// ramp moves the start to the end of the ramp.
func (r *run) ramp(ctx context.Context, from start) (start, error) {
	if err := sleep(ctx, time.Until(from.at.Add(r.Ramp))); err != nil {
		return start{}, err
	}
	at, cpu := time.Now(), r.process.cpu()
	done, err := r.effects.count(ctx)
	return start{at, cpu, r.Records - done}, err
}

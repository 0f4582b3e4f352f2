package contestant

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/lab/bench/orders"
)

// A Kind is what a [Report] announces.
type Kind string

// The kinds of report, in the order in which they come.
const (
	Began   Kind = "began"   // the first record has reached the handler
	Tallied Kind = "tallied" // the empty workload has seen its last record
	Stopped Kind = "stopped" // the contestant has let go of Kafka and the database
)

// A Report is a line from a contestant to the harness.
type Report struct {
	Kind          Kind    `json:"kind"`
	AtMicros      int64   `json:"at_us"`
	OffsetSum     int64   `json:"offset_sum,omitempty"`
	LatencyMicros []int64 `json:"latencies_us,omitempty"`
}

// A Meter tells the harness what only the contestant can see. It is safe for
// concurrent use.
type Meter struct {
	begin     sync.Once
	untallied atomic.Int64
	offsetSum atomic.Int64

	mu        sync.Mutex
	out       io.Writer
	latencies []int64
}

// SilentMeter is for running a contestant without the harness.
func SilentMeter() *Meter { return &Meter{out: io.Discard} }

// Begin is called first in every handler. The first call starts the clock,
// which leaves start-up and joining the group out for everyone alike.
func (m *Meter) Begin() {
	m.begin.Do(func() { m.report(Report{Kind: Began}) })
}

// Tally is the whole handler of the empty workload, which has no effect to watch.
func (m *Meter) Tally(offset int64) {
	m.Begin()
	m.offsetSum.Add(offset)
	if m.untallied.Add(-1) == 0 {
		m.report(Report{Kind: Tallied, OffsetSum: m.offsetSum.Load()})
	}
}

// Committed is called after the event's transaction has committed. It may be
// left out for events whose SentMicros is zero.
func (m *Meter) Committed(e orders.Event) {
	if e.SentMicros == 0 {
		return
	}
	latency := time.Now().UnixMicro() - e.SentMicros
	m.mu.Lock()
	defer m.mu.Unlock()
	m.latencies = append(m.latencies, latency)
}

func (m *Meter) report(r Report) {
	r.AtMicros = time.Now().UnixMicro()
	m.mu.Lock()
	defer m.mu.Unlock()
	r.LatencyMicros, m.latencies = m.latencies, nil
	// A write fails only if the harness is gone, and then the input ends too.
	_ = json.NewEncoder(m.out).Encode(r)
}

// Serve is the main function of a Go contestant's process. It runs one job,
// because Go has nothing to keep warm.
func Serve(in io.Reader, out io.Writer) error {
	lines := bufio.NewScanner(in)
	lines.Scan()
	var job Job
	if err := json.Unmarshal(lines.Bytes(), &job); err != nil {
		return fmt.Errorf("read the job: %w", err)
	}
	c, ok := Find(job.Contestant)
	if !ok || c.Java() {
		return fmt.Errorf("no Go contestant is named %q", job.Contestant)
	}

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() {
		lines.Scan()
		stop()
	}()
	meter := &Meter{out: out}
	meter.untallied.Store(int64(job.Records))
	if err := c.runInstances(ctx, job, meter); err != nil && !errors.Is(err, context.Canceled) {
		return err
	}
	<-ctx.Done()
	meter.report(Report{Kind: Stopped})
	// The harness takes an exit for a crash, so it is the one to end the process.
	lines.Scan()
	return nil
}

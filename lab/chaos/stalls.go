package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/pawl/pawl/lab/chaos/process"
)

const (
	sampleEvery = 200 * time.Millisecond
	// resumeTarget is how soon work should go on after a fault.
	resumeTarget = sessionTimeout + 5*time.Second
)

// stalls times how long a group's flows stand still. A flow is the stored
// progress of one partition, or the deliveries to one output topic; under a
// steady load, each should always be moving.
type stalls struct {
	flows int

	mu     sync.Mutex
	states map[string]flowState
	// latest is the last thing done to the group, apart from faults at COMMIT,
	// which are so many that counting from them would hide every stall.
	latest mark
	// worst holds the longest time to resume after each kind of fault.
	worst   map[kind]time.Duration
	longest time.Duration
}

type flowState struct {
	position string
	moved    time.Time
}

// A mark is the moment of a fault, or at which a server answers again.
type mark struct {
	kind kind
	at   time.Time
	down bool
}

// mark starts the clock anew. down says that a server is going down.
func (s *stalls) mark(k kind, down bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.latest = mark{k, time.Now(), down}
}

// see notes a flow's position. If the flow has moved, it returns how long it took
// to resume: since it last moved, or since the latest mark if that is later.
func (s *stalls) see(flow, position string, now time.Time) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.states == nil {
		s.states, s.worst = map[string]flowState{}, map[kind]time.Duration{}
	}
	last, known := s.states[flow]
	if !known {
		s.states[flow] = flowState{position: position}
	}
	if !known || position == last.position {
		return 0
	}
	s.states[flow] = flowState{position, now}
	if last.moved.IsZero() || s.latest.at.IsZero() {
		return 0
	}
	stall := now.Sub(last.moved)
	s.longest = max(s.longest, stall)
	if s.latest.down {
		// It has resumed before the server answers again.
		return 0
	}
	took := min(stall, now.Sub(s.latest.at))
	s.worst[s.latest.kind] = max(s.worst[s.latest.kind], took)
	return took
}

// movedSince fails unless every flow has moved after the given time.
func (s *stalls) movedSince(since time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var still []string
	for flow, state := range s.states {
		if !state.moved.After(since) {
			still = append(still, flow)
		}
	}
	if len(still) > 0 || len(s.states) < s.flows {
		slices.Sort(still)
		return fmt.Errorf("G8: work has not resumed: %d of %d flows have started, and %v stand still", len(s.states), s.flows, still)
	}
	return nil
}

func awaitResume(ctx context.Context, groups ...*group) error {
	// What was under way at the fault may still land, and proves nothing.
	since := time.Now().Add(3 * sampleEvery)
	return eachGroup(groups, func(g *group) error {
		return process.Retry(ctx, func() error { return g.stalls.movedSince(since) })
	})
}

func (g *group) watch(ctx context.Context) {
	see := func(flow, position string) {
		if took := g.stalls.see(flow, position, time.Now()); took > resumeTarget {
			g.trial.log.Printf("%s took %.1f s to resume", flow, took.Seconds())
		}
	}
	for process.Sleep(ctx, sampleEvery) {
		for _, l := range g.loads() {
			see(l.Output, strconv.FormatInt(l.Delivered(), 10))
		}
		// While the database is down, nothing moves.
		_ = g.readProgress(ctx, see)
	}
}

func (g *group) readProgress(ctx context.Context, see func(flow, position string)) error {
	rows, err := g.db.QueryContext(ctx, "SELECT topic, partition_id, watermark, done FROM pawl_progress WHERE watermark IS NOT NULL")
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		var topic, partition, watermark string
		var done []byte
		if err := rows.Scan(&topic, &partition, &watermark, &done); err != nil {
			return err
		}
		see(topic+"/"+partition, watermark+" "+string(done))
	}
	return rows.Err()
}

package doctor

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/internal/tool/inspect"
	"github.com/pawl/pawl/status"
)

// scene is a group of one member and three partitions, watched for 15 seconds.
type scene struct {
	// in and out are each partition's records a second, and backlog the first one's lag at the start.
	in, out [3]int64
	backlog int64
	// commitEvery is in seconds, and phase is how long before the watch the last commit was.
	commitEvery, phase int64
	sample             func(second int64, g *inspect.Group)
	then               func(*Evidence)
}

const base = 10_000

func (s scene) evidence() *Evidence {
	e, start := &Evidence{Unread: map[inspect.Place]inspect.Unread{}}, time.Unix(1e9, 0)
	for second := range int64(16) {
		g := &inspect.Group{At: start.Add(time.Duration(second) * time.Second), State: "Stable", Members: []inspect.Member{{ID: "a", Assigned: kadm.TopicsSet{"t": nil}}}}
		committedAt := second - (second+s.phase)%max(1, s.commitEvery)
		for i := range s.in {
			g.Partitions = append(g.Partitions, inspect.Partition{
				Place: inspect.Place{Topic: "t", ID: int32(i)}, Owner: "a", End: base + s.in[i]*second,
				Commit: &progress.Commit{Progress: progress.At(base + s.out[i]*committedAt)},
			})
		}
		if g.Partitions[0].End += s.backlog; s.sample != nil {
			s.sample(second, g)
		}
		e.Samples = append(e.Samples, g)
	}
	for _, p := range e.Samples[15].Partitions {
		if p.Lag() > 0 {
			e.Unread[p.Place] = inspect.Unread{Offset: p.Next(), Timestamp: start}
		}
	}
	if s.then != nil {
		s.then(e)
	}
	return e
}

func (s scene) findings() (names []string) {
	for _, f := range Diagnose(s.evidence()) {
		names = append(names, f.Name)
	}
	return names
}

var busy = [3]int64{100, 100, 100}

func TestLagThatRisesAndFallsBetweenCommitsIsHealthy(t *testing.T) {
	for every := int64(1); every <= 5; every++ {
		for phase := range every {
			for _, rates := range [][3]int64{busy, {1000, 1, 1}, {1, 0, 0}} {
				if got := (scene{in: rates, out: rates, commitEvery: every, phase: phase}).findings(); got != nil {
					t.Errorf("%v a second, a commit every %d s, phase %d: %v", rates, every, phase, got)
				}
			}
		}
	}
}

func TestEachSymptomHasItsFinding(t *testing.T) {
	replacedEvery := func(seconds int64) func(int64, *inspect.Group) {
		return func(second int64, g *inspect.Group) { g.Members[0].ID = fmt.Sprint(second / seconds) }
	}
	nobody := func(_ int64, g *inspect.Group) { g.Members = nil }
	retention := func(d time.Duration) func(*Evidence) {
		return func(e *Evidence) { e.Retention = map[string]time.Duration{"t": d} }
	}
	stored := func(s StoreEvidence) func(*Evidence) { return func(e *Evidence) { e.Store = &s } }
	rowAt := func(watermark int64) StoreEvidence {
		return StoreEvidence{Rows: []store.ProgressRow{{Topic: "t", Position: &progress.Stored{Progress: progress.At(watermark)}}}}
	}
	instance := func(c status.Consumer) func(*Evidence) {
		return func(e *Evidence) {
			e.Admins, e.Before, e.After = []string{"a"}, []status.Consumer{{}}, []status.Consumer{c}
		}
	}
	handler := func(seconds float64) func(*Evidence) {
		times := status.NewHistogram([]float64{seconds}, []uint64{100, 0}, 0)
		return instance(status.Consumer{Topics: []status.Topic{{Name: "t", TimeLimitSeconds: 6, HandlerTime: times}}})
	}
	problem := func(kind status.Kind) func(*Evidence) {
		return instance(status.Consumer{Problems: []status.Problem{{Kind: kind}}})
	}
	for name, c := range map[string]struct {
		scene
		want []string
	}{
		"idle":                   {scene{}, nil},
		"catching up":            {scene{in: busy, out: [3]int64{200, 100, 100}, backlog: 9000}, nil},
		"one deployment":         {scene{in: busy, out: busy, sample: replacedEvery(10)}, nil},
		"restarts":               {scene{in: busy, out: busy, sample: replacedEvery(5)}, []string{"members_churning"}},
		"restarts on one record": {scene{backlog: 1, sample: replacedEvery(10)}, []string{"redelivery_loop"}},
		"stopped and done":       {scene{sample: nobody}, nil},
		"stopped and behind":     {scene{in: busy, sample: nobody}, []string{"no_members"}},
		"one record hangs":       {scene{backlog: 1}, []string{"partition_stalled"}},
		"only a marker is left":  {scene{backlog: 1, then: func(e *Evidence) { clear(e.Unread) }}, nil},
		"a topic was given up": {
			scene{in: [3]int64{100}, backlog: 1, sample: func(_ int64, g *inspect.Group) { g.Partitions[0].Owner = "" }},
			[]string{"partition_unassigned"},
		},
		"too slow":  {scene{in: busy, out: [3]int64{50, 50, 50}}, []string{"lag_growing"}},
		"a hot key": {scene{in: [3]int64{1000, 10, 10}, out: [3]int64{500, 10, 10}}, []string{"lag_growing", "skew"}},
		"a spare member": {
			scene{sample: func(_ int64, g *inspect.Group) { g.Members = append(g.Members, inspect.Member{ID: "b"}) }},
			[]string{"idle_members"},
		},
		"deleted unread": {
			scene{backlog: 5, sample: func(_ int64, g *inspect.Group) { g.Partitions[0].Start = base + 5 }},
			[]string{"records_lost"},
		},
		"near retention":     {scene{out: [3]int64{1}, backlog: 99, then: retention(16 * time.Second)}, []string{"records_expiring"}},
		"far from retention": {scene{out: [3]int64{1}, backlog: 99, then: retention(time.Hour)}, nil},
		"paused":             {scene{in: [3]int64{100}, backlog: 1, then: stored(StoreEvidence{Paused: []string{"t"}})}, []string{"paused"}},
		"store behind":       {scene{then: stored(rowAt(base - 1))}, []string{"offsets_ahead"}},
		"store ahead":        {scene{then: stored(rowAt(base + 1))}, nil},
		"old outbox":         {scene{then: stored(StoreEvidence{Backlog: store.Backlog{Waiting: 1, Age: time.Minute}})}, []string{"outbox_ageing"}},
		"fresh outbox":       {scene{then: stored(StoreEvidence{Backlog: store.Backlog{Waiting: 99, Age: time.Second}})}, nil},
		"quick handler":      {scene{then: handler(1)}, nil},
		"slow handler":       {scene{then: handler(3)}, []string{"handler_slow"}},
		"a retry":            {scene{then: problem(status.RecordsRetrying)}, nil},
		"open breaker":       {scene{then: problem(status.BreakerOpen)}, []string{"breaker_open"}},
	} {
		if got := c.findings(); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

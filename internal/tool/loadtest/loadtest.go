package loadtest

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/internal/tool/inspect"
	"github.com/pawl/pawl/status"
)

const sampleEvery = 250 * time.Millisecond

// Test is one load test.
type Test struct {
	Cluster      *inspect.Cluster
	Group, Topic string
	Admins       []string
	Records      *Records
	Rate         float64
	Duration     time.Duration
	// Drain is how long after the last record the group may take to finish.
	Drain time.Duration
	// Tick is told of the progress.
	Tick func(elapsed time.Duration, lag int64)
}

// Count is how many records the test produces.
func (t *Test) Count() int64 { return max(1, int64(t.Rate*t.Duration.Seconds())) }

// Report is the outcome.
type Report struct {
	Passed bool `json:"passed"`
	// Failures says why not.
	Failures []string `json:"failures"`

	Produced     int64   `json:"produced"`
	ProducedRate float64 `json:"produced_per_second"`
	// SustainedRate is what the group committed a second under the load.
	SustainedRate float64 `json:"sustained_per_second"`
	PeakLag       int64   `json:"peak_lag"`
	FinalLag      int64   `json:"final_lag"`
	// DrainSeconds runs from the last record to a lag of 0, or to the limit.
	DrainSeconds float64 `json:"drain_seconds"`
	// Rebalances counts the times that the members or their partitions changed.
	Rebalances int       `json:"rebalances"`
	Handlers   []Handler `json:"handlers"`
}

// Handler is how one instance's handler did.
type Handler struct {
	Runs             uint64  `json:"runs"`
	P99Seconds       float64 `json:"p99_seconds"`
	TimeLimitSeconds float64 `json:"time_limit_seconds"`
	DeadLetters      int64   `json:"dead_letters"`
}

// observed is what the test saw. The samples up to loaded were taken under load.
type observed struct {
	samples       []*inspect.Group
	loaded        int
	took          time.Duration
	before, after []status.Consumer
}

// Run produces, follows the group until it has finished or Drain is over, and judges.
func (t *Test) Run(ctx context.Context) (*Report, error) {
	var seen observed
	var err error
	if seen.before, err = inspect.Statuses(ctx, t.Group, t.Admins); err != nil {
		return nil, err
	}
	sample := func(ctx context.Context) error {
		group, err := t.Cluster.Group(ctx, t.Group, t.Topic)
		if err == nil {
			seen.samples = append(seen.samples, group)
			t.Tick(group.At.Sub(seen.samples[0].At), t.lag(group))
		}
		return err
	}
	if err := sample(ctx); err != nil {
		return nil, err
	}

	group, working := errgroup.WithContext(ctx)
	producing, produced := context.WithCancel(working)
	defer produced()
	group.Go(func() (err error) {
		defer produced()
		seen.took, err = t.produce(working)
		return err
	})
	group.Go(func() error {
		for loading := true; loading; {
			loading = store.Sleep(producing, sampleEvery)
			if err := sample(working); err != nil {
				return err
			}
		}
		return nil
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}

	seen.loaded = len(seen.samples) - 1
	end := seen.samples[seen.loaded]
	for t.left(seen.samples[len(seen.samples)-1], end) > 0 && time.Since(end.At) < t.Drain {
		store.Sleep(ctx, sampleEvery)
		if err := sample(ctx); err != nil {
			return nil, err
		}
	}
	if seen.after, err = inspect.Statuses(ctx, t.Group, t.Admins); err != nil {
		return nil, err
	}
	return t.judge(seen), nil
}

func (t *Test) lag(group *inspect.Group) int64 { return t.left(group, group) }

// left counts what the group has yet to do of the records that existed at asOf,
// so that other producers cannot keep the test from ending.
func (t *Test) left(group, asOf *inspect.Group) (left int64) {
	for _, p := range group.Partitions {
		if then, existed := asOf.Partition(p.Place); existed && p.Topic == t.Topic {
			p.End = max(p.Start, then.End)
			left += p.Lag()
		}
	}
	return left
}

// produce keeps to a schedule, so a late record is made up for.
func (t *Test) produce(ctx context.Context) (time.Duration, error) {
	client, err := t.Cluster.Options.Client(kafka.Producer, nil, kgo.DefaultProduceTopic(t.Topic),
		kgo.RecordPartitioner(kgo.StickyKeyPartitioner(nil)), kgo.MaxBufferedBytes(64<<20),
		kgo.RecordDeliveryTimeout(10*time.Second), kgo.AllowIdempotentProduceCancellation())
	if err != nil {
		return 0, err
	}
	defer client.Close()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	acknowledged := func(_ *kgo.Record, err error) {
		if err != nil {
			fail(fmt.Errorf("producing to %s: %w", t.Topic, err))
		}
	}
	start := time.Now()
	for sent := int64(1); sent <= t.Count() && ctx.Err() == nil; sent++ {
		if early := time.Duration(float64(sent)/t.Rate*float64(time.Second)) - time.Since(start); early > time.Millisecond {
			store.Sleep(ctx, early)
		}
		key, value, err := t.Records.Next()
		if err != nil {
			return 0, err
		}
		client.Produce(ctx, &kgo.Record{Key: key, Value: value}, acknowledged)
	}
	took := time.Since(start)
	_ = client.Flush(ctx)
	return took, context.Cause(ctx)
}

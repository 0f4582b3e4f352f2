package engine

import (
	"context"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/pawl/pawl/internal/alarm"
	"github.com/pawl/pawl/internal/core"
	"github.com/pawl/pawl/internal/histogram"
	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/internal/outbox"
	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/runner"
)

// topic drives one core. Whichever goroutine has an event takes the lock, tells
// the core and starts what the core asks for; nothing blocks under the lock.
type topic struct {
	TopicConfig
	engine  *Engine
	name    string
	log     *slog.Logger
	fetcher *fetcher
	hooks   *hooks
	counts  counts
	alarms  topicAlarms
	// replaysFor is set for the replay topic of a topic without a store.
	replaysFor            *topic
	commitTime, batchSize histogram.Histogram
	// first is the topic as it was when Run began, and isNew says that the group
	// had no progress in it then. isNew is only found out for StartAtEnd.
	first kafka.Topic
	isNew bool
	// sender writes dead letters when there is no store, one batch at a time.
	sender *outbox.Sender
	// mirroring keeps an older watermark from being committed after a newer one.
	// It is a lock that a revoke can give up waiting for.
	mirroring chan struct{}

	mu sync.Mutex
	// core is nil until the engine runs.
	core    *core.Topic[runner.Job]
	ctx     context.Context
	watched watched
	// batches counts the batches that are running.
	batches sync.WaitGroup
	// assignments is what the group has given this member, and tenures what it
	// has taken over. A tenure that is draining has no assignment any more.
	assignments                    map[int32]*assignment
	tenures                        map[int32]*tenure
	wanted                         chan struct{}
	cancelTakeover                 context.CancelFunc
	timer                          *time.Timer
	wake                           time.Time
	pausedByUser, pausedByOperator bool
	breakerOpen                    bool
	stopped                        bool
	// awake is the time of the latest event.
	awake time.Time
	// overdue is what watchCalls found when it last looked.
	overdue       map[*runner.Step]overdue
	watchingCalls bool
	// topicIDs holds the topic ID of each partition's latest tenure.
	topicIDs map[int32]progress.TopicID
}

// tenure is the time for which this process holds a partition's token.
type tenure struct {
	*core.Partition[runner.Job]
	topicID progress.TopicID
	// ctx ends with the tenure, and so do its calls and batches.
	ctx    context.Context
	cancel context.CancelFunc
	fenced bool
	// mirrored is guarded by the topic's mirroring lock.
	mirrored int64
	// replays holds the injected replays by ticket. It belongs to obeyUntil.
	replays map[int64]*runner.Record
}

type topicAlarms struct {
	missing, leaderless, takeover, fetch, commit, breaker, failure, deadLetter, refused, stuck, hook, commands *alarm.Alarm
}

func newTopic(e *Engine, config TopicConfig, name string) *topic {
	log := e.config.Log.With("topic", name)
	t := &topic{
		TopicConfig: config, engine: e, name: name, log: log,
		assignments: map[int32]*assignment{}, tenures: map[int32]*tenure{},
		wanted: make(chan struct{}, 1), cancelTakeover: func() {},
		mirroring: make(chan struct{}, 1), topicIDs: map[int32]progress.TopicID{},
		sender: outbox.NewSender(e.config.Kafka),
		alarms: topicAlarms{
			missing:    alarm.New(log, slog.LevelError, "the topic cannot be consumed"),
			leaderless: alarm.New(log, slog.LevelError, "partitions have no leader; the others go on"),
			takeover:   alarm.New(log, slog.LevelError, "partitions cannot be taken over"),
			fetch:      alarm.New(log, slog.LevelError, "records cannot be fetched"),
			commit:     alarm.New(log, slog.LevelError, "progress cannot be committed; work is paused and resumes by itself"),
			breaker:    alarm.New(log, slog.LevelError, "the breaker is open; the topic is paused until a probe succeeds"),
			failure:    alarm.New(log, slog.LevelWarn, "a record failed"),
			deadLetter: alarm.New(log, slog.LevelError, "a record was dead-lettered"),
			refused:    alarm.New(log, slog.LevelError, "Kafka refuses a dead letter; its record waits, and holds up its key"),
			stuck:      alarm.New(log, slog.LevelError, "a handler is stuck: it ignores its cancelled context, and holds its key"),
			commands:   alarm.New(log, slog.LevelWarn, "operators' commands cannot be read"),
			hook:       alarm.New(log, slog.LevelError, "an after-commit hook failed"),
		},
	}
	t.fetcher, t.hooks = newFetcher(t), newHooks(t)
	if e.config.Store != nil {
		t.Runner.Unsettled = func(err error) { t.alarms.commit.Raise(err) }
	}
	return t
}

func (t *topic) start(ctx context.Context, owned *sync.WaitGroup) {
	t.mu.Lock()
	defer t.mu.Unlock()
	config := t.Core
	config.Seed = rand.Uint64()
	t.engine.sharePool(&config)
	t.core, t.ctx = core.New[runner.Job](config), ctx
	t.awake = time.Now()
	t.timer = time.AfterFunc(time.Hour, func() { t.update(func(time.Time) { t.wake = time.Time{} }) })

	owned.Go(func() { t.fetcher.run(ctx) })
	owned.Go(func() { t.takeOverUntil(ctx) })
	owned.Go(func() { t.watchTopic(ctx) })
	owned.Go(func() { t.watchLag(ctx) })
	owned.Go(func() { t.obeyUntil(ctx) })
	owned.Go(func() {
		<-ctx.Done()
		t.timer.Stop()
		t.batches.Wait()
		t.sender.Close()
	})
}

// update applies an event and carries out what follows from it.
func (t *topic) update(event func(now time.Time)) { t.advance(event, nil) }

// advance is update for a goroutine that can make a call itself, which it gets in own.
func (t *topic) advance(event func(now time.Time), own *call) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	event(now)
	if t.core == nil {
		return
	}
	t.noticePause(now)
	t.core.SetPaused(t.pausedByUser || t.pausedByOperator || t.hooks.isBehind())
	actions := t.core.Next(now)
	for _, drop := range actions.Dropped {
		t.dropped(drop)
	}
	for i, r := range actions.Calls {
		if c := (call{t.tenures[r.Partition().ID], r, r.Attempts() + 1}); i == 0 && own != nil {
			*own = c
		} else {
			go t.work(c)
		}
	}
	t.watchCalls()
	for _, batch := range actions.Batches {
		t.startBatch(batch)
	}
	for _, p := range actions.Fetching {
		t.fetcher.setFull(p.ID, p.Full())
	}
	t.fetcher.setHungry(actions.Hungry)
	if !actions.Wake.IsZero() && (t.wake.IsZero() || actions.Wake.Before(t.wake)) && t.ctx.Err() == nil {
		t.wake = actions.Wake
		t.timer.Reset(actions.Wake.Sub(now))
	}
	t.reportBreaker()
}

func (t *topic) reportBreaker() {
	open, _, cause := t.core.Breaker()
	if open {
		t.alarms.breaker.Raise(cause)
	} else if t.breakerOpen {
		t.alarms.breaker.Clear()
	}
	t.breakerOpen = open
}

func (t *topic) dropped(drop core.Drop[runner.Job]) {
	id := drop.Partition.ID
	tenure := t.tenures[id]
	delete(t.tenures, id)
	t.fetcher.remove(id)
	if tenure.fenced = tenure.fenced || drop.Fenced; drop.Fenced {
		t.counts.fenced.Add(1)
		t.log.Warn("fenced: the partition's row holds another token, because of a new owner or a restored database", "partition", id)
	}
	tenure.cancel()
	t.wantTakeover()
}

func (t *topic) currentTenures() []*tenure { return slices.Collect(maps.Values(t.tenures)) }

func (t *topic) assign(partitions []int32) {
	t.update(func(time.Time) {
		for _, id := range partitions {
			if !t.stopped && t.assignments[id] == nil {
				t.assignments[id] = &assignment{id: id, fresh: true, validEnd: noLimit}
			}
		}
		t.wantTakeover()
	})
}

// unassign returns the tenures of the partitions.
func (t *topic) unassign(partitions []int32) []*tenure {
	var tenures []*tenure
	for _, id := range partitions {
		delete(t.assignments, id)
		if tenure := t.tenures[id]; tenure != nil {
			tenures = append(tenures, tenure)
			t.fetcher.remove(id)
		} else {
			t.cancelTakeover()
		}
	}
	return tenures
}

// revoke returns the tenures that are now draining.
func (t *topic) revoke(partitions []int32, deadline time.Time) (tenures []*tenure) {
	t.update(func(time.Time) {
		tenures = t.unassign(partitions)
		for _, tenure := range tenures {
			t.core.Revoke(tenure.Partition, deadline)
		}
	})
	return tenures
}

func (t *topic) lose() {
	t.update(func(time.Time) {
		for _, tenure := range t.unassign(t.partitions()) {
			tenure.fenced = true
			t.core.Lose(tenure.Partition)
		}
	})
}

// stop refuses new partitions, and returns the ones that there are.
func (t *topic) stop() []int32 {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stopped = true
	return t.partitions()
}

// partitions returns those that are assigned or still draining.
func (t *topic) partitions() []int32 {
	all := slices.AppendSeq(slices.Collect(maps.Keys(t.assignments)), maps.Keys(t.tenures))
	slices.Sort(all)
	return slices.Compact(all)
}

// retake ends the tenures that match, so that a takeover starts them afresh.
func (t *topic) retake(match func(*tenure) bool) {
	t.update(func(time.Time) {
		for _, tenure := range t.tenures {
			if match(tenure) {
				t.core.Lose(tenure.Partition)
			}
		}
	})
}

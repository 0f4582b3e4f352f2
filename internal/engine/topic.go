package engine

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/pawl/pawl/internal/commit"
	"github.com/pawl/pawl/internal/deadletter"
	"github.com/pawl/pawl/internal/exec"
	"github.com/pawl/pawl/internal/group"
	"github.com/pawl/pawl/internal/histogram"
	"github.com/pawl/pawl/internal/monitor"
	"github.com/pawl/pawl/internal/outbox"
	"github.com/pawl/pawl/internal/sched"
)

// TopicConfig is a topic's settings, with the defaults filled in.
type TopicConfig struct {
	Runner          *exec.Runner
	Sched           sched.Config
	Order           Order
	StartAtEnd      bool
	DeadLetterTopic string
	// InboxKeep is 0 for a topic without an inbox.
	InboxKeep time.Duration
}

// topic drives one scheduler. Whichever goroutine has an event takes the lock, tells
// the scheduler and starts what that asks for; nothing blocks under the lock.
type topic struct {
	TopicConfig
	engine    *Engine
	log       *slog.Logger
	source    *group.Topic
	monitor   *monitor.Topic
	committer commit.Committer
	// sender sends the dead letters of a topic without a store.
	sender *outbox.Sender
	hooks  *hooks

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu    sync.Mutex
	sched *sched.Topic
	held  map[int32]*held
	calls runningCalls
	// timer is nil until the topic has started.
	timer *time.Timer
	// wake is when the timer fires, and awake is the time of the latest event.
	wake, awake                    time.Time
	pausedByUser, pausedByOperator bool
	breakerOpen                    bool
}

// newTopics returns the topic and, without a store, its way to receive replays: a
// topic of the group's own, which is joined once it exists.
func (e *Engine) newTopics(config TopicConfig) []*topic {
	name := config.Runner.Topic.Name
	topics := []*topic{e.newTopic(config, name)}
	if e.config.Store == nil {
		config.StartAtEnd = false
		topics = append(topics, e.newTopic(config, deadletter.ReplayTopic(e.config.Group, name)))
	}
	return topics
}

func (e *Engine) newTopic(config TopicConfig, name string) *topic {
	config.Sched.Seed = rand.Uint64()
	t := &topic{
		TopicConfig: config, engine: e, log: e.config.Log.With("topic", name), sender: outbox.NewSender(e.config.Kafka),
		sched: sched.New(config.Sched), held: map[int32]*held{}, calls: runningCalls{all: map[*exec.Call]overdue{}},
	}
	t.hooks = &hooks{topic: t}
	isReplay := name != config.Runner.Topic.Name
	t.source = e.member.NewTopic(group.TopicConfig{
		Name: name, Consumer: t, StartAtEnd: config.StartAtEnd, Optional: isReplay, PollBytes: t.sched.PollBytes(),
	})
	// A replay topic shares its source's handler, whose runs count once.
	handlerTime := &config.Runner.HandlerTime
	if isReplay {
		handlerTime = &histogram.Histogram{}
	}
	t.monitor = monitor.NewTopic(monitor.TopicConfig{
		Name: name, DeadLetterTopic: config.DeadLetterTopic, TimeLimit: config.Runner.TimeLimit(), Optional: isReplay,
		Reading: t.source.Health, HandlerTime: handlerTime, Snapshot: t.snapshot,
	}, t.log)

	alarms, letters := t.monitor.Alarms, commit.DeadLetters{Group: e.config.Group, Topic: config.DeadLetterTopic}
	if e.config.Store != nil {
		t.committer = &commit.SQL{Runner: config.Runner, DeadLetters: letters, InboxKeep: config.InboxKeep, Delayed: alarms.Commit.Set}
	} else {
		t.committer = &commit.Kafka{DeadLetters: letters, Send: t.sender.Send, CommitOffsets: t.source.Commit, Refused: alarms.Refused.Set, Delayed: alarms.Commit.Set}
	}
	return t
}

// serves reports whether the topic runs the handler of the named one.
func (t *topic) serves(name string) bool { return t.Runner.Topic.Name == name }

func (t *topic) start(ctx context.Context, transactions sched.Transactions) {
	t.update(func(now time.Time) {
		t.ctx, t.cancel = context.WithCancel(ctx)
		t.sched.SetTransactions(transactions)
		t.awake = now
		t.timer = time.AfterFunc(time.Hour, func() { t.update(func(time.Time) { t.wake = time.Time{} }) })
	})
	t.running.Go(t.stayAwake)
	t.running.Go(func() { t.monitor.Watch(t.ctx, t.source.Measure) })
	if t.Runner.Store != nil {
		t.running.Go(func() { t.pollCommands(t.ctx) })
	}
}

// stop is for a topic whose partitions have all been dropped.
func (t *topic) stop() {
	t.mu.Lock()
	t.cancel()
	t.timer.Stop()
	t.mu.Unlock()
	t.running.Wait()
	t.sender.Close()
}

func (t *topic) snapshot() monitor.Snapshot {
	partitions := t.source.Partitions()
	t.mu.Lock()
	defer t.mu.Unlock()
	return monitor.Snapshot{Partitions: partitions, Work: t.sched.Snapshot(), Paused: t.pausedByUser || t.pausedByOperator}
}

// update applies an event and carries out what follows from it.
func (t *topic) update(event func(now time.Time)) { t.advance(event, nil) }

// advance is update for a goroutine that can make a call itself, which it gets in own.
func (t *topic) advance(event func(now time.Time), own *call) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	event(now)
	if t.timer == nil {
		return
	}
	t.noticePause(now)
	t.sched.SetPaused(t.pausedByUser || t.pausedByOperator || t.hooks.isBehind())
	actions := t.sched.Next(now)
	for _, drop := range actions.Dropped {
		t.held[drop.Partition.ID].tenure.End(drop.Fenced)
		delete(t.held, drop.Partition.ID)
	}
	for i, asked := range actions.Calls {
		if c := t.newCall(asked); i == 0 && own != nil {
			*own = c
		} else {
			go t.work(c)
		}
	}
	for _, plan := range actions.Plans {
		t.startCommit(plan)
	}
	for _, p := range actions.Fetching {
		if h := t.held[p.ID]; h != nil {
			h.tenure.SetFull(p.Full())
		}
	}
	t.source.WantFetch(actions.WantFetch)
	if !actions.Wake.IsZero() && (t.wake.IsZero() || actions.Wake.Before(t.wake)) && t.ctx.Err() == nil {
		t.wake = actions.Wake
		t.timer.Reset(actions.Wake.Sub(now))
	}
	t.reportBreaker()
}

func (t *topic) reportBreaker() {
	_, cause := t.sched.Breaker()
	if cause != nil {
		t.monitor.Alarms.Breaker.Raise(cause)
	} else if t.breakerOpen {
		t.monitor.Alarms.Breaker.Clear()
	}
	t.breakerOpen = cause != nil
}

// noticePause runs under the lock, before any work is started. After a pause
// that may have cost the process its membership, it must not start calls from
// buffers that another owner has already worked through.
func (t *topic) noticePause(now time.Time) {
	pause := now.Sub(t.awake)
	t.awake = now
	if pause < t.engine.member.ExpelledAfter() || len(t.held) == 0 {
		return
	}
	t.log.Warn("the process was paused for so long that the group may have expelled it; taking its partitions over again", "pause", pause)
	for _, h := range t.held {
		t.sched.Lose(h.partition)
	}
}

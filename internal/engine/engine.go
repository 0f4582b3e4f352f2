// Package engine wires a consumer together. For each topic it passes the group's
// records to the scheduler, and runs the calls and commits that the scheduler asks for.
package engine

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/internal/alarm"
	"github.com/pawl/pawl/internal/group"
	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/internal/monitor"
	"github.com/pawl/pawl/internal/outbox"
	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/status"
)

const retryWait = 500 * time.Millisecond

// Config is a consumer's settings, with the defaults filled in.
type Config struct {
	Kafka kafka.Options
	Group string
	// Store is nil if there is none.
	Store   *store.Store
	Migrate bool
	Relay   bool
	Grace   time.Duration
	Log     *slog.Logger
}

// Engine is a consumer. It is safe for concurrent use.
type Engine struct {
	config  Config
	member  *group.Member
	monitor *monitor.Consumer
	// relay is nil if this process runs none.
	relay *outbox.Relay
	// fail stops Run with an error that no retry would cure.
	fail context.CancelCauseFunc

	// topics is what the engine is to consume. The slice is replaced, never changed.
	topics   atomic.Pointer[[]*topic]
	changing sync.Mutex
	// changed tells Run that topics has.
	changed chan struct{}
}

// New returns an engine with no topics.
func New(config Config) *Engine {
	config.Log = config.Log.With("group", config.Group)
	e := &Engine{config: config, changed: make(chan struct{}, 1)}
	e.topics.Store(new([]*topic))
	e.member = group.NewMember(group.Config{
		Kafka: config.Kafka, Group: config.Group, Store: config.Store, Grace: config.Grace, Log: config.Log,
		Fail: func(err error) { e.fail(fatal{err}) },
	})
	if config.Store != nil && config.Relay {
		e.relay = outbox.NewRelay(config.Store, config.Kafka, config.Log)
	}
	e.monitor = monitor.NewConsumer(config.Group, &e.member.Health, e.relay, config.Log)
	return e
}

// Add adds a topic, before Run or during it.
func (e *Engine) Add(config TopicConfig) {
	e.change(func(topics []*topic) []*topic { return append(topics, e.newTopics(config)...) })
}

// Remove takes a topic away. A running engine lets its handlers finish as in a
// shutdown, and leaves its partitions to the other members.
func (e *Engine) Remove(name string) {
	e.change(func(topics []*topic) []*topic {
		return slices.DeleteFunc(topics, func(t *topic) bool { return t.serves(name) })
	})
}

func (e *Engine) change(apply func([]*topic) []*topic) {
	e.changing.Lock()
	defer e.changing.Unlock()
	e.topics.Store(new(apply(slices.Clone(*e.topics.Load()))))
	select {
	case e.changed <- struct{}{}:
	default:
	}
}

// SetPaused stops or resumes a topic's handlers, and reports whether the topic
// is known.
func (e *Engine) SetPaused(name string, paused bool) (known bool) {
	for _, t := range *e.topics.Load() {
		if t.serves(name) {
			t.update(func(time.Time) { t.pausedByUser = paused })
			known = true
		}
	}
	return known
}

// Counts returns a topic's counts, which are zero for an unknown topic.
func (e *Engine) Counts(name string) status.Counts {
	for _, t := range *e.topics.Load() {
		if t.source.Name == name {
			return t.monitor.LoadCounts()
		}
	}
	return status.Counts{}
}

// Status returns a snapshot from memory. refusal is why Run will never be called,
// if there is such a reason.
func (e *Engine) Status(refusal error) status.Consumer {
	var topics []*monitor.Topic
	for _, t := range *e.topics.Load() {
		topics = append(topics, t.monitor)
	}
	return e.monitor.Status(topics, refusal)
}

// fatal wraps the cause of a failure, to tell it from the end of Run's context.
type fatal struct{ error }

// Run consumes until ctx ends, and then drains. It returns an error only if
// trying again could not help.
func (e *Engine) Run(ctx context.Context) error {
	defer e.monitor.SetPhase(status.Stopped)
	running, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	e.fail = cancel

	if err := OpenStore(running, e.config.Store, e.config.Migrate, e.monitor.StoreAlarm, e.config.Log); err != nil || running.Err() != nil {
		return err
	}
	if err := e.consume(running); err != nil {
		return err
	}
	if failure, failed := context.Cause(running).(fatal); failed { //nolint:errorlint // fail sets exactly this type
		return failure.error
	}
	return nil
}

// OpenStore waits until the store, if there is one, is ready or ctx ends.
func OpenStore(ctx context.Context, s *store.Store, migrate bool, trouble *alarm.Alarm, log *slog.Logger) error {
	for s != nil && ctx.Err() == nil {
		advice, err := s.Open(ctx, migrate)
		if err != nil && s.IsFatal(err) {
			return fmt.Errorf("opening %s: %w", s.Name(), err)
		}
		if trouble.Set(ctx, err); err == nil {
			if advice != "" {
				log.Warn(advice)
			}
			break
		}
		store.Sleep(ctx, retryWait)
	}
	return nil
}

// Package engine joins the core to Kafka, the handlers and the store.
//
// Membership and fetching use separate clients. The member's client never
// fetches, so no backlog and no handler can delay a heartbeat, and a partition
// is taken over after the rebalance instead of inside it. Each topic has a
// client of its own that fetches the partitions from the offsets that pawl names.
package engine

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/internal/alarm"
	"github.com/pawl/pawl/internal/core"
	"github.com/pawl/pawl/internal/histogram"
	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/internal/outbox"
	"github.com/pawl/pawl/internal/runner"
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

// Order says which records of a partition wait for each other.
type Order uint8

// The orders.
const (
	ByKey Order = iota
	ByPartition
	Unordered
	// ByValue uses the key that decoding gives.
	ByValue
)

// TopicConfig is a topic's settings, with the defaults filled in.
type TopicConfig struct {
	Runner     *runner.Runner
	Core       core.Config
	Order      Order
	StartAtEnd bool
	HasInbox   bool
}

// Phase is where an engine stands in its life.
type Phase uint32

// The phases, in order.
const (
	Starting Phase = iota
	Running
	Draining
	Stopped
)

// Engine is a running consumer.
type Engine struct {
	config Config
	topics []*topic
	member *member
	// relay is nil if this process runs none.
	relay *outbox.Relay
	// outbox is its latest measurement.
	outbox atomic.Pointer[status.Outbox]
	phase  atomic.Uint32
	// pauses counts how late the process has woken from short sleeps.
	pauses histogram.Histogram
	// fail stops Run with an error that no retry would cure.
	fail context.CancelCauseFunc

	storeAlarm, sweepAlarm *alarm.Alarm
}

// New returns an engine with no topics.
func New(config Config) *Engine {
	config.Log = config.Log.With("group", config.Group)
	e := &Engine{
		config:     config,
		storeAlarm: alarm.New(config.Log, slog.LevelError, "the database cannot be opened"),
		sweepAlarm: alarm.New(config.Log, slog.LevelWarn, "expired inbox keys cannot be removed"),
	}
	e.member = newMember(e)
	if config.Store != nil && config.Relay {
		e.relay = outbox.NewRelay(config.Store, config.Kafka, config.Log)
	}
	return e
}

// Add adds a topic. It must not be called once Run has been.
func (e *Engine) Add(config TopicConfig) {
	t := newTopic(e, config, config.Runner.Topic.Name)
	if e.topics = append(e.topics, t); e.config.Store == nil {
		e.addReplayTopic(t)
	}
}

func (e *Engine) topic(name string) *topic {
	for _, t := range e.topics {
		if t.name == name {
			return t
		}
	}
	return nil
}

// SetPaused stops or resumes a topic's handlers, and reports whether the topic
// is known.
func (e *Engine) SetPaused(name string, paused bool) bool {
	for _, t := range e.topics {
		if t.Runner.Topic.Name == name {
			t.update(func(time.Time) { t.pausedByUser = paused })
		}
	}
	return e.topic(name) != nil
}

// fatal wraps the cause of a failure, to tell it from the end of Run's context.
type fatal struct{ error }

// Run consumes until ctx ends, and then drains. It returns an error only if
// trying again could not help.
func (e *Engine) Run(ctx context.Context) error {
	defer e.phase.Store(uint32(Stopped))
	running, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	e.fail = func(err error) { cancel(fatal{err}) }

	if err := OpenStore(running, e.config.Store, e.config.Migrate, e.storeAlarm, e.config.Log); err != nil || running.Err() != nil {
		return err
	}
	if err := e.member.awaitKafka(running); err != nil || running.Err() != nil {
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

func (e *Engine) consume(running context.Context) error {
	// Handlers and commits outlive the signal to stop, for the grace.
	working, stopWorking := context.WithCancel(context.WithoutCancel(running))
	defer stopWorking()
	if err := e.member.connect(working); err != nil {
		return err
	}
	var owned sync.WaitGroup
	for _, t := range e.topics {
		t.start(working, &owned)
	}
	owned.Go(func() { e.member.mirrorUntil(working) })
	owned.Go(func() { e.watchPauses(working) })
	owned.Go(func() { e.watchOutbox(working) })
	owned.Go(func() { e.sweepInbox(running) })
	if e.relay != nil {
		owned.Go(func() { e.relay.Run(working) })
	}
	e.member.join()
	e.phase.Store(uint32(Running))

	<-running.Done()
	e.phase.Store(uint32(Draining))
	deadline := time.Now().Add(e.config.Grace)
	// The client sends no heartbeats while it closes, so drain first.
	e.member.drain(deadline)
	for _, t := range e.topics {
		t.hooks.await(deadline)
	}
	e.member.leave()
	stopWorking()
	owned.Wait()
	e.member.close()
	return nil
}

// sharePool divides the pool, so that a topic whose batches are slow cannot keep
// the others waiting for a connection.
func (e *Engine) sharePool(config *core.Config) {
	limit := 1
	if e.config.Store != nil {
		limit = e.config.Store.Transactions()
	}
	share := limit / len(e.topics)
	if limit > 0 {
		config.Transactions = max(1, min(config.Transactions, share))
	}
	// Half stays for the program. A pool with no limit says nothing of how many
	// connections the server can spare, so it gives no more.
	config.NativeTransactions = min(config.NativeTransactions, (share+1)/2)
}

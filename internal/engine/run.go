package engine

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/pawl/pawl/internal/group"
	"github.com/pawl/pawl/internal/sched"
	"github.com/pawl/pawl/status"
)

func (e *Engine) consume(running context.Context) error {
	started := *e.topics.Load()
	if err := e.member.Survey(running, sources(started)...); err != nil || running.Err() != nil {
		return err
	}
	// Handlers and commits outlive the signal to stop, for the grace.
	working, stopWorking := context.WithCancel(context.WithoutCancel(running))
	defer stopWorking()
	if err := e.member.Connect(working); err != nil {
		return err
	}
	var owned sync.WaitGroup
	owned.Go(func() { e.watchPauses(working) })
	if e.config.Store != nil {
		owned.Go(func() { e.monitor.WatchOutbox(working, e.config.Store) })
		owned.Go(func() { e.sweepInbox(running) })
	}
	if e.relay != nil {
		owned.Go(func() { e.relay.Run(working) })
	}
	e.start(working, started, len(started))
	e.monitor.SetPhase(status.Running)

	for running.Err() == nil {
		select {
		case <-e.changed:
			started = e.follow(running, working, started)
		case <-running.Done():
		}
	}

	e.monitor.SetPhase(status.Draining)
	deadline := time.Now().Add(e.config.Grace)
	e.member.Drain(deadline)
	for _, t := range started {
		t.hooks.await(deadline)
	}
	for _, t := range started {
		t.stop()
	}
	e.member.Leave()
	stopWorking()
	owned.Wait()
	return nil
}

// follow stops the topics that have been removed and starts the new ones. It returns
// those that now run.
func (e *Engine) follow(running, working context.Context, started []*topic) []*topic {
	wanted := *e.topics.Load()
	removed, added := without(started, wanted), without(wanted, started)
	if len(removed) > 0 {
		deadline := time.Now().Add(e.config.Grace)
		e.member.Remove(deadline, sources(removed)...)
		for _, t := range removed {
			t.hooks.await(deadline)
			t.stop()
		}
	}
	kept := without(started, removed)
	if len(added) > 0 {
		if err := e.member.Survey(running, sources(added)...); err != nil {
			e.fail(fatal{err})
		}
		if running.Err() != nil {
			return kept
		}
		e.start(working, added, len(wanted))
	}
	for _, t := range kept {
		t.update(func(time.Time) { t.sched.SetTransactions(e.sharePool(t.Sched.Transactions, len(wanted))) })
	}
	return wanted
}

// start starts some of the engine's topics, of which there are all in all.
func (e *Engine) start(ctx context.Context, topics []*topic, all int) {
	for _, t := range topics {
		t.start(ctx, e.sharePool(t.Sched.Transactions, all))
	}
	e.member.Add(sources(topics)...)
}

func without(topics, others []*topic) []*topic {
	return slices.DeleteFunc(slices.Clone(topics), func(t *topic) bool { return slices.Contains(others, t) })
}

func sources(topics []*topic) (all []*group.Topic) {
	for _, t := range topics {
		all = append(all, t.source)
	}
	return all
}

// sharePool divides the pool, so that a topic whose batches are slow cannot keep
// the others waiting for a connection.
func (e *Engine) sharePool(wanted sched.Transactions, topics int) sched.Transactions {
	limit := 1
	if e.config.Store != nil {
		limit = e.config.Store.Transactions()
	}
	share := limit / topics
	if limit > 0 {
		wanted.Usual = max(1, min(wanted.Usual, share))
	}
	// Half stays for the program. A pool with no limit says nothing of how many
	// connections the server can spare, so it gives no more.
	wanted.Most = min(wanted.Most, (share+1)/2)
	return wanted
}

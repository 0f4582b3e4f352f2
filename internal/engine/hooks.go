package engine

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/pawl/pawl/internal/exec"
)

const (
	hookWorkers = 32
	hookTime    = time.Minute
	// Above this many waiting hooks the topic pauses, since none may be dropped.
	maxWaitingHooks = 10_000
)

var errHookExited = errors.New("the hook ended its goroutine")

// hooks runs a topic's after-commit hooks.
type hooks struct {
	topic *topic

	mu      sync.Mutex
	waiting []exec.Hook
	workers int
	behind  bool
	// idle is closed when the last worker ends.
	idle chan struct{}
}

func (h *hooks) isBehind() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.behind
}

func (h *hooks) add(due []exec.Hook) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.waiting = append(h.waiting, due...)
	if !h.behind && len(h.waiting) > maxWaitingHooks {
		h.behind = true
		h.topic.log.Warn("after-commit hooks are behind; the topic is paused until they catch up", "waiting", len(h.waiting))
	}
	for range min(len(due), hookWorkers-h.workers) {
		h.workers++
		if h.workers == 1 {
			h.idle = make(chan struct{})
		}
		go h.work()
	}
}

// next returns false when the worker is to end.
func (h *hooks) next() (hook exec.Hook, caughtUp, ok bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.waiting) == 0 {
		h.workers--
		if h.workers == 0 {
			close(h.idle)
		}
		return nil, false, false
	}
	hook, h.waiting[0], h.waiting = h.waiting[0], nil, h.waiting[1:]
	if caughtUp = h.behind && len(h.waiting) <= maxWaitingHooks/2; caughtUp {
		h.behind = false
	}
	return hook, caughtUp, true
}

func (h *hooks) work() {
	for hook, caughtUp, ok := h.next(); ok; hook, caughtUp, ok = h.next() {
		if caughtUp {
			h.topic.update(func(time.Time) {})
		}
		h.run(hook)
	}
}

func (h *hooks) run(hook exec.Hook) {
	t := h.topic
	ctx, cancel := context.WithTimeout(t.ctx, hookTime)
	defer cancel()
	err, returned := errHookExited, false
	defer func() {
		if err != nil {
			t.monitor.Counts.HookFailures.Add(1)
			t.monitor.Alarms.Hook.Raise(err)
		}
		if !returned {
			go h.work() // in place of this worker
		}
	}()
	err, returned = hook.Run(ctx), true
}

// await lets the hooks finish at shutdown, and drops those that do not start in
// time. The last commit's hooks get a moment even if the grace is spent.
func (h *hooks) await(deadline time.Time) {
	h.mu.Lock()
	idle := h.idle
	h.mu.Unlock()
	if idle == nil {
		return
	}
	timer := time.NewTimer(max(time.Until(deadline), time.Second))
	defer timer.Stop()
	select {
	case <-idle:
		return
	case <-timer.C:
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if dropped := len(h.waiting); dropped > 0 {
		h.waiting = nil
		h.topic.monitor.Counts.HooksDropped.Add(int64(dropped))
		h.topic.log.Error("after-commit hooks were dropped: they did not start within the grace of the shutdown", "hooks", dropped)
	}
}

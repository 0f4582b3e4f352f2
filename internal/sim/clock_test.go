package sim

import (
	"cmp"
	"container/heap"
	"slices"
	"sync"
	"testing/synctest"
	"time"
)

// mailbox is the only part of the world that other goroutines touch.
type mailbox struct {
	mu      sync.Mutex
	letters []letter
	// posted wakes the world from its sleep.
	posted chan struct{}
}

type letter struct {
	job int
	run func()
}

func (m *mailbox) post(l letter) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.letters = append(m.letters, l)
	select {
	case m.posted <- struct{}{}:
	default:
	}
}

// take sorts by job, so that it does not matter which goroutine ran first.
func (m *mailbox) take() []letter {
	m.mu.Lock()
	defer m.mu.Unlock()
	letters := m.letters
	m.letters = nil
	select {
	case <-m.posted:
	default:
	}
	slices.SortStableFunc(letters, func(a, b letter) int { return cmp.Compare(a.job, b.job) })
	return letters
}

// step runs the next event, or sleeps until one is due or a timer of pawl's has led
// to a letter. An event runs only while every other goroutine is blocked.
func (w *world) step() {
	synctest.Wait()
	w.now = time.Since(w.began)
	for _, l := range w.mailbox.take() {
		w.after(0, l.run)
	}
	due := giveUpAt + 1
	if len(w.agenda.events) > 0 {
		due = w.agenda.events[0].at
	}
	if due <= w.now {
		if len(w.agenda.events) > 0 {
			heap.Pop(&w.agenda).(event).run()
		}
		return
	}
	w.alarm.Reset(due - w.now)
	select {
	case <-w.alarm.C:
	case <-w.mailbox.posted:
	}
}

func (w *world) after(d time.Duration, run func()) {
	w.agenda.added++
	heap.Push(&w.agenda, event{w.now + d, w.agenda.added, run})
}

type event struct {
	at    time.Duration
	order int
	run   func()
}

// agenda is a heap of events, by time and then in the order of their adding.
type agenda struct {
	events []event
	added  int
}

func (a *agenda) Len() int      { return len(a.events) }
func (a *agenda) Swap(i, j int) { a.events[i], a.events[j] = a.events[j], a.events[i] }
func (a *agenda) Push(e any)    { a.events = append(a.events, e.(event)) }

func (a *agenda) Less(i, j int) bool {
	x, y := &a.events[i], &a.events[j]
	return x.at < y.at || x.at == y.at && x.order < y.order
}

func (a *agenda) Pop() any {
	e := a.events[len(a.events)-1]
	a.events = a.events[:len(a.events)-1]
	return e
}

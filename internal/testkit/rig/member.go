package rig

import (
	"fmt"
	"testing"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/status"
)

// Member is a consumer that runs until Stop, or until the test ends.
type Member struct {
	Consumer
	// Stop waits for Run to return.
	Stop func()

	t     testing.TB
	topic string
}

// Start runs a member that handles the world's topic.
func (w *World[V]) Start(kind Kind, handle Handler[V], options ...pawl.Options[V]) *Member {
	w.T.Helper()
	return w.StartWith(kind, w.Config(), handle, options...)
}

// StartWith is Start with other settings.
func (w *World[V]) StartWith(kind Kind, config pawl.Config, handle Handler[V], options ...pawl.Options[V]) *Member {
	w.T.Helper()
	return w.Run(w.Build(kind, config, On(w.Topic, handle, options...)))
}

// Run starts a consumer that is already built.
func (w *World[V]) Run(c Consumer) *Member {
	return &Member{Consumer: c, Stop: Start(w.T, c.Run), t: w.T, topic: w.Topic}
}

// Counts returns the counts of the world's topic.
func (m *Member) Counts() pawl.Counts { return m.CountsOf(m.topic) }

// CountsOf returns the counts of any topic.
func (m *Member) CountsOf(topic string) pawl.Counts { return m.Consumer.Counts(topic) }

// Await waits until that many records are done, and checks which way they went.
func (m *Member) Await(handled, deadLetters int) {
	m.t.Helper()
	var c pawl.Counts
	testenv.Eventually(m.t, fmt.Sprint(handled, " handled and ", deadLetters, " dead-lettered"), func() bool {
		c = m.Counts()
		return c.Handled+c.DeadLetters >= int64(handled+deadLetters)
	})
	if c.Handled != int64(handled) || c.DeadLetters != int64(deadLetters) {
		m.t.Fatalf("%d handled and %d dead-lettered, want %d and %d", c.Handled, c.DeadLetters, handled, deadLetters)
	}
}

// AwaitHandled waits until exactly n records of a topic are handled.
func (m *Member) AwaitHandled(topic string, n int64) {
	m.t.Helper()
	testenv.Eventually(m.t, fmt.Sprint(n, " handled in ", topic), func() bool { return m.CountsOf(topic).Handled == n })
}

// AwaitStatus returns the first status that meets the condition.
func (m *Member) AwaitStatus(what string, condition func(status.Consumer) bool) (s status.Consumer) {
	m.t.Helper()
	defer func() {
		if m.t.Failed() {
			m.t.Logf("the last status: %+v", s)
		}
	}()
	testenv.Eventually(m.t, what, func() bool {
		s = m.Status()
		return condition(s)
	})
	return s
}

// AwaitDone waits until the members are done with n records of a topic between
// them. It returns how many were handled, duplicates and dead letters.
func (w *World[V]) AwaitDone(topic string, n int64, members ...*Member) (sum pawl.Counts) {
	w.T.Helper()
	w.Until(fmt.Sprint(n, " records to be done"), func() bool {
		sum = pawl.Counts{}
		for _, m := range members {
			counts := m.CountsOf(topic)
			sum.Handled += counts.Handled
			sum.Duplicates += counts.Duplicates
			sum.DeadLetters += counts.DeadLetters
		}
		return sum.Handled+sum.Duplicates+sum.DeadLetters >= n
	})
	return sum
}

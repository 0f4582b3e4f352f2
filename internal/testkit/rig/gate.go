package rig

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/pawl/pawl/internal/testkit/testenv"
)

// Gate holds goroutines until it is opened, or the test ends.
type Gate struct {
	// Open may be called more than once.
	Open func()

	t       testing.TB
	opened  chan struct{}
	reached atomic.Bool
}

// NewGate returns a closed gate.
func NewGate(t testing.TB) *Gate {
	g := &Gate{t: t, opened: make(chan struct{})}
	g.Open = sync.OnceFunc(func() { close(g.opened) })
	// The test's context ends before the clean-ups stop its consumers.
	context.AfterFunc(t.Context(), g.Open)
	return g
}

// Wait returns nil once the gate is open, or ctx's error if that comes first.
func (g *Gate) Wait(ctx context.Context) error {
	g.reached.Store(true)
	select {
	case <-g.opened:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Pass is Wait for a handler that never looks at its context.
func (g *Gate) Pass() { _ = g.Wait(context.Background()) }

// IsOpen reports whether the gate has been opened.
func (g *Gate) IsOpen() bool {
	select {
	case <-g.opened:
		return true
	default:
		return false
	}
}

// AwaitReached waits until a goroutine has called Wait or Pass.
func (g *Gate) AwaitReached(who string) {
	g.t.Helper()
	testenv.Eventually(g.t, who+" to reach the gate", g.reached.Load)
}

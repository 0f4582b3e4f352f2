package main

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
)

// A stage stands in for a test, so that the command sets its servers up with
// the same code as the tests do. It has the methods that this code calls.
type stage struct {
	testing.TB
	ctx    context.Context
	failed atomic.Bool

	mu       sync.Mutex
	log      io.Writer
	cleanups []func()
}

// perform runs f and its clean-ups, and reports whether all went well.
func perform(ctx context.Context, log io.Writer, f func(testing.TB)) bool {
	ctx, cancel := context.WithCancel(ctx)
	s := &stage{ctx: ctx, log: log}
	select {
	case <-apart(func() { f(s) }):
	case <-ctx.Done():
		// f may be in a long wait, and the program is about to end.
		s.Errorf("interrupted")
	}
	cancel()
	s.mu.Lock()
	cleanups := s.cleanups
	s.mu.Unlock()
	for _, cleanup := range slices.Backward(cleanups) {
		<-apart(cleanup)
	}
	return !s.Failed()
}

// apart gives f a goroutine that Fatal can end.
func apart(f func()) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	return done
}

func (s *stage) Context() context.Context { return s.ctx }
func (s *stage) Failed() bool             { return s.failed.Load() }
func (s *stage) Helper()                  {}

func (s *stage) Cleanup(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, f)
}

func (s *stage) Logf(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fmt.Fprintln(s.log, fmt.Sprintf(format, args...))
}

func (s *stage) Errorf(format string, args ...any) {
	s.failed.Store(true)
	s.Logf(format, args...)
}

func (s *stage) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	runtime.Goexit()
}

func (s *stage) Error(args ...any) { s.Errorf("%s", fmt.Sprint(args...)) }
func (s *stage) Fatal(args ...any) { s.Fatalf("%s", fmt.Sprint(args...)) }

// Skipf fails: a drill without its servers has shown nothing.
func (s *stage) Skipf(format string, args ...any) { s.Fatalf(format, args...) }

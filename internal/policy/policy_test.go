package policy_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/store"
)

// classed is an error of a database's.
type classed store.Class

func (c classed) Error() string { return `the database says "secret"` }

type database struct{ store.Driver }

func (database) Redact(error) string { return "redacted" }

func (database) Classify(err error) store.Class {
	class, _ := errors.AsType[classed](err)
	return store.Class(class)
}

func TestAnErrorIsClassifiedByItselfAndItsSituation(t *testing.T) {
	plain, refused := errors.New("plain"), &net.OpError{Op: "dial", Err: errors.New("refused")}
	permanent := func(err error) error { return &policy.Marked{Kind: policy.Permanent, Err: err} }
	for name, c := range map[string]struct {
		err                              error
		handling, decoding, disconnected policy.Kind
	}{
		"plain":                   {plain, policy.Ordinary, policy.Malformed, policy.Interrupted},
		"marked, and wrapped":     {fmt.Errorf("a: %w", permanent(plain)), policy.Permanent, policy.Permanent, policy.Interrupted},
		"refused connection":      {refused, policy.Unreachable, policy.Unavailable, policy.Interrupted},
		"timeout":                 {context.DeadlineExceeded, policy.Ordinary, policy.Unavailable, policy.Interrupted},
		"time limit":              {policy.TimeLimit(time.Second), policy.Ordinary, policy.Unavailable, policy.Interrupted},
		"deadlock, though marked": {permanent(classed(store.Conflict)), policy.Contended, policy.Contended, policy.Contended},
		"full, though marked":     {permanent(classed(store.Outage)), policy.Unavailable, policy.Unavailable, policy.Interrupted},
		"rolled back halfway":     {store.ErrRolledBack, policy.Contended, policy.Contended, policy.Contended},
		"bad argument":            {classed(store.BadArgument), policy.Ordinary, policy.Malformed, policy.Ordinary},
	} {
		for situation, want := range map[policy.Situation]policy.Kind{policy.Handling: c.handling, policy.Decoding: c.decoding, policy.Disconnected: c.disconnected} {
			got := policy.Classify(c.err, situation, &store.Store{Driver: database{}})
			if got.Kind != want || got.Err.Error() != "redacted" || !errors.Is(got.Err, c.err) {
				t.Errorf("%s in situation %d: kind %d and %q, want kind %d", name, situation, got.Kind, got.Err, want)
			}
		}
	}
}

func TestWhatFollowsAFailure(t *testing.T) {
	retry := policy.Retry{Attempts: 3, Delay: time.Second, MaxDelay: time.Minute}
	for name, c := range map[string]struct {
		kind     policy.Kind
		failures int
		probing  bool
		want     policy.Decision
	}{
		"first failure":       {policy.Ordinary, 1, false, policy.Decision{Wait: time.Second}},
		"second failure":      {policy.Ordinary, 2, false, policy.Decision{Wait: 2 * time.Second}},
		"last attempt":        {policy.Ordinary, 3, false, policy.Decision{DeadLetter: true}},
		"probe":               {policy.Ordinary, 3, true, policy.Decision{Wait: 4 * time.Second}},
		"malformed":           {policy.Malformed, 1, false, policy.Decision{DeadLetter: true}},
		"permanent, in probe": {policy.Permanent, 1, true, policy.Decision{DeadLetter: true}},
		"long outage":         {policy.Unavailable, 100, false, policy.Decision{Wait: time.Minute, KeepCall: true}},
		"throttled":           {policy.Throttled, 100, false, policy.Decision{Wait: time.Hour}},
		"deadlock":            {policy.Contended, 100, false, policy.Decision{Wait: 100 * time.Millisecond, KeepCall: true}},
		"broken too often":    {policy.Interrupted, 6, false, policy.Decision{DeadLetter: true}},
	} {
		var breaker policy.Breaker
		var history policy.History
		for range c.failures {
			breaker.Failed(&history, &policy.Failure{Kind: c.kind, After: time.Hour}, breaker.Tick())
		}
		if got := retry.Decide(history, c.probing, 1); got != c.want {
			t.Errorf("%s: %+v, want %+v", name, got, c.want)
		}
	}
}

func TestOpeningTheBreakerGivesBackTheAttemptsOfTheRun(t *testing.T) {
	breaker, now := policy.Breaker{After: 3}, time.Unix(1e9, 0)
	histories := make([]policy.History, 4)
	for i := range histories {
		h := &histories[i]
		breaker.Failed(h, &policy.Failure{}, breaker.Tick())
		if i == 0 {
			// It leaves with its partition, and no longer counts.
			breaker.Forget(h)
		} else if got := breaker.ShouldOpen(now, h); got != (i == 3) {
			t.Fatalf("after failure %d, ShouldOpen is %t", i, got)
		}
	}
	breaker.Open(now, errors.New("down"))
	if histories[1].Attempts != 0 {
		t.Errorf("a record of the run has spent %d attempts", histories[1].Attempts)
	}
	if breaker.Succeeded(now, policy.Period{Began: breaker.Tick(), Ended: breaker.Tick()}); breaker.IsOpen() {
		t.Error("a success has left the breaker open")
	}
}

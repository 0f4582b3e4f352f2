package pawltest

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/embedded"
)

// A test may send a record and then watch its database without calling the kit
// again, so held records also go out by themselves.
const (
	// quietTime is counted from the latest record.
	quietTime = 100 * time.Millisecond
	// longestHold is counted from the first, for a test that never stops sending.
	longestHold = time.Second
)

// sender holds records back and produces them together. One at a time, each
// would get a transaction of its own, which would hide every mistake that only
// shows when records share one.
type sender struct {
	broker *embedded.Broker

	mu       sync.Mutex
	held     []*kgo.Record
	deadline time.Time
	timer    *time.Timer
	// err is the first failure. It is kept because only the test's goroutine may
	// end the test.
	err error
}

func (s *sender) hold(r *kgo.Record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.held) == 0 {
		s.deadline = time.Now().Add(longestHold)
	} else {
		s.timer.Stop()
	}
	s.held = append(s.held, r)
	s.timer = time.AfterFunc(min(quietTime, time.Until(s.deadline)), s.flush)
}

// flush produces the held records. Any goroutine may call it.
func (s *sender) flush() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.held) == 0 {
		return
	}
	s.timer.Stop()
	// The test's context has ended when the clean-up flushes.
	ctx, cancel := context.WithTimeout(context.Background(), defaultPatience)
	defer cancel()
	s.err = cmp.Or(s.err, s.broker.ProduceTogether(ctx, s.held))
	s.held = nil
}

// takeError returns the first failure since the last call.
func (s *sender) takeError() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.err
	s.err = nil
	return err
}

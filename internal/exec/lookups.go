package exec

import (
	"context"
	"sync"

	"github.com/pawl/pawl/internal/store"
)

// lookups lets the calls that start together share one query of the inbox, so
// that thousands of workers need only one connection.
type lookups struct {
	turn sync.Mutex
	mu   sync.Mutex
	next *lookup
}

type lookup struct {
	keys, seen store.Keys
	err        error
	done       chan struct{}
}

func (l *lookups) seen(ctx context.Context, s *store.Store, key string) (bool, error) {
	l.mu.Lock()
	shared, leads := l.next, l.next == nil
	if leads {
		shared = &lookup{keys: store.Keys{}, done: make(chan struct{})}
		l.next = shared
	}
	shared.keys[key] = true
	l.mu.Unlock()

	if leads {
		l.turn.Lock()
		l.mu.Lock()
		l.next = nil
		l.mu.Unlock()
		// The others' calls do not end with the leader's.
		shared.seen, shared.err = s.Seen(context.WithoutCancel(ctx), shared.keys)
		l.turn.Unlock()
		close(shared.done)
	}
	<-shared.done
	return shared.seen[key], shared.err
}

package trial

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"
)

// CallTime is how long the supplier takes to answer.
const CallTime = 50 * time.Millisecond

// A supplier is the slow service. It logs each call as it arrives.
type supplier struct {
	*httptest.Server
	input *input

	mu       sync.Mutex
	log      []int64
	answered int
	busy     map[int]bool // by order
	overlaps int
}

func startSupplier(in *input) *supplier {
	s := &supplier{input: in, busy: map[int]bool{}}
	s.Server = httptest.NewServer(s)
	return s
}

func (s *supplier) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	version := versionOf(body)
	if err != nil || version < 1 || version > int64(len(s.input.events)) {
		http.Error(w, "the body must be the value of an input record", http.StatusBadRequest)
		return
	}
	order := s.input.events[version-1].order

	s.mu.Lock()
	s.log = append(s.log, version)
	if s.busy[order] {
		s.overlaps++
	}
	s.busy[order] = true
	s.mu.Unlock()

	time.Sleep(CallTime)

	s.mu.Lock()
	delete(s.busy, order)
	s.answered++
	s.mu.Unlock()
	w.WriteHeader(http.StatusNoContent)
}

func (s *supplier) count(context.Context) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.answered, nil
}

func (s *supplier) await(ctx context.Context, events []event, mark func()) error {
	defer mark()
	return until(ctx, func() (bool, error) {
		answered, err := s.count(ctx)
		return answered >= len(events), err
	})
}

func (s *supplier) reconcile(_ context.Context, events []event) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.overlaps > 0 {
		return fmt.Errorf("%d calls began before their key's last one was answered", s.overlaps)
	}
	return reconcileDeliveries(s.log, events)
}

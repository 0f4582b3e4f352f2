package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"
)

// The demonstration's supplier refuses the orders whose ID starts with this.
const discontinued = "discontinued-"

// demoSupplier is slow, honours idempotency keys, and keeps books of its own.
type demoSupplier struct {
	delay time.Duration

	mu sync.Mutex
	// outage answers every request while it is set.
	outage   http.HandlerFunc
	replies  map[string]string
	versions map[string]int64
	books    supplierBooks
}

type supplierBooks struct{ accepted, outOfOrder, turnedAway int64 }

func newDemoSupplier(delay time.Duration) *demoSupplier {
	return &demoSupplier{delay: delay, replies: map[string]string{}, versions: map[string]int64{}}
}

func answer(status int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }
}

func (s *demoSupplier) setOutage(outage http.HandlerFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outage = outage
}

func (s *demoSupplier) read() supplierBooks {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.books
}

func (s *demoSupplier) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var event Event
	if json.NewDecoder(r.Body).Decode(&event) != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	time.Sleep(s.delay)
	s.take(r.Header.Get("Idempotency-Key"), event)(w, r)
}

func (s *demoSupplier) take(key string, event Event) http.HandlerFunc {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.outage != nil:
		s.books.turnedAway++
		return s.outage
	case strings.HasPrefix(event.OrderID, discontinued):
		return answer(http.StatusUnprocessableEntity)
	case s.replies[key] == "":
		if event.Version != s.versions[event.OrderID]+1 {
			s.books.outOfOrder++
		}
		s.versions[event.OrderID] = event.Version
		s.books.accepted++
		s.replies[key] = fmt.Sprintf(`{"reference":"S-%d"}`, s.books.accepted)
	}
	reply := s.replies[key]
	return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, reply) }
}

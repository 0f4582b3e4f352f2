package fakedb

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pawl/pawl/internal/store"
)

// Direct is a link without delay or loss, which notes the round trips that it carries.
type Direct struct {
	Server *Server

	mu    sync.Mutex
	trips []string
}

// Store returns a store whose connections all use the link.
func (d *Direct) Store() *store.Store {
	return &store.Store{Driver: &Driver{Manner: d.Server.manner, Dial: func(context.Context) Link { return d }}}
}

// Carry implements Link.
func (d *Direct) Carry(ctx context.Context, trip *Trip) error {
	var texts []string
	for _, r := range trip.Requests {
		texts = append(texts, r.String())
	}
	d.mu.Lock()
	d.trips = append(d.trips, strings.Join(texts, ", "))
	d.mu.Unlock()
	for state := Running; state != Finished; {
		if state = d.Server.Step(trip); state == Blocked && !store.Sleep(ctx, time.Millisecond) {
			return ctx.Err()
		}
	}
	return nil
}

// Close implements Link.
func (d *Direct) Close(session *Session) { d.Server.Close(session) }

// Trips returns the round trips so far, each as its statements with commas between.
func (d *Direct) Trips() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.trips)
}

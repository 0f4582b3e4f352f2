package sim

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/testkit/fakedb"
)

// freeInterruptions is how many broken connections pawl forgives a record.
const freeInterruptions = 3

// database is the server and the network that leads to it.
type database struct {
	server *fakedb.Server
	// isFull says that the store's outage refuses writes instead of connections.
	isFull  bool
	blocked []*flight
}

// flight is a round trip on its way.
type flight struct {
	*job
	trip       *fakedb.Trip
	answer     func(time.Duration, error)
	replyLost  bool
	waitsUntil time.Time
}

// link implements fakedb.Link.
type link struct{ *job }

func dial(ctx context.Context) fakedb.Link { return link{jobOf(ctx)} }

func (l link) Carry(ctx context.Context, trip *fakedb.Trip) error {
	return request(ctx, func(answer func(time.Duration, error)) {
		f := &flight{job: l.job, trip: trip, answer: answer}
		f.noteRequests()
		// It is on the wire now, so it arrives whatever becomes of the process.
		l.w.after(l.w.latency()/l.w.nearness, f.arrive)
	})
}

func (l link) Close(session *fakedb.Session) {
	l.post(func() { l.disconnected = true })
	l.tell(func() { l.w.hangUp(session) })
}

// hangUp may go unnoticed, so that the session keeps its locks until it is evicted.
func (w *world) hangUp(session *fakedb.Session) {
	if w.now < healAt && w.chance(w.lossy) {
		return
	}
	w.after(w.latency(), func() {
		w.server.Close(session)
		w.retryBlocked()
	})
}

func (w *world) dropConnections(c *consumer) {
	for _, session := range c.sessions {
		w.hangUp(session)
	}
}

func (f *flight) arrive() {
	w := f.w
	isCommit := f.trip.Requests[0].SQL == fakedb.Commit
	risk := w.lossy
	if !isCommit {
		risk /= 20
	}
	lost := w.now < healAt && w.chance(risk) && !f.isSpared()
	f.trip.Stale = w.now < healAt && w.chance(w.lossy/20)
	switch {
	case w.now < w.storeDownUntil && !w.isFull:
		w.server.Close(f.trip.Session)
		w.retryBlocked()
	case !lost || w.chance(0.5):
		f.replyLost = lost
		f.run()
		return
	}
	if isCommit {
		w.note("lost commit", "job %d", f.number)
	}
	f.answer(w.upTo(time.Second)/w.nearness, fakedb.ErrBroken)
}

// isSpared keeps the network from breaking under one record again and again, since
// that record is then rightly taken for the cause.
func (f *flight) isSpared() bool {
	return slices.ContainsFunc(f.entries, func(e *entry) bool { return e.interruptions >= freeInterruptions })
}

// run runs statements until the trip ends or must wait.
func (f *flight) run() {
	w := f.w
	w.server.SetFull(w.now < w.storeDownUntil && w.isFull)
	state := w.server.Step(f.trip)
	// Other transactions can come between the statements of a pipeline too.
	for state == fakedb.Running && w.manner.Pipelined && w.chance(0.9) {
		state = w.server.Step(f.trip)
	}
	switch state {
	case fakedb.Running:
		w.after(w.upTo(time.Millisecond), f.run)
	case fakedb.Blocked:
		f.block()
	case fakedb.Finished:
		f.reply()
		w.retryBlocked()
	}
}

func (f *flight) block() {
	w := f.w
	w.blocked = append(w.blocked, f)
	if until := f.trip.WaitsUntil; !until.Equal(f.waitsUntil) {
		w.note("lock wait", "job %d, %v", f.number, f.trip.Requests[len(f.trip.Results)])
		f.waitsUntil = until
		w.after(time.Until(until), w.retryBlocked)
	}
}

func (w *world) retryBlocked() {
	for _, f := range w.blocked {
		w.after(0, f.run)
	}
	w.blocked = nil
}

func (f *flight) reply() {
	w, trip := f.w, f.trip
	w.note("round trip", "job %d, %v: %d ran, %v", f.number, trip.Requests, len(trip.Results), trip.Err)
	f.noteResults()
	if trip.Committed != nil {
		f.committedToStore(trip.Committed)
	}
	if !f.replyLost {
		f.answer(w.latency()/w.nearness, nil)
		return
	}
	if trip.Committed != nil {
		w.note("lost reply", "job %d", f.number)
	}
	f.answer(w.upTo(time.Second), fakedb.ErrBroken)
}

// noteRequests counts the events that show in what is sent.
func (f *flight) noteRequests() {
	w := f.w
	if f.borrowing.Load() && len(f.trip.Requests) > 1 {
		w.note("native catch-up", "job %d", f.number)
	}
	// waiting is the latest record whose continuation needs a result.
	var waiting *entry
	for _, r := range f.trip.Requests {
		switch {
		case r.SQL == fakedb.Begin:
			f.sessions = append(f.sessions, f.trip.Session)
			if f.results != nil {
				w.note("lost transaction", "job %d", f.number)
			}
			f.results = map[label]int64{}
		case r.SQL == fakedb.RollbackTo:
			w.note("rollback to a savepoint", "job %d", f.number)
		case r.SQL == fakedb.Evict:
			w.note("evict", "job %d", f.number)
		case !r.IsHandlers() || w.inSlices:
		case waiting != nil && waiting != labelOf(r).entry:
			w.note("ran ahead", "job %d", f.number)
			return
		case r.Observed:
			waiting = labelOf(r).entry
		}
	}
}

// noteResults counts the events that show in what comes back.
func (f *flight) noteResults() {
	w := f.w
	for i, result := range f.trip.Results {
		if r := f.trip.Requests[i]; r.IsHandlers() && r.Observed && r.SQL != fakedb.Stamp {
			if before, ran := f.results[labelOf(r)]; ran && before != result.Value {
				w.note("wrong guess", "job %d, %v", f.number, r)
			}
			f.results[labelOf(r)] = result.Value
		}
	}
	switch err := f.trip.Err; {
	case errors.Is(err, fakedb.ErrBroken):
		f.disconnected = true
	case errors.Is(err, fakedb.ErrDeadlock):
		w.note("deadlock", "job %d", f.number)
	case errors.Is(err, fakedb.ErrSyntax):
		w.note("not prepared", "job %d", f.number)
	case errors.Is(err, fakedb.ErrStale):
		w.note("stale statement", "job %d", f.number)
	}
}

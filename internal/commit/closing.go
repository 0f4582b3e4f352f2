package commit

import (
	"github.com/pawl/pawl/internal/exec"
	"github.com/pawl/pawl/internal/outbox"
	"github.com/pawl/pawl/internal/record"
	"github.com/pawl/pawl/internal/sched"
	"github.com/pawl/pawl/internal/store"
)

// closing is what pawl's own last statements have written.
type closing struct {
	closed, published bool
	hooks             []exec.Hook
}

// addClosing adds pawl's own last statements, which take the outcomes as they stand.
// left is the footprint that the units have left.
func (t *transaction) addClosing(p *trip, left store.Footprint) {
	if !left.Has(store.Lasts) {
		left = store.Footprint{}
	}
	_, restore := t.tx.Sharing.Reclaim(left)
	p.addOwn(nil, restore...)
	p.addOwn(nil, t.tx.Unclaim(t.fresh)...)

	t.hooks = nil
	published := make([][]byte, 0, t.end)
	for i := range t.end {
		item, state := &t.items[i], store.ReplayDone
		if !t.outcomes[i].IsDone() {
			continue
		}
		if u := t.unitAt(i); u != nil {
			published, t.hooks = append(published, u.writes.Published...), append(t.hooks, u.writes.Hooks...)
		} else if item.Step == sched.DeadLetter {
			published, state = append(published, t.encoder.Encode(t.batch.DeadLetters.of(item))), store.ReplayFailed
		}
		if item.Record.ID.Source == record.Store {
			p.addOwn(nil, t.batch.store.Resolve(item.Record.Row, state))
		}
	}
	t.published = len(published) > 0
	for _, bundle := range outbox.Bundles(published...) {
		p.addOwn(nil, t.batch.store.Enqueue(bundle))
	}
	clear(t.outcomes[t.end:])
	p.advance = t.tx.Advance(t.batch.plan.TopicID, t.batch.plan.Progress(t.outcomes))
	p.addOwn(nil, p.advance)
}

// close is for a trip that has written the progress.
func (t *transaction) close(advance *store.Statement) {
	t.closed = true
	if err := t.tx.Advanced(advance); err != nil {
		t.loseOwn(err, t.succeeded())
	}
}

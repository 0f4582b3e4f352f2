package trial

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pawl/pawl/lab/bench/contestant"
)

// effects is where a workload shows. The events are those of the trial so far.
type effects interface {
	// count returns how many events show. It may be dear, so it is not polled.
	count(ctx context.Context) (int, error)
	// await returns once all events show, having called mark at that moment.
	// It may call mark early too; the last call counts.
	await(ctx context.Context, events []event, mark func()) error
	reconcile(ctx context.Context, events []event) error
}

// stored is the effects of lean, full and decide.
type stored struct {
	input               *input
	db                  *database
	publishes           bool
	output, deadLetters outlet
}

func (s stored) sort(events []event) (applied, published, dead []event) {
	for _, e := range events {
		if e.poison {
			dead = append(dead, e)
		} else {
			applied = append(applied, e)
		}
	}
	if s.publishes {
		published = applied
	}
	return applied, published, dead
}

func (s stored) count(ctx context.Context) (int, error) {
	var applied int
	err1 := s.db.db.QueryRowContext(ctx, "SELECT SUM(events) FROM orders").Scan(&applied)
	dead, err2 := s.deadLetters.count(ctx)
	return applied + dead, errors.Join(err1, err2)
}

// await watches the last event of each partition, which is cheap and nearly
// always the end. Only then does it read the table, and if any key has been
// overtaken it goes on to watch those.
func (s stored) await(ctx context.Context, events []event, mark func()) error {
	applied, published, dead := s.sort(events)
	lasts := make([]event, s.input.Partitions)
	for _, e := range applied {
		lasts[s.input.partition(e)] = e
	}
	watched := slices.DeleteFunc(lasts, func(e event) bool { return e.version == 0 })
	for len(watched) > 0 {
		if err := s.db.await(ctx, watched); err != nil {
			return err
		}
		if err := errors.Join(s.output.await(ctx, len(published)), s.deadLetters.await(ctx, len(dead))); err != nil {
			return err
		}
		mark()
		found, err := s.db.changed(ctx)
		if err != nil {
			return err
		}
		watched = found.behind(applied)
	}
	return nil
}

func (s stored) reconcile(ctx context.Context, events []event) error {
	applied, published, dead := s.sort(events)
	found, err := s.db.changed(ctx)
	if err != nil {
		return err
	}
	return errors.Join(found.reconcile(applied), s.output.reconcile(ctx, published), s.deadLetters.reconcile(ctx, dead))
}

// tally is the effects of empty: the contestant's sum of the offsets it saw.
type tally struct {
	input   *input
	process *process
	sum     int64
}

func (t *tally) count(context.Context) (int, error) {
	return 0, errors.New("the empty workload shows nothing before its end, so it can have no ramp")
}

func (t *tally) await(ctx context.Context, _ []event, mark func()) error {
	r, err := t.process.await(ctx, contestant.Tallied)
	mark()
	t.sum = r.OffsetSum
	return err
}

func (t *tally) reconcile(_ context.Context, events []event) error {
	var want int64
	offsets := t.input.offsetsAfter(len(t.input.events) - len(events))
	for _, e := range events {
		want += offsets[t.input.partition(e)]
		offsets[t.input.partition(e)]++
	}
	if t.sum != want {
		return fmt.Errorf("the offsets seen add up to %d, and the input's to %d", t.sum, want)
	}
	return nil
}

package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/group"
	"github.com/pawl/pawl/internal/outbox"
	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/record"
	"github.com/pawl/pawl/internal/sched"
	"github.com/pawl/pawl/internal/store"
)

const (
	commandsEvery = time.Second
	replaysEvery  = 100 * time.Millisecond
	replayBytes   = 4 << 20
)

var errSkipped = errors.New("an operator skipped the record")

// pollCommands carries out what operators ask for through the store.
func (t *topic) pollCommands(ctx context.Context) {
	for wait := commandsEvery; store.Sleep(ctx, wait); {
		commands, err := t.Runner.Store.Commands(ctx, t.Runner.Topic)
		injected := false
		if err == nil {
			injected, err = t.carryOut(ctx, commands)
		}
		t.monitor.Alarms.Commands.Set(ctx, err)
		// Replays that stand still, as in a pause, must not be read at full pace.
		wait = min(2*wait, commandsEvery)
		if injected {
			wait = replaysEvery
		}
	}
}

func (t *topic) carryOut(ctx context.Context, commands store.Commands) (injected bool, err error) {
	var done []store.Place
	var partitions map[int32]*held
	t.update(func(time.Time) {
		done, partitions = t.applyCommands(commands), maps.Clone(t.held)
		// A ticket is forgotten only if it was done before the replays are read.
		for _, h := range partitions {
			maps.DeleteFunc(h.replays, func(_ int64, done bool) bool { return done })
		}
	})
	for _, place := range done {
		if err := t.Runner.Store.ForgetSkip(ctx, t.Runner.Topic, place); err != nil {
			return false, err
		}
	}
	if !commands.HasReplays || len(partitions) == 0 {
		return false, nil
	}
	return t.injectReplays(ctx, partitions)
}

// applyCommands runs under the lock, and returns the skips that are over.
func (t *topic) applyCommands(commands store.Commands) (done []store.Place) {
	if commands.Paused != t.pausedByOperator {
		t.pausedByOperator = commands.Paused
		t.log.Info("an operator has paused or resumed the topic", "paused", commands.Paused)
	}
	for _, place := range commands.Skips {
		h := t.held[place.Partition]
		if h == nil {
			continue
		}
		stored, isStored := h.partition.Progress()
		id, over := record.At(place.Offset), isStored && stored.Has(place.Offset)
		if ticket, isReplay := place.Ticket(); isReplay {
			// No ticket is used twice, so this skip can do no harm by staying longer.
			id, over = record.ID{Source: record.Store, Number: ticket}, !commands.HasReplays
		}
		if over {
			done = append(done, place)
		} else {
			t.sched.Skip(h.partition, id, errSkipped)
		}
	}
	return done
}

// injectReplays reads only for tenures that began before the read, when every
// former owner was fenced, so a row that it sees as queued is queued or ours.
func (t *topic) injectReplays(ctx context.Context, partitions map[int32]*held) (injected bool, err error) {
	replays, err := t.Runner.Store.Replays(ctx, t.Runner.Topic, slices.Collect(maps.Keys(partitions)), replayBytes)
	if err != nil {
		return false, err
	}
	for _, replay := range replays {
		h := partitions[replay.Partition]
		t.mu.Lock()
		_, known := h.replays[replay.Ticket]
		t.mu.Unlock()
		if known {
			continue
		}
		r, err := t.replayed(replay)
		if err != nil {
			return injected, err
		}
		t.mu.Lock()
		h.replays[replay.Ticket] = false
		t.mu.Unlock()
		t.Receive([]group.Arrival{{Tenure: h.tenure, Record: r}})
		injected = true
	}
	return injected, nil
}

func (t *topic) replayed(replay store.Replay) (*record.Record, error) {
	letter, err := outbox.UnpackOne(replay.Body)
	if err != nil {
		return nil, fmt.Errorf("the replay of partition %d offset %d: %w", replay.Partition, replay.Offset, err)
	}
	r := &record.Record{
		ID: record.ID{Source: record.Store, Number: replay.Ticket}, Row: replay.Origin, Epoch: progress.NoEpoch, Size: letter.Size() + record.Overhead,
		Data: record.Data{
			Topic: t.source.Name, Partition: replay.Partition, Offset: replay.Offset, Timestamp: time.UnixMilli(replay.Timestamp),
			Key: letter.Key, Raw: letter.Value, Headers: letter.Headers,
		},
	}
	copy(r.TopicID[:], replay.TopicID)
	return r, nil
}

// noteReplays runs under the lock, for a plan that has committed.
func (h *held) noteReplays(plan *sched.Plan, outcomes []sched.Outcome) {
	for i := 0; len(h.replays) > 0 && i < len(outcomes); i++ {
		if r := plan.Items[i].Record; r.ID.Source == record.Store && r.Partition == h.tenure.ID && outcomes[i].IsDone() {
			h.replays[r.ID.Number] = true
		}
	}
}

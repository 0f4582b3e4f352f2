package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pawl/pawl/internal/core"
	"github.com/pawl/pawl/internal/deadletter"
	"github.com/pawl/pawl/internal/outbox"
	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/record"
	"github.com/pawl/pawl/internal/runner"
	"github.com/pawl/pawl/internal/store"
)

const (
	commandsEvery = time.Second
	replaysEvery  = 100 * time.Millisecond
	replayBytes   = 4 << 20
)

var errSkipped = errors.New("an operator skipped the record")

// obeyUntil carries out what operators ask for through the store.
func (t *topic) obeyUntil(ctx context.Context) {
	for wait := commandsEvery; t.Runner.Store != nil && store.Sleep(ctx, wait); {
		commands, err := t.Runner.Store.Commands(ctx, t.Runner.Topic)
		injected := false
		if err == nil {
			injected, err = t.obey(ctx, commands)
		}
		t.alarms.commands.Set(ctx, err)
		// Replays that stand still, as in a pause, must not be read at full pace.
		if wait = min(2*wait, commandsEvery); injected {
			wait = replaysEvery
		}
	}
}

func (t *topic) obey(ctx context.Context, commands store.Commands) (injected bool, err error) {
	var done []store.Place
	var tenures []*tenure
	t.update(func(time.Time) {
		done, tenures = t.applyCommands(commands), t.currentTenures()
	})
	for _, place := range done {
		if err := t.Runner.Store.ForgetSkip(ctx, t.Runner.Topic, place); err != nil {
			return false, err
		}
	}
	if !commands.HasReplays || len(tenures) == 0 {
		return false, nil
	}
	return t.injectReplays(ctx, tenures)
}

// applyCommands runs under the lock, and returns the skips that are over.
func (t *topic) applyCommands(commands store.Commands) (done []store.Place) {
	if commands.Paused != t.pausedByOperator {
		t.pausedByOperator = commands.Paused
		t.log.Info("an operator has paused or resumed the topic", "paused", commands.Paused)
	}
	for _, place := range commands.Skips {
		tenure := t.tenures[place.Partition]
		if tenure == nil {
			continue
		}
		held, stored := tenure.Progress()
		over := stored && held.Has(place.Offset)
		if isReplay := place.Offset < 0; isReplay {
			// No ticket is used twice, so this skip can do no harm by staying longer.
			over = !commands.HasReplays
		}
		if over {
			done = append(done, place)
		} else {
			t.core.Skip(tenure.Partition, place.Offset, errSkipped)
		}
	}
	return done
}

// injectReplays reads only for tenures that began before the read, when every
// former owner was fenced, so a row that it sees as queued is queued or ours.
func (t *topic) injectReplays(ctx context.Context, tenures []*tenure) (injected bool, err error) {
	byPartition := map[int32]*tenure{}
	var partitions []int32
	for _, tenure := range tenures {
		byPartition[tenure.ID], partitions = tenure, append(partitions, tenure.ID)
	}
	// A ticket is forgotten only if it was done before the read began.
	t.update(func(time.Time) {
		for _, tenure := range tenures {
			tenure.forgetDoneReplays()
		}
	})
	replays, err := t.Runner.Store.Replays(ctx, t.Runner.Topic, partitions, replayBytes)
	if err != nil {
		return false, err
	}
	for _, replay := range replays {
		tenure := byPartition[replay.Partition]
		if tenure.replays[replay.Ticket] != nil {
			continue
		}
		letter, err := outbox.UnpackOne(replay.Body)
		if err != nil {
			return injected, fmt.Errorf("the replay of partition %d offset %d: %w", replay.Partition, replay.Offset, err)
		}
		r := &runner.Record{Offset: -replay.Ticket, Epoch: progress.NoEpoch, Size: letter.Size() + recordOverhead, Payload: runner.Job{
			Replay: replay.Origin,
			Record: record.Record{
				Topic: t.name, Partition: replay.Partition, Offset: replay.Offset, Timestamp: time.UnixMilli(replay.Timestamp),
				Key: letter.Key, Raw: letter.Value, Headers: letter.Headers,
			},
		}}
		copy(r.Payload.TopicID[:], replay.TopicID)
		if t.setKey(tenure, r); tenure.ctx.Err() == nil {
			tenure.replays[replay.Ticket], injected = r, true
			t.update(func(time.Time) { t.core.Inject(tenure.Partition, r) })
		}
	}
	return injected, nil
}

func (t *tenure) forgetDoneReplays() {
	for ticket, r := range t.replays {
		if r.State() == core.Done {
			delete(t.replays, ticket)
		}
	}
}

// addReplayTopic gives a topic without a store its way to receive replays: a
// topic of the group's own, which is joined once it exists.
func (e *Engine) addReplayTopic(source *topic) {
	name := deadletter.ReplayTopic(e.config.Group, source.name)
	replays := newTopic(e, source.TopicConfig, name)
	replays.replaysFor, replays.StartAtEnd = source, false
	e.topics = append(e.topics, replays)
}

// restoreOrigin makes a record of a replay topic the record that it replays,
// and reports whether it is one: a discard only leaves a note there.
func restoreOrigin(job *runner.Job) bool {
	origin, ok := deadletter.Parse(job.Headers)
	if _, discarded := record.Header(job.Headers, deadletter.DiscardedHeader); !ok || discarded {
		return false
	}
	job.Topic, job.Partition, job.Offset, job.Timestamp = origin.Topic, origin.Partition, origin.Offset, origin.Timestamp
	job.TopicID, _ = progress.ParseTopicID(origin.TopicID)
	job.Headers = deadletter.Strip(job.Headers)
	return true
}

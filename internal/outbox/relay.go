package outbox

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/internal/alarm"
	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/internal/store"
)

const (
	pollEvery = 50 * time.Millisecond
	// errorWait is long enough for another relay to ask for the lease.
	errorWait = time.Second
	readBytes = 2 << 20
	// lastPass is how long a relay that is told to stop goes on sending.
	lastPass = 2 * time.Second
)

// Relay moves records from the outbox to Kafka.
type Relay struct {
	// Failing is raised while the relay cannot work, and Refusing while it
	// holds records that Kafka has refused.
	Failing, Refusing *alarm.Alarm
	// Sent and Refused count records.
	Sent, Refused atomic.Int64

	store   *store.Store
	options kafka.Options
	nudged  chan struct{}
	leading atomic.Bool
	// retrying is raised while an outage keeps held records from being tried.
	retrying *alarm.Alarm
}

// NewRelay returns a relay that does nothing until Run.
func NewRelay(s *store.Store, options kafka.Options, log *slog.Logger) *Relay {
	return &Relay{
		Failing:  alarm.New(log, slog.LevelError, "the relay cannot send; records wait in the outbox"),
		Refusing: alarm.New(log, slog.LevelError, "Kafka refuses a record; it is kept in the outbox and holds up its key (see `pawl outbox`)"),
		retrying: alarm.New(log, slog.LevelWarn, "the relay cannot look for held records or try them again"),
		store:    s, options: options, nudged: make(chan struct{}, 1),
	}
}

// Nudge says that this process has just committed records.
func (r *Relay) Nudge() {
	select {
	case r.nudged <- struct{}{}:
	default:
	}
}

// Run relays until ctx ends, and a moment longer to leave the outbox empty.
func (r *Relay) Run(ctx context.Context) {
	working, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(lastPass, stop) })()

	// Refused records have a sender of their own, so that waiting for a topic
	// that does not answer holds no other record up.
	var retrying sync.WaitGroup
	defer retrying.Wait()
	retrying.Go(func() { r.retryHeld(ctx) })

	sender := NewSender(r.options)
	defer sender.Close()
	lease := r.store.Lease("relay")
	defer lease.Release(ctx)
	poll := time.NewTicker(pollEvery)
	defer poll.Stop()
	for {
		stopping := ctx.Err() != nil
		leading, err := lease.Hold(working)
		r.leading.Store(leading)
		busy := false
		if leading {
			busy, err = r.relayBundles(working, sender)
		}
		r.Failing.Set(ctx, err)
		switch {
		case busy && err == nil:
		case stopping:
			return
		case err != nil:
			// The trouble may be this instance's alone.
			lease.Release(ctx)
			r.leading.Store(false)
			store.Sleep(ctx, errorWait)
		default:
			select {
			case <-r.nudged:
			case <-poll.C:
			case <-ctx.Done():
			}
		}
	}
}

func (r *Relay) relayBundles(ctx context.Context, sender *Sender) (busy bool, err error) {
	bundles, err := r.store.Bundles(ctx, readBytes)
	if err != nil || len(bundles) == 0 {
		return false, err
	}
	var records []Record
	for _, bundle := range bundles {
		if records, err = Unpack(slices.Grow(records, min(bundle.Records, bundleBytes)), bundle.Body); err != nil {
			return false, fmt.Errorf("pawl_outbox row %d: %w", bundle.ID, err)
		}
	}
	// This read comes second. A record that another relay has taken out of the
	// bundles by now is then either sent or seen here, so none overtakes it.
	free, held, err := r.setAsideHeldLanes(ctx, records)
	if err != nil {
		return false, err
	}
	results, err := sender.Send(ctx, free)
	if err != nil {
		return false, err
	}
	for i, result := range results {
		if result != nil {
			held = append(held, hold(free[i], r.report(free[i].Topic, free[i].ID.String(), result)))
		}
	}
	if err := r.store.Hold(ctx, held); err != nil {
		return false, err
	}
	r.Sent.Add(int64(len(records) - len(held)))
	return true, r.store.DeleteBundles(ctx, bundles)
}

func hold(record Record, refusal string) store.Held {
	lane := record.Lane()
	return store.Held{RecordID: record.ID.String(), Lane: lane[:], Topic: record.Topic, Refusal: refusal, Body: Pack(record)}
}

// report returns the refusal to store, which is empty for a record that only waits.
func (r *Relay) report(topic, id string, result error) string {
	if errors.Is(result, ErrBehind) {
		return ""
	}
	r.Refused.Add(1)
	r.Refusing.Raise(result, "topic", topic, "id", id)
	return strings.ToValidUTF8(result.Error(), "?")
}

func (r *Relay) setAsideHeldLanes(ctx context.Context, records []Record) (free []Record, held []store.Held, err error) {
	if anyHeld, err := r.store.AnyHeld(ctx); err != nil || !anyHeld {
		return records, nil, err
	}
	lanes := map[[16]byte][]byte{}
	for i := range records {
		lane := records[i].Lane()
		lanes[lane] = lane[:]
	}
	heldLanes, err := r.store.HeldLanes(ctx, slices.Collect(maps.Values(lanes)))
	if err != nil {
		return nil, nil, err
	}
	for _, lane := range heldLanes {
		delete(lanes, [16]byte(lane))
	}
	for _, record := range records {
		if lanes[record.Lane()] == nil {
			held = append(held, hold(record, ""))
		} else {
			free = append(free, record)
		}
	}
	return free, held, nil
}

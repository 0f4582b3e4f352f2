package outbox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/store"
)

const (
	heldEvery = 250 * time.Millisecond
	// drainTurn is how long lanes that are cured may keep the others waiting.
	drainTurn = time.Second
)

// retryHeld goes round the lanes a page at a time, so that neither a long lane
// nor many lanes can starve another.
func (r *Relay) retryHeld(ctx context.Context) {
	sender := NewSender(r.options)
	defer sender.Close()
	var cursor []byte
	for wait := heldEvery; store.Sleep(ctx, wait); {
		if wait = heldEvery; !r.leading.Load() {
			r.Refusing.Clear()
			continue
		}
		start, sent := time.Now(), false
		page, err := r.store.HeldPage(ctx, cursor, readBytes)
		if err == nil {
			if cursor == nil && page.Lanes == 0 {
				r.Refusing.Clear()
			}
			cursor = page.Next
			sent, err = r.drain(ctx, sender, page.Due)
		}
		switch r.retrying.Set(ctx, err); {
		case err != nil:
		case sent:
			wait = 0
		case cursor != nil:
			wait = time.Since(start)
		default:
			wait += time.Since(start)
		}
	}
}

// drain tries the first records of lanes, and goes on in those that Kafka takes.
func (r *Relay) drain(ctx context.Context, sender *Sender, held []store.Held) (sent bool, err error) {
	for start := time.Now(); len(held) > 0; {
		open, err := r.sendHeld(ctx, sender, held)
		sent = sent || len(open) > 0
		if err != nil || len(open) == 0 || time.Since(start) > drainTurn {
			return sent, err
		}
		if held, err = r.store.HeldIn(ctx, open, readBytes); err != nil {
			return sent, err
		}
	}
	return sent, nil
}

// sendHeld returns the lanes in which every record was sent.
func (r *Relay) sendHeld(ctx context.Context, sender *Sender, held []store.Held) ([][]byte, error) {
	open := map[string][]byte{}
	for _, row := range held {
		open[string(row.Lane)] = row.Lane
	}
	var records []Record
	var tried, sent, refused []store.Held
	refuse := func(row store.Held, cause error) {
		delete(open, string(row.Lane))
		if row.Refusal = r.report(row.Topic, row.RecordID, cause); row.Refusal != "" {
			refused = append(refused, row)
		}
	}
	for _, row := range held {
		if record, err := UnpackOne(row.Body); err != nil {
			refuse(row, fmt.Errorf("pawl_outbox_held row %d: %w", row.ID, err))
		} else if open[string(row.Lane)] != nil {
			records, tried = append(records, record), append(tried, row)
		}
	}
	results, err := sender.Send(ctx, records)
	if err != nil {
		return nil, err
	}
	for i, result := range results {
		if result == nil {
			sent = append(sent, tried[i])
		} else {
			refuse(tried[i], result)
		}
	}
	r.Sent.Add(int64(len(sent)))
	return slices.Collect(maps.Values(open)), errors.Join(r.store.DeleteHeld(ctx, sent), r.store.Refused(ctx, refused))
}

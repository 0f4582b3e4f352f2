package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/pawl/pawl"
)

const (
	eventTopic = "order-event"
	workers    = 64
)

// Event is the value of a record in order-event.
type Event struct {
	OrderID string `json:"order_id"`
	Version int64  `json:"version"`
	EventID string `json:"event_id,omitempty"`
}

// submitter sends events to the supplier.
type submitter struct {
	client *http.Client
	url    string
	// save is the statement for the store's database, from schema.go.
	save string
}

// newClient limits connecting to 3 seconds. The handler's context limits the
// whole call to 60.
func newClient() *http.Client {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.DialContext = (&net.Dialer{Timeout: 3 * time.Second}).DialContext
	transport.TLSHandshakeTimeout = 3 * time.Second
	transport.MaxIdleConnsPerHost = workers
	return &http.Client{
		Transport: transport,
		// Following a redirect to a maintenance page would look like a success.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// newConsumer submits each order's events in order, and many orders at once.
func newConsumer[T any](store *pawl.Store[T], config pawl.Config, s submitter) (*pawl.Consumer[T], error) {
	consumer, err := pawl.New(store, config)
	if err != nil {
		return nil, err
	}
	pawl.Call(consumer, eventTopic, s.submit, pawl.Options[Event]{
		Workers:  workers,
		InboxKey: func(m pawl.Message[Event]) string { return m.Value.EventID },
	})
	return consumer, nil
}

func (s submitter) submit(ctx context.Context, w *pawl.Writes, m pawl.Message[Event]) error {
	if m.Tombstone() {
		return nil
	}
	if m.Value.OrderID == "" {
		return pawl.Permanent(errors.New("the event has no order_id"))
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url, bytes.NewReader(m.Raw))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Idempotency-Key", m.IdempotencyKey())

	// Without an answer, nothing speaks against the event. The supplier may even
	// have taken it; the idempotency key makes the repeat harmless.
	response, err := s.client.Do(request)
	if err != nil {
		return pawl.Unavailable(err)
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(response.Body, 4096))
	if err != nil {
		return pawl.Unavailable(fmt.Errorf("reading the supplier's reply: %w", err))
	}
	if err := judge(response); err != nil {
		return err
	}
	// A text column takes neither NUL nor broken UTF-8.
	text := strings.ToValidUTF8(strings.ReplaceAll(string(reply), "\x00", ""), "?")
	w.Queue(s.save, m.IdempotencyKey(), m.Value.OrderID, m.Value.Version, response.StatusCode, text)
	return nil
}

// judge says whose fault an answer is.
func judge(response *http.Response) error {
	status := response.StatusCode
	err := fmt.Errorf("the supplier answered %d %s", status, http.StatusText(status))
	seconds, _ := strconv.Atoi(response.Header.Get("Retry-After"))
	switch {
	case status/100 == 2:
		return nil
	case status == http.StatusBadRequest, status == http.StatusRequestEntityTooLarge, status == http.StatusUnprocessableEntity:
		return pawl.Permanent(err)
	case status == http.StatusInternalServerError:
		// It may be this event that trips the supplier up. If all fail, the
		// breaker opens.
		return err
	case status == http.StatusTooManyRequests && seconds > 0:
		return pawl.RetryAfter(time.Duration(min(seconds, 600))*time.Second, err)
	default:
		// A gateway's 502, expired credentials and a wrong path would each meet
		// every event alike.
		return pawl.Unavailable(err)
	}
}

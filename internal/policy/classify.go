// Package policy decides what a failure costs its record: it classifies the
// error, keeps the record's history, and runs the breaker. It has no I/O,
// goroutine or clock.
package policy

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"time"

	"github.com/pawl/pawl/internal/store"
)

// Kind says what a failure costs its record.
type Kind uint8

// The kinds of failure.
const (
	// Ordinary failures spend an attempt.
	Ordinary Kind = iota
	// Permanent failures are dead-lettered at once and ignored by the breaker.
	Permanent
	// Malformed values are dead-lettered at once, but a run of them opens the
	// breaker, since a producer may have changed its format.
	Malformed
	// Unavailable failures are the dependency's, and spend nothing.
	Unavailable
	// Unreachable is a failure to connect. It is Unavailable unless other
	// records have succeeded since this one last failed.
	Unreachable
	// Throttled records were told when to come back, and spend nothing.
	Throttled
	// Contended records lost a deadlock or a wait for a lock, and spend nothing.
	Contended
	// Interrupted records ran as their connection broke. That spends nothing
	// until it has happened so often that the record must be the cause.
	Interrupted
)

// Failure is why an attempt did not succeed. It does not change once it is made.
type Failure struct {
	Kind Kind
	// Err has none of the values that the database quoted in its text.
	Err error
	// After is how long a Throttled record waits.
	After time.Duration
}

// ErrTimeLimit is in the error of whatever ran out of time.
var ErrTimeLimit = errors.New("the handler ran past its time limit")

// TimeLimit returns ErrTimeLimit with the limit.
func TimeLimit(limit time.Duration) error { return fmt.Errorf("%w of %s", ErrTimeLimit, limit) }

// Marked is an error that says what should happen next.
type Marked struct {
	Kind  Kind
	After time.Duration
	Err   error
}

func (m *Marked) Error() string { return m.Err.Error() }
func (m *Marked) Unwrap() error { return m.Err }

// Situation is what pawl knows of an error, apart from the error itself.
type Situation uint8

// The situations.
const (
	// Handling is a handler, a continuation or one of their statements.
	Handling Situation = iota
	// Decoding is a decoder or a key function.
	Decoding
	// Disconnected is Handling, after which the database's connection was dead.
	Disconnected
)

// Classify makes the one judgement of an error. db is nil if there is no store.
func Classify(err error, situation Situation, db *store.Store) *Failure {
	failure, class := &Failure{Err: err}, store.Other
	if db != nil {
		class, failure.Err = db.Classify(err), &redacted{db.Redact(err), err}
	}
	marked, isMarked := errors.AsType[*Marked](err)
	switch {
	// The database's word comes first: a handler that marks every error as
	// permanent must not dead-letter a record for a deadlock.
	case class == store.Conflict, class == store.Stale, errors.Is(err, store.ErrRolledBack):
		failure.Kind = Contended
	// Whatever a handler made of the error, the likely cause is the network. But
	// a driver also closes its connection over an argument that it cannot encode.
	case situation == Disconnected && class != store.BadArgument:
		failure.Kind = Interrupted
	case class == store.Outage:
		failure.Kind = Unavailable
	// A decoder waits only for a schema registry, which is not the record's fault.
	case situation == Decoding && (IsTimeout(err) || errors.Is(err, ErrTimeLimit)):
		failure.Kind = Unavailable
	case isMarked:
		failure.Kind, failure.After = marked.Kind, marked.After
	case situation == Decoding && isConnectFailure(err):
		failure.Kind = Unavailable
	case situation == Decoding:
		failure.Kind = Malformed
	case isConnectFailure(err):
		failure.Kind = Unreachable
	}
	return failure
}

// redacted is a database's error without the values that it quotes.
type redacted struct {
	text string
	err  error
}

func (r *redacted) Error() string { return r.text }
func (r *redacted) Unwrap() error { return r.err }

// isConnectFailure includes a connection that is dropped without an answer: a
// proxy in front of a dead server accepts and then resets, instead of refusing.
func isConnectFailure(err error) bool {
	if operation, ok := errors.AsType[*net.OpError](err); ok {
		return operation.Op == "dial" || operation.Op == "proxyconnect" || !operation.Timeout()
	}
	_, lookup := errors.AsType[*net.DNSError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, request := errors.AsType[*url.Error](err)
	return lookup || untrusted || request && errors.Is(err, io.EOF)
}

// IsTimeout reports whether err says of itself that it is a timeout.
func IsTimeout(err error) bool {
	network, ok := errors.AsType[net.Error](err)
	return ok && network.Timeout()
}

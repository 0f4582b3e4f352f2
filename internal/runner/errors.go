package runner

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"runtime/debug"
	"time"

	"github.com/pawl/pawl/internal/core"
	"github.com/pawl/pawl/internal/deadletter"
	"github.com/pawl/pawl/internal/store"
)

// Errors of pawl's own making.
var (
	ErrTimeLimit = errors.New("the handler ran past its time limit")
	ErrNoStore   = errors.New("the handler queues a statement or publishes, which needs a store")
	errGoexit    = errors.New("the handler ended its goroutine")
)

// Marked is an error with which a handler says what should happen next.
type Marked struct {
	Kind  core.Kind
	After time.Duration
	Err   error
}

func (m *Marked) Error() string { return m.Err.Error() }
func (m *Marked) Unwrap() error { return m.Err }

// Named is an error with which a batch handler names the record that failed.
type Named struct {
	Index int
	Err   error
}

func (n *Named) Error() string { return n.Err.Error() }
func (n *Named) Unwrap() error { return n.Err }

// Panic is a recovered panic.
type Panic struct {
	Value any
	Stack []byte
}

func (p *Panic) Error() string { return fmt.Sprintf("panic: %v", p.Value) }

// protect turns a panic in f into an error.
func protect(f func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = &Panic{Value: value, Stack: debug.Stack()}
		}
	}()
	if err = f(); err != nil {
		err = readable(err)
	}
	return err
}

// readable replaces an error whose methods panic, such as a nil pointer of an
// error type. It would otherwise take the process down wherever it is first
// read, on every instance that the record reaches.
func readable(err error) (safe error) {
	defer func() {
		if value := recover(); value != nil {
			safe = &Panic{Value: fmt.Sprintf("reading the returned error, a %T: %v", err, value), Stack: debug.Stack()}
		}
	}()
	_, _, _ = err.Error(), errors.Is(err, errGoexit), isTimeout(err)
	return err
}

// redacted is a database's error without the values that it quotes.
type redacted struct {
	text string
	err  error
}

func (r *redacted) Error() string { return r.text }
func (r *redacted) Unwrap() error { return r.err }

// classify says what an error from a user's code or statement costs its record.
func (r *Runner) classify(err error) *core.Failure {
	failure := &core.Failure{Kind: core.Ordinary, Err: err}
	class := store.Other
	if r.Store != nil {
		class, failure.Err = r.Store.Classify(err), &redacted{r.Store.Redact(err), err}
	}
	marked, isMarked := errors.AsType[*Marked](err)
	switch {
	// The database's word comes first: a handler that marks every error as
	// permanent must not dead-letter a record for a deadlock.
	case class == store.Conflict || class == store.Stale || errors.Is(err, store.ErrRolledBack):
		failure.Kind = core.Contended
	case class == store.Outage:
		failure.Kind = core.Unavailable
	case isMarked:
		failure.Kind, failure.After = marked.Kind, marked.After
	case isConnectFailure(err):
		failure.Kind = core.Unreachable
	}
	return failure
}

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

func isTimeout(err error) bool {
	network, ok := errors.AsType[net.Error](err)
	return ok && network.Timeout()
}

func (r *Runner) timeLimit() error { return fmt.Errorf("%w of %s", ErrTimeLimit, r.Timeout) }

// innermost follows the last of several causes, as in "%w: %w".
func innermost(err error) error {
	cause := errors.Unwrap(err)
	if several, ok := err.(interface{ Unwrap() []error }); ok {
		if causes := several.Unwrap(); len(causes) > 0 {
			cause = causes[len(causes)-1]
		}
	}
	if cause == nil {
		return err
	}
	return innermost(cause)
}

// describe fills in the error of a dead letter. Where Spring names an exception's
// class, pawl names why it gave up, and the Go type of the innermost cause.
func describe(failure *core.Failure, origin *deadletter.Origin) {
	origin.CauseType, origin.Error = fmt.Sprintf("%T", innermost(failure.Err)), failure.Err.Error()
	origin.ErrorType = "pawl.RetriesExhausted"
	if panicked, ok := errors.AsType[*Panic](failure.Err); ok {
		origin.ErrorType, origin.Stack = "pawl.Panic", string(panicked.Stack)
	} else if failure.Kind == core.Permanent {
		origin.ErrorType = "pawl.Permanent"
	} else if failure.Kind == core.Malformed {
		origin.ErrorType = "pawl.Malformed"
	}
}

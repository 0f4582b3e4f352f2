package commit

import (
	"errors"
	"fmt"

	"github.com/pawl/pawl/internal/deadletter"
	"github.com/pawl/pawl/internal/exec"
	"github.com/pawl/pawl/internal/outbox"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/sched"
)

// DeadLetters says whose dead letters they are, and where they go.
type DeadLetters struct{ Group, Topic string }

// of returns the dead letter of an item. Where Spring names an exception's class,
// pawl names why it gave up, and the Go type of the innermost cause.
func (d DeadLetters) of(item *sched.Item) outbox.Record {
	r, failure := item.Record, item.Failure
	origin := deadletter.Origin{
		Group: d.Group, Topic: r.Topic, TopicID: r.TopicID.String(), Partition: r.Partition, Offset: r.Offset,
		Timestamp: r.Timestamp, Attempts: item.Attempts,
		ErrorType: "pawl.RetriesExhausted", CauseType: fmt.Sprintf("%T", innermost(failure.Err)), Error: failure.Err.Error(),
	}
	switch panicked, isPanic := errors.AsType[*exec.Panic](failure.Err); {
	case isPanic:
		origin.ErrorType, origin.Stack = "pawl.Panic", string(panicked.Stack)
	case failure.Kind == policy.Permanent:
		origin.ErrorType = "pawl.Permanent"
	case failure.Kind == policy.Malformed:
		origin.ErrorType = "pawl.Malformed"
	}
	return outbox.Record{
		ID: outbox.NewID(), Topic: d.Topic, Key: r.Key, Value: r.Raw,
		Headers: deadletter.Headers(r.Headers, origin, r.LogAppendTime), DeadLetterOf: r.Topic, Partition: r.Partition,
	}
}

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

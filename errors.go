package pawl

import (
	"time"

	"github.com/pawl/pawl/internal/exec"
	"github.com/pawl/pawl/internal/outbox"
	"github.com/pawl/pawl/internal/policy"
)

// ErrTooLarge is what Publish wraps for a record above [Store.MaxPublishBytes].
var ErrTooLarge error = errTooLarge

var errTooLarge = outbox.ErrTooLarge

func mark(kind policy.Kind, after time.Duration, err error) error {
	if err == nil {
		return nil
	}
	return &policy.Marked{Kind: kind, After: after, Err: err}
}

// Permanent marks an error that no retry can cure: the record is dead-lettered
// at once, and the breaker does not count it. Permanent(nil) is nil.
func Permanent(err error) error { return mark(policy.Permanent, 0, err) }

// Unavailable marks an error as a dependency's and not the record's. It spends
// no attempt, and opens the breaker if nothing else is succeeding.
// Unavailable(nil) is nil.
func Unavailable(err error) error { return mark(policy.Unavailable, 0, err) }

// RetryAfter asks for the record to be tried again after d, as an HTTP
// Retry-After header does. It spends no attempt. RetryAfter(d, nil) is nil.
func RetryAfter(d time.Duration, err error) error { return mark(policy.Throttled, d, err) }

// FailedAt lets an [ApplyBatch] handler name the message that failed, by its
// index in the slice. That spares pawl the search. FailedAt(i, nil) is nil.
func FailedAt(index int, err error) error {
	if err == nil {
		return nil
	}
	return &exec.Named{Index: index, Err: err}
}

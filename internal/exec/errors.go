package exec

import (
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/pawl/pawl/internal/policy"
)

// Errors of pawl's own making.
var (
	ErrNoStore = errors.New("the handler queues a statement or publishes, which needs a store")
	errGoexit  = errors.New("the handler ended its goroutine")
)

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

// Protect turns a panic in f into an error.
func Protect(f func() error) (err error) {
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
	_, _, _ = err.Error(), errors.Is(err, errGoexit), policy.IsTimeout(err)
	return err
}

package pawl

import (
	"errors"

	"github.com/pawl/pawl/status"
)

// Status returns the consumer's state: a verdict, what is wrong and why, and the
// counts, lag and oldest records of each topic. It waits for no server, and may
// be called before, during and after [Consumer.Run]. The package pawladmin serves
// it as metrics, health checks and a page.
func (c *Consumer[T]) Status() status.Consumer {
	c.mu.Lock()
	defer c.mu.Unlock()
	var refusal error
	if c.started {
		if refusal = errors.Join(c.mistakes...); refusal == nil && len(c.deadLetters) == 0 {
			refusal = errors.New("it has no handler")
		}
	}
	return c.engine.Status(refusal)
}

// Package commit makes a plan durable, in a database or in Kafka's metadata.
//
// In a database, a plan's records share one transaction and must leave what they
// would if each had its own. A batch is the work on one plan, and takes one
// transaction unless that is lost. In a transaction, each run of the handler is a
// unit, and the units take effect in the plan's order:
//
//   - A unit's statements, those of its continuations included, all reach the
//     server before the next unit's. One round trip carries as many as are known.
//   - To learn more of them at once, the transaction runs ahead: it lets many
//     continuations decide on early results, rolls back to a savepoint, and sends
//     everything again in order. A unit counts only if it gets the same results.
//   - A unit that fails is rolled back to the last savepoint, and the units since
//     then are sent again under the same check.
//   - A unit that could tell that it has company ends the transaction, or waits
//     for the next.
package commit

import (
	"context"
	"time"

	"github.com/pawl/pawl/internal/exec"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/sched"
)

// Committer commits the plans of one topic. It is safe for concurrent use.
type Committer interface {
	// Commit commits as much of the plan as it can, and gives up when ctx ends.
	Commit(ctx context.Context, plan *sched.Plan) Report
}

// Report is how a plan ended.
type Report struct {
	sched.Result
	// Err is why the plan did not commit, unless it was fenced.
	Err error
	// Hooks are due if the plan committed. If its outcome could not be
	// learned, they are dropped and counted in DroppedHooks.
	Hooks        []exec.Hook
	DroppedHooks int
	// Published says that the commit has added to the outbox.
	Published bool
	// CommitTime is how long a database took over the last COMMIT.
	CommitTime time.Duration
	Stuck      []Stuck
}

// Stuck is users' code that has ignored the end of its context.
type Stuck struct {
	Items []sched.Item
	// Returned is closed when it returns, and Failure is then its items'.
	Returned <-chan struct{}
	Failure  *policy.Failure
}

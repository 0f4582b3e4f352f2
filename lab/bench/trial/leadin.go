package trial

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
)

// leadIn returns how many records go before the measured ones of a live trial.
// One for each partition shows that its owner is at work. A paced trial has
// more, to warm connections and caches.
func (t Trial) leadIn() int {
	if t.Pace > 0 {
		return 2000
	}
	return t.Input.Partitions
}

// lead waits for the group to form, and then sees the lead-in through, so that
// no rebalance or takeover is left for the clock.
func (r *run) lead(ctx context.Context, group string) error {
	err := until(ctx, func() (bool, error) {
		groups, err := kadm.NewClient(r.input.client).DescribeGroups(ctx, group)
		return r.formed(groups[group]), errors.Join(err, groups.Error())
	})
	if err != nil {
		return fmt.Errorf("wait for %d members to share the partitions: %w", r.Workload.Instances(), err)
	}
	if err := r.input.produce(ctx, r.leadIn(), 0); err != nil {
		return err
	}
	return r.effects.await(ctx, r.events(), func() {})
}

// formed says whether every instance has partitions and every partition an
// owner. The state alone would not do: a group is also stable between the two
// steps of a cooperative rebalance.
func (r *run) formed(group kadm.DescribedGroup) bool {
	owners := 0
	for _, member := range group.Members {
		if assigned, ok := member.Assigned.AsConsumer(); ok && len(assigned.Topics) > 0 {
			owners++
		}
	}
	return group.State == "Stable" && owners >= r.Workload.Instances() &&
		len(group.AssignedPartitions()[r.input.topic]) == r.input.Partitions
}

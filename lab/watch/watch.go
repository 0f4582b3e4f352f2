// Package watch asks the broker about a classic consumer group, so that nothing
// rests on what its members say of themselves.
package watch

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

const (
	coordinatorLog = "__consumer_offsets"
	// groupKeyVersion marks the records of that log that describe a classic group.
	groupKeyVersion = 2
)

// Settled waits until the group is stable with so many members, and each has a
// partition. It returns the assignment protocol that they agreed on.
func Settled(t testing.TB, g *rig.Group, members int) (protocol string) {
	t.Helper()
	testenv.Eventually(t, "the group to settle", func() bool {
		groups, err := g.Kafka.Admin.DescribeGroups(t.Context(), g.Name)
		group := groups[g.Name]
		for _, member := range group.Members {
			if assigned, ok := member.Assigned.AsConsumer(); !ok || len(assigned.Topics) == 0 {
				return false
			}
		}
		protocol = group.Protocol
		return err == nil && group.State == "Stable" && len(group.Members) == members
	})
	return protocol
}

// Committed returns the sum of the group's offsets.
func Committed(t testing.TB, g *rig.Group) (sum int64) {
	t.Helper()
	for _, commit := range g.Kafka.Committed(t, g.Name, g.Topic) {
		sum += commit.At
	}
	return sum
}

// Drained waits until the group has no lag on a topic of so many records.
func Drained(t testing.TB, g *rig.Group, records int) {
	t.Helper()
	testenv.Eventually(t, "the group's lag to be zero", func() bool { return Committed(t, g) == int64(records) })
}

// Rebalances returns a function that says how many rebalances the group has
// completed since. No request tells an outsider a group's generation, so this
// reads the coordinator's log, which has a record for each.
func Rebalances(t testing.TB, g *rig.Group) func() int {
	t.Helper()
	from := logEnds(t, g)
	return func() int {
		t.Helper()
		pending, offsets := map[int32]int64{}, map[int32]kgo.Offset{}
		for partition, end := range logEnds(t, g) {
			if start := from[partition].Offset; start < end.Offset {
				pending[partition], offsets[partition] = end.Offset, kgo.NewOffset().At(start)
			}
		}
		client := g.Kafka.NewClient(t, kgo.KeepControlRecords())
		client.AddConsumePartitions(map[string]map[int32]kgo.Offset{coordinatorLog: offsets})
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		generations := map[int32]bool{}
		for len(pending) > 0 {
			fetches := client.PollFetches(ctx)
			if err := fetches.Err(); err != nil {
				t.Fatalf("read %s: %v", coordinatorLog, err)
			}
			for r := range fetches.RecordsAll() {
				if generation, ok := generationIn(r, g.Name); ok {
					generations[generation] = true
				}
				if r.Offset+1 >= pending[r.Partition] {
					delete(pending, r.Partition)
				}
			}
		}
		return len(generations)
	}
}

func generationIn(r *kgo.Record, group string) (int32, bool) {
	var key kmsg.GroupMetadataKey
	var value kmsg.GroupMetadataValue
	ok := key.ReadFrom(r.Key) == nil && key.Version == groupKeyVersion && key.Group == group && value.ReadFrom(r.Value) == nil
	// A group that falls empty has a generation too, but assigns nothing.
	return value.Generation, ok && len(value.Members) > 0
}

func logEnds(t testing.TB, g *rig.Group) map[int32]kadm.ListedOffset {
	t.Helper()
	ends, err := g.Kafka.Admin.ListEndOffsets(t.Context(), coordinatorLog)
	if err = errors.Join(err, ends.Error()); err != nil {
		t.Fatalf("list the offsets of %s: %v", coordinatorLog, err)
	}
	return ends[coordinatorLog]
}

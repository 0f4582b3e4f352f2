package rig

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
)

// Committed returns the group's commits in Kafka, by partition of the world's topic.
func (w *World[V]) Committed() map[int32]kadm.Offset {
	w.T.Helper()
	return w.Kafka.Committed(w.T, w.Name, w.Topic)
}

// AwaitCommitted waits until the group has commits in a topic, and their offsets add up to sum.
func (w *World[V]) AwaitCommitted(topic string, sum int64) {
	w.T.Helper()
	w.Until(fmt.Sprint(sum, " committed offsets in ", topic), func() bool {
		commits, got := w.Kafka.Committed(w.T, w.Name, topic), int64(0)
		for _, commit := range commits {
			got += commit.At
		}
		return len(commits) > 0 && got == sum
	})
}

// Commit writes partition 0's offset as another consumer would.
func (w *World[V]) Commit(offset int64) {
	w.T.Helper()
	w.Must(w.Kafka.Admin.CommitAllOffsets(w.T.Context(), w.Name, w.at(offset)))
}

// DeleteBelow deletes the start of partition 0 as retention would.
func (w *World[V]) DeleteBelow(offset int64) {
	w.T.Helper()
	deleted, err := w.Kafka.Admin.DeleteRecords(w.T.Context(), w.at(offset))
	w.Must(err, deleted.Error())
}

func (w *World[V]) at(offset int64) (offsets kadm.Offsets) {
	offsets.AddOffset(w.Topic, 0, offset, -1)
	return offsets
}

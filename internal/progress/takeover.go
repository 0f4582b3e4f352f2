package progress

import "errors"

// Stored is the position in a partition's row of the store.
type Stored struct {
	Progress
	TopicID TopicID
}

// Takeover is what a new owner has found out about a partition.
type Takeover struct {
	HasStore bool
	// Row is nil with no store, or when the row holds no position yet.
	Row *Stored
	// Commit is nil when the group has none in Kafka.
	Commit *Commit

	TopicID          TopicID
	LogStart, LogEnd int64
	// StartAtEnd applies only when neither the row nor Kafka has a position.
	StartAtEnd bool
}

// Start is where a new owner begins, with all that it must report.
type Start struct {
	Progress
	// Jumped counts the offsets that a foreign commit moved progress over.
	Jumped int64
	// IgnoredRewind is set when a foreign commit lies behind the row.
	IgnoredRewind bool
	// Restored is set when the row lies behind pawl's own commit.
	Restored bool
	// Recreated is set when the position belonged to a deleted topic.
	Recreated bool
	// Truncated counts the offsets that progress was cut back by.
	Truncated int64
	// Lost counts the unread offsets that retention has deleted.
	Lost int64
}

// Takeovers that need a person's decision.
var (
	ErrWrongDatabase = errors.New("the group's commit in Kafka says that its progress is in a database, but this consumer finds none: " +
		"it is probably pointed at the wrong database; if it is not, choose an offset with `pawl offsets reset`")
	ErrMirroredCluster = errors.New("the topic has a new ID and a commit that pawl did not write: " +
		"this may be a mirrored cluster, whose offsets differ; choose an offset with `pawl offsets reset`")
)

// Decide chooses between the row and Kafka's commit. The result is not yet
// checked against the log: see Fit.
func (t Takeover) Decide() (Start, error) {
	var start Start
	row, commit := t.Row, t.Commit
	if commit != nil && commit.Stamped && t.isOtherTopic(commit.TopicID) {
		// A row of the new topic shows that this was dealt with before.
		start.Recreated, commit = row == nil, nil
	}
	if row != nil && t.isOtherTopic(row.TopicID) {
		if commit != nil && !commit.Stamped {
			return Start{}, ErrMirroredCluster
		}
		start.Recreated, row = true, &Stored{Progress: At(0)}
	}

	switch {
	case commit == nil && row == nil && start.Recreated:
		start.Progress = At(0)
	case commit == nil && row == nil && t.StartAtEnd:
		start.Progress = At(t.LogEnd)
	case commit == nil && row == nil:
		start.Progress = At(t.LogStart)
	case commit == nil:
		start.Progress = row.Progress
	case commit.HasStore && row == nil:
		return Start{}, ErrWrongDatabase
	case commit.HasStore:
		start.Progress, start.Restored = row.Progress, row.Watermark < commit.Watermark
	case row == nil:
		start.Progress = commit.Progress
	default:
		start.Progress = row.Union(commit.Progress)
		if !commit.Stamped {
			start.Jumped = row.PendingBelow(commit.Watermark)
			start.IgnoredRewind = commit.Watermark < row.Watermark
		}
	}
	return start, nil
}

// Brokers before Kafka 2.8 give topics no ID.
func (t Takeover) isOtherTopic(id TopicID) bool {
	return id != t.TopicID && id != TopicID{} && t.TopicID != TopicID{}
}

// Fit moves the start into the log. validEnd is the log's end or, if that is
// lower, the end of the leader epoch that the progress names.
func (s Start) Fit(logStart, validEnd int64) Start {
	s.Truncated = max(0, s.End()-validEnd)
	s.Progress = s.CutAt(validEnd)
	s.Lost = s.PendingBelow(logStart)
	s.Progress = s.With(NoEpoch, Range{To: logStart})
	return s
}

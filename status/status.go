// Package status is the snapshot that a consumer's Status method returns. It is
// plain data: the status page, /status.json and the metrics are all made from it.
//
// It holds no record's value or headers. It does hold keys, and the text of
// handlers' errors.
package status

import "time"

// Consumer is the state of one member of a group.
type Consumer struct {
	Group   string    `json:"group"`
	Time    time.Time `json:"time"`
	Phase   Phase     `json:"phase"`
	Verdict Verdict   `json:"verdict"`
	// Summary is the verdict as a sentence.
	Summary string `json:"summary"`
	// Problems has the gravest first.
	Problems []Problem `json:"problems"`
	Topics   []Topic   `json:"topics"`
	// Outbox is nil with no store, and until it has been measured.
	Outbox *Outbox `json:"outbox"`

	// Rebalances counts those that this member took part in.
	Rebalances           int64     `json:"rebalances"`
	OffsetCommitFailures int64     `json:"offset_commit_failures"`
	OffsetCommitTime     Histogram `json:"offset_commit_seconds"`
	// ProcessPauses is how late the process woke from sleeps of 50 ms.
	ProcessPauses Histogram `json:"process_pause_seconds"`
}

// Topic returns the topic of that name, or the zero Topic.
func (c Consumer) Topic(name string) Topic {
	for _, topic := range c.Topics {
		if topic.Name == name {
			return topic
		}
	}
	return Topic{}
}

// Live is false once Run has returned, which is when a restart helps. It would
// not help a stuck handler: the next process would repeat the call and hang too.
func (c Consumer) Live() bool { return c.Phase != Stopped }

// Ready is true between starting and draining, whatever else is wrong.
func (c Consumer) Ready() bool { return c.Phase == Running }

// Phase is where a consumer stands in its life.
type Phase string

// The phases. Starting lasts until the database and Kafka have answered.
const (
	Starting Phase = "starting"
	Running  Phase = "running"
	Draining Phase = "draining"
	Stopped  Phase = "stopped"
)

// Topic is the state of one topic on this instance.
type Topic struct {
	Name   string `json:"name"`
	Counts Counts `json:"counts"`
	// Lag is the sum over the partitions, and LagSeconds the greatest.
	Lag           int64   `json:"lag"`
	LagSeconds    float64 `json:"lag_seconds"`
	BufferedBytes int64   `json:"buffered_bytes"`
	// Running counts the records that are in a call or an open transaction, and
	// Retrying those that have failed and wait for another attempt.
	Running  int `json:"running"`
	Retrying int `json:"retrying"`
	// Paused is set by Consumer.Pause and by `pawl pause`.
	Paused  bool    `json:"paused"`
	Breaker Breaker `json:"breaker"`

	TimeLimitSeconds float64 `json:"time_limit_seconds"`
	// HandlerTime counts a run of the handler when it returns.
	HandlerTime Histogram `json:"handler_seconds"`
	// CommitTime is that of the database's COMMIT.
	CommitTime Histogram `json:"commit_seconds"`
	BatchSize  Histogram `json:"batch_records"`

	// Partitions are those that the group has given this member, in order.
	Partitions []Partition `json:"partitions"`
	// Records has at most 20 of the stuck, retrying and running records: the
	// stuck first, then the slow, then the failed, each with the oldest first.
	Records []Record `json:"records"`
	// History covers the last ten minutes, oldest first.
	History []Sample `json:"history"`
}

// Counts is what has happened to a topic's records on this instance.
type Counts struct {
	// Handled records have committed; Duplicates were skipped by the inbox.
	Handled    int64 `json:"handled"`
	Duplicates int64 `json:"duplicates"`
	// Failures counts failed attempts, also those that cost their record nothing,
	// and DeadLetters the records given up on.
	Failures    int64 `json:"failures"`
	DeadLetters int64 `json:"dead_letters"`
	// Fenced counts the partitions whose row was found to hold another token.
	Fenced int64 `json:"fenced"`
	// Lost counts unread offsets that retention deleted, Truncated the done
	// offsets that a truncated log took back, and Recreated the partitions that
	// started over in a new topic of the same name.
	Lost      int64 `json:"lost"`
	Truncated int64 `json:"truncated"`
	Recreated int64 `json:"recreated"`
	// HookFailures counts after-commit hooks that failed or panicked, and
	// HooksDropped those that never ran.
	HookFailures int64 `json:"hook_failures"`
	HooksDropped int64 `json:"hooks_dropped"`
	// Stuck is how many handlers are ignoring their cancelled context now.
	Stuck int64 `json:"stuck"`
}

// Breaker is the state of a topic's breaker.
type Breaker struct {
	Open  bool      `json:"open"`
	Since time.Time `json:"since,omitzero"`
	Cause string    `json:"cause,omitempty"`
}

// Partition is the state of one partition.
type Partition struct {
	ID    int32          `json:"id"`
	State PartitionState `json:"state"`
	// Watermark is the lowest offset that is not done, and End the offset after
	// the log's last. Each is -1 until it is known.
	Watermark int64 `json:"watermark"`
	End       int64 `json:"end"`
	// Lag counts the records in memory, and the offsets yet to be fetched.
	Lag int64 `json:"lag"`
	// LagSeconds is the age of the oldest record that is not done: by its
	// timestamp, or since it was first seen waiting if it has not been fetched.
	LagSeconds float64 `json:"lag_seconds"`
	// StalledSeconds is how long the watermark has stood still with records waiting,
	// not counting a pause. Stalled is set from 30 seconds on, or from half the
	// handler's time limit if that is more.
	StalledSeconds float64 `json:"stalled_seconds"`
	Stalled        bool    `json:"stalled"`
	// Expired counts the unread offsets that retention has deleted. They are not
	// lag, and move to Counts.Lost when the consumer gets to them.
	Expired       int64 `json:"expired"`
	Buffered      int   `json:"buffered"`
	BufferedBytes int   `json:"buffered_bytes"`
}

// PartitionState says what this member is doing with a partition.
type PartitionState string

// The states of a partition.
const (
	// Assigned partitions have not been taken over yet.
	Assigned PartitionState = "assigned"
	Active   PartitionState = "active"
	// Full partitions are not fetched until their buffer has room.
	Full PartitionState = "full"
	// Leaving partitions are being given up.
	Leaving PartitionState = "leaving"
)

// Record is a record that is being worked on.
type Record struct {
	Partition int32 `json:"partition"`
	Offset    int64 `json:"offset"`
	// Key is cut to a line, and has what is not printable escaped.
	Key   string      `json:"key"`
	State RecordState `json:"state"`
	// Attempts is how many the record has spent.
	Attempts int `json:"attempts"`
	// Seconds is the time since its latest attempt began, and AgeSeconds the
	// time since its timestamp.
	Seconds    float64 `json:"seconds"`
	AgeSeconds float64 `json:"age_seconds"`
	// Error is that of its latest failure.
	Error string `json:"error,omitempty"`
}

// RecordState says what is happening to a record.
type RecordState string

// The states of a record.
const (
	// Stuck records wait for a handler that ignores its cancelled context.
	Stuck RecordState = "stuck"
	// Slow records have been in a call for a third of its time limit, or in a
	// transaction for all of it.
	Slow     RecordState = "slow"
	Retrying RecordState = "retrying"
	InFlight RecordState = "running"
)

// Sample is a topic at one time. Done and Failures are running totals.
type Sample struct {
	Time     time.Time `json:"time"`
	Done     int64     `json:"done"`
	Failures int64     `json:"failures"`
	Lag      int64     `json:"lag"`
}

// Outbox is the state of the store's outbox, which all instances share.
type Outbox struct {
	// Waiting records are yet to be sent. Held records were refused by Kafka, or
	// wait behind one that was.
	Waiting int64 `json:"waiting"`
	Held    int64 `json:"held"`
	// AgeSeconds is that of the oldest of either.
	AgeSeconds float64 `json:"age_seconds"`
	// Measured falls behind while the database cannot be read.
	Measured time.Time `json:"measured"`
	// Sent and Refused count what this instance's relay has done.
	Sent    int64 `json:"sent"`
	Refused int64 `json:"refused"`
}

package status

import "time"

// Verdict is how a consumer is doing: that of its gravest problem.
type Verdict string

// The verdicts.
const (
	OK Verdict = "ok"
	// Warning means that work goes on, but someone should look.
	Warning Verdict = "warning"
	// Failing means that some or all of the work has stopped.
	Failing Verdict = "failing"
)

// Problem is something that is wrong now, or went wrong in the last five minutes.
type Problem struct {
	Kind    Kind    `json:"kind"`
	Verdict Verdict `json:"verdict"`
	// Topic is empty for a problem of the whole consumer.
	Topic   string `json:"topic,omitempty"`
	Message string `json:"message"`
	Cause   string `json:"cause,omitempty"`
	// Since is when it began or, for an event such as a dead letter, last happened.
	Since time.Time `json:"since,omitzero"`
}

// String returns the problem as one line.
func (p Problem) String() string {
	line := p.Message
	if p.Topic != "" {
		line = p.Topic + ": " + line
	}
	if p.Cause != "" {
		line += ": " + p.Cause
	}
	return line
}

// Kind names a problem. It is the kind label of the metric pawl_problem.
type Kind string

// The kinds of problem. docs/monitoring.md describes each.
const (
	DatabaseUnavailable Kind = "database_unavailable"
	KafkaUnreachable    Kind = "kafka_unreachable"
	NotInGroup          Kind = "not_in_group"
	TopicUnavailable    Kind = "topic_unavailable"
	TakeoverFailing     Kind = "takeover_failing"
	FetchFailing        Kind = "fetch_failing"
	CommitFailing       Kind = "commit_failing"
	BreakerOpen         Kind = "breaker_open"
	HandlerStuck        Kind = "handler_stuck"
	DeadLetterRefused   Kind = "dead_letter_refused"
	RelayFailing        Kind = "relay_failing"
	PartitionStalled    Kind = "partition_stalled"

	HandlerSlow         Kind = "handler_slow"
	RecordsRetrying     Kind = "records_retrying"
	DeadLetters         Kind = "dead_letters"
	RecordsLost         Kind = "records_lost"
	HooksFailing        Kind = "hooks_failing"
	OffsetCommitFailing Kind = "offset_commit_failing"
	OutboxRefused       Kind = "outbox_refused"
	OutboxAgeing        Kind = "outbox_ageing"
	UpkeepFailing       Kind = "upkeep_failing"
	Paused              Kind = "paused"
)

// Package deadletter writes and reads the headers of a dead letter, in the
// format of Spring Kafka, so that the tools of either work on both.
package deadletter

import (
	"encoding/binary"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/record"
)

const (
	// Suffix makes a topic's default dead-letter topic.
	Suffix = ".DLT"
	// MaxHeaderBytes is more than Headers ever adds to a record.
	MaxHeaderBytes = 16 << 10

	maxErrorBytes = 2 << 10
	maxStackBytes = 8 << 10
	shortBytes    = 120

	// A listener's error handler writes the first family, @RetryableTopic the second.
	family, retryFamily = "kafka_dlt-", "kafka_"

	topic         = "original-topic"
	partition     = "original-partition"
	offset        = "original-offset"
	timestamp     = "original-timestamp"
	timestampType = "original-timestamp-type"
	group         = "original-consumer-group"
	errorType     = "exception-fqcn"
	causeType     = "exception-cause-fqcn"
	errorText     = "exception-message"
	stack         = "exception-stacktrace"

	topicIDHeader  = "pawl-dlt-original-topic-id"
	attemptsHeader = "pawl-dlt-attempts"
)

// Origin is the public pawl.Origin, which converts to it.
type Origin struct {
	Group     string
	Topic     string
	TopicID   string
	Partition int32
	Offset    int64
	Timestamp time.Time
	ErrorType string
	CauseType string
	Error     string
	Stack     string
	Attempts  int
}

// Headers returns a dead letter's headers. A record that has failed before
// keeps its first origin and gets the new error, so nothing grows.
func Headers(existing []kgo.RecordHeader, o Origin, logAppendTime bool) []kgo.RecordHeader {
	headers := slices.DeleteFunc(slices.Clone(existing), func(h kgo.RecordHeader) bool {
		return strings.HasPrefix(h.Key, family+"exception-") || h.Key == attemptsHeader
	})
	add := func(name string, value []byte) {
		headers = append(headers, kgo.RecordHeader{Key: name, Value: value})
	}
	first, again := Parse(existing)
	if _, inFamily := record.Header(existing, family+topic); again && !inFamily {
		// The origin is under @RetryableTopic's names, where a reader of this
		// dead letter does not look.
		o.Group, o.Topic, o.TopicID, o.Partition, o.Offset, o.Timestamp = first.Group, first.Topic, "", first.Partition, first.Offset, first.Timestamp
		kind, _ := record.Header(existing, retryFamily+timestampType)
		logAppendTime, again = string(kind) == "LogAppendTime", false
	}
	if !again {
		headers = Strip(existing)
		kind := "CreateTime"
		if logAppendTime {
			kind = "LogAppendTime"
		}
		add(family+topic, []byte(o.Topic))
		add(family+partition, binary.BigEndian.AppendUint32(nil, uint32(o.Partition)))
		add(family+offset, binary.BigEndian.AppendUint64(nil, uint64(o.Offset)))
		add(family+timestamp, binary.BigEndian.AppendUint64(nil, uint64(o.Timestamp.UnixMilli())))
		add(family+timestampType, []byte(kind))
		add(family+group, []byte(o.Group))
		add(topicIDHeader, []byte(o.TopicID))
	}
	add(family+errorType, cut(o.ErrorType, 2*shortBytes))
	add(family+causeType, cut(o.CauseType, 2*shortBytes))
	add(family+errorText, cut(o.Error, maxErrorBytes))
	add(family+stack, cut(o.Stack, maxStackBytes))
	add(attemptsHeader, strconv.AppendInt(nil, int64(o.Attempts), 10))
	return headers
}

func cut(text string, limit int) []byte {
	return []byte(strings.ToValidUTF8(text[:min(len(text), limit)], ""))
}

// Strip returns the headers that the record had before it first failed.
func Strip(headers []kgo.RecordHeader) []kgo.RecordHeader {
	return slices.DeleteFunc(slices.Clone(headers), func(h kgo.RecordHeader) bool {
		return slices.ContainsFunc([]string{family, retryFamily + "original-", retryFamily + "exception-", "pawl-dlt-"},
			func(prefix string) bool { return strings.HasPrefix(h.Key, prefix) })
	})
}

// Shorten cuts the error's text for a topic that has refused the dead letter,
// first to a line and then to nothing. It reports whether there was any to cut.
func Shorten(headers []kgo.RecordHeader) ([]kgo.RecordHeader, bool) {
	headers = slices.Clone(headers)
	for _, limit := range []int{shortBytes, 0} {
		shortened := false
		for i, h := range headers {
			if strings.HasPrefix(h.Key, family+"exception-") && len(h.Value) > limit {
				headers[i].Value, shortened = cut(string(h.Value), limit), true
			}
		}
		if shortened {
			return headers, true
		}
	}
	return headers, false
}

// Parse returns where a dead letter first failed, and its latest error. It
// returns false if the headers name no origin.
func Parse(headers []kgo.RecordHeader) (Origin, bool) {
	first := func(name string) []byte {
		for _, h := range headers {
			if h.Key == family+name || h.Key == retryFamily+name {
				return h.Value
			}
		}
		return nil
	}
	latest := func(name string) string {
		value, found := record.Header(headers, family+name)
		if !found {
			value, _ = record.Header(headers, retryFamily+name)
		}
		return string(value)
	}
	if len(first(topic)) == 0 || len(first(partition)) != 4 || len(first(offset)) != 8 {
		return Origin{}, false
	}
	o := Origin{
		Group: string(first(group)), Topic: string(first(topic)),
		Partition: int32(binary.BigEndian.Uint32(first(partition))), Offset: int64(binary.BigEndian.Uint64(first(offset))),
		ErrorType: latest(errorType), CauseType: latest(causeType), Error: latest(errorText), Stack: latest(stack),
	}
	if at := first(timestamp); len(at) == 8 {
		o.Timestamp = time.UnixMilli(int64(binary.BigEndian.Uint64(at)))
	}
	id, _ := record.Header(headers, topicIDHeader)
	attempts, _ := record.Header(headers, attemptsHeader)
	o.TopicID = string(id)
	o.Attempts, _ = strconv.Atoi(string(attempts))
	return o, true
}

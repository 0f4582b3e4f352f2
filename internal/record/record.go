// Package record holds the one type in which a record travels from its fetch to
// its commit.
package record

import (
	"hash/maphash"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/progress"
)

// Data is what a handler sees. The public pawl.Record converts to it.
type Data struct {
	Topic     string
	Partition int32
	Offset    int64
	Timestamp time.Time
	Key       []byte
	Raw       []byte
	Headers   []kgo.RecordHeader
}

// Record is a record on its way through pawl. It does not change once the
// scheduler has it, so any goroutine may read it.
type Record struct {
	// Data and TopicID say where the record was first consumed, also in a replay.
	Data
	TopicID progress.TopicID

	ID ID
	// Row is the key of the row that holds a record from the store.
	Row []byte
	// Lane is shared by the records of a partition that must stay in order.
	Lane Lane
	// Undecodable is why decoding could not give the record a lane.
	Undecodable error
	// Size is the memory that the record takes, in bytes.
	Size int

	Epoch         int32
	LogAppendTime bool
}

// Overhead is about what pawl keeps for a record, beside its bytes.
const Overhead = 512

// Source is where pawl has read a record.
type Source uint8

// The sources.
const (
	// Log records count towards their partition's progress.
	Log Source = iota
	// Store records come from a table, as replays do, and leave progress alone.
	Store
)

// ID tells a record from the others of its partition.
type ID struct {
	Source Source
	// Number is an offset of the log, or the ticket of a row.
	Number int64
}

// At returns the ID of an offset of the log.
func At(offset int64) ID { return ID{Source: Log, Number: offset} }

// Lane is the hash of an ordering key. Two keys with one hash only wait for each other.
type Lane uint64

// Unordered is the lane of a record that waits for no other.
const Unordered Lane = 0

var laneSeed = maphash.MakeSeed()

// LaneOf returns the lane of a key, which is never Unordered.
func LaneOf(key []byte) Lane { return Lane(maphash.Bytes(laneSeed, key) | 1) }

// Fetched returns a record of the log.
func Fetched(r *kgo.Record, topicID progress.TopicID) *Record {
	data, size := Copy(r)
	return &Record{
		Data: data, TopicID: topicID, ID: At(r.Offset), Size: size + Overhead,
		Epoch: r.LeaderEpoch, LogAppendTime: r.Attrs.TimestampType() == 1,
	}
}

// Copy returns r and the bytes that it holds. The client's record would keep
// its whole fetch in memory for as long as it waits.
func Copy(r *kgo.Record) (Data, int) {
	const headerOverhead = 40
	size, names := len(r.Key)+len(r.Value), 0
	for _, header := range r.Headers {
		size += len(header.Value)
		names += len(header.Key) + headerOverhead
	}
	buffer := make([]byte, 0, size)
	own := func(b []byte) []byte {
		if b == nil {
			return nil
		}
		start := len(buffer)
		buffer = append(buffer, b...)
		return buffer[start:len(buffer):len(buffer)]
	}
	c := Data{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Timestamp: r.Timestamp, Key: own(r.Key), Raw: own(r.Value)}
	if len(r.Headers) > 0 {
		c.Headers = make([]kgo.RecordHeader, len(r.Headers))
		for i, header := range r.Headers {
			c.Headers[i] = kgo.RecordHeader{Key: header.Key, Value: own(header.Value)}
		}
	}
	return c, size + names
}

// Header returns the value of the last header with the given name.
func Header(headers []kgo.RecordHeader, name string) ([]byte, bool) {
	for i := len(headers) - 1; i >= 0; i-- {
		if headers[i].Key == name {
			return headers[i].Value, true
		}
	}
	return nil, false
}

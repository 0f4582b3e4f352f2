// Package record holds a consumed record in memory of its own.
package record

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Record is the public pawl.Record, which converts to it.
type Record struct {
	Topic     string
	Partition int32
	Offset    int64
	Timestamp time.Time
	Key       []byte
	Raw       []byte
	Headers   []kgo.RecordHeader
}

// Copy returns r and the bytes that it holds. The client's record would keep
// its whole fetch in memory for as long as it waits.
func Copy(r *kgo.Record) (Record, int) {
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
	c := Record{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Timestamp: r.Timestamp, Key: own(r.Key), Raw: own(r.Value)}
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

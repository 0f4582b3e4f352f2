// Package outbox carries published records from a transaction to Kafka.
//
// A row of the outbox is a bundle of the records that one transaction
// published, so a batch pays for one insert, one read and one delete. A record
// gets a row of its own only if Kafka refuses it or it waits behind one.
package outbox

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/google/uuid"
	"github.com/klauspost/compress/s2"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/internal/store"
)

const (
	// IDHeader holds a record's globally unique ID, the same on every repeat.
	IDHeader = "pawl-id"
	// DefaultMaxBytes is the largest record that a broker with default settings
	// is sure to accept.
	DefaultMaxBytes = 1_000_000

	format      = 1
	bundleBytes = 1 << 20
	// maxPublishBytes keeps a record within what the relay can unpack and send.
	maxPublishBytes = 60 << 20
	// maxUnpacked is above the largest record that a broker can deliver.
	maxUnpacked = 128 << 20
	// Kafka's framing of a record and of a header, at most.
	recordOverhead, headerOverhead = 32 + len(IDHeader) + 36, 10
)

// ErrTooLarge is the refusal of a record that Kafka would not take.
var ErrTooLarge = errors.New("the record is too large to publish")

// Record is a record on its way out.
type Record struct {
	ID         uuid.UUID
	Topic      string
	Key, Value []byte
	Headers    []kgo.RecordHeader
	// DeadLetterOf is the topic that a dead letter failed in, and Partition
	// the partition. Both are unset for other records.
	DeadLetterOf string
	Partition    int32
}

// NewID returns a random (version 4) UUID.
func NewID() uuid.UUID {
	var id uuid.UUID
	binary.LittleEndian.PutUint64(id[:8], rand.Uint64())
	binary.LittleEndian.PutUint64(id[8:], rand.Uint64())
	id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80
	return id
}

// Size is the most that the record takes in a Kafka batch.
func (r *Record) Size() int {
	size := recordOverhead + len(r.Key) + len(r.Value)
	for _, header := range r.Headers {
		size += headerOverhead + len(header.Key) + len(header.Value)
	}
	return size
}

// Lane is the same for the records that must stay in order. A record without a
// key has a lane of its own.
func (r *Record) Lane() [16]byte {
	if r.Key == nil {
		return r.ID
	}
	sum := sha256.Sum256(append([]byte(r.Topic+"/"), r.Key...))
	return [16]byte(sum[:])
}

// Buffer collects records. Its zero value is empty.
type Buffer struct {
	// Expected is about how many records will come. Room for that many like the
	// first is taken at once, up to a bundle's worth.
	Expected int

	data []byte
	ends []int
	// checked is the last topic whose name was found good.
	checked string
}

// Len returns the number of records.
func (b *Buffer) Len() int { return len(b.ends) }

// Publish checks a user's record, gives it an ID and adds it.
func (b *Buffer) Publish(r Record, maxBytes int) error {
	if r.Topic == "" || r.Topic != b.checked {
		if err := kafka.CheckTopic(r.Topic); err != nil {
			return err
		}
		b.checked = r.Topic
	}
	maxBytes = min(maxBytes, maxPublishBytes)
	if size := r.Size(); size > maxBytes {
		return fmt.Errorf("%w: %d bytes for topic %s, and the limit is %d", ErrTooLarge, size, r.Topic, maxBytes)
	}
	r.ID = NewID()
	b.Add(r)
	return nil
}

// Add copies r in. Null and empty stay distinct.
func (b *Buffer) Add(r Record) {
	// append alone grows a large slice by a quarter, and so copies it many times.
	if size := r.Size() + len(r.Topic); cap(b.data)-len(b.data) < size {
		b.data = slices.Grow(b.data, max(len(b.data)+size, min(b.Expected*size, bundleBytes)))
	}
	data := append(b.data, r.ID[:]...)
	data = kbin.AppendVarintString(data, r.Topic)
	data = kbin.AppendVarintString(data, r.DeadLetterOf)
	data = kbin.AppendVarint(data, r.Partition)
	data = kbin.AppendVarintBytes(data, r.Key)
	data = kbin.AppendVarintBytes(data, r.Value)
	data = kbin.AppendVarint(data, int32(len(r.Headers)))
	for _, header := range r.Headers {
		data = kbin.AppendVarintBytes(kbin.AppendVarintString(data, header.Key), header.Value)
	}
	b.data, b.ends = data, append(b.ends, len(data))
}

// AddAll copies the records of other in.
func (b *Buffer) AddAll(other *Buffer) {
	for _, end := range other.ends {
		b.ends = append(b.ends, len(b.data)+end)
	}
	b.data = append(b.data, other.data...)
}

// Truncate keeps the first n records.
func (b *Buffer) Truncate(n int) {
	end := 0
	if n > 0 {
		end = b.ends[n-1]
	}
	b.data, b.ends = b.data[:end], b.ends[:n]
}

// Bundles returns the records as rows of the outbox: a format byte, then the
// records in one Snappy block.
func (b *Buffer) Bundles() []store.Bundle {
	var bundles []store.Bundle
	start, first := 0, 0
	for i, end := range b.ends {
		if end-start >= bundleBytes || i == len(b.ends)-1 {
			body := make([]byte, 1+s2.MaxEncodedLen(end-start))
			body[0], body = format, body[:1+len(s2.EncodeSnappy(body[1:], b.data[start:end]))]
			bundles = append(bundles, store.Bundle{Records: i + 1 - first, Size: end - start, Body: body})
			start, first = end, i+1
		}
	}
	return bundles
}

// Pack returns the body of a bundle that holds r alone.
func Pack(r Record) []byte {
	var b Buffer
	b.Add(r)
	return b.Bundles()[0].Body
}

// Unpack appends the records of a bundle's body to records.
func Unpack(records []Record, body []byte) ([]Record, error) {
	errCorrupt := errors.New("the row is corrupt, or comes from a newer version")
	if len(body) == 0 || body[0] != format {
		return nil, errCorrupt
	}
	if size, err := s2.DecodedLen(body[1:]); err != nil || size > maxUnpacked {
		return nil, errCorrupt
	}
	data, err := s2.Decode(nil, body[1:])
	if err != nil {
		return nil, errCorrupt
	}
	for reader := (kbin.Reader{Src: data}); len(reader.Src) > 0; {
		r := Record{
			ID: reader.Uuid(), Topic: reader.VarintString(), DeadLetterOf: reader.VarintString(), Partition: reader.Varint(),
			Key: reader.VarintBytes(), Value: reader.VarintBytes(),
		}
		for n := reader.Varint(); n > 0 && reader.Ok(); n-- {
			r.Headers = append(r.Headers, kgo.RecordHeader{Key: reader.VarintString(), Value: reader.VarintBytes()})
		}
		if !reader.Ok() {
			return nil, errCorrupt
		}
		records = append(records, r)
	}
	return records, nil
}

// UnpackOne is the inverse of Pack.
func UnpackOne(body []byte) (Record, error) {
	records, err := Unpack(nil, body)
	if err == nil && len(records) != 1 {
		err = fmt.Errorf("the row holds %d records instead of one", len(records))
	}
	if err != nil {
		return Record{}, err
	}
	return records[0], nil
}

// Package outbox carries published records from a transaction to Kafka.
//
// A row of the outbox is a bundle of the records that one transaction
// published, so a batch pays for one insert, one read and one delete. A record
// gets a row of its own only if Kafka refuses it or it waits behind one.
package outbox

import (
	"bytes"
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
	minExpected = 4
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

// Encoder gives records the form that they have in a bundle. Its zero value is ready.
type Encoder struct {
	// Expected is about how many records will come. Room for that many like the
	// first is taken at once, up to a bundle's worth.
	Expected int

	// spare is the room that is left.
	spare []byte
	// checked is the last topic whose name was found good.
	checked string
}

// Publish checks a user's record, gives it an ID and encodes it.
func (e *Encoder) Publish(r Record, maxBytes int) ([]byte, error) {
	if r.Topic == "" || r.Topic != e.checked {
		if err := kafka.CheckTopic(r.Topic); err != nil {
			return nil, err
		}
		e.checked = r.Topic
	}
	maxBytes = min(maxBytes, maxPublishBytes)
	if size := r.Size(); size > maxBytes {
		return nil, fmt.Errorf("%w: %d bytes for topic %s, and the limit is %d", ErrTooLarge, size, r.Topic, maxBytes)
	}
	r.ID = NewID()
	return e.Encode(r), nil
}

// Encode copies r. Null and empty stay distinct.
func (e *Encoder) Encode(r Record) []byte {
	if size := r.Size() + len(r.Topic) + len(r.DeadLetterOf); cap(e.spare) < size {
		e.spare = make([]byte, 0, max(size, min(e.Expected*size, bundleBytes)))
	}
	e.Expected = max(e.Expected-1, minExpected)
	data := append(e.spare, r.ID[:]...)
	data = kbin.AppendVarintString(data, r.Topic)
	data = kbin.AppendVarintString(data, r.DeadLetterOf)
	data = kbin.AppendVarint(data, r.Partition)
	data = kbin.AppendVarintBytes(data, r.Key)
	data = kbin.AppendVarintBytes(data, r.Value)
	data = kbin.AppendVarint(data, int32(len(r.Headers)))
	for _, header := range r.Headers {
		data = kbin.AppendVarintBytes(kbin.AppendVarintString(data, header.Key), header.Value)
	}
	e.spare = data[len(data):]
	return slices.Clip(data)
}

// Bundles returns encoded records as rows of the outbox: a format byte, then the
// records in one Snappy block.
func Bundles(records ...[]byte) []store.Bundle {
	var bundles []store.Bundle
	size, first := 0, 0
	for i, r := range records {
		if size += len(r); size >= bundleBytes || i == len(records)-1 {
			body := make([]byte, 1+s2.MaxEncodedLen(size))
			body[0], body = format, body[:1+len(s2.EncodeSnappy(body[1:], bytes.Join(records[first:i+1], nil)))]
			bundles = append(bundles, store.Bundle{Records: i + 1 - first, Size: size, Body: body})
			size, first = 0, i+1
		}
	}
	return bundles
}

// Pack returns the body of a bundle that holds r alone.
func Pack(r Record) []byte {
	return Bundles(new(Encoder).Encode(r))[0].Body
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

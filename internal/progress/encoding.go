package progress

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"strconv"
	"strings"
)

// MaxStampedRanges is how many bytes of encoded ranges fit in a stamp, given
// that a broker accepts 4,096 characters of commit metadata by default.
const MaxStampedRanges = 3000

const (
	stampPrefix = "pawl:"
	withStore   = "store"
	withNoStore = "nostore"
)

var (
	stampEncoding = base64.RawURLEncoding
	errRanges     = errors.New("the done ranges are corrupt")
)

// TopicID tells a topic from an earlier one of the same name.
type TopicID [16]byte

// String returns the form that Kafka's tools print.
func (id TopicID) String() string { return stampEncoding.EncodeToString(id[:]) }

// ParseTopicID is the inverse of String.
func ParseTopicID(text string) (TopicID, bool) {
	id, err := stampEncoding.DecodeString(text)
	if err != nil || len(id) != len(TopicID{}) {
		return TopicID{}, false
	}
	return TopicID(id), true
}

// EncodeRanges writes each done range as two unsigned varints: its distance
// from the previous range (or the watermark), and its length.
func (p Progress) EncodeRanges() []byte {
	encoded := make([]byte, 0, 3*len(p.Done))
	previous := p.Watermark
	for _, r := range p.Done {
		encoded = binary.AppendUvarint(encoded, uint64(r.From-previous))
		encoded = binary.AppendUvarint(encoded, uint64(r.To-r.From))
		previous = r.To
	}
	return encoded
}

// Growth is the most bytes that r can add to the encoded ranges of p, or of
// any progress that p becomes.
func (p Progress) Growth(r Range) int {
	varintLen := func(n int64) int { return (bits.Len64(uint64(max(n, 1))) + 6) / 7 }
	return varintLen(r.From-p.Watermark) + varintLen(r.To-r.From)
}

// Decode is the inverse of EncodeRanges.
func Decode(watermark int64, epoch int32, ranges []byte) (Progress, error) {
	if watermark < 0 {
		return Progress{}, fmt.Errorf("the watermark %d is negative", watermark)
	}
	p := Progress{Watermark: watermark, Epoch: epoch}
	offset := watermark
	for len(ranges) > 0 {
		var bounds [2]int64
		for i := range bounds {
			step, size := binary.Uvarint(ranges)
			if size <= 0 || step == 0 || step > uint64(math.MaxInt64-offset) {
				return Progress{}, errRanges
			}
			offset += int64(step)
			bounds[i], ranges = offset, ranges[size:]
		}
		p.Done = append(p.Done, Range{bounds[0], bounds[1]})
	}
	return p, nil
}

// Commit is a group's committed offset in Kafka, with what its metadata says.
type Commit struct {
	Progress
	// Stamped is false for another consumer's commit, or a reset tool's.
	Stamped  bool
	HasStore bool
	TopicID  TopicID
}

// Stamp returns the commit metadata: "pawl:1:store:TOPICID", or
// "pawl:1:nostore:TOPICID:EPOCH:RANGES" when it is the only copy of progress.
func (c Commit) Stamp() string {
	if c.HasStore {
		return fmt.Sprintf("%s1:%s:%s", stampPrefix, withStore, c.TopicID)
	}
	return fmt.Sprintf("%s1:%s:%s:%d:%s", stampPrefix, withNoStore, c.TopicID, c.Epoch,
		stampEncoding.EncodeToString(c.EncodeRanges()))
}

// ParseCommit reads a committed offset and its metadata.
func ParseCommit(offset int64, metadata string) (Commit, error) {
	commit := Commit{Progress: At(offset)}
	stamp, stamped := strings.CutPrefix(metadata, stampPrefix)
	if !stamped {
		return commit, nil
	}
	errStamp := errors.New("the commit metadata starts like pawl's stamp but is corrupt, or comes from a newer version")
	fields := strings.Split(stamp, ":")
	if len(fields) < 3 || fields[0] != "1" {
		return Commit{}, errStamp
	}
	if commit.TopicID, commit.Stamped = ParseTopicID(fields[2]); !commit.Stamped {
		return Commit{}, errStamp
	}
	if fields[1] == withStore {
		commit.HasStore = true
		return commit, nil
	}
	if fields[1] != withNoStore || len(fields) < 5 {
		return Commit{}, errStamp
	}
	epoch, epochErr := strconv.ParseInt(fields[3], 10, 32)
	ranges, rangesErr := stampEncoding.DecodeString(fields[4])
	if epochErr != nil || rangesErr != nil {
		return Commit{}, errStamp
	}
	var err error
	commit.Progress, err = Decode(offset, int32(epoch), ranges)
	return commit, err
}

// Package letters reads dead-letter topics for an operator, and keeps track of
// which dead letters have been replayed or discarded.
package letters

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/deadletter"
	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/record"
	"github.com/pawl/pawl/internal/tool/inspect"
)

// A chunk stays below every database's limits on placeholders and packets.
const chunkLetters, chunkBytes = 500, 1 << 20

// Suffixes are pawl's, which is also Spring Kafka's up to 3.2, and Spring's since.
var Suffixes = []string{deadletter.Suffix, "-dlt"}

// State is what has been done about a dead letter.
type State string

// The states.
const (
	Open   State = "open"
	Queued State = "queued"
	// Replayed is also the state, with no store, of a replay that is on its way.
	Replayed  State = "replayed"
	Discarded State = "discarded"
	// Superseded letters were replayed and failed again, or the group was rewound
	// over their record since; a newer letter, if there is one, is open.
	Superseded State = "superseded"
)

// States lists them all.
var States = []State{Open, Queued, Replayed, Discarded, Superseded}

// Letter is a record of a dead-letter topic.
type Letter struct {
	*kgo.Record
	// Origin is zero for a record whose headers name none.
	Origin deadletter.Origin
	State  State

	// end is where the letter's partition ended when the scan began.
	end int64
	// ticket is that of the letter's row in the store, or 0.
	ticket int64
}

// HasOrigin reports whether the headers say where the record failed.
func (l *Letter) HasOrigin() bool { return l.Origin.Topic != "" }

// identity is the same for every copy of one failed record of a group. Spring's
// letters have no topic ID, which counts as the zero ID.
type identity [16]byte

func identify(group string, o deadletter.Origin) identity {
	id, _ := progress.ParseTopicID(o.TopicID)
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %s %s %d %d", group, o.Topic, id, o.Partition, o.Offset))
	return identity(sum[:16])
}

// seen notes how far the letter's partition went, so that a later letter of
// the same record can be told from a copy of this one.
func (l *Letter) seen() string { return fmt.Sprintf("%s %d %d", l.Topic, l.Partition, l.end) }

func (l *Letter) wasSeen(seen string) bool {
	var topic string
	var partition int32
	var end int64
	_, err := fmt.Sscan(seen, &topic, &partition, &end)
	return err == nil && topic == l.Topic && partition == l.Partition && l.Offset < end
}

// Filter chooses dead letters. Its zero value chooses all.
type Filter struct {
	Group        string
	Since, Until time.Time
	// Key is nil for any key.
	Key []byte
	// Error is looked for in the error's text and types, in any case.
	Error  string
	States []State
}

func (f *Filter) matches(l *Letter) bool {
	o := &l.Origin
	return (f.Group == "" || o.Group == "" || o.Group == f.Group) &&
		!l.Timestamp.Before(f.Since) && (f.Until.IsZero() || l.Timestamp.Before(f.Until)) &&
		(f.Key == nil || l.Key != nil && bytes.Equal(f.Key, l.Key)) &&
		(f.Error == "" || strings.Contains(strings.ToLower(o.ErrorType+"\n"+o.CauseType+"\n"+o.Error), strings.ToLower(f.Error)))
}

// Find returns the partitions of the dead-letter topics of the given topics. A
// topic that has none is taken for a dead-letter topic itself if orItself is set.
func Find(ctx context.Context, cluster *inspect.Cluster, topics []string, orItself bool) ([]inspect.Partition, error) {
	var found []inspect.Partition
	for _, topic := range topics {
		names := []string{topic}
		if !orItself || !slices.ContainsFunc(Suffixes, func(suffix string) bool { return strings.HasSuffix(topic, suffix) }) {
			names = []string{topic + Suffixes[0], topic + Suffixes[1]}
		}
		// Kafka denies a name that the account has no right to even if no topic has
		// it, which is to be expected of the suffix that is not in use.
		var denials []error
		for _, name := range names {
			partitions, err := cluster.Partitions(ctx, name)
			if kafka.IsDenied(err) {
				denials = append(denials, err)
			} else if err != nil {
				return nil, err
			}
			found = append(found, partitions...)
		}
		if len(denials) == len(names) {
			return nil, denials[0]
		}
	}
	return found, nil
}

// Scan reads dead letters in chunks, and so in constant memory.
type Scan struct {
	Cluster    *inspect.Cluster
	Partitions []inspect.Partition
	// First and Last, if set, narrow the offsets that are read.
	First  int64
	Last   *int64
	Filter Filter
	// Ledger is nil if nothing is known about replays; all letters are then open.
	Ledger Ledger
	// Read, if set, is told of each record that is read, matching or not.
	Read func()
}

// Each calls visit with the matching letters. It must not keep them.
func (s *Scan) Each(ctx context.Context, visit func([]*Letter) error) error {
	ends := map[inspect.Place]int64{}
	reading := slices.Clone(s.Partitions)
	for i, p := range s.Partitions {
		ends[p.Place], reading[i].Start = p.End, max(p.Start, s.First)
		if s.Last != nil {
			reading[i].End = min(p.End, *s.Last+1)
		}
	}
	var chunk []*Letter
	size := 0
	flush := func() error {
		letters := chunk
		chunk, size = nil, 0
		if s.Ledger != nil && len(letters) > 0 {
			if err := s.Ledger.look(ctx, letters); err != nil {
				return err
			}
		}
		if len(s.Filter.States) > 0 {
			letters = slices.DeleteFunc(letters, func(l *Letter) bool { return !slices.Contains(s.Filter.States, l.State) })
		}
		if len(letters) == 0 {
			return nil
		}
		return visit(letters)
	}
	err := s.Cluster.Read(ctx, reading, func(r *kgo.Record) error {
		if s.Read != nil {
			s.Read()
		}
		letter := &Letter{Record: r, State: Open, end: ends[inspect.Place{Topic: r.Topic, ID: r.Partition}]}
		if letter.Origin, _ = deadletter.Parse(r.Headers); !s.Filter.matches(letter) {
			return nil
		}
		// A record that is kept holds on to its whole fetch.
		own, bytes := record.Copy(r)
		letter.Record = &kgo.Record{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Timestamp: r.Timestamp, Key: own.Key, Value: own.Raw, Headers: own.Headers}
		chunk, size = append(chunk, letter), size+bytes
		if len(chunk) < chunkLetters && size < chunkBytes {
			return nil
		}
		return flush()
	})
	if err != nil {
		return err
	}
	return flush()
}

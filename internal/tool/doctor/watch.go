// Package doctor watches a consumer group and says what is wrong with it.
// Watch gathers the evidence, and Diagnose, which does no I/O, reads it.
package doctor

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/internal/tool/inspect"
	"github.com/pawl/pawl/internal/tool/letters"
	"github.com/pawl/pawl/status"
)

const (
	sampleEvery = 500 * time.Millisecond
	// maxLetters bounds how many of the newest dead letters are read.
	maxLetters = 200_000
)

// Subject is what to watch.
type Subject struct {
	Cluster *inspect.Cluster
	Group   string
	// Topics are added to those that the group is known to read.
	Topics []string
	// LetterTopics are dead-letter topics with names of their own.
	LetterTopics []string
	// Store and Ledger are nil if they are not known.
	Store  *store.Store
	Ledger letters.Ledger
	Admins []string
}

// Evidence is all that was seen.
type Evidence struct {
	// Samples has at least two elements.
	Samples []*inspect.Group
	// Unread is for the partitions of the last sample that have a record left.
	Unread map[inspect.Place]inspect.Unread
	// Retention is for the topics that delete by age.
	Retention map[string]time.Duration
	// Letters holds, by dead-letter topic, those that nobody has dealt with.
	Letters map[string]*letters.Summary
	// LettersUnsure says that replays in a store could not be looked up.
	LettersUnsure bool
	// LettersDenied is why the dead letters could not be looked at.
	LettersDenied error
	// Store is nil without one.
	Store *StoreEvidence
	// Before and After are each instance's status at the ends of the watch.
	Before, After []status.Consumer
	Admins        []string
}

// StoreEvidence is what the database held after the last sample.
type StoreEvidence struct {
	Pending []store.Migration
	Rows    []store.ProgressRow
	Backlog store.Backlog
	Paused  []string
}

// Watch samples the group for the given time. tick is told of each sample.
func Watch(ctx context.Context, s Subject, duration time.Duration, tick func(elapsed time.Duration)) (*Evidence, error) {
	e := &Evidence{Admins: s.Admins}
	var err error
	if e.Before, err = inspect.Statuses(ctx, s.Group, s.Admins); err != nil {
		return nil, err
	}
	for start := time.Now(); ; {
		sample, err := s.Cluster.Group(ctx, s.Group, s.Topics...)
		if err != nil {
			return nil, err
		}
		// A group that has never committed shows its topics only while it has members.
		s.Topics = slices.Compact(slices.Sorted(slices.Values(append(sample.Topics(), s.Topics...))))
		if e.Samples = append(e.Samples, sample); len(e.Samples) > 1 && time.Since(start) >= duration {
			break
		}
		tick(time.Since(start))
		store.Sleep(ctx, max(sampleEvery, duration/600))
	}
	last := e.Samples[len(e.Samples)-1]
	// The store is read after Kafka, so that pawl's mirror can never seem ahead.
	if s.Store != nil {
		if e.Store, err = readStore(ctx, s.Store, last); err != nil {
			return nil, err
		}
	}
	if e.After, err = inspect.Statuses(ctx, s.Group, s.Admins); err != nil {
		return nil, err
	}
	if e.Unread, err = s.Cluster.OldestUnread(ctx, last.Partitions); err != nil {
		return nil, err
	}
	e.Retention = readRetention(ctx, s.Cluster, last.Topics())
	e.LettersUnsure = s.Ledger == nil && last.Kind() == inspect.WithStore
	if e.Letters, err = readLetters(ctx, s, last.Topics()); kafka.IsDenied(err) {
		e.LettersDenied, err = err, nil
	}
	return e, err
}

func readStore(ctx context.Context, s *store.Store, group *inspect.Group) (e *StoreEvidence, err error) {
	e = &StoreEvidence{}
	if e.Pending, err = s.Pending(ctx); err != nil || len(e.Pending) > 0 {
		return e, err
	}
	if e.Rows, err = s.Rows(ctx, store.Topic{Group: group.Name}); err != nil {
		return nil, err
	}
	for _, topic := range group.Topics() {
		commands, err := s.Commands(ctx, store.Topic{Group: group.Name, Name: topic})
		if err != nil {
			return nil, err
		}
		if commands.Paused {
			e.Paused = append(e.Paused, topic)
		}
	}
	e.Backlog, err = s.Backlog(ctx)
	return e, err
}

// readRetention leaves out the topics whose settings the account may not read.
func readRetention(ctx context.Context, cluster *inspect.Cluster, topics []string) map[string]time.Duration {
	retention := map[string]time.Duration{}
	described, _ := cluster.Admin.DescribeTopicConfigs(ctx, topics...)
	for _, topic := range described {
		settings := map[string]string{}
		for _, config := range topic.Configs {
			settings[config.Key] = config.MaybeValue()
		}
		const century = 100 * 365 * 24 * time.Hour
		ms, err := strconv.ParseInt(settings["retention.ms"], 10, 64)
		if err == nil && ms > 0 && ms < century.Milliseconds() && settings["cleanup.policy"] != "compact" {
			retention[topic.Name] = time.Duration(ms) * time.Millisecond
		}
	}
	return retention
}

// readLetters counts the open dead letters that no group has read either.
func readLetters(ctx context.Context, s Subject, topics []string) (_ map[string]*letters.Summary, err error) {
	var partitions []inspect.Partition
	if len(s.LetterTopics) > 0 {
		partitions, err = s.Cluster.Partitions(ctx, s.LetterTopics...)
	} else {
		partitions, err = letters.Find(ctx, s.Cluster, topics, false)
	}
	if err != nil {
		return nil, err
	}
	partitions = slices.DeleteFunc(partitions, func(p inspect.Partition) bool { return p.Start == p.End })
	if len(partitions) == 0 {
		return nil, nil
	}
	groups, err := s.Cluster.Admin.ListGroups(ctx)
	if err != nil {
		return nil, fmt.Errorf("listing groups: %w", err)
	}
	// The errors of groups that may not be read leave their offsets out.
	readers := s.Cluster.Admin.FetchManyOffsets(ctx, groups.Groups()...)
	for i, p := range partitions {
		partitions[i].Start = max(p.Start, p.End-maxLetters/int64(len(partitions)))
		for _, reader := range readers {
			if commit, found := reader.Fetched.Lookup(p.Topic, p.ID); found {
				partitions[i].Start = max(partitions[i].Start, commit.At)
			}
		}
	}
	summaries := map[string]*letters.Summary{}
	scan := letters.Scan{
		Cluster: s.Cluster, Partitions: partitions, Ledger: s.Ledger,
		Filter: letters.Filter{Group: s.Group, States: []letters.State{letters.Open}},
	}
	return summaries, scan.Each(ctx, func(chunk []*letters.Letter) error {
		for _, l := range chunk {
			if summaries[l.Topic] == nil {
				summaries[l.Topic] = &letters.Summary{}
			}
			summaries[l.Topic].Add(l)
		}
		return nil
	})
}

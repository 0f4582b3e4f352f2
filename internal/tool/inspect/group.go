// Package inspect reads a consumer group and its topics from the outside. It
// works for any consumer, under both group protocols, and changes nothing.
package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/internal/progress"
)

// Cluster is a connection to Kafka.
type Cluster struct {
	Options kafka.Options
	Client  *kgo.Client
	Admin   *kadm.Client
}

// Connect returns once a broker has answered, or with the reason why none has.
func Connect(ctx context.Context, options kafka.Options) (*Cluster, error) {
	client, err := options.Client(kafka.Admin, []kgo.Opt{kgo.MetadataMinAge(50 * time.Millisecond)})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, kafka.RequestTime)
	defer cancel()
	if err := client.Ping(ctx); err != nil {
		client.Close()
		if errors.Is(err, context.DeadlineExceeded) {
			err = fmt.Errorf("no answer within %s", kafka.RequestTime)
		}
		return nil, fmt.Errorf("connecting to Kafka at %v: %w", options.Brokers, err)
	}
	return &Cluster{Options: options, Client: client, Admin: kadm.NewClient(client)}, nil
}

// Group is a group at one moment.
type Group struct {
	Name    string
	At      time.Time
	State   string
	Members []Member
	// Partitions are all those of the topics that the group reads, in order.
	Partitions []Partition
}

// Member is a member of a group.
type Member struct {
	ID, Client, Host string
	Assigned         kadm.TopicsSet
}

// Place names a partition.
type Place struct {
	Topic string
	ID    int32
}

func (p Place) String() string { return fmt.Sprintf("%s/%d", p.Topic, p.ID) }

// Partition is a partition as a group stands in it.
type Partition struct {
	Place
	// End is where a consumer of committed records can read up to.
	Start, End int64
	// Commit is nil if the group has none.
	Commit *progress.Commit
	// Owner is a member's ID, or empty.
	Owner string
}

// Next is the first offset that exists and is not committed.
func (p Partition) Next() int64 {
	if p.Commit == nil {
		return p.Start
	}
	return max(p.Start, p.Commit.Watermark)
}

// Lag counts the offsets that exist and are not done.
func (p Partition) Lag() int64 {
	if p.Commit == nil {
		return p.End - p.Start
	}
	return p.Commit.With(progress.NoEpoch, progress.Range{To: p.Start}).PendingBelow(p.End)
}

// Lost counts the offsets that were deleted before the group read them.
func (p Partition) Lost() int64 {
	if p.Commit == nil {
		return 0
	}
	return p.Commit.PendingBelow(p.Start)
}

// Lag is the sum over the partitions.
func (g *Group) Lag() (lag int64) {
	for _, p := range g.Partitions {
		lag += p.Lag()
	}
	return lag
}

// Partition returns the zero value and false if the group does not read it.
func (g *Group) Partition(place Place) (Partition, bool) {
	i, found := slices.BinarySearchFunc(g.Partitions, place, func(p Partition, place Place) int { return comparePlaces(p.Place, place) })
	if !found {
		return Partition{}, false
	}
	return g.Partitions[i], true
}

func comparePlaces(a, b Place) int {
	return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.ID, b.ID))
}

// Topics returns the names of the group's topics, in order.
func (g *Group) Topics() []string {
	var topics []string
	for _, p := range g.Partitions {
		topics = append(topics, p.Topic)
	}
	return slices.Compact(topics)
}

// Kind is who has committed a group's offsets.
type Kind uint8

// The kinds. A group of several kinds counts as the highest.
const (
	Foreign Kind = iota
	WithoutStore
	WithStore
)

// Kind reads the stamps of the group's commits.
func (g *Group) Kind() Kind {
	kind := Foreign
	for _, p := range g.Partitions {
		if p.Commit != nil && p.Commit.HasStore {
			return WithStore
		} else if p.Commit != nil && p.Commit.Stamped {
			kind = WithoutStore
		}
	}
	return kind
}

// Exists reports whether Kafka knows members or offsets of the group.
func (g *Group) Exists() bool {
	return len(g.Members) > 0 || slices.ContainsFunc(g.Partitions, func(p Partition) bool { return p.Commit != nil })
}

// Group reads a group. Its partitions include those of the extra topics.
func (c *Cluster) Group(ctx context.Context, name string, extra ...string) (*Group, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*kafka.RequestTime)
	defer cancel()
	g := &Group{Name: name, At: time.Now()}
	if err := c.describe(ctx, g); err != nil {
		return nil, fmt.Errorf("describing group %s: %w", name, err)
	}
	commits, err := c.Admin.FetchOffsets(ctx, name)
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, fmt.Errorf("reading the offsets of group %s: %w", name, err)
	}
	topics := slices.AppendSeq(slices.Clone(extra), maps.Keys(commits))
	owners := map[Place]string{}
	for _, member := range g.Members {
		member.Assigned.Each(func(topic string, id int32) { topics, owners[Place{topic, id}] = append(topics, topic), member.ID })
	}
	slices.Sort(topics)
	if g.Partitions, err = c.Partitions(ctx, slices.Compact(topics)...); err != nil {
		return nil, err
	}
	for i := range g.Partitions {
		p := &g.Partitions[i]
		p.Owner = owners[p.Place]
		if committed, found := commits.Lookup(p.Topic, p.ID); found && committed.Err == nil && committed.At >= 0 {
			commit, err := progress.ParseCommit(committed.At, committed.Metadata)
			if err != nil {
				// The tool must be able to show, and reset, a corrupt stamp.
				commit = progress.Commit{Progress: progress.At(committed.At)}
			}
			p.Commit = &commit
		}
	}
	return g, nil
}

// describe tries the classic call, and then the one for KIP-848 groups, which
// the classic call reports as dead or missing.
func (c *Cluster) describe(ctx context.Context, g *Group) error {
	groups, err := c.Admin.DescribeGroups(ctx, g.Name)
	classic := groups[g.Name]
	if err = cmp.Or(err, classic.Err); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return err
	}
	g.State = classic.State
	for _, m := range classic.Members {
		member := Member{ID: m.MemberID, Client: m.ClientID, Host: m.ClientHost}
		if assigned, ok := m.Assigned.AsConsumer(); ok {
			for _, topic := range assigned.Topics {
				member.Assigned.Add(topic.Topic, topic.Partitions...)
			}
		}
		g.Members = append(g.Members, member)
	}
	if len(g.Members) > 0 || err == nil && g.State != "Dead" {
		return nil
	}
	// A broker before Kafka 4 does not know this call, nor any such group.
	modern, _ := c.Admin.DescribeConsumerGroups(ctx, g.Name)
	if described, found := modern[g.Name]; found && described.Err == nil {
		g.State = described.State
		for _, m := range described.Members {
			g.Members = append(g.Members, Member{ID: m.MemberID, Client: m.ClientID, Host: m.ClientHost, Assigned: m.Assignment})
		}
	}
	return ctx.Err()
}

// Partitions returns the bounds of those of the topics that exist.
func (c *Cluster) Partitions(ctx context.Context, topics ...string) ([]Partition, error) {
	if len(topics) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, 2*kafka.RequestTime)
	defer cancel()
	starts, startErr := c.Admin.ListStartOffsets(ctx, topics...)
	ends, endErr := c.Admin.ListCommittedOffsets(ctx, topics...)
	err := cmp.Or(startErr, endErr)
	var partitions []Partition
	ends.Each(func(end kadm.ListedOffset) {
		start, _ := starts.Lookup(end.Topic, end.Partition)
		if failed := cmp.Or(end.Err, start.Err); failed == nil {
			partitions = append(partitions, Partition{Place: Place{end.Topic, end.Partition}, Start: min(start.Offset, end.Offset), End: end.Offset})
		} else if !errors.Is(failed, kerr.UnknownTopicOrPartition) {
			err = fmt.Errorf("%s: %w", Place{end.Topic, end.Partition}, failed)
		}
	})
	if err != nil {
		return nil, fmt.Errorf("listing the offsets of %s: %w", strings.Join(topics, ", "), err)
	}
	slices.SortFunc(partitions, func(a, b Partition) int { return comparePlaces(a.Place, b.Place) })
	return partitions, nil
}

// Changes counts the members that have joined and left over a run of samples.
func Changes(samples []*Group) (joined, left int) {
	has := func(g *Group, id string) bool {
		return slices.ContainsFunc(g.Members, func(m Member) bool { return m.ID == id })
	}
	for i := 1; i < len(samples); i++ {
		before, after := samples[i-1], samples[i]
		for _, m := range after.Members {
			if !has(before, m.ID) {
				joined++
			}
		}
		for _, m := range before.Members {
			if !has(after, m.ID) {
				left++
			}
		}
	}
	return joined, left
}

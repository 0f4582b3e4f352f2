package group

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/internal/alarm"
	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/record"
	"github.com/pawl/pawl/internal/store"
)

// Consumer works through a topic's records. Only Receive may block. Under a lock of
// its own it may call the methods of Tenure, and of Topic only WantFetch.
type Consumer interface {
	// Begin hands it partitions, and what operators have asked of them so far.
	Begin([]*Tenure, store.Commands)
	// Receive returns how many bytes the next poll may take.
	Receive([]Arrival) (pollBytes int)
	// Revoke asks it to end the tenures when their work is committed, or soon after
	// the deadline.
	Revoke(tenures []*Tenure, deadline time.Time)
	// Lose asks it to end them at once.
	Lose([]*Tenure)
}

// Arrival is a fetched offset.
type Arrival struct {
	Tenure *Tenure
	// Record is nil for an offset that holds none, such as a transaction's marker.
	Record *record.Record
	Offset int64
	Epoch  int32
}

// TopicConfig is how a topic is read.
type TopicConfig struct {
	Name       string
	Consumer   Consumer
	StartAtEnd bool
	// Optional topics are joined once they exist, and are not missed until then.
	Optional bool
	// PollBytes is how much the first poll may take.
	PollBytes int
}

// TopicHealth is what has gone wrong in reading a topic. It is safe for concurrent use.
type TopicHealth struct {
	Missing, Leaderless, Takeover, Fetch *alarm.Alarm
	Fenced, Lost, Truncated, Recreated   atomic.Int64
}

// NewTopicHealth returns that of a topic in which nothing has.
func NewTopicHealth(log *slog.Logger) *TopicHealth {
	return &TopicHealth{
		Missing:    alarm.New(log, slog.LevelError, "the topic cannot be consumed"),
		Leaderless: alarm.New(log, slog.LevelError, "partitions have no leader; the others go on"),
		Takeover:   alarm.New(log, slog.LevelError, "partitions cannot be taken over"),
		Fetch:      alarm.New(log, slog.LevelError, "records cannot be fetched"),
	}
}

// Topic is a member's share of one topic.
type Topic struct {
	TopicConfig
	Health *TopicHealth

	member  *Member
	log     *slog.Logger
	fetcher *fetcher
	// first is the topic as it was when it was surveyed, and isNew says that the group
	// had no progress in it then. isNew is only found out for StartAtEnd.
	first kafka.Topic
	isNew bool
	// mirroring keeps an older watermark from being committed after a newer one.
	// It is a lock that a revoke can give up waiting for.
	mirroring chan struct{}
	// wanted asks for a takeover.
	wanted chan struct{}

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	// mu is held while the consumer is told of a change, which keeps changes in order.
	mu sync.Mutex
	// assignments is what the group has given this member. tenures holds the latest
	// of each partition, even if it has ended. One that is draining has no assignment.
	assignments    map[int32]*assignment
	tenures        map[int32]*Tenure
	cancelTakeover context.CancelFunc
	stopped        bool
}

// NewTopic returns a topic that the member does not read yet.
func (m *Member) NewTopic(config TopicConfig) *Topic {
	log := m.config.Log.With("topic", config.Name)
	t := &Topic{
		TopicConfig: config, Health: NewTopicHealth(log), member: m, log: log,
		mirroring: make(chan struct{}, 1), wanted: make(chan struct{}, 1), cancelTakeover: func() {},
		assignments: map[int32]*assignment{}, tenures: map[int32]*Tenure{},
	}
	t.fetcher = newFetcher(t)
	return t
}

func (t *Topic) start(ctx context.Context) {
	t.ctx, t.cancel = context.WithCancel(ctx)
	t.running.Go(func() { t.fetcher.run(t.ctx) })
	t.running.Go(func() { t.takeOverUntil(t.ctx) })
	t.running.Go(func() { t.watch(t.ctx) })
}

func (t *Topic) close() {
	t.cancel()
	t.running.Wait()
}

func (t *Topic) inStore() store.Topic { return store.Topic{Group: t.member.config.Group, Name: t.Name} }

// WantFetch says whether any more records should be fetched.
func (t *Topic) WantFetch(wanted bool) { t.fetcher.setWanted(wanted) }

// Partitions returns those that are assigned or still draining, in order.
func (t *Topic) Partitions() []int32 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.partitions()
}

func (t *Topic) partitions() []int32 {
	all := slices.Collect(maps.Keys(t.assignments))
	for _, tenure := range t.liveTenures() {
		all = append(all, tenure.ID)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// tenure returns nil unless the partition has one that has not ended.
func (t *Topic) tenure(id int32) *Tenure {
	if tenure := t.tenures[id]; tenure != nil && tenure.ctx.Err() == nil {
		return tenure
	}
	return nil
}

func (t *Topic) liveTenures() []*Tenure {
	return slices.DeleteFunc(slices.Collect(maps.Values(t.tenures)), func(tenure *Tenure) bool { return tenure.ctx.Err() != nil })
}

func (t *Topic) assign(partitions []int32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, id := range partitions {
		if !t.stopped && t.assignments[id] == nil {
			t.assignments[id] = &assignment{id: id, fresh: true, validEnd: noLimit}
		}
	}
	t.wantTakeover()
}

// unassign returns the tenures of the partitions.
func (t *Topic) unassign(partitions []int32) (tenures []*Tenure) {
	for _, id := range partitions {
		delete(t.assignments, id)
		if tenure := t.tenure(id); tenure != nil {
			tenures = append(tenures, tenure)
			t.fetcher.remove(tenure)
		} else {
			t.cancelTakeover()
		}
	}
	return tenures
}

// revoke returns the tenures that are now draining.
func (t *Topic) revoke(partitions []int32, deadline time.Time) []*Tenure {
	t.mu.Lock()
	defer t.mu.Unlock()
	tenures := t.unassign(partitions)
	t.Consumer.Revoke(tenures, deadline)
	return tenures
}

func (t *Topic) lose() {
	t.mu.Lock()
	defer t.mu.Unlock()
	tenures := t.unassign(t.partitions())
	for _, tenure := range tenures {
		tenure.fenced.Store(true)
	}
	t.Consumer.Lose(tenures)
}

// stop refuses new partitions, and returns the ones that there are.
func (t *Topic) stop() []int32 {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stopped = true
	return t.partitions()
}

// retake ends the tenures that match, so that a takeover starts them afresh.
func (t *Topic) retake(match func(*Tenure) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.Consumer.Lose(slices.DeleteFunc(t.liveTenures(), func(tenure *Tenure) bool { return !match(tenure) }))
}

// Tenure is the time for which this process holds a partition's token.
type Tenure struct {
	ID      int32
	TopicID progress.TopicID
	Token   int64
	// Start is what the takeover decided, and StartIsStored says that the store
	// holds exactly that.
	Start         progress.Progress
	StartIsStored bool

	topic  *Topic
	ctx    context.Context
	cancel context.CancelFunc
	fenced atomic.Bool
	// stored is nil until the store is known to hold this tenure's progress.
	stored atomic.Pointer[progress.Progress]
	// mirrored is guarded by the topic's mirroring lock.
	mirrored int64
}

// Context ends with the tenure.
func (t *Tenure) Context() context.Context { return t.ctx }

// Committed notes what the store now holds, for the mirror.
func (t *Tenure) Committed(stored progress.Progress) { t.stored.Store(&stored) }

// SetFull pauses or resumes the fetching of the partition.
func (t *Tenure) SetFull(full bool) { t.topic.fetcher.setFull(t, full) }

// End ends the tenure. If the partition is still assigned, it is taken over again.
// fenced says that the store holds another token.
func (t *Tenure) End(fenced bool) {
	if fenced {
		t.fenced.Store(true)
		t.topic.Health.Fenced.Add(1)
		t.topic.log.Warn("fenced: the partition's row holds another token, because of a new owner or a restored database", "partition", t.ID)
	}
	t.cancel()
	t.topic.fetcher.remove(t)
	t.topic.wantTakeover()
}

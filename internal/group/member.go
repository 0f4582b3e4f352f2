// Package group holds a consumer's place in its group: the membership, the takeover
// of partitions, fetching, and the mirror of progress to Kafka.
//
// Membership and fetching use separate clients. The member's client never
// fetches, so no backlog and no handler can delay a heartbeat, and a partition
// is taken over after the rebalance instead of inside it. Each topic has a
// client of its own that fetches the partitions from the offsets that pawl names.
package group

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/alarm"
	"github.com/pawl/pawl/internal/histogram"
	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/internal/store"
)

const (
	// A cooperative rebalance has two rounds, up to a heartbeat apart, and counts once.
	rebalanceRounds = 4 * time.Second
	// Leaving is a courtesy that saves the others a session timeout.
	leaveTime = 2 * time.Second
	retryWait = 500 * time.Millisecond
)

// Config is a member's settings.
type Config struct {
	Kafka kafka.Options
	Group string
	// Store is nil if there is none.
	Store *store.Store
	Grace time.Duration
	Log   *slog.Logger
	// Fail is told of an error that no retry would cure.
	Fail func(error)
}

// Health is how the membership is doing. It is safe for concurrent use.
type Health struct {
	Broker, Group, Mirror      *alarm.Alarm
	Rebalances, CommitFailures atomic.Int64
	CommitTime                 histogram.Histogram
}

// Member is the consumer's place in its group.
type Member struct {
	Health Health

	config Config
	client *kgo.Client
	// abort ends the client's requests, which Close would wait for.
	abort context.CancelFunc
	// ctx ends the member's goroutines, and those of its topics.
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	// expelledAfter is the shortest pause that can end the membership.
	expelledAfter time.Duration
	stopping      atomic.Bool
	// rebalanced belongs to the group's callbacks, which never overlap.
	rebalanced time.Time

	mu     sync.Mutex
	topics []*Topic
}

// NewMember returns a member that has connected to nothing.
func NewMember(config Config) *Member {
	return &Member{config: config, Health: Health{
		Broker: alarm.New(config.Log, slog.LevelError, "Kafka cannot be reached"),
		Group:  alarm.New(config.Log, slog.LevelError, "the consumer is not in its group"),
		Mirror: alarm.New(config.Log, slog.LevelWarn, "offsets cannot be committed to Kafka; progress is safe in the store, but lag tools are behind"),
	}}
}

// Survey waits until a broker has answered for each topic, or ctx ends. It must come
// before Add. A topic that is missing is reported and waited for later, since it
// must not hold the others up.
func (m *Member) Survey(ctx context.Context, topics ...*Topic) error {
	options := m.config.Kafka
	client, err := options.Client(kafka.Admin, nil, kgo.RequestRetries(0))
	if err != nil {
		return err
	}
	defer client.Close()
	for len(topics) > 0 && ctx.Err() == nil {
		t := topics[0]
		err := t.survey(ctx, client)
		if kafka.IsDenied(err) && !t.Optional {
			return err
		}
		if _, answered := errors.AsType[*kerr.Error](err); err == nil || answered && t.first == (kafka.Topic{}) {
			m.Health.Broker.Clear()
			topics = topics[1:]
			continue
		}
		m.Health.Broker.Set(ctx, fmt.Errorf("brokers %v: %w", options.Brokers, err))
		store.Sleep(ctx, retryWait)
	}
	return nil
}

// Connect makes the member's client. Unless it fails, Leave must follow.
func (m *Member) Connect(parent context.Context) (err error) {
	var ctx context.Context
	ctx, m.abort = context.WithCancel(context.WithoutCancel(parent))
	m.client, err = m.config.Kafka.Client(kafka.Member,
		// The age is how soon the leader notices new partitions of other members' topics.
		append(kafka.MemberDefaults(), kgo.MetadataMaxAge(10*time.Second)),
		kgo.WithContext(ctx), kgo.WithHooks(m), kgo.ConsumerGroup(m.config.Group), kgo.DisableAutoCommit(),
		kgo.OnPartitionsAssigned(m.assigned), kgo.OnPartitionsRevoked(m.revoked), kgo.OnPartitionsLost(m.lost),
		kgo.AdjustFetchOffsetsFn(func(context.Context, map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
			return map[string]map[int32]kgo.Offset{}, nil
		}),
	)
	if err != nil {
		m.abort()
		return fmt.Errorf("bad Kafka options: %w", err)
	}
	m.expelledAfter = max(time.Second, m.duration(kgo.SessionTimeout)-m.duration(kgo.HeartbeatInterval))
	m.ctx, m.cancel = context.WithCancel(context.WithoutCancel(parent))
	m.running.Go(func() { m.mirrorUntil(m.ctx) })
	return nil
}

// ExpelledAfter returns the shortest pause that can end the membership.
func (m *Member) ExpelledAfter() time.Duration { return m.expelledAfter }

// Add joins the group for the topics, in addition to those that it has.
func (m *Member) Add(topics ...*Topic) {
	var names []string
	m.mu.Lock()
	for _, t := range topics {
		t.start(m.ctx)
		if !t.Optional {
			names = append(names, t.Name)
		}
	}
	m.topics = slices.Concat(m.topics, topics)
	m.mu.Unlock()
	m.client.AddConsumeTopics(names...)
}

// Remove lets the topics' partitions finish, and leaves them to the other members.
func (m *Member) Remove(deadline time.Time, topics ...*Topic) {
	m.release(deadline, topics, (*Topic).stop)
	m.mu.Lock()
	m.topics = slices.DeleteFunc(slices.Clone(m.topics), func(t *Topic) bool { return slices.Contains(topics, t) })
	m.mu.Unlock()
	for _, t := range topics {
		t.close()
		m.client.PurgeTopicsFromConsuming(t.Name)
	}
}

// currentTopics returns a slice that never changes.
func (m *Member) currentTopics() []*Topic {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.topics
}

func (m *Member) duration(option func(time.Duration) kgo.GroupOpt) time.Duration {
	value, _ := m.client.OptValue(option).(time.Duration)
	return value
}

func (m *Member) membership() kafka.Membership {
	membership := kafka.Membership{Group: m.config.Group}
	membership.ID, membership.Generation = m.client.GroupMetadata()
	if instance, _ := m.client.OptValue(kgo.InstanceID).(string); instance != "" {
		membership.Instance = &instance
	}
	return membership
}

// OnBrokerConnect implements kgo.HookBrokerConnect.
func (m *Member) OnBrokerConnect(broker kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	if err == nil {
		m.Health.Broker.Clear()
	} else if !m.stopping.Load() && !errors.Is(err, context.Canceled) {
		m.Health.Broker.Raise(err, "broker", net.JoinHostPort(broker.Host, strconv.Itoa(int(broker.Port))))
	}
}

// OnGroupManageError implements kgo.HookGroupManageError.
func (m *Member) OnGroupManageError(err error) {
	switch {
	case m.stopping.Load():
	case errors.Is(err, kerr.FencedInstanceID):
		m.config.Fail(fmt.Errorf("another process has joined group %s with this instance ID: %w", m.config.Group, err))
	case m.Health.Rebalances.Load() == 0 && errors.Is(err, kerr.InconsistentGroupProtocol):
		m.config.Fail(fmt.Errorf("joining group %s: use an assignor that its members offer (kgo.Balancers, or a pipeline's kafka.assignor): %w", m.config.Group, err))
	case m.Health.Rebalances.Load() == 0 && (kafka.IsDenied(err) || errors.Is(err, kerr.InvalidSessionTimeout)):
		m.config.Fail(fmt.Errorf("joining group %s: %w", m.config.Group, err))
	default:
		m.Health.Group.Raise(err)
	}
}

func (m *Member) assigned(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
	m.Health.Group.Clear()
	if time.Since(m.rebalanced) > rebalanceRounds {
		m.rebalanced = time.Now()
		m.Health.Rebalances.Add(1)
	}
	for _, t := range m.currentTopics() {
		t.assign(partitions[t.Name])
	}
}

func (m *Member) revoked(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
	// However long the grace, the group must not give up on this member.
	grace := min(m.config.Grace, m.duration(kgo.RebalanceTimeout)/3)
	m.release(time.Now().Add(grace), m.currentTopics(), func(t *Topic) []int32 { return partitions[t.Name] })
}

// lost ends the membership, and with it every assignment.
func (m *Member) lost(context.Context, *kgo.Client, map[string][]int32) {
	for _, t := range m.currentTopics() {
		t.lose()
	}
}

// Drain gives every partition up, and takes no more.
func (m *Member) Drain(deadline time.Time) {
	m.stopping.Store(true)
	m.release(deadline, m.currentTopics(), (*Topic).stop)
}

// release lets the partitions finish, and mirrors where they ended.
func (m *Member) release(deadline time.Time, topics []*Topic, partitions func(*Topic) []int32) {
	leaving := map[*Topic][]*Tenure{}
	for _, t := range topics {
		leaving[t] = t.revoke(partitions(t), deadline)
	}
	count := 0
	for _, tenures := range leaving {
		for _, tenure := range tenures {
			<-tenure.ctx.Done()
			count++
		}
	}
	if count == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), leaveTime)
	defer cancel()
	for t, tenures := range leaving {
		// There is no next round, and a consumer that is not pawl starts from here.
		last := func() []*Tenure { return tenures }
		err := m.mirror(ctx, t, last)
		for kafka.IsRebalancing(err) && store.Sleep(ctx, 50*time.Millisecond) {
			err = m.mirror(ctx, t, last)
		}
		if err != nil {
			m.Health.Mirror.Raise(err)
		}
	}
}

// Leave leaves the group, and ends the member's goroutines. The client sends no
// heartbeats meanwhile, so Drain comes first.
func (m *Member) Leave() {
	m.leave()
	m.cancel()
	m.running.Wait()
	for _, t := range m.currentTopics() {
		t.close()
	}
	m.client.Close()
}

func (m *Member) leave() {
	ctx, cancel := context.WithTimeout(context.Background(), leaveTime)
	defer cancel()
	defer m.abort()
	// The client waits for a join in flight, which can take a rebalance timeout.
	// The group would then give partitions to a member that is gone.
	left := make(chan error, 1)
	go func() { left <- m.client.LeaveGroupContext(ctx) }()
	select {
	case <-left:
	case <-time.After(leaveTime / 2):
		_ = kafka.Leave(ctx, m.client, m.membership())
		<-left
	}
}

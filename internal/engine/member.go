package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"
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
)

// member is the consumer's place in its group.
type member struct {
	engine *Engine
	client *kgo.Client
	// abort ends the client's requests, which Close would wait for.
	abort context.CancelFunc

	// expelledAfter is the shortest pause that can end the membership.
	expelledAfter time.Duration

	stopping atomic.Bool

	// rebalanced belongs to the group's callbacks, which never overlap.
	rebalanced                 time.Time
	rebalances, commitFailures atomic.Int64
	commitTime                 histogram.Histogram

	brokerAlarm, groupAlarm, mirrorAlarm *alarm.Alarm
}

func newMember(e *Engine) *member {
	log := e.config.Log
	return &member{
		engine:      e,
		brokerAlarm: alarm.New(log, slog.LevelError, "Kafka cannot be reached"),
		groupAlarm:  alarm.New(log, slog.LevelError, "the consumer is not in its group"),
		mirrorAlarm: alarm.New(log, slog.LevelWarn, "offsets cannot be committed to Kafka; progress is safe in the store, but lag tools are behind"),
	}
}

// awaitKafka waits until a broker answers. A topic that is missing is reported
// and waited for later, since it must not hold the others up.
func (m *member) awaitKafka(ctx context.Context) error {
	options := m.engine.config.Kafka
	client, err := options.Client(kafka.Admin, nil, kgo.RequestRetries(0))
	if err != nil {
		return err
	}
	defer client.Close()
	for i := 0; i < len(m.engine.topics) && ctx.Err() == nil; {
		t := m.engine.topics[i]
		err := t.survey(ctx, client)
		if kafka.IsDenied(err) && t.replaysFor == nil {
			return err
		}
		if _, answered := errors.AsType[*kerr.Error](err); err == nil || answered && t.first == (kafka.Topic{}) {
			m.brokerAlarm.Clear()
			i++
			continue
		}
		m.brokerAlarm.Set(ctx, fmt.Errorf("brokers %v: %w", options.Brokers, err))
		store.Sleep(ctx, retryWait)
	}
	return nil
}

func (m *member) connect(ctx context.Context) (err error) {
	ctx, m.abort = context.WithCancel(context.WithoutCancel(ctx))
	m.client, err = m.engine.config.Kafka.Client(kafka.Member,
		// The age is how soon the leader notices new partitions of other members' topics.
		append(kafka.MemberDefaults(), kgo.MetadataMaxAge(10*time.Second)),
		kgo.WithContext(ctx), kgo.WithHooks(m), kgo.ConsumerGroup(m.engine.config.Group), kgo.DisableAutoCommit(),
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
	return nil
}

func (m *member) join() {
	var names []string
	for _, t := range m.engine.topics {
		if t.replaysFor == nil {
			names = append(names, t.name)
		}
	}
	m.client.AddConsumeTopics(names...)
}

func (m *member) duration(option func(time.Duration) kgo.GroupOpt) time.Duration {
	value, _ := m.client.OptValue(option).(time.Duration)
	return value
}

func (m *member) membership() kafka.Membership {
	membership := kafka.Membership{Group: m.engine.config.Group}
	membership.ID, membership.Generation = m.client.GroupMetadata()
	if instance, _ := m.client.OptValue(kgo.InstanceID).(string); instance != "" {
		membership.Instance = &instance
	}
	return membership
}

// OnBrokerConnect implements kgo.HookBrokerConnect.
func (m *member) OnBrokerConnect(broker kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	if err == nil {
		m.brokerAlarm.Clear()
	} else if !m.stopping.Load() && !errors.Is(err, context.Canceled) {
		m.brokerAlarm.Raise(err, "broker", net.JoinHostPort(broker.Host, strconv.Itoa(int(broker.Port))))
	}
}

// OnGroupManageError implements kgo.HookGroupManageError.
func (m *member) OnGroupManageError(err error) {
	switch {
	case m.stopping.Load():
	case errors.Is(err, kerr.FencedInstanceID):
		m.engine.fail(fmt.Errorf("another process has joined group %s with this instance ID: %w", m.engine.config.Group, err))
	case m.rebalances.Load() == 0 && errors.Is(err, kerr.InconsistentGroupProtocol):
		m.engine.fail(fmt.Errorf("joining group %s: use an assignor that its members offer (kgo.Balancers, or a pipeline's kafka.assignor): %w", m.engine.config.Group, err))
	case m.rebalances.Load() == 0 && (kafka.IsDenied(err) || errors.Is(err, kerr.InvalidSessionTimeout)):
		m.engine.fail(fmt.Errorf("joining group %s: %w", m.engine.config.Group, err))
	default:
		m.groupAlarm.Raise(err)
	}
}

func (m *member) assigned(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
	m.groupAlarm.Clear()
	if time.Since(m.rebalanced) > rebalanceRounds {
		m.rebalanced = time.Now()
		m.rebalances.Add(1)
	}
	for _, t := range m.engine.topics {
		t.assign(partitions[t.name])
	}
}

func (m *member) revoked(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
	// However long the grace, the group must not give up on this member.
	grace := min(m.engine.config.Grace, m.duration(kgo.RebalanceTimeout)/3)
	m.release(time.Now().Add(grace), func(t *topic) []int32 { return partitions[t.name] })
}

// lost ends the membership, and with it every assignment.
func (m *member) lost(context.Context, *kgo.Client, map[string][]int32) {
	for _, t := range m.engine.topics {
		t.lose()
	}
}

// drain gives every partition up, and takes no more.
func (m *member) drain(deadline time.Time) {
	m.stopping.Store(true)
	m.release(deadline, (*topic).stop)
}

// release lets the partitions finish, and mirrors where they ended.
func (m *member) release(deadline time.Time, partitions func(*topic) []int32) {
	leaving := map[*topic][]*tenure{}
	for _, t := range m.engine.topics {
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
		last := func() []*tenure { return tenures }
		err := m.mirror(ctx, t, last)
		for kafka.IsRebalancing(err) && store.Sleep(ctx, 50*time.Millisecond) {
			err = m.mirror(ctx, t, last)
		}
		if err != nil {
			m.mirrorAlarm.Raise(err)
		}
	}
}

func (m *member) leave() {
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

func (m *member) close() { m.client.Close() }

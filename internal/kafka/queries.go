package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/internal/progress"
)

// Topic is what the cluster says about a topic now.
type Topic struct {
	ID         progress.TopicID
	Partitions int
}

// Describe asks the cluster, not the client's cache. create lets a broker that
// creates topics on demand do so.
func Describe(ctx context.Context, client *kgo.Client, topic string, create bool) (Topic, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTime)
	defer cancel()
	request := kmsg.NewPtrMetadataRequest()
	request.Topics, request.AllowAutoTopicCreation = []kmsg.MetadataRequestTopic{{Topic: &topic}}, create
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return Topic{}, fmt.Errorf("asking Kafka about topic %s: %w", topic, err)
	}
	if len(response.Topics) != 1 {
		return Topic{}, fmt.Errorf("asking Kafka about topic %s: no answer", topic)
	}
	answer := response.Topics[0]
	if err := kerr.ErrorForCode(answer.ErrorCode); errors.Is(err, kerr.UnknownTopicOrPartition) {
		return Topic{}, fmt.Errorf("topic %s does not exist: %w", topic, err)
	} else if err != nil {
		return Topic{}, fmt.Errorf("topic %s: %w", topic, err)
	}
	return Topic{ID: answer.TopicID, Partitions: len(answer.Partitions)}, nil
}

// Log is the offsets that a partition holds, or why they are not known.
type Log struct {
	Start, End int64
	Err        error
}

// Logs returns the bounds of the given partitions. One that has no leader does
// not keep the others from being answered.
func Logs(ctx context.Context, client *kgo.Client, topic string, partitions []int32) map[int32]Log {
	ctx, cancel := context.WithTimeout(ctx, RequestTime)
	defer cancel()
	admin := kadm.NewClient(client)
	starts, startErr := admin.ListStartOffsets(ctx, topic)
	ends, endErr := admin.ListEndOffsets(ctx, topic)
	logs := map[int32]Log{}
	for _, partition := range partitions {
		start, hasStart := starts.Lookup(topic, partition)
		end, hasEnd := ends.Lookup(topic, partition)
		log := Log{Start: start.Offset, End: end.Offset, Err: errors.Join(start.Err, end.Err)}
		if !hasStart || !hasEnd {
			log.Err = errors.Join(errors.New("the partition's offsets are not known"), startErr, endErr)
		}
		logs[partition] = log
	}
	return logs
}

// EpochEnd returns where a leader epoch ends in the partition's log, and false
// if the broker cannot say.
func EpochEnd(ctx context.Context, client *kgo.Client, topic string, partition, epoch int32) (int64, bool, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTime)
	defer cancel()
	var request kadm.OffsetForLeaderEpochRequest
	request.Add(topic, partition, epoch)
	ends, err := kadm.NewClient(client).OffsetForLeaderEpoch(ctx, request)
	end, answered := ends[topic][partition]
	if err = errors.Join(err, end.Err); err != nil {
		return 0, false, fmt.Errorf("checking the log for truncation: %w", err)
	}
	return end.EndOffset, answered && end.EndOffset >= 0, nil
}

// Commits returns the group's committed offsets for a topic.
func Commits(ctx context.Context, client *kgo.Client, group, topic string) (map[int32]kadm.OffsetResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTime)
	defer cancel()
	// A transactional commit of the consumer that pawl replaces may be pending.
	all, err := kadm.NewClient(client).FetchOffsets(kadm.RequireStable(ctx), group)
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, fmt.Errorf("reading the offsets of group %s: %w", group, err)
	}
	return all[topic], nil
}

// Membership names a member to the coordinator. Generation -1 with no ID
// commits for a group that has no members.
type Membership struct {
	Group, ID  string
	Generation int32
	Instance   *string
}

// Commit writes stamped offsets for one topic.
func Commit(ctx context.Context, client *kgo.Client, member Membership, topic string, commits map[int32]progress.Commit) error {
	ctx, cancel := context.WithTimeout(ctx, RequestTime)
	defer cancel()
	listed := kmsg.NewOffsetCommitRequestTopic()
	listed.Topic = topic
	for partition, commit := range commits {
		p := kmsg.NewOffsetCommitRequestTopicPartition()
		p.Partition, p.Offset, p.Metadata = partition, commit.Watermark, kmsg.StringPtr(commit.Stamp())
		listed.TopicID, listed.Partitions = commit.TopicID, append(listed.Partitions, p)
	}
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group, request.MemberID, request.Generation, request.InstanceID = member.Group, member.ID, member.Generation, member.Instance
	request.Topics = append(request.Topics, listed)
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return fmt.Errorf("committing offsets of %s: %w", topic, err)
	}
	for _, answer := range response.Topics {
		for _, p := range answer.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return fmt.Errorf("committing the offset of %s partition %d: %w", topic, p.Partition, err)
			}
		}
	}
	return nil
}

// IsRebalancing reports whether a commit failed only because the group was
// changing just then.
func IsRebalancing(err error) bool {
	return errors.Is(err, kerr.RebalanceInProgress) || errors.Is(err, kerr.IllegalGeneration) || errors.Is(err, kerr.StaleMemberEpoch)
}

// Confirm returns nil if the coordinator still counts the member in the group
// at its generation, which means that its assignment stands.
func Confirm(ctx context.Context, client *kgo.Client, member Membership) error {
	ctx, cancel := context.WithTimeout(ctx, RequestTime)
	defer cancel()
	heartbeat := kmsg.NewPtrHeartbeatRequest()
	heartbeat.Group, heartbeat.MemberID, heartbeat.Generation, heartbeat.InstanceID = member.Group, member.ID, member.Generation, member.Instance
	response, err := heartbeat.RequestWith(ctx, client)
	if err == nil {
		err = kerr.ErrorForCode(response.ErrorCode)
	}
	if serverSide, _ := client.OptValue(kgo.ServerSideBalancer).(bool); err == nil || !serverSide {
		return err
	}
	// A KIP-848 member has no heartbeat that is free of side effects.
	groups, err := kadm.NewClient(client).DescribeConsumerGroups(ctx, member.Group)
	if err != nil {
		return err
	}
	for _, listed := range groups[member.Group].Members {
		if listed.MemberID == member.ID && listed.MemberEpoch == member.Generation {
			return nil
		}
	}
	return kerr.UnknownMemberID
}

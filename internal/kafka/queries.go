package kafka

import (
	"cmp"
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
	described, _, err := describe(ctx, client, topic, create)
	return described, err
}

// Locate is Describe with the partitions' leaders.
func Locate(ctx context.Context, client *kgo.Client, topic string) (Topic, Leaders, error) {
	return describe(ctx, client, topic, false)
}

func describe(ctx context.Context, client *kgo.Client, topic string, create bool) (Topic, Leaders, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTime)
	defer cancel()
	request := kmsg.NewPtrMetadataRequest()
	request.Topics, request.AllowAutoTopicCreation = []kmsg.MetadataRequestTopic{{Topic: &topic}}, create
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return Topic{}, nil, fmt.Errorf("asking Kafka about topic %s: %w", topic, err)
	}
	if len(response.Topics) != 1 {
		return Topic{}, nil, fmt.Errorf("asking Kafka about topic %s: no answer", topic)
	}
	answer := response.Topics[0]
	if err := kerr.ErrorForCode(answer.ErrorCode); errors.Is(err, kerr.UnknownTopicOrPartition) {
		return Topic{}, nil, fmt.Errorf("topic %s does not exist: %w", topic, err)
	} else if err != nil {
		return Topic{}, nil, fmt.Errorf("topic %s: %w", topic, err)
	}
	leaders := Leaders{}
	for _, p := range answer.Partitions {
		leaders[p.Partition] = max(p.Leader, NoLeader)
	}
	return Topic{ID: answer.TopicID, Partitions: len(answer.Partitions)}, leaders, nil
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

// Leave takes the member out of its group. A static member stays, for its restart.
func Leave(ctx context.Context, client *kgo.Client, member Membership) error {
	if member.ID == "" || member.Instance != nil {
		return nil
	}
	request := kmsg.NewPtrLeaveGroupRequest()
	request.Group, request.Members = member.Group, []kmsg.LeaveGroupRequestMember{{MemberID: member.ID}}
	_, err := request.RequestWith(ctx, client)
	return err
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
		} else if listed.MemberID == member.ID {
			return kerr.StaleMemberEpoch
		}
	}
	return cmp.Or[error](groups[member.Group].Err, kerr.UnknownMemberID)
}

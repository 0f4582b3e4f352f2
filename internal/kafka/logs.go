package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// NoLeader stands for the leader of a partition that has none.
const NoLeader int32 = -1

// Leaders maps a topic's partitions to the brokers that lead them.
type Leaders map[int32]int32

// Split groups partitions by their leader.
func (l Leaders) Split(partitions []int32) map[int32][]int32 {
	led := map[int32][]int32{}
	for _, partition := range partitions {
		leader, exists := l[partition]
		if !exists {
			leader = NoLeader
		}
		led[leader] = append(led[leader], partition)
	}
	return led
}

// Log is the offsets that a partition holds, or why they are not known.
type Log struct {
	Start, End int64
	Err        error
}

// Logs returns the bounds of the given partitions. One whose leader is missing
// or silent does not keep the others from being answered.
func Logs(ctx context.Context, client *kgo.Client, topic string, partitions []int32) map[int32]Log {
	_, leaders, err := Locate(ctx, client, topic)
	if err != nil {
		return unknownLogs(partitions, err)
	}
	var mu sync.Mutex
	var asking sync.WaitGroup
	logs := map[int32]Log{}
	for leader, led := range leaders.Split(partitions) {
		asking.Go(func() {
			answers := LogsAt(ctx, client, leader, topic, led)
			mu.Lock()
			defer mu.Unlock()
			maps.Copy(logs, answers)
		})
	}
	asking.Wait()
	return logs
}

func unknownLogs(partitions []int32, cause error) map[int32]Log {
	logs := map[int32]Log{}
	for _, partition := range partitions {
		logs[partition] = Log{Err: cause}
	}
	return logs
}

// LogsAt asks one leader. It goes around the client's routing, which would
// retry the whole request for as long as one partition fails.
func LogsAt(ctx context.Context, client *kgo.Client, leader int32, topic string, partitions []int32) map[int32]Log {
	if leader == NoLeader {
		return unknownLogs(partitions, errors.New("it has no leader"))
	}
	const earliest, latest = -2, -1
	starts, err := listOffsets(ctx, client, leader, topic, partitions, earliest)
	if err != nil {
		return unknownLogs(partitions, err)
	}
	ends, err := listOffsets(ctx, client, leader, topic, partitions, latest)
	if err != nil {
		return unknownLogs(partitions, err)
	}
	logs := unknownLogs(partitions, errors.New("its leader did not list its offsets"))
	for partition, start := range starts {
		if end, listed := ends[partition]; listed {
			err := kerr.ErrorForCode(cmp.Or(start.ErrorCode, end.ErrorCode))
			logs[partition] = Log{Start: start.Offset, End: end.Offset, Err: err}
		}
	}
	return logs
}

type listedOffset = kmsg.ListOffsetsResponseTopicPartition

func listOffsets(ctx context.Context, client *kgo.Client, leader int32, topic string, partitions []int32, which int64) (map[int32]listedOffset, error) {
	asked := kmsg.ListOffsetsRequestTopic{Topic: topic}
	for _, partition := range partitions {
		p := kmsg.NewListOffsetsRequestTopicPartition()
		p.Partition, p.Timestamp = partition, which
		asked.Partitions = append(asked.Partitions, p)
	}
	request := kmsg.NewPtrListOffsetsRequest()
	request.Topics = append(request.Topics, asked)
	ctx, cancel := context.WithTimeout(ctx, RequestTime)
	defer cancel()
	response, err := request.RequestWith(ctx, client.Broker(int(leader)))
	if err != nil {
		return nil, fmt.Errorf("asking broker %d for its offsets: %w", leader, err)
	}
	listed := map[int32]listedOffset{}
	for _, answer := range response.Topics {
		for _, p := range answer.Partitions {
			listed[p.Partition] = p
		}
	}
	return listed, nil
}

// EpochEnd returns where a leader epoch ends in the partition's log, and false
// if the leader cannot say.
func EpochEnd(ctx context.Context, client *kgo.Client, leader int32, topic string, partition, epoch int32) (int64, bool, error) {
	p := kmsg.NewOffsetForLeaderEpochRequestTopicPartition()
	p.Partition, p.LeaderEpoch = partition, epoch
	request := kmsg.NewPtrOffsetForLeaderEpochRequest()
	request.ReplicaID = -1
	request.Topics = []kmsg.OffsetForLeaderEpochRequestTopic{{Topic: topic, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{p}}}
	ctx, cancel := context.WithTimeout(ctx, RequestTime)
	defer cancel()
	response, err := request.RequestWith(ctx, client.Broker(int(leader)))
	end := int64(-1)
	if err == nil && len(response.Topics) == 1 && len(response.Topics[0].Partitions) == 1 {
		answer := response.Topics[0].Partitions[0]
		end, err = answer.EndOffset, kerr.ErrorForCode(answer.ErrorCode)
	}
	if err != nil {
		return 0, false, fmt.Errorf("checking the log for truncation: %w", err)
	}
	return end, end >= 0, nil
}

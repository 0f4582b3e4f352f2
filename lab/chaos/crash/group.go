// Package crash holds the tests that kill and freeze real consumer processes.
// They take the program to run, so any that keeps the contract of
// examples/orders can be put through them.
package crash

import (
	"errors"
	"os/exec"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/lab/chaos/load"
	"github.com/pawl/pawl/lab/chaos/process"
	"github.com/pawl/pawl/lab/chaos/servers"
)

// PrivateKafka starts Apache Kafka for one test, which may then use topics with
// fixed names. Like RealKafka, it skips where no servers are set up.
func PrivateKafka(t *testing.T) *testenv.Broker {
	t.Helper()
	testenv.RealKafka(t)
	set, err := servers.Start(t.Context(), "kafka")
	testenv.Check(t, err)
	t.Cleanup(func() { testenv.Check(t, set.Close()) })
	return testenv.KafkaAt(t, set.Brokers()...)
}

// A Group is a consumer group of processes, and its load.
type Group struct {
	Name string
	Load *load.Load

	t     *testing.T
	kafka *testenv.Broker
	logs  *testenv.Logs
}

// NewGroup creates the topics of a load, and follows those downstream.
func NewGroup(t *testing.T, kafka *testenv.Broker, shape load.Shape) *Group {
	t.Helper()
	kafka.CreateTopic(t, shape.Topic, 8)
	kafka.CreateTopic(t, shape.DeadLetters(), 1)
	if shape.Output != "" {
		kafka.CreateTopic(t, shape.Output, 3)
	}
	l, err := load.New(kafka.Addrs, shape)
	testenv.Check(t, err)
	t.Cleanup(l.Close)
	l.Follow()
	return &Group{Name: testenv.Name("group"), Load: l, t: t, kafka: kafka, logs: testenv.NewLogs(t)}
}

// Start starts a member, which is killed when the test ends.
func (g *Group) Start(command *exec.Cmd) *process.Process {
	g.t.Helper()
	member, err := process.Start(command, g.logs)
	testenv.Check(g.t, err)
	g.t.Cleanup(member.Kill)
	return member
}

// Produce adds events and waits until Kafka has them.
func (g *Group) Produce(events int) {
	g.t.Helper()
	g.Load.Produce(g.t.Context(), events)
	testenv.Check(g.t, g.Load.Flush(g.t.Context()))
}

// Await waits for a condition that member is to bring about.
func (g *Group) Await(member *process.Process, what string, holds func() bool) {
	g.t.Helper()
	testenv.Eventually(g.t, what, func() bool {
		testenv.Check(g.t, member.Alive())
		return holds()
	})
}

// Expire removes every member from the group, as their session timeouts would.
// It lets a test kill a program that has default settings many times a minute.
func (g *Group) Expire() {
	g.t.Helper()
	ctx := g.t.Context()
	described, err := g.kafka.Admin.DescribeGroups(ctx, g.Name)
	testenv.Check(g.t, errors.Join(err, described.Error()))
	request := kmsg.NewPtrLeaveGroupRequest()
	request.Group = g.Name
	for _, member := range described[g.Name].Members {
		request.Members = append(request.Members, kmsg.LeaveGroupRequestMember{MemberID: member.MemberID})
	}
	response, err := request.RequestWith(ctx, g.kafka.Client)
	testenv.Check(g.t, err)
	testenv.Check(g.t, kerr.ErrorForCode(response.ErrorCode))
}

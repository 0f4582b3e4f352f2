package monitor

import (
	"log/slog"
	"testing"
	"time"

	"github.com/pawl/pawl/internal/group"
	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/status"
)

// These problems take too long to wait for, so the test holds the clock.
func TestProblemsThatComeAndGoWithTime(t *testing.T) {
	log, start := slog.New(slog.DiscardHandler), time.Now()
	topic := NewTopic(TopicConfig{Name: "t", TimeLimit: time.Second, Reading: group.NewTopicHealth(log)}, log)
	assigned, l := Snapshot{Partitions: []int32{0}}, &lag{}
	topic.lags[0] = l
	l.log, l.committed = &kafka.Log{End: 10}, new(progress.At(10))
	expect := func(after time.Duration, want status.Kind) {
		t.Helper()
		v := topic.view(start.Add(after), assigned)
		found := topic.problems(start.Add(after), &v)
		if want == "" && len(found) > 0 || want != "" && (len(found) != 1 || found[0].Kind != want) {
			t.Errorf("after %s the problems are %v, want %q", after, found, want)
		}
	}
	expect(0, "")
	// The hour in which there was nothing to do is no stall.
	l.log.End = 20
	expect(time.Hour, "")
	expect(time.Hour+29*time.Second, "")
	expect(time.Hour+30*time.Second, status.PartitionStalled)
	l.committed = new(progress.At(11))
	expect(time.Hour+31*time.Second, "")

	l.committed = new(progress.At(20))
	topic.Counts.DeadLetters.Add(1)
	expect(2*time.Hour, status.DeadLetters)
	expect(2*time.Hour+4*time.Minute, status.DeadLetters)
	expect(2*time.Hour+5*time.Minute, "")

	e := NewConsumer("g", &group.NewMember(group.Config{Log: log}).Health, nil, log)
	for age, want := range map[float64]int{29: 0, 30: 1} {
		if found := e.problems(&status.Consumer{Outbox: &status.Outbox{AgeSeconds: age}}); len(found) != want {
			t.Errorf("an outbox of %v s gives %v", age, found)
		}
	}
}

package engine

import (
	"log/slog"
	"testing"
	"time"

	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/runner"
	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/status"
)

// These problems take too long to wait for, so the test holds the clock.
func TestProblemsThatComeAndGoWithTime(t *testing.T) {
	e := New(Config{Log: slog.New(slog.DiscardHandler)})
	e.Add(TopicConfig{Runner: &runner.Runner{Topic: store.Topic{Name: "t"}, Timeout: time.Second}})
	topic, start := e.topics[0], time.Now()
	topic.assign([]int32{0})
	l := topic.lags()[0]
	l.log, l.committed = &kafka.Log{End: 10}, new(progress.At(10))
	expect := func(after time.Duration, want status.Kind) {
		t.Helper()
		v := topic.look(start.Add(after))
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
	topic.counts.deadLetters.Add(1)
	expect(2*time.Hour, status.DeadLetters)
	expect(2*time.Hour+4*time.Minute, status.DeadLetters)
	expect(2*time.Hour+5*time.Minute, "")

	for age, want := range map[float64]int{29: 0, 30: 1} {
		if found := e.problems(&status.Consumer{Outbox: &status.Outbox{AgeSeconds: age}}); len(found) != want {
			t.Errorf("an outbox of %v s gives %v", age, found)
		}
	}
}

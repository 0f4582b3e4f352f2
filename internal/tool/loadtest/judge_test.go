package loadtest

import (
	"strings"
	"testing"
	"time"

	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/tool/inspect"
	"github.com/pawl/pawl/status"
)

var plan = Test{Topic: "t", Rate: 100, Duration: 30 * time.Second, Drain: 15 * time.Second}

// follow is what the plan sees of a group that does rate records a second, and
// commits at the given interval in seconds.
func follow(rate, commitEvery int64) observed {
	seen := observed{loaded: 30, took: plan.Duration}
	for second := range int64(46) {
		committedAt := second - second%commitEvery
		p := inspect.Partition{
			Place: inspect.Place{Topic: "t"}, End: 100 * min(second, 30),
			Commit: &progress.Commit{Progress: progress.At(min(rate*committedAt, 100*min(committedAt, 30)))},
		}
		seen.samples = append(seen.samples, &inspect.Group{At: time.Unix(second, 0), State: "Stable", Partitions: []inspect.Partition{p}})
		if second >= 30 && p.Lag() == 0 {
			break
		}
	}
	return seen
}

func TestTheVerdictNamesWhatFellShort(t *testing.T) {
	handler := func(seconds float64, runs uint64, deadLetters int64) observed {
		seen := follow(100, 1)
		seen.before, seen.after = []status.Consumer{{}}, []status.Consumer{{Topics: []status.Topic{{
			Name: "t", TimeLimitSeconds: 5, Counts: status.Counts{DeadLetters: deadLetters},
			HandlerTime: status.NewHistogram([]float64{seconds}, []uint64{runs, 0}, 0),
		}}}}
		return seen
	}
	slowProducer, rebalanced := follow(100, 1), follow(100, 1)
	slowProducer.took *= 2
	refused := handler(2, 3000, 0)
	refused.after[0].Outbox = &status.Outbox{Refused: 1}
	rebalanced.samples[9].Partitions[0].Owner = "other"
	for name, c := range map[string]struct {
		seen observed
		want string
	}{
		"keeps up":       {follow(100, 1), ""},
		"commits rarely": {follow(100, 7), ""},
		"falls behind":   {follow(75, 1), "the group did 75 of the 100"},
		"never finishes": {follow(50, 1), "750 records were still not done"},
		"stands still":   {follow(0, 1), "3000 records were still not done"},
		"slow producer":  {slowProducer, "only 50 of the 100"},
		"rebalances":     {rebalanced, "rebalanced"},
		"quick handler":  {handler(2, 3000, 0), ""},
		"slow handler":   {handler(3, 3000, 0), "not under half"},
		"dead letters":   {handler(2, 3000, 7), "7 records were dead-lettered"},
		"refused":        {refused, "Kafka refused"},
		"wrong instance": {handler(2, 0, 0), "no handler ran"},
	} {
		r := plan.judge(c.seen)
		if r.Passed != (c.want == "") || len(r.Failures) > 1 || !strings.Contains(strings.Join(r.Failures, ""), c.want) {
			t.Errorf("%s: got %+v, want %q", name, r, c.want)
		}
	}
}

func TestKeysFollowTheSpread(t *testing.T) {
	for spread, hot := range map[string]bool{"uniform": false, "zipf": true} {
		records, err := NewRecords("{{.Key}} {{.Int 7 7}} {{.Pick `a`}}\n", "k", 100, spread)
		if err != nil {
			t.Fatal(err)
		}
		counts := map[string]int{}
		for range 10_000 {
			key, value, err := records.Next()
			if counts[string(key)]++; err != nil || string(value) != string(key)+" 7 a" {
				t.Fatalf("%q, %q, %v", key, value, err)
			}
		}
		if len(counts) > 100 || counts["k0"] > 1000 != hot {
			t.Errorf("%s: %d keys, and %d records on the first", spread, len(counts), counts["k0"])
		}
	}
}

package doctor

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/tool/inspect"
	"github.com/pawl/pawl/status"
)

const oldOutbox = 30 * time.Second

// store compares Kafka with the database, and checks the outbox and the schema.
func (d *diagnosis) store() {
	s := d.Store
	if s == nil {
		return
	}
	if len(s.Pending) > 0 {
		d.add(Finding{
			"schema_behind", "The database lacks pawl's current tables", "Migration " + s.Pending[0].Name + " has not been applied.",
			"This is the wrong database, no pawl consumer has run on it, or the consumers are older than this tool.",
			"Check --db. If it is right, run `pawl migrate`.",
		})
		return
	}
	d.compareOffsets()
	if len(s.Paused) > 0 {
		d.add(Finding{
			"paused", "The group is paused", "Paused: " + strings.Join(s.Paused, ", ") + ".",
			"Someone ran `pawl pause`.", "Run `pawl resume` when the reason is gone.",
		})
	}
	age := s.Backlog.Age.Round(time.Second)
	if s.Backlog.Held > 0 {
		d.add(Finding{
			"outbox_refused", "Kafka refuses records of the outbox",
			fmt.Sprintf("%d are held; the oldest record of the outbox is %s old.", s.Backlog.Held, age),
			"Their topic does not exist, the account may not write it, or they are too large for it.",
			"`pawl outbox list` gives each refusal. They go out by themselves once it is cured; `pawl outbox drop` gives one up.",
		})
	} else if age > oldOutbox {
		d.add(Finding{
			"outbox_ageing", "The outbox is not being sent", fmt.Sprintf("%d records wait, the oldest for %s.", s.Backlog.Waiting, age),
			"No relay runs (every consumer is stopped, or has SkipRelay), or it cannot reach Kafka.",
			"Start a consumer or a relay, and read its log.",
		})
	}
}

func (d *diagnosis) compareOffsets() {
	stored := map[inspect.Place]*progress.Stored{}
	for _, row := range d.Store.Rows {
		stored[inspect.Place{Topic: row.Topic, ID: row.Partition}] = row.Position
	}
	var ahead, missing []string
	for _, p := range d.last.Partitions {
		switch row := stored[p.Place]; {
		case p.Commit == nil:
		case row == nil && p.Commit.HasStore:
			missing = append(missing, p.String())
		case row != nil && row.Watermark < p.Commit.Watermark && (!p.Commit.Stamped || p.Commit.HasStore && p.Commit.TopicID == row.TopicID):
			who := "pawl"
			if !p.Commit.Stamped {
				who = "another consumer or a reset tool"
			}
			ahead = append(ahead, fmt.Sprintf("%s: Kafka has %d, from %s, and the database %d", p.Place, p.Commit.Watermark, who, row.Watermark))
		}
	}
	if len(ahead) > 0 {
		d.add(Finding{
			"offsets_ahead", "Kafka's offsets are ahead of the database", list(ahead) + ".",
			"After pawl's own commit: the database was restored or failed over, and has lost those records' effects. " +
				"After another's: pawl has not applied them, and will skip them.",
			"In the first case pawl applies them again by itself once it runs. In the second, unless the other consumer has applied them, " +
				"stop the group and `pawl offsets reset` to the database's offset.",
		})
	}
	if len(missing) > 0 {
		d.add(Finding{
			"wrong_database", "The database holds no progress where Kafka says that one does", list(missing) + ".",
			"This is not the group's database, or its pawl tables were emptied.",
			"Check --db and the consumers' URL. If the database is right, choose offsets with `pawl offsets reset`.",
		})
	}
}

// ownFindings are the problems that other findings already cover, with more evidence.
var ownFindings = []status.Kind{status.HandlerSlow, status.HandlerStuck, status.DeadLetters, status.PartitionStalled}

// instances names the handlers that are slow or stuck, and passes on what the
// instances say of themselves.
func (d *diagnosis) instances() {
	for i, now := range d.After {
		instance := d.Admins[i][strings.LastIndex(d.Admins[i], "@")+1:]
		for _, topic := range now.Topics {
			d.handler(instance, d.Before[i].Topic(topic.Name), topic)
		}
		for _, problem := range now.Problems {
			// A retry now and then is part of normal work.
			passing := problem.Kind == status.RecordsRetrying && !slices.ContainsFunc(d.last.Partitions, d.isStalled)
			if !passing && !slices.Contains(ownFindings, problem.Kind) {
				d.add(Finding{
					string(problem.Kind), instance + " reports a problem", problem.String(),
					"The instance names it above.", "See the runbook, and the instance's status page.",
				})
			}
		}
	}
}

func seconds(s float64) time.Duration {
	return time.Duration(s * float64(time.Second)).Round(time.Millisecond)
}

func (d *diagnosis) handler(instance string, before, now status.Topic) {
	describe := func(state status.RecordState) (items []string) {
		for _, r := range now.Records {
			if r.State == state {
				items = append(items, fmt.Sprintf("%d:%d (key %s) has run for %s", r.Partition, r.Offset, r.Key, seconds(r.Seconds)))
			}
		}
		return items
	}
	handler, limit := fmt.Sprintf("The handler of %s on %s", now.Name, instance), seconds(now.TimeLimitSeconds)
	if stuck := describe(status.Stuck); len(stuck) > 0 {
		d.add(Finding{
			"handler_stuck", handler + " is stuck", fmt.Sprintf("%s, past the limit of %s.", list(stuck), limit),
			"It waits for something without passing its context on.",
			"Pass the context to every call. Until then, `pawl skip` the record and restart the instance.",
		})
	}
	slow := describe(status.Slow)
	if p99 := now.HandlerTime.Since(before.HandlerTime).P99; p99 > now.TimeLimitSeconds/3 {
		slow = append([]string{fmt.Sprintf("its p99 is %s", seconds(p99))}, slow...)
	}
	if len(slow) > 0 {
		d.add(Finding{
			"handler_slow", handler + " is slow", fmt.Sprintf("Against a limit of %s: %s.", limit, list(slow)),
			"A dependency answers slowly.",
			"Find the slow call in the handler's traces. It holds up only its key, but runs out of attempts at the limit.",
		})
	}
}

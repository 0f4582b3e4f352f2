package doctor

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/pawl/pawl/internal/tool/inspect"
)

// Finding is one thing that is wrong.
type Finding struct {
	// Name is stable, for scripts.
	Name     string `json:"finding"`
	Title    string `json:"title"`
	Evidence string `json:"evidence"`
	Cause    string `json:"likely_cause"`
	Fix      string `json:"fix"`
}

// diagnosis is the evidence on its way to findings.
type diagnosis struct {
	*Evidence
	first, last *inspect.Group
	watched     time.Duration
	findings    []Finding
}

// Diagnose returns the findings, the gravest first. A healthy group has none.
func Diagnose(e *Evidence) []Finding {
	d := &diagnosis{Evidence: e, first: e.Samples[0], last: e.Samples[len(e.Samples)-1]}
	d.watched = d.last.At.Sub(d.first.At).Round(time.Second)
	d.lost()
	d.store()
	d.instances()
	// A group that does not hold together explains its own lag.
	if !d.churn() && !d.absent() {
		d.unassigned()
		d.stalled()
		d.growing()
		d.skew()
		d.idle()
	}
	d.expiring()
	d.letters()
	return d.findings
}

func (d *diagnosis) add(f Finding) { d.findings = append(d.findings, f) }

// list joins the first few items.
func list(items []string) string {
	const shown = 5
	if len(items) > shown {
		return strings.Join(items[:shown], "; ") + fmt.Sprintf("; and %d more", len(items)-shown)
	}
	return strings.Join(items, "; ")
}

// moved returns how many offsets were written and committed in a partition
// during the watch.
func (d *diagnosis) moved(p inspect.Partition) (written, committed int64) {
	before, found := d.first.Partition(p.Place)
	if !found {
		return 0, 0
	}
	written = p.End - before.End
	return written, before.Lag() + written - p.Lag()
}

// isStalled reports whether a record has waited through the whole watch.
func (d *diagnosis) isStalled(p inspect.Partition) bool {
	before, found := d.first.Partition(p.Place)
	unread, waiting := d.Unread[p.Place]
	return found && waiting && unread.Offset < before.End && p.Next() == before.Next()
}

func (d *diagnosis) churn() bool {
	joined, left := inspect.Changes(d.Samples)
	stalled := slices.ContainsFunc(d.last.Partitions, d.isStalled)
	// One member replaced is a deployment, unless work has stopped as well.
	if min(joined, left) == 0 || min(joined, left) == 1 && !stalled {
		return false
	}
	evidence := fmt.Sprintf("In %s, %d members left and %d joined.", d.watched, left, joined)
	if !stalled {
		d.add(Finding{
			"members_churning", "Members keep leaving and joining", evidence,
			"A deployment is under way, or instances crash, fail their liveness probe or pause for longer than the session timeout.",
			"If nothing is being deployed, read the restart reasons and the logs of the instances that left.",
		})
		return true
	}
	f := Finding{
		"redelivery_loop", "Redelivery loop: members churn, and the same records are never committed",
		evidence + " Still waiting: " + list(d.stalledPartitions(func(inspect.Partition) bool { return true })) + ".",
		"A handler blocks for longer than max.poll.interval.ms, so its member is expelled; the next owner takes the same records, " +
			"repeats their side effects and blocks in turn. A record that crashes the process looks the same.",
		"Give every outside call a timeout, and take slow calls off the poll loop, as pawl.Call does. Raising the interval only postpones it.",
	}
	if d.last.Kind() != inspect.Foreign {
		f.Cause = "No handler can cost a pawl consumer its membership, so the processes are dying: out of memory, or in a handler that exits."
		f.Fix = "Read the restart reasons and logs. If one record is the cause, `pawl skip` dead-letters it."
	}
	d.add(f)
	return true
}

func (d *diagnosis) absent() bool {
	if slices.ContainsFunc(d.Samples, func(g *inspect.Group) bool { return len(g.Members) > 0 }) {
		return false
	}
	if len(d.Unread) > 0 {
		d.add(Finding{
			"no_members", "Records wait, and nothing consumes them",
			fmt.Sprintf("The group had no members for %s, and its lag is %d.", d.watched, d.last.Lag()),
			"The consumers are stopped, or cannot reach Kafka or their database.",
			"Start them, and read their logs and /readyz.",
		})
	}
	return true
}

func (d *diagnosis) stalledPartitions(include func(inspect.Partition) bool) (items []string) {
	for _, p := range d.last.Partitions {
		if d.isStalled(p) && include(p) {
			unread := d.Unread[p.Place]
			items = append(items, fmt.Sprintf("%s at offset %d (%s old, lag %d)", p.Place, unread.Offset, d.last.At.Sub(unread.Timestamp).Round(time.Second), p.Lag()))
		}
	}
	return items
}

// isSetAside reports whether another finding says why nothing moves in p.
func (d *diagnosis) isSetAside(p inspect.Partition) bool {
	return d.Store != nil && slices.Contains(d.Store.Paused, p.Topic) || d.isUnassigned(p)
}

func (d *diagnosis) isUnassigned(p inspect.Partition) bool {
	return !slices.ContainsFunc(d.Samples, func(g *inspect.Group) bool {
		then, _ := g.Partition(p.Place)
		return then.Owner != ""
	})
}

func (d *diagnosis) unassigned() {
	if items := d.stalledPartitions(d.isUnassigned); len(items) > 0 {
		d.add(Finding{
			"partition_unassigned", "Records wait in partitions that no member has", list(items) + ".",
			"The members no longer subscribe to the topic, have not noticed its new partitions, or a rebalance hangs.",
			"If the topic was given up on purpose, delete its offsets with kafka-consumer-groups --delete-offsets. Otherwise read the members' logs.",
		})
	}
}

func (d *diagnosis) stalled() {
	items := d.stalledPartitions(func(p inspect.Partition) bool { return !d.isSetAside(p) })
	if len(items) == 0 {
		return
	}
	f := Finding{
		"partition_stalled", "A partition is stalled",
		fmt.Sprintf("Nothing was committed for %s in %s.", d.watched, list(items)),
		"The record at that offset hangs in its handler, or fails and is retried without end.",
		"Find the handler's error in the owner's log. With pawl, `pawl skip` dead-letters the record.",
	}
	if len(items) > 1 && len(items) == len(d.Unread) {
		f.Title = "Every partition with records is stalled, though the members live"
		f.Cause = "A dependency that every record needs is down or hangs: the database, or a supplier. A paused group looks the same."
		f.Fix = "Check the dependency, and the members' logs. Do not skip records; they are not the cause."
	}
	if len(d.Admins) == 0 && d.last.Kind() != inspect.Foreign {
		f.Fix += " With --admin, doctor names the record and its error."
	}
	d.add(f)
}

// growing compares the lowest lag early and late in the watch, since lag rises
// and falls between commits even when all is well.
func (d *diagnosis) growing() {
	counted := slices.DeleteFunc(slices.Clone(d.last.Partitions), d.isSetAside)
	lowest := func(samples []*inspect.Group) int64 {
		low := int64(math.MaxInt64)
		for _, sample := range samples {
			var lag int64
			for _, p := range counted {
				then, _ := sample.Partition(p.Place)
				lag += then.Lag()
			}
			low = min(low, lag)
		}
		return low
	}
	half := len(d.Samples) / 2
	growth := lowest(d.Samples[half:]) - lowest(d.Samples[:half])
	var written, committed int64
	for _, p := range counted {
		w, c := d.moved(p)
		written, committed = written+w, committed+c
	}
	// Over half the watch, that is a shortfall of a fifth of the input.
	if growth < max(20, written/10) || committed > written*9/10 {
		return
	}
	seconds := d.last.At.Sub(d.first.At).Seconds()
	d.add(Finding{
		"lag_growing", "Lag grows while the members live",
		fmt.Sprintf("%.0f records a second came in and %.0f were committed; lag went from %d to %d.",
			float64(written)/seconds, float64(committed)/seconds, d.first.Lag(), d.last.Lag()),
		"The handlers are slower than the input: a slow dependency, too few workers or instances, or a rate limit.",
		"Look at the handler's time (--admin shows it). Speed up the slow call, raise Workers, or add instances up to the number of partitions.",
	})
}

func (d *diagnosis) skew() {
	const enough, factor = 200, 3
	for _, topic := range d.last.Topics() {
		var busiest inspect.Partition
		var most, total, count int64
		for _, p := range d.last.Partitions {
			if p.Topic == topic {
				written, _ := d.moved(p)
				if total, count = total+written, count+1; written > most {
					busiest, most = p, written
				}
			}
		}
		// Uneven input that the group keeps up with does no harm.
		_, committed := d.moved(busiest)
		if count > 1 && most >= enough && !d.isSetAside(busiest) && most > factor*(total-most)/(count-1) && committed < most*3/4 {
			d.add(Finding{
				"skew", "One partition gets far more than its share, and falls behind",
				fmt.Sprintf("%s got %d of the %d new records in %d partitions, and its lag is %d.", busiest.Place, most, total, count, busiest.Lag()),
				"A hot key, or a producer that does not spread its records.",
				"More instances cannot help one partition. Choose a finer key, or order by a key from the value (OrderKey).",
			})
		}
	}
}

func (d *diagnosis) idle() {
	var idle []string
	for _, member := range d.last.Members {
		always := !slices.ContainsFunc(d.Samples, func(g *inspect.Group) bool {
			return !slices.ContainsFunc(g.Members, func(m inspect.Member) bool { return m.ID == member.ID && len(m.Assigned) == 0 })
		})
		if always && d.last.State == "Stable" {
			idle = append(idle, member.Client+" on "+strings.TrimPrefix(member.Host, "/"))
		}
	}
	if len(idle) > 0 {
		d.add(Finding{
			"idle_members", "Some members have nothing to do",
			fmt.Sprintf("%d of %d members had none of the %d partitions: %s.", len(idle), len(d.last.Members), len(d.last.Partitions), list(idle)),
			"There are more members than partitions, or their topic does not exist.",
			"Unless they are meant as spares, run fewer, or add partitions, which moves keys.",
		})
	}
}

func (d *diagnosis) lost() {
	var items []string
	for _, p := range d.last.Partitions {
		if before, _ := d.first.Partition(p.Place); p.Lost() > 0 && before.Lost() > 0 {
			items = append(items, fmt.Sprintf("%d offsets in %s (committed %d, the log starts at %d)", p.Lost(), p.Place, p.Commit.Watermark, p.Start))
		}
	}
	if len(items) > 0 {
		d.add(Finding{
			"records_lost", "Records were deleted before the group read them", list(items) + ".",
			"The group was stopped or behind for longer than the topic keeps records.",
			"Recover them from their source, and raise the topic's retention.",
		})
	}
}

func (d *diagnosis) expiring() {
	var items []string
	for _, p := range d.last.Partitions {
		unread, waiting := d.Unread[p.Place]
		before, _ := d.first.Partition(p.Place)
		age, kept := d.last.At.Sub(unread.Timestamp), d.Retention[p.Topic]
		// A record that has just come in with an old timestamp is not waiting.
		if waiting && unread.Offset < before.End && kept > 0 && age > kept/4*3 {
			items = append(items, fmt.Sprintf("%s offset %d is %s old, and records are kept for %s", p.Place, unread.Offset, age.Round(time.Second), kept))
		}
	}
	if len(items) > 0 {
		d.add(Finding{
			"records_expiring", "Unread records are about to expire", list(items) + ".",
			"The group is behind by most of the topic's retention.",
			"Raise retention.ms now, and then cure the lag.",
		})
	}
}

func (d *diagnosis) letters() {
	for _, topic := range slices.Sorted(maps.Keys(d.Letters)) {
		summary := d.Letters[topic]
		commonest := summary.Causes()[0]
		evidence := fmt.Sprintf("%s has %d open that no group has read. %d, since %s, have this error: %s",
			topic, summary.Total, commonest.Count, commonest.First.Format(time.RFC3339), commonest.Error)
		if d.LettersUnsure {
			evidence += " (Without --db, those that were replayed or discarded count too.)"
		}
		d.add(Finding{
			"dead_letters", "Dead letters that nobody handles", evidence,
			"Records have failed for good, and will expire with the topic's retention.",
			"Read them with `pawl dlt list`, fix the cause, then `pawl dlt replay` or `pawl dlt discard`.",
		})
	}
}

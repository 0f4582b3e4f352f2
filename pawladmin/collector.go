package pawladmin

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/pawl/pawl/status"
)

// NewCollector returns the consumer's metrics, for a registry of your own. They
// are read from its Status at each scrape, so a partition's series go away when
// the partition does.
//
// Consumers of different groups can share a registry. Tell two of one group apart
// with prometheus.WrapRegistererWith.
func NewCollector(consumer Source) prometheus.Collector {
	c := &collector{consumer: consumer, descs: map[string]*prometheus.Desc{}}
	group := prometheus.Labels{"group": consumer.Status().Group}
	// A status with one of everything names every metric.
	everything := status.Consumer{Problems: make([]status.Problem, 1), Outbox: &status.Outbox{}, Topics: []status.Topic{{Partitions: make([]status.Partition, 1)}}}
	metrics(everything, func(m metric) {
		c.descs[m.name] = prometheus.NewDesc("pawl_"+m.name, m.help, m.labels.names, group)
	})
	return c
}

type collector struct {
	consumer Source
	descs    map[string]*prometheus.Desc
}

func (c *collector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range c.descs {
		descs <- desc
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	metrics(c.consumer.Status(), func(m metric) {
		desc := c.descs[m.name]
		if m.histogram == nil {
			out <- prometheus.MustNewConstMetric(desc, m.kind, m.value, m.labels.values...)
			return
		}
		buckets, below := map[float64]uint64{}, uint64(0)
		for i, bound := range m.histogram.Bounds {
			below += m.histogram.Counts[i]
			buckets[bound] = below
		}
		out <- prometheus.MustNewConstHistogram(desc, m.histogram.Count, m.histogram.Sum, buckets, m.labels.values...)
	})
}

type labels struct{ names, values []string }

type metric struct {
	name, help string
	labels     labels
	kind       prometheus.ValueType
	value      float64
	histogram  *status.Histogram
}

// series emits metrics that share their labels.
type series struct {
	emit   func(metric)
	labels labels
}

func (s series) with(name, value string) series {
	n := len(s.labels.names)
	s.labels = labels{append(s.labels.names[:n:n], name), append(s.labels.values[:n:n], value)}
	return s
}

func (s series) counter(name string, value int64, help string) {
	s.emit(metric{name: name, help: help, labels: s.labels, kind: prometheus.CounterValue, value: float64(value)})
}

func (s series) gauge(name string, value float64, help string) {
	s.emit(metric{name: name, help: help, labels: s.labels, kind: prometheus.GaugeValue, value: value})
}

func (s series) flag(name string, set bool, help string) {
	if set {
		s.gauge(name, 1, help)
	} else {
		s.gauge(name, 0, help)
	}
}

func (s series) histogram(name string, h status.Histogram, help string) {
	s.emit(metric{name: name, help: help, labels: s.labels, histogram: &h})
}

// metrics is the list of metrics. Their names are API.
func metrics(c status.Consumer, emit func(metric)) {
	s := series{emit: emit}
	for _, phase := range []status.Phase{status.Starting, status.Running, status.Draining, status.Stopped} {
		s.with("phase", string(phase)).flag("phase", c.Phase == phase, "1 for the phase that the consumer is in.")
	}
	seen := map[[2]string]bool{}
	for _, p := range c.Problems {
		if key := [2]string{p.Topic, string(p.Kind)}; !seen[key] {
			seen[key] = true
			s.with("topic", p.Topic).with("kind", string(p.Kind)).with("verdict", string(p.Verdict)).
				gauge("problem", 1, "1 for each problem that the status page shows.")
		}
	}
	s.counter("rebalances_total", c.Rebalances, "Rebalances that this member took part in.")
	s.counter("offset_commit_failures_total", c.OffsetCommitFailures, "Offset commits to Kafka that failed, other than in a rebalance.")
	s.histogram("offset_commit_duration_seconds", c.OffsetCommitTime, "Time of an offset commit to Kafka.")
	s.histogram("process_pause_seconds", c.ProcessPauses, "How late the process woke from a sleep of 50 ms.")
	if o := c.Outbox; o != nil {
		const depth = "Records in the outbox, which all instances share."
		s.with("state", "waiting").gauge("outbox_records", float64(o.Waiting), depth)
		s.with("state", "held").gauge("outbox_records", float64(o.Held), depth)
		s.gauge("outbox_age_seconds", o.AgeSeconds, "Age of the oldest record in the outbox.")
		s.counter("outbox_sent_total", o.Sent, "Records that this instance's relay has sent.")
		s.counter("outbox_refusals_total", o.Refused, "Times that Kafka has refused a record of this instance's relay.")
	}
	for _, t := range c.Topics {
		topicMetrics(s.with("topic", t.Name), t)
	}
}

func topicMetrics(s series, t status.Topic) {
	const done = "Records that are done, by outcome."
	s.with("outcome", "handled").counter("records_total", t.Counts.Handled, done)
	s.with("outcome", "duplicate").counter("records_total", t.Counts.Duplicates, done)
	s.with("outcome", "dead_letter").counter("records_total", t.Counts.DeadLetters, done)
	s.counter("failed_attempts_total", t.Counts.Failures, "Attempts that failed. A retry or a dead letter follows each.")
	s.counter("fenced_commits_total", t.Counts.Fenced, "Commits that found another token in a partition's row.")
	s.counter("lost_records_total", t.Counts.Lost, "Unread offsets that retention has deleted.")
	s.counter("truncated_records_total", t.Counts.Truncated, "Done offsets that a truncated log took back.")
	s.counter("recreated_partitions_total", t.Counts.Recreated, "Partitions that started over in a new topic of the same name.")
	s.counter("hook_failures_total", t.Counts.HookFailures, "After-commit hooks that failed or panicked.")
	s.counter("hooks_dropped_total", t.Counts.HooksDropped, "After-commit hooks that never ran.")

	s.gauge("stuck_handlers", float64(t.Counts.Stuck), "Handlers that are ignoring their cancelled context.")
	s.gauge("running_records", float64(t.Running), "Records in a call or an open transaction.")
	s.gauge("retrying_records", float64(t.Retrying), "Records that have failed and wait for another attempt.")
	s.gauge("buffered_bytes", float64(t.BufferedBytes), "Memory held by records that are fetched and not done.")
	s.gauge("assigned_partitions", float64(len(t.Partitions)), "Partitions that the group has given this member.")
	s.gauge("handler_time_limit_seconds", t.TimeLimitSeconds, "The time limit of one attempt.")
	s.flag("breaker_open", t.Breaker.Open, "1 while the breaker is open.")
	s.flag("paused", t.Paused, "1 while the program or an operator has paused the topic.")

	s.histogram("handler_duration_seconds", t.HandlerTime, "Time of one run of the handler.")
	s.histogram("transaction_commit_duration_seconds", t.CommitTime, "Time of the database's COMMIT.")
	s.histogram("batch_records", t.BatchSize, "Records in a committed batch.")

	for _, p := range t.Partitions {
		// A lag that is not known yet must not pass for none.
		if p.End < 0 {
			continue
		}
		s := s.with("partition", strconv.Itoa(int(p.ID)))
		s.gauge("lag_records", float64(p.Lag), "Records of the partition that are not done.")
		s.gauge("lag_seconds", p.LagSeconds, "Age of the partition's oldest record that is not done.")
		s.gauge("stalled_seconds", p.StalledSeconds, "How long the watermark has stood still with records waiting.")
	}
}

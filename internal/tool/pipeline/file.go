// Package pipeline runs a consumer that a YAML file describes. It uses only
// pawl's public API.
package pipeline

import (
	"cmp"
	"io"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.yaml.in/yaml/v3"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/internal/tool/connect"
)

// MaxFileBytes is the largest file that is read.
const MaxFileBytes = 1 << 20

const (
	maxTopics     = 1000
	needsDatabase = "this needs a database, and the file names none"
)

// DefaultAdmin is where the admin handler listens unless the file says.
const DefaultAdmin = "127.0.0.1:9464"

// File is a pipeline.
type File struct {
	Brokers         []string
	Group, Database string
	Security        connect.Security
	InstanceID      string
	ServerSide      bool
	// Assignor is nil for pawl's default.
	Assignor        kgo.GroupBalancer
	SessionTimeout  time.Duration
	Grace           time.Duration
	SkipMigrations  bool
	MaxPublishBytes int
	// Admin is empty if it is turned off.
	Admin  string
	Setup  []Statement
	Topics []*Topic

	groupLine int
}

// Topic is what to do with one topic's records.
type Topic struct {
	Name string
	SQL  []Statement
	// OnTombstone replaces SQL and HTTP for a tombstone, unless it is nil.
	OnTombstone       []Statement
	HTTP              *Endpoint
	Publish           string
	Inbox, OrderKey   *Field
	options           pawl.Options[work]
	line, publishLine int
}

// Environment is what a file can refer to beside itself.
type Environment struct {
	Getenv func(string) string
	// Brokers, Group and Database, if set, replace the file's.
	Brokers, Group, Database string
	// Embedded says that the file's Kafka settings will not be used.
	Embedded bool
}

// Parse reads a pipeline. Its error is a Mistakes with all that it found.
func Parse(source io.Reader, env Environment) (*File, error) {
	root, err := readDocument(source)
	if err != nil {
		return nil, err
	}
	r := &reader{env: env}
	f := r.file(root)
	if r.result() == nil {
		r.checkWithLibrary(f)
	}
	return f, r.result()
}

func (r *reader) file(root *yaml.Node) *File {
	f := &File{Admin: DefaultAdmin, Group: r.env.Group, Database: r.env.Database, Brokers: kafka.SplitBrokers(r.env.Brokers)}
	var topics, setup *yaml.Node
	unless := func(replaced bool, read func(*yaml.Node)) func(*yaml.Node) {
		if replaced {
			return func(*yaml.Node) {}
		}
		return read
	}
	seen := r.mapping(root, keys{
		"brokers": unless(r.env.Brokers != "" || r.env.Embedded, func(n *yaml.Node) {
			r.each(n, func(item *yaml.Node) { f.Brokers = append(f.Brokers, kafka.SplitBrokers(r.text(item))...) })
			if err := (kafka.Options{Brokers: f.Brokers}).Check(); err != nil && !r.failedAt(n) {
				r.fail(n, "%v", err)
			}
		}),
		"group":             unless(r.env.Group != "", func(n *yaml.Node) { f.Group, f.groupLine = r.text(n), n.Line }),
		"database":          unless(r.env.Database != "", func(n *yaml.Node) { f.Database = r.databaseURL(n) }),
		"kafka":             unless(r.env.Embedded, func(n *yaml.Node) { r.kafka(n, f) }),
		"admin":             func(n *yaml.Node) { f.Admin = r.adminAddress(n) },
		"grace":             r.duration(&f.Grace, time.Millisecond),
		"skip_migrations":   r.boolean(&f.SkipMigrations),
		"max_publish_bytes": r.integer(&f.MaxPublishBytes, 1, 32<<20),
		"setup":             func(n *yaml.Node) { setup = n },
		"topics":            func(n *yaml.Node) { topics = n },
	})
	if seen == nil {
		return f
	}
	r.require(root, seen["brokers"] || len(f.Brokers) > 0 || r.env.Embedded, "brokers is missing")
	r.require(root, seen["group"] || f.Group != "", "group is missing")
	r.hasDatabase, r.dialect = seen["database"] || f.Database != "", connect.KindOf(f.Database)
	if setup != nil && r.require(setup, r.hasDatabase, needsDatabase) {
		f.Setup = r.statements(setup, atStart)
	}
	if r.require(root, topics != nil, "topics is missing") {
		r.entries(topics, func(name, n *yaml.Node) { f.Topics = append(f.Topics, r.topic(name, n)) })
		r.require(topics, len(f.Topics) > 0 || r.failedAt(topics), "topics is empty")
		if r.require(topics, len(f.Topics) <= maxTopics, "a file takes at most 1,000 topics") {
			r.refuseLoops(f.Topics)
		}
	}
	return f
}

func (r *reader) refuseLoops(topics []*Topic) {
	publishes := map[string]string{}
	for _, t := range topics {
		next := t.Publish
		for next != "" && next != t.Name {
			next = publishes[next]
		}
		if next == "" {
			publishes[t.Name] = t.Publish
		} else {
			r.fail(&yaml.Node{Line: t.publishLine}, "what this publishes would come back to the topic without end")
		}
	}
}

func (r *reader) databaseURL(n *yaml.Node) string {
	url := strings.TrimSpace(r.text(n))
	if db, err := connect.OpenDatabase(url); err == nil {
		_ = db.Close()
	} else if !r.failedAt(n) {
		r.fail(n, "%v", err)
	}
	return url
}

// adminAddress listens beyond loopback only if the file names a host.
func (r *reader) adminAddress(n *yaml.Node) string {
	address := r.text(n)
	if address == "off" || address == "false" || address == "" {
		return ""
	}
	if !strings.Contains(address, ":") {
		address = ":" + address
	}
	host, port, err := net.SplitHostPort(address)
	_, portErr := strconv.ParseUint(port, 10, 16)
	r.require(n, err == nil && portErr == nil, "admin must be PORT, HOST:PORT or off")
	if host == "" {
		host = "127.0.0.1"
	}
	return net.JoinHostPort(host, port)
}

// assignors have the names under which Java's consumers offer them.
var assignors = map[string]kgo.GroupBalancer{
	"cooperative-sticky": kgo.CooperativeStickyBalancer(), "sticky": kgo.StickyBalancer(),
	"range": kgo.RangeBalancer(), "roundrobin": kgo.RoundRobinBalancer(),
}

func (r *reader) kafka(n *yaml.Node, f *File) {
	s := &f.Security
	before := len(r.mistakes)
	r.mapping(n, keys{
		"tls": r.boolean(&s.TLS), "ca_file": r.into(&s.CAFile), "cert_file": r.into(&s.CertFile), "key_file": r.into(&s.KeyFile),
		"sasl": r.into(&s.Mechanism), "user": r.into(&s.User), "password": r.into(&s.Password),
		"instance_id":     r.into(&f.InstanceID),
		"session_timeout": r.duration(&f.SessionTimeout, time.Second),
		"group_protocol":  func(n *yaml.Node) { f.ServerSide = r.choice(n, "classic", "consumer") == "consumer" },
		"assignor":        func(n *yaml.Node) { f.Assignor = assignors[r.choice(n, slices.Sorted(maps.Keys(assignors))...)] },
	})
	r.require(n, f.Assignor == nil || !f.ServerSide, "assignor is only for the classic group_protocol")
	if _, err := s.Options(); err != nil && len(r.mistakes) == before {
		r.fail(n, "%v", err)
	}
}

func (r *reader) topicName(n *yaml.Node) string {
	name := r.text(n)
	if err := kafka.CheckTopic(name); err != nil && !r.failedAt(n) {
		r.fail(n, "%v", err)
	}
	return name
}

func (r *reader) topic(name, n *yaml.Node) *Topic {
	t := &Topic{Name: r.topicName(name), line: name.Line}
	o := &t.options
	stored := func(read func(*yaml.Node)) func(*yaml.Node) {
		return func(n *yaml.Node) {
			if r.require(n, r.hasDatabase, needsDatabase) {
				read(n)
			}
		}
	}
	seen := r.mapping(n, keys{
		"sql": stored(func(n *yaml.Node) {
			t.SQL = r.statements(n, perRecord)
			r.require(n, len(t.SQL) > 0, "sql is empty")
		}),
		"on_tombstone": func(n *yaml.Node) {
			if t.OnTombstone = []Statement{}; strings.EqualFold(n.Value, "skip") {
				return
			}
			if r.require(n, n.Kind != yaml.ScalarNode || len(strings.Fields(n.Value)) > 1, "on_tombstone must be skip, or statements") {
				stored(func(n *yaml.Node) { t.OnTombstone = append(t.OnTombstone, r.statements(n, perTombstone)...) })(n)
			}
		},
		"http": func(n *yaml.Node) { t.HTTP = r.endpoint(n) },
		"publish": stored(func(n *yaml.Node) {
			t.Publish, t.publishLine = r.topicName(n), n.Line
		}),
		"inbox":       stored(func(n *yaml.Node) { t.Inbox = r.field(n) }),
		"inbox_scope": r.into(&o.InboxScope),
		"inbox_keep":  r.duration(&o.InboxKeep, time.Second),
		"order": func(n *yaml.Node) {
			o.Order = map[string]pawl.Order{"partition": pawl.ByPartition, "none": pawl.Unordered}[r.choice(n, "key", "partition", "none")]
		},
		"order_key":         func(n *yaml.Node) { t.OrderKey = r.field(n) },
		"timeout":           r.duration(&o.Timeout, 10*time.Millisecond),
		"retry":             func(n *yaml.Node) { r.retry(n, &o.Retry) },
		"dead_letter_topic": func(n *yaml.Node) { o.DeadLetterTopic = r.topicName(n) },
		"break_after":       r.countOr(&o.BreakAfter, "never", pawl.Never),
		"rate":              r.number(&o.Rate),
		"workers":           r.integer(&o.Workers, 1, 100_000),
		"transactions":      r.integer(&o.Transactions, 1, 256),
		"batch_records":     r.integer(&o.BatchRecords, 1, 100_000),
		"buffer_bytes":      r.integer(&o.BufferBytes, 1, 1<<30),
		"start":             func(n *yaml.Node) { o.StartAtEnd = r.choice(n, "earliest", "latest") == "latest" },
	})
	if seen != nil {
		r.require(name, seen["sql"] || seen["http"], "the topic needs sql or http")
		r.require(name, seen["http"] || !seen["workers"], "workers is only for http; transactions sets how many batches of sql run at once")
		r.require(name, seen["inbox"] || !seen["inbox_scope"] && !seen["inbox_keep"], "inbox_scope and inbox_keep need inbox")
		r.require(name, !seen["order_key"] || o.Order == pawl.ByKey, "order_key contradicts order")
	}
	return t
}

func (r *reader) retry(n *yaml.Node, retry *pawl.Retry) {
	r.mapping(n, keys{
		"attempts":  r.countOr(&retry.Attempts, "forever", pawl.Forever),
		"delay":     r.duration(&retry.Delay, time.Millisecond),
		"max_delay": r.duration(&retry.MaxDelay, time.Millisecond),
	})
	r.require(n, retry.MaxDelay == 0 || retry.MaxDelay >= cmp.Or(retry.Delay, time.Second), "max_delay is below delay")
}

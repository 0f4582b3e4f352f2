// Package trial times one contestant on one input, and checks what it did.
package trial

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/lab/bench/contestant"
	"github.com/pawl/pawl/lab/bench/orders"
	"github.com/pawl/pawl/lab/java"
)

// ContestantEnv is set when the harness starts its own binary as a contestant.
const ContestantEnv = "PAWL_BENCH_CONTESTANT"

// Servers says where the broker and the databases are.
type Servers struct {
	Broker string
	// Databases holds the URL of an administrator for each dialect.
	Databases map[orders.Dialect]string
}

// A Rig runs trials one at a time, and owns what they share.
type Rig struct {
	servers Servers
	log     io.Writer
	client  *kgo.Client
	admin   *kadm.Client
	prefix  string
	names   int
	groups  []string
	inputs  map[Shape]*input
	jvms    map[string]*process
}

// NewRig returns a rig whose contestants write their errors to log.
func NewRig(servers Servers, log io.Writer) (*Rig, error) {
	client, err := kgo.NewClient(
		kgo.SeedBrokers(servers.Broker),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.ProducerLinger(0),
		kgo.MaxBufferedRecords(100_000),
		kgo.MaxBufferedBytes(64<<20),
		kgo.MetadataMinAge(50*time.Millisecond))
	if err != nil {
		return nil, err
	}
	return &Rig{
		servers: servers, log: log, client: client, admin: kadm.NewClient(client),
		prefix: testenv.Name("bench") + "_", inputs: map[Shape]*input{}, jvms: map[string]*process{},
	}, nil
}

// Close ends the JVMs and deletes the rig's groups and topics, with any topic
// that a contestant has named after one of them.
func (r *Rig) Close() error {
	defer r.client.Close()
	for _, jvm := range r.jvms {
		jvm.kill()
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	all, err := r.admin.ListTopics(ctx)
	if err != nil {
		return fmt.Errorf("delete the topics %s*: %w", r.prefix, err)
	}
	var topics []string
	for _, topic := range all.Names() {
		if strings.HasPrefix(topic, r.prefix) {
			topics = append(topics, topic)
		}
	}
	// A group with a killed member cannot be deleted yet, and expires by itself.
	_, _ = r.admin.DeleteGroups(ctx, r.groups...)
	deleted, err := r.admin.DeleteTopics(ctx, topics...)
	return errors.Join(err, deleted.Error())
}

func (r *Rig) name() string {
	r.names++
	return fmt.Sprint(r.prefix, r.names)
}

func (r *Rig) createTopics(ctx context.Context, partitions int, topics ...string) error {
	created, err := r.admin.CreateTopics(ctx, int32(partitions), 1, nil, topics...)
	if err := errors.Join(err, created.Error()); err != nil {
		return fmt.Errorf("create topics: %w", err)
	}
	return until(ctx, func() (bool, error) {
		ends, err := r.admin.ListEndOffsets(ctx, topics...)
		return err == nil && ends.Error() == nil && len(ends) == len(topics), nil
	})
}

// process returns a process that is ready for one of c's jobs. Each Java peer
// keeps its JVM, and so its compiled code, for as long as that lives.
func (r *Rig) process(ctx context.Context, c contestant.Contestant) (*process, error) {
	if !c.Java() {
		self, err := os.Executable()
		if err != nil {
			return nil, err
		}
		command := exec.Command(self)
		command.Env = append(os.Environ(), ContestantEnv+"=1")
		return startProcess(command, r.log)
	}
	if jvm, ok := r.jvms[c.Name]; ok && jvm.alive.Err() == nil {
		return jvm, nil
	}
	jar, err := java.Build(ctx)
	if err != nil {
		return nil, err
	}
	jvm, err := startProcess(jar.Bench(), r.log)
	if err == nil {
		r.jvms[c.Name] = jvm
	}
	return jvm, err
}

// rewrite returns a URL with a change made to it.
func rewrite(rawURL string, change func(*url.URL) error) (string, error) {
	u, err := url.Parse(rawURL)
	if err != nil {
		// The parser's error would repeat the password.
		return "", errors.New("a database URL is malformed")
	}
	err = change(u)
	return u.String(), err
}

// until asks done every few milliseconds: often enough to time a trial to half
// a percent, and too seldom to weigh on the servers.
func until(ctx context.Context, done func() (bool, error)) error {
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if err := sleep(ctx, 10*time.Millisecond); err != nil {
			return err
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

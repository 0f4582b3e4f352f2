// Package servers runs a private set of servers through scripts/servers, for
// work that breaks them or that needs topics with fixed names.
package servers

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/url"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/lab/bench/orders"
	"github.com/pawl/pawl/lab/chaos/process"
)

// A Set is servers with a folder and ports of their own.
type Set struct {
	dir       string
	offset    int
	claim     net.Listener
	variables map[string]string
}

// Start starts the named servers. The caller must Close the set.
func Start(ctx context.Context, names ...string) (*Set, error) {
	s := &Set{variables: map[string]string{}}
	err := s.claimPorts()
	if err != nil {
		return nil, err
	}
	// Not /tmp, which may be in memory, where a durable commit costs nothing.
	if s.dir, err = os.MkdirTemp("/var/tmp", "pawl-lab-"); err != nil {
		return nil, errors.Join(err, s.claim.Close())
	}
	if err := s.start(ctx, names); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// claimPorts holds a port that no server uses, as a lock on those around it.
func (s *Set) claimPorts() (err error) {
	for _, slot := range rand.Perm(30) {
		s.offset = 10_000 + 100*slot
		if s.claim, err = net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(19_000+s.offset)); err == nil {
			return nil
		}
	}
	return fmt.Errorf("find ports for a set of servers: %w", err)
}

func (s *Set) start(ctx context.Context, names []string) error {
	// Under root, the databases run as another account.
	if err := os.Chmod(s.dir, 0o755); err != nil {
		return err
	}
	if err := s.Do(ctx, "start", names...); err != nil {
		return err
	}
	exports, err := s.script("env", names)
	for line := range strings.Lines(exports) {
		name, value, _ := strings.Cut(strings.TrimSpace(strings.TrimPrefix(line, "export ")), "=")
		s.variables[name] = strings.ReplaceAll(value, `\`, "")
	}
	return err
}

// Do runs a command of scripts/servers, such as stop, kill or start.
func (s *Set) Do(ctx context.Context, command string, names ...string) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	_, err := s.script(command, names)
	return err
}

// script is never cut short, since that could leave a server running unrecorded.
func (s *Set) script(command string, names []string) (string, error) {
	script := exec.Command(process.InClone("scripts/servers"), append([]string{command}, names...)...)
	script.Env = append(os.Environ(), "PAWL_SERVERS_DIR="+s.dir, "PAWL_SERVERS_PORT_OFFSET="+strconv.Itoa(s.offset))
	output, err := script.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("scripts/servers %s %s: %w\n%s", command, strings.Join(names, " "), err, output)
	}
	return string(output), nil
}

// Close ends the servers and deletes their data.
func (s *Set) Close() error {
	_, err := s.script("clean", nil)
	return errors.Join(err, os.RemoveAll(s.dir), s.claim.Close())
}

// Brokers returns the addresses of the cluster, or else of the single broker.
func (s *Set) Brokers() []string {
	if cluster := s.variables["PAWL_TEST_KAFKA_CLUSTER"]; cluster != "" {
		return strings.Split(cluster, ",")
	}
	return []string{s.variables["PAWL_TEST_KAFKA"]}
}

// Client returns a client that notices soon when a broker has gone or come back.
func Client(brokers []string, options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(brokers...), kgo.MetadataMinAge(100 * time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 200 * time.Millisecond }),
	}, options...)...)
}

// CreateTopics creates topics with the brokers' default number of replicas.
func (s *Set) CreateTopics(ctx context.Context, partitions int32, names ...string) error {
	client, err := Client(s.Brokers())
	if err != nil {
		return err
	}
	defer client.Close()
	created, err := kadm.NewClient(client).CreateTopics(ctx, partitions, -1, nil, names...)
	if err = errors.Join(err, created.Error()); err != nil {
		return fmt.Errorf("create the topics %v: %w", names, err)
	}
	return nil
}

// CreateDatabase returns the URL of a new database on the server of that name.
func (s *Set) CreateDatabase(ctx context.Context, server, name string) (*url.URL, error) {
	address, err := url.Parse(s.variables["PAWL_TEST_"+strings.ToUpper(server)])
	if err != nil {
		return nil, err
	}
	db, err := orders.Open(address.String())
	if err != nil {
		return nil, err
	}
	defer db.Close()
	address.Path = "/" + name
	_, err = db.ExecContext(ctx, "CREATE DATABASE "+name)
	return address, err
}

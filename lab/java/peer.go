package java

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"sync"
	"testing"

	"github.com/pawl/pawl/internal/testkit/testenv"
)

// A Listener names a class with a @KafkaListener method in pawl.lab.peer.
type Listener string

// The listeners.
const (
	// EarlyAck pays an order, and acknowledges before its transaction commits.
	EarlyAck Listener = "early-ack"
	// Supplier posts an order to the service, with no timeout, and then pays it.
	Supplier Listener = "supplier"
	// Journal notes each record in the table journal, at least once.
	Journal Listener = "journal"
	// Failing leaves each record to a DeadLetterPublishingRecoverer, after a
	// FixedBackOff of three retries.
	Failing Listener = "failing"
	// Retryable fails each record under @RetryableTopic.
	Retryable Listener = "retryable"
	// DeadLetterReader posts each dead letter's headers to the service, as JSON.
	DeadLetterReader Listener = "dead-letter-reader"
)

// App is one instance of a Spring Kafka application.
type App struct {
	Listener Listener `json:"listener"`
	// Brokers is comma-separated.
	Brokers string `json:"brokers"`
	Group   string `json:"group"`
	Topic   string `json:"topic"`
	// Concurrency is how many members the instance has. The default is 1.
	Concurrency int `json:"concurrency"`
	// Consumer holds properties of the Java consumer.
	Consumer map[string]string `json:"consumer"`
	// Database is a URL, for the listeners that write.
	Database string `json:"database"`
	// Service is the URL that the listener posts to, if any.
	Service string `json:"service"`
}

// Peer is a JVM that runs any number of Apps. It is safe for concurrent use,
// and ends with the process that started it.
type Peer struct {
	command *exec.Cmd
	kill    sync.Once

	mu       sync.Mutex
	requests *json.Encoder
	replies  *bufio.Scanner
}

var errEnded = errors.New("the JVM has ended")

// StartPeer builds the project if need be, and starts a JVM that logs to log.
func StartPeer(ctx context.Context, log io.Writer) (*Peer, error) {
	jar, err := Build(ctx)
	if err != nil {
		return nil, err
	}
	// A peer does little work, so start-up time is all that counts. The JVM's own
	// warnings would go to standard output, among the replies.
	command := exec.Command("java", "-XX:+UnlockDiagnosticVMOptions", "-XX:+DisplayVMOutputToStderr", "-Xlog:disable",
		"-XX:TieredStopAtLevel=1", "-XX:-BytecodeVerificationRemote", "-XX:+UseSerialGC", "-XX:-UsePerfData",
		"-Xms128m", "-Xmx512m", "-jar", string(jar), "peer")
	command.Stderr = log
	stdin, err := command.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := command.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := command.Start(); err != nil {
		return nil, fmt.Errorf("start a JVM: %w", err)
	}
	return &Peer{command: command, requests: json.NewEncoder(stdin), replies: bufio.NewScanner(stdout)}, nil
}

// NewPeer starts a JVM for one test, which prints its log if it fails.
func NewPeer(t testing.TB) *Peer {
	t.Helper()
	p, err := StartPeer(t.Context(), testenv.NewLogs(t))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Kill)
	return p
}

// Start starts an application. The function that it returns shuts it down in
// good order, as the end of the test does.
func (p *Peer) Start(t testing.TB, app App) (stop func()) {
	t.Helper()
	name := testenv.Name("app")
	if err := p.ask(name, &app); err != nil {
		t.Fatalf("start the Spring listener %s: %v", app.Listener, err)
	}
	stop = sync.OnceFunc(func() {
		if err := p.ask(name, nil); err != nil && !errors.Is(err, errEnded) {
			t.Errorf("stop the Spring listener %s: %v", app.Listener, err)
		}
	})
	t.Cleanup(stop)
	return stop
}

func (p *Peer) ask(name string, app *App) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.requests.Encode(map[string]any{"name": name, "settings": app}) != nil || !p.replies.Scan() {
		return errEnded
	}
	if reply := p.replies.Text(); reply != "ok" {
		return errors.New(reply)
	}
	return nil
}

// Kill sends SIGKILL, and waits until the JVM is gone.
func (p *Peer) Kill() {
	p.kill.Do(func() {
		_ = p.command.Process.Kill()
		_ = p.command.Wait()
	})
}

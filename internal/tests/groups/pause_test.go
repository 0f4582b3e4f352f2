//go:build unix

package groups

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

const sleeperVariable = "PAWL_TEST_SLEEPER"

// sleeper is a process that stops itself in its first call.
func sleeper(t *testing.T, broker, group, topic, protocol string) {
	options := []kgo.Opt{kgo.InstanceID("sleeper"), kgo.SessionTimeout(3 * time.Second), kgo.HeartbeatInterval(250 * time.Millisecond)}
	if protocol == "kip848" {
		options = append(options, kgo.ServerSideBalancer())
	}
	c := rig.New(t, pawl.NoStore(), pawl.Config{Brokers: []string{broker}, Group: group, Kafka: options})
	pawl.Call(c, topic, func(_ context.Context, _ *pawl.Writes, m pawl.Message[int]) error {
		fmt.Printf("called %d.\n", m.Value)
		if m.Value == 0 {
			continued := make(chan os.Signal, 1)
			signal.Notify(continued, syscall.SIGCONT)
			if err := syscall.Kill(os.Getpid(), syscall.SIGSTOP); err != nil {
				return err
			}
			<-continued
		}
		return nil
	}, pawl.Options[int]{Workers: 1, Timeout: time.Hour})
	if err := c.Run(t.Context()); err != nil {
		t.Fatal(err)
	}
}

func TestAProcessThatWasPausedStartsNoCallFromItsOldBuffer(t *testing.T) {
	if arguments := strings.Fields(os.Getenv(sleeperVariable)); len(arguments) == 4 {
		sleeper(t, arguments[0], arguments[1], arguments[2], arguments[3])
		return
	}
	name := t.Name()
	rig.EachProtocol(t, func(t *testing.T, protocol ...kgo.Opt) {
		w := newWorld(t, kafka(t), 1)
		numbers := w.ProduceNumbered(0, 10)
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+name+"$", "-test.timeout=5m")
		child.Env = append(os.Environ(), fmt.Sprintf("%s=%s %s %s %s", sleeperVariable, w.Kafka.Addrs[0], w.Name, w.Topic, strings.TrimPrefix(t.Name(), name+"/")))
		child.Stdout, child.Stderr = w.Logs, w.Logs
		w.Must(child.Start())
		t.Cleanup(func() { _ = child.Wait() })
		w.AwaitLog("called 0.")

		other := w.joinWithoutStore(w.Config(protocol...), nil)
		w.expect(numbers)
		other.Stop()
		w.ProduceNumbered(0, 1)
		w.Must(child.Process.Signal(syscall.SIGCONT))
		w.AwaitLog("called 10.")
		w.AwaitCommitted(w.Topic, 11)
		for _, n := range numbers[1:] {
			testenv.Equal(t, "repeats", w.Logs.Count(fmt.Sprintf("called %d.", n)), 0)
		}
		w.AwaitLog("the process was paused")
	})
}

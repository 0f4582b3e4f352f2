package incident

import (
	"context"
	"database/sql"
	"encoding/json"
	"io"
	"log"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/lab/chaos/process"
	"github.com/pawl/pawl/mysqlstore"
)

const childEnv = "PAWL_DRILL_CHILD"

// child is a pawl consumer in a process of its own, so that it can be killed.
type child struct {
	Brokers                []string
	Group, Topic, Database string
}

// ServeChild must come first in a program that runs the lost update, which
// starts that program again as its pawl consumer. There it never returns.
func ServeChild() {
	settings := os.Getenv(childEnv)
	if settings == "" {
		return
	}
	go func() {
		// The input ends when the parent does.
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	var c child
	if err := json.Unmarshal([]byte(settings), &c); err != nil {
		log.Fatal(err)
	}
	log.Fatal(c.run())
}

func (c child) run() error {
	db, err := mysqlstore.Open(c.Database)
	if err != nil {
		return err
	}
	consumer, err := pawl.New(mysqlstore.New(db), pawl.Config{
		Brokers: c.Brokers, Group: c.Group,
		Kafka: []kgo.Opt{kgo.SessionTimeout(session), kgo.HeartbeatInterval(250 * time.Millisecond)},
	})
	if err != nil {
		return err
	}
	pawl.Apply(consumer, c.Topic, func(_ context.Context, tx *pawl.Tx[*sql.Tx], m pawl.Message[[]byte]) error {
		tx.Queue(pay, string(m.Value))
		return nil
	})
	return consumer.Run(context.Background())
}

func startChild(t testing.TB, s *Shop, database string) (kill func()) {
	t.Helper()
	program, err := os.Executable()
	testenv.Check(t, err)
	settings, err := json.Marshal(child{s.Kafka.Addrs, s.Name, s.Topic, database})
	testenv.Check(t, err)
	command := exec.Command(program)
	command.Env = append(os.Environ(), childEnv+"="+string(settings))
	_, err = command.StdinPipe()
	testenv.Check(t, err)
	consumer, err := process.Start(command, s.Logs)
	testenv.Check(t, err)
	t.Cleanup(consumer.Kill)
	return consumer.Kill
}

package crash

import (
	"math/rand/v2"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/lab/chaos/load"
	"github.com/pawl/pawl/lab/chaos/process"
)

// A Program returns the command, not yet started, of a consumer that keeps the
// contract of examples/orders. brokers is comma-separated.
type Program func(brokers, databaseURL, group string) *exec.Cmd

const (
	kills = 50
	burst = 1000
)

// KillAndFreeze runs the program through SIGKILL and SIGSTOP on PostgreSQL and
// MySQL, and then checks every order and everything downstream.
func KillAndFreeze(t *testing.T, program Program) {
	for name, database := range map[string]func(testing.TB) *testenv.Database{"postgres": testenv.Postgres, "mysql": testenv.MySQL} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// The contract fixes the topics' names, so the runs take turns on a broker.
			kafka := PrivateKafka(t)
			t.Run("killed and then frozen for good", func(t *testing.T) {
				r := newRun(t, kafka, database(t), program)
				r.killRepeatedly(kills)
				_, successor := r.freezeAndTakeOver()
				r.judge(successor)
			})
			t.Run("frozen and woken", func(t *testing.T) {
				r := newRun(t, kafka, database(t), program)
				frozen, successor := r.freezeAndTakeOver()
				r.Produce(5 * burst)
				frozen.Wake()
				r.awaitApplied(frozen)
				// The one that woke must be fit to work alone.
				testenv.Check(t, successor.Stop())
				r.Produce(burst)
				r.judge(frozen)
			})
		})
	}
}

type run struct {
	*Group
	database *testenv.Database
	program  Program
}

func newRun(t *testing.T, kafka *testenv.Broker, database *testenv.Database, program Program) *run {
	shape := load.Shape{Topic: load.OrdersInput, Output: load.OrdersOutput, Orders: 1000, Twice: true, PoisonEvery: 2500}
	return &run{NewGroup(t, kafka, shape), database, program}
}

// KillAndFreezeBriefly is the short form, for a program that is a thin layer on
// one that takes the full form.
func KillAndFreezeBriefly(t *testing.T, program Program) {
	r := newRun(t, PrivateKafka(t), testenv.MySQL(t), program)
	r.killRepeatedly(kills / 5)
	frozen, successor := r.freezeAndTakeOver()
	frozen.Wake()
	testenv.Check(t, successor.Stop())
	r.Produce(burst)
	r.judge(frozen)
}

// startWorking starts the only member, and waits until it has committed.
func (r *run) startWorking() *process.Process {
	before := r.applied()
	r.topUp()
	member := r.start()
	r.Await(member, "a new member to commit", func() bool { return r.applied() > before })
	return member
}

func (r *run) start() *process.Process {
	return r.Start(r.program(strings.Join(r.kafka.Addrs, ","), r.database.URL, r.Name))
}

// applied is 0 until the program has created its table.
func (r *run) applied() int {
	events, _ := load.Count(r.t.Context(), r.database.DB, "SELECT sum(events) FROM orders")
	return int(events)
}

func (r *run) awaitApplied(member *process.Process) {
	testenv.Check(r.t, load.Drain(r.t.Context(), "events to apply", func() (int64, error) {
		testenv.Check(r.t, member.Alive())
		return int64(r.backlog()), nil
	}))
}

func (r *run) backlog() int { return max(0, r.Load.Good-r.applied()) }

// topUp keeps the backlog short, so that the kills do not all meet the same
// records. It always adds some, since the rest may be waiting behind a retry.
func (r *run) topUp() { r.Produce(max(burst/10, burst-r.backlog())) }

// locked reports whether an open transaction has written to the table.
func (r *run) locked(table string) bool {
	all := r.database.Int(r.t, "SELECT count(*) FROM "+table)
	return len(r.database.Strings(r.t, "SELECT 1 FROM "+table+" FOR UPDATE SKIP LOCKED")) < int(all)
}

// freezeAtWork gives the member more to do, and freezes it a moment later.
func (r *run) freezeAtWork(member *process.Process) {
	r.topUp()
	time.Sleep(rand.N(20 * time.Millisecond))
	member.Freeze()
}

// killRepeatedly counts only the kills that end an open transaction. The others
// fall between two, which is worth testing as well.
func (r *run) killRepeatedly(kills int) {
	all := 0
	for midBatch := 0; midBatch < kills; all++ {
		if all == 20*kills {
			r.t.Fatalf("only %d of %d kills hit an open transaction", midBatch, all)
		}
		member := r.startWorking()
		r.freezeAtWork(member)
		if r.locked("pawl_progress") {
			midBatch++
		}
		testenv.Check(r.t, member.Alive())
		member.Kill()
		r.Expire()
		// With the lease expired too, the next one is killed while it relays.
		r.database.Exec(r.t, "UPDATE pawl_leases SET expires_at = 0")
	}
	r.t.Logf("%d kills, %d of them in an open transaction", all, kills)
}

// freezeAndTakeOver freezes a member in the middle of a batch, and has a second
// one finish the work. No timeout is cut short.
func (r *run) freezeAndTakeOver() (frozen, successor *process.Process) {
	frozen = r.startWorking()
	r.Await(frozen, "a freeze in the middle of a batch", func() bool {
		r.freezeAtWork(frozen)
		// A COMMIT that was already on its way must not pass for an open transaction.
		if r.locked("orders") && process.Sleep(r.t.Context(), time.Second) && r.locked("orders") && r.locked("pawl_progress") {
			return true
		}
		frozen.Wake()
		return false
	})
	successor = r.start()
	r.Produce(burst)
	r.awaitApplied(successor)
	return frozen, successor
}

func (r *run) judge(last *process.Process) {
	testenv.Check(r.t, r.Load.Judge(r.t.Context(), r.Name, r.database.DB, "orders"))
	testenv.Check(r.t, last.Stop())
	r.t.Logf("%d records, %d good events, %d deliveries downstream", r.Load.Records, r.Load.Good, r.Load.Delivered())
}

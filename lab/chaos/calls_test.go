package main

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/lab/chaos/crash"
	"github.com/pawl/pawl/lab/chaos/load"
	"github.com/pawl/pawl/lab/chaos/worker"
)

func TestAfterSIGKILLNoCallIsMissingAndOnlyAKeysLastRepeats(t *testing.T) {
	t.Parallel()
	t.Run("no store", func(t *testing.T) { killCallers(t, nil) })
	testenv.EachServerDatabase(t, killCallers)
}

func killCallers(t *testing.T, d *testenv.Database) {
	t.Parallel()
	const burst = 400
	kafka := testenv.RealKafka(t)
	config := worker.Config{
		Brokers: kafka.Addrs, CallLog: filepath.Join(t.TempDir(), "calls"),
		Call: load.Shape{Topic: testenv.Name("topic"), Orders: 40, PoisonEvery: 1000},
	}
	if d != nil {
		config.Database, config.Call.Output, config.Call.Twice = d.URL, testenv.Name("topic"), true
		testenv.Check(t, worker.CreateTables(t.Context(), d.DB))
	}
	g := crash.NewGroup(t, kafka, config.Call)
	config.Group = g.Name
	calls := func() int {
		text, _ := os.ReadFile(config.CallLog) // It is not there before the first worker.
		return bytes.Count(text, []byte("\n"))
	}

	for midway := 0; midway < rig.Scale(10, 50); {
		before, enough := calls(), 1+rand.N(burst/2)
		g.Produce(burst)
		member := g.Start(worker.Command(config))
		g.Await(member, "some calls", func() bool { return calls()-before >= enough })
		member.Kill()
		g.Expire()
		if calls()-before < burst-1 {
			midway++
		}
	}

	last := g.Start(worker.Command(config))
	if d != nil {
		testenv.Check(t, g.Load.Judge(t.Context(), g.Name, d.DB, worker.CallTable))
	} else {
		testenv.Check(t, errors.Join(g.Load.AwaitCommits(t.Context(), g.Name), g.Load.CatchUp(t.Context())))
	}
	testenv.Check(t, last.Stop())
	repeats, err := g.Load.ReadCalls(config.CallLog)
	ledger := &g.Load.Ledger
	testenv.Check(t, errors.Join(err, ledger.CalledWithOneKey(), ledger.CalledInOrder(), ledger.OnlyBadDeadLettered()))
	t.Logf("%d events, %d calls repeated", g.Load.Events, repeats)
}

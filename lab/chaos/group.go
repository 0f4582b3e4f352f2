package main

import (
	"context"
	"database/sql"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/lab/bench/orders"
	"github.com/pawl/pawl/lab/chaos/load"
	"github.com/pawl/pawl/lab/chaos/process"
	"github.com/pawl/pawl/lab/chaos/worker"
)

const (
	members = 3
	// The parts of the records that go to the Call topic and to transfers.
	callShare, transferShare = 0.1, 0.1
)

// A group is a consumer group with a database, topics and a load of its own.
type group struct {
	trial          *trial
	name, database string

	// The workers reach the database through proxy, and db goes straight to it.
	proxy   *testenv.Proxy
	db      *sql.DB
	config  worker.Config
	log     *os.File
	members [members]*process.Process

	apply, call, transfers                  *load.Load
	repeatedCalls, refusedTransfers, audits int
	stalls                                  stalls

	closers []func()
}

func (g *group) open(ctx context.Context, kip848 bool) (err error) {
	set := g.trial.set
	if g.apply, err = g.newLoad(ctx, "apply", 6, load.Shape{Orders: 2000, Twice: true, PoisonEvery: 5000}); err != nil {
		return err
	}
	if g.call, err = g.newLoad(ctx, "call", 3, load.Shape{Orders: 500, Twice: true, PoisonEvery: 1000}); err != nil {
		return err
	}
	if g.transfers, err = g.newLoad(ctx, "transfers", 6, load.Shape{Orders: 1000, Accounts: 200}); err != nil {
		return err
	}
	address, err := set.CreateDatabase(ctx, g.database, g.name)
	if err != nil {
		return err
	}
	if g.db, err = orders.Open(address.String()); err != nil {
		return err
	}
	g.closers = append(g.closers, func() { _ = g.db.Close() })
	if err := errors.Join(worker.CreateTables(ctx, g.db), g.transfers.CreateAccounts(ctx, g.db)); err != nil {
		return err
	}
	if g.proxy, err = testenv.StartProxy(address.Host); err != nil {
		return err
	}
	g.closers = append(g.closers, g.proxy.Close)
	address.Host = g.proxy.Addr()

	files := filepath.Join(g.trial.logs, g.name)
	if g.log, err = os.Create(files + ".log"); err != nil {
		return err
	}
	g.closers = append(g.closers, func() { _ = g.log.Close() })
	g.config = worker.Config{
		Brokers: set.Brokers(), Group: g.name, Database: address.String(), KIP848: kip848,
		Apply: g.apply.Shape, Call: g.call.Shape, Transfers: g.transfers.Shape, CallLog: files + ".calls",
	}
	err = os.WriteFile(g.config.CallLog, nil, 0o644)
	for i := range g.members {
		err = errors.Join(err, g.start(i))
	}
	return err
}

func (g *group) newLoad(ctx context.Context, kind string, partitions int32, shape load.Shape) (*load.Load, error) {
	set, topic := g.trial.set, g.name+"_"+kind
	shape.Topic, shape.Output = topic, topic+"_out"
	err := errors.Join(set.CreateTopics(ctx, partitions, topic), set.CreateTopics(ctx, 2, shape.Output), set.CreateTopics(ctx, 1, shape.DeadLetters()))
	if err != nil {
		return nil, err
	}
	l, err := load.New(set.Brokers(), shape)
	if err != nil {
		return nil, err
	}
	g.closers = append(g.closers, l.Close)
	g.stalls.flows += int(partitions) + 1
	l.Follow()
	return l, nil
}

func (g *group) loads() []*load.Load { return []*load.Load{g.apply, g.call, g.transfers} }

func (g *group) start(member int) (err error) {
	g.members[member], err = process.Start(worker.Command(g.config), g.log)
	return err
}

// close leaves in the log what any member that still runs was doing.
func (g *group) close() {
	for _, member := range g.members {
		if member != nil {
			member.Dump()
		}
	}
	for _, closeOne := range g.closers {
		closeOne()
	}
}

// feed produces the group's share of the records at an even rate, and after that
// just enough to keep it moving, until feeding ends.
func (g *group) feed(ctx, feeding context.Context) error {
	t := g.trial
	for start, over := time.Now(), -1.0; (feeding.Err() == nil || over < 0) && process.Sleep(ctx, 100*time.Millisecond); {
		over = (time.Since(start) - t.duration).Seconds()
		due := float64(t.records)*min(1, 1+over/t.duration.Seconds()) + minRate*max(0, over)
		for l, share := range map[*load.Load]float64{g.apply: 1 - callShare - transferShare, g.call: callShare, g.transfers: transferShare} {
			for float64(l.Records*len(t.groups)) < due*share {
				l.Produce(ctx, 1)
			}
		}
	}
	return errors.Join(g.apply.Flush(ctx), g.call.Flush(ctx), g.transfers.Flush(ctx))
}

// judge waits for the group to finish, checks every record, and stops the members.
func (g *group) judge(ctx context.Context) error {
	err := errors.Join(g.apply.Judge(ctx, g.name, g.db, worker.ApplyTable), g.call.Judge(ctx, g.name, g.db, worker.CallTable))
	repeats, readErr := g.call.ReadCalls(g.config.CallLog)
	refused, transfersErr := g.transfers.JudgeTransfers(ctx, g.name, g.db)
	g.repeatedCalls, g.refusedTransfers = repeats, refused
	// The order of calls is not checked: one that a frozen member abandons may come late.
	if err := errors.Join(err, readErr, transfersErr, g.call.Ledger.CalledWithOneKey()); err != nil {
		return err
	}
	for _, member := range g.members {
		err = errors.Join(err, member.Stop())
	}
	return errors.Join(err, os.Remove(g.config.CallLog))
}

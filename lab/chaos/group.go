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
	// callShare is the part of the records that goes to the Call topic.
	callShare = 0.1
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

	apply, call   *load.Load
	repeatedCalls int
	stalls        stalls

	closers []func()
}

func (g *group) open(ctx context.Context, kip848 bool) (err error) {
	set := g.trial.set
	if g.apply, err = g.newLoad(ctx, "apply", 6, 2000, 5000); err != nil {
		return err
	}
	if g.call, err = g.newLoad(ctx, "call", 3, 500, 1000); err != nil {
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
	if err := worker.CreateTables(ctx, g.db); err != nil {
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
		Apply: g.apply.Shape, Call: g.call.Shape, CallLog: files + ".calls",
	}
	err = os.WriteFile(g.config.CallLog, nil, 0o644)
	for i := range g.members {
		err = errors.Join(err, g.start(i))
	}
	return err
}

func (g *group) newLoad(ctx context.Context, kind string, partitions int32, keys, poisonEvery int) (*load.Load, error) {
	set, topic := g.trial.set, g.name+"_"+kind
	shape := load.Shape{Topic: topic, Output: topic + "_out", Orders: keys, Twice: true, PoisonEvery: poisonEvery}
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
		for l, share := range map[*load.Load]float64{g.apply: 1 - callShare, g.call: callShare} {
			for float64(l.Records*len(t.groups)) < due*share {
				l.Produce(ctx, 1)
			}
		}
	}
	return errors.Join(g.apply.Flush(ctx), g.call.Flush(ctx))
}

// judge waits for the group to finish, checks every record, and stops the members.
func (g *group) judge(ctx context.Context) error {
	err := errors.Join(g.apply.Judge(ctx, g.name, g.db, worker.ApplyTable), g.call.Judge(ctx, g.name, g.db, worker.CallTable))
	repeats, readErr := g.call.ReadCalls(g.config.CallLog)
	g.repeatedCalls = repeats
	// The order of calls is not checked: one that a frozen member abandons may come late.
	if err := errors.Join(err, readErr, g.call.Ledger.CalledWithOneKey()); err != nil {
		return err
	}
	for _, member := range g.members {
		err = errors.Join(err, member.Stop())
	}
	return errors.Join(err, os.Remove(g.config.CallLog))
}

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/pawl/pawl/lab/chaos/process"
	"github.com/pawl/pawl/lab/chaos/servers"
)

// sessionTimeout is pawl's default, and what scripts/servers sets for KIP-848.
const sessionTimeout = 10 * time.Second

// A kind is a kind of fault.
type kind string

const (
	memberKill      kind = "consumer: SIGKILL"
	shortFreeze     kind = "consumer: SIGSTOP, up to 2 s"
	longFreeze      kind = "consumer: SIGSTOP, past its session"
	rollingRestart  kind = "consumer: rolling restart"
	brokerRestart   kind = "broker: restart"
	brokerKill      kind = "broker: SIGKILL"
	databaseRestart kind = "database: restart"
	databaseKill    kind = "database: SIGKILL"
	cutBeforeCommit kind = "COMMIT: cut before"
	cutAfterCommit  kind = "COMMIT: cut after"
	delayedCommit   kind = "COMMIT: delayed, up to 2 s"
)

var kinds = []kind{
	memberKill, shortFreeze, longFreeze, rollingRestart, brokerRestart, brokerKill,
	databaseRestart, databaseKill, cutBeforeCommit, cutAfterCommit, delayedCommit,
}

// inRounds injects the kinds in a new order each round, until end but at least once each.
func inRounds(end time.Time, round []kind, inject func(kind) error) error {
	for first := true; first || time.Now().Before(end); first = false {
		for _, i := range rand.Perm(len(round)) {
			if !first && time.Now().After(end) {
				break
			}
			if err := inject(round[i]); err != nil {
				return fmt.Errorf("%s: %w", round[i], err)
			}
		}
	}
	return nil
}

func (g *group) disturbCommits(ctx context.Context, end time.Time) error {
	return inRounds(end, []kind{cutBeforeCommit, cutAfterCommit, delayedCommit}, func(k kind) error {
		process.Sleep(ctx, rand.N(3*time.Second))
		fired := g.proxy.Faults()
		switch k {
		case cutBeforeCommit:
			g.proxy.CutBeforeCommit()
		case cutAfterCommit:
			g.proxy.CutAfterCommit()
		default:
			g.proxy.DelayCommit(rand.N(2 * time.Second))
		}
		return process.Retry(ctx, func() error {
			if g.proxy.Faults() == fired {
				return fmt.Errorf("%s sends no COMMIT", g.name)
			}
			g.trial.faults.add(k, g)
			return nil
		})
	})
}

func (g *group) disturbMembers(ctx context.Context, end time.Time) error {
	return inRounds(end, []kind{memberKill, shortFreeze, shortFreeze, longFreeze, rollingRestart}, func(k kind) error {
		for _, member := range g.members {
			if err := member.Alive(); err != nil {
				return fmt.Errorf("%s: %w", g.name, err)
			}
		}
		g.trial.faults.add(k, g)
		if k != rollingRestart {
			return g.disturbMember(ctx, k, rand.N(members))
		}
		for i := range g.members {
			if err := g.disturbMember(ctx, k, i); err != nil {
				return err
			}
		}
		return nil
	})
}

func (g *group) disturbMember(ctx context.Context, k kind, i int) (err error) {
	member := g.members[i]
	g.trial.log.Printf("%s: %s, process %d", g.name, k, member.ID())
	g.stalls.mark(k, false)
	switch k {
	case memberKill:
		member.Kill()
		err = g.start(i)
	case rollingRestart:
		if err = member.Stop(); err == nil {
			err = g.start(i)
		}
	case shortFreeze:
		member.Freeze()
		process.Sleep(ctx, rand.N(2*time.Second))
		member.Wake()
	default:
		member.Freeze()
		process.Sleep(ctx, sessionTimeout)
		// The others must take over while it is frozen.
		err = awaitResume(ctx, g)
		g.stalls.mark(k, false)
		member.Wake()
	}
	if err != nil {
		return err
	}
	return awaitResume(ctx, g)
}

// spread injects the two kinds in turns, t.each times each, evenly until end.
func (t *trial) spread(ctx context.Context, end time.Time, pair [2]kind, inject func(kind) error) error {
	for left := 2 * t.each; left > 0; left-- {
		slot := max(1, time.Until(end)/time.Duration(left))
		next := time.Now().Add(slot)
		process.Sleep(ctx, rand.N(slot)/2)
		if err := inject(pair[left%2]); err != nil {
			return fmt.Errorf("%s: %w", pair[left%2], err)
		}
		process.Sleep(ctx, time.Until(next))
	}
	return nil
}

func (t *trial) disturbDatabase(ctx context.Context, end time.Time, server string, groups []*group) error {
	return t.spread(ctx, end, [2]kind{databaseRestart, databaseKill}, func(k kind) error {
		return t.restart(ctx, k, server, groups)
	})
}

func (t *trial) disturbBrokers(ctx context.Context, end time.Time) error {
	client, err := servers.Client(t.set.Brokers())
	if err != nil {
		return err
	}
	defer client.Close()
	turn := rand.N(3)
	return t.spread(ctx, end, [2]kind{brokerRestart, brokerKill}, func(k kind) error {
		// With a second broker out of step, Kafka itself would refuse writes.
		if err := process.Retry(ctx, func() error { return inSync(ctx, kadm.NewClient(client)) }); err != nil {
			return err
		}
		turn++
		return t.restart(ctx, k, fmt.Sprintf("kafka-%d", 1+turn%3), t.groups)
	})
}

func inSync(ctx context.Context, admin *kadm.Client) error {
	topics, err := admin.ListTopicsWithInternal(ctx)
	topics.EachPartition(func(p kadm.PartitionDetail) {
		if len(p.ISR) < len(p.Replicas) {
			err = errors.New("a replica of " + p.Topic + " is not in sync")
		}
	})
	return err
}

// restart takes a server down and up, and waits for the groups that use it.
func (t *trial) restart(ctx context.Context, k kind, server string, groups []*group) error {
	mark := func(down bool) {
		for _, g := range groups {
			g.stalls.mark(k, down)
		}
	}
	command := "stop"
	if k == brokerKill || k == databaseKill {
		command = "kill"
	}
	t.log.Printf("%s: %s", server, k)
	t.faults.add(k, groups...)
	mark(true)
	if err := t.set.Do(ctx, command, server); err != nil {
		return err
	}
	if err := t.set.Do(ctx, "start", server); err != nil {
		return err
	}
	mark(false)
	t.log.Printf("%s answers again", server)
	return awaitResume(ctx, groups...)
}

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pawl/pawl/lab/chaos/servers"
)

// A trial is one chaos run.
type trial struct {
	options
	log    *log.Logger
	set    *servers.Set
	groups []*group
	faults tally
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) (err error) {
	o, err := parseOptions(args, stderr)
	if err != nil {
		return err
	}
	if o.logs == "" {
		o.logs, err = os.MkdirTemp("", "pawl-chaos-")
	} else {
		err = os.MkdirAll(o.logs, 0o755)
	}
	if err != nil {
		return err
	}
	t := &trial{options: o, log: log.New(stderr, "", log.Ltime|log.Lmicroseconds)}
	t.log.Printf("starting the servers; the consumers' logs go to %s", o.logs)
	if t.set, err = servers.Start(ctx, append([]string{"kafka-cluster"}, o.databases...)...); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, t.set.Close()) }()
	for _, database := range o.databases {
		for _, protocol := range o.protocols {
			g := &group{trial: t, name: database + "_" + protocol, database: database}
			defer g.close()
			if err := g.open(ctx, protocol == kip848); err != nil {
				return fmt.Errorf("%s: %w", g.name, err)
			}
			t.groups = append(t.groups, g)
		}
	}

	start := time.Now()
	violations := t.disturb(ctx)
	if violations == nil {
		t.log.Print("no more faults; waiting for the groups to finish")
		violations = eachGroup(t.groups, func(g *group) error { return g.judge(ctx) })
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err := t.report(stdout, time.Since(start), violations); err != nil || violations == nil {
		return err
	}
	return fmt.Errorf("the run failed; the consumers' logs are in %s", o.logs)
}

// disturb feeds the groups and injects faults, until there was enough of both.
func (t *trial) disturb(ctx context.Context) error {
	all, ctx := errgroup.WithContext(ctx)
	feeding, stopFeeding := context.WithCancel(ctx)
	for _, g := range t.groups {
		all.Go(func() error { return g.feed(ctx, feeding) })
		all.Go(func() error { g.watch(feeding); return nil })
		all.Go(func() error { return g.audit(feeding) })
	}
	all.Go(func() error {
		err := t.inject(ctx)
		stopFeeding()
		return err
	})
	return all.Wait()
}

// inject runs the sources of faults side by side. Each waits for work to resume
// before its next fault, so that a stall cannot hide behind a run of them.
func (t *trial) inject(ctx context.Context) error {
	end := time.Now().Add(t.duration)
	if err := awaitResume(ctx, t.groups...); err != nil {
		return err
	}
	sources, ctx := errgroup.WithContext(ctx)
	sources.Go(func() error { return t.disturbBrokers(ctx, end) })
	for _, database := range t.databases {
		groups := slices.DeleteFunc(slices.Clone(t.groups), func(g *group) bool { return g.database != database })
		sources.Go(func() error { return t.disturbDatabase(ctx, end, database, groups) })
	}
	for _, g := range t.groups {
		sources.Go(func() error { return g.disturbMembers(ctx, end) })
		sources.Go(func() error { return g.disturbCommits(ctx, end) })
	}
	return sources.Wait()
}

// eachGroup runs f for all groups at once.
func eachGroup(groups []*group, f func(*group) error) error {
	errs := make([]error, len(groups))
	var running sync.WaitGroup
	for i, g := range groups {
		running.Go(func() {
			if err := f(g); err != nil {
				errs[i] = fmt.Errorf("%s: %w", g.name, err)
			}
		})
	}
	running.Wait()
	return errors.Join(errs...)
}

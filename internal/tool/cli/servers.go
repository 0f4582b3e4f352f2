package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/internal/tool/connect"
	"github.com/pawl/pawl/internal/tool/inspect"
)

func (a *app) cluster(ctx context.Context) (*inspect.Cluster, error) {
	if a.brokers == "" {
		return nil, usagef("give --brokers, or set PAWL_BROKERS")
	}
	secure, err := a.security.Options()
	if err != nil {
		return nil, usagef("%w (see --sasl, --sasl-user, PAWL_SASL_PASSWORD and --tls-ca)", err)
	}
	options := kafka.Options{Brokers: kafka.SplitBrokers(a.brokers), User: secure}
	if err := options.Check(); err != nil {
		return nil, usagef("%w", err)
	}
	cluster, err := inspect.Connect(ctx, options)
	if err == nil {
		a.closers = append(a.closers, cluster.Client.Close)
	}
	return cluster, err
}

func (a *app) needGroup() error {
	if a.group == "" {
		return usagef("give --group, or set PAWL_GROUP")
	}
	return nil
}

// clusterAndGroup connects, and reads the group with the extra topics.
func (a *app) clusterAndGroup(ctx context.Context, extra ...string) (*inspect.Cluster, *inspect.Group, error) {
	if err := a.needGroup(); err != nil {
		return nil, nil, err
	}
	cluster, err := a.cluster(ctx)
	if err != nil {
		return nil, nil, err
	}
	group, err := cluster.Group(ctx, a.group, extra...)
	return cluster, group, err
}

// database opens --db, whatever its schema. Only a command that creates the
// tables may create a SQLite file.
func (a *app) database(creates bool) (*store.Store, error) {
	if a.db == "" {
		return nil, usagef("give --db, or set PAWL_DB")
	}
	if path, isFile := strings.CutPrefix(a.db, "sqlite:"); isFile && !creates {
		path, _, _ = strings.Cut(strings.TrimPrefix(path, "//"), "?")
		if _, err := os.Stat(path); err != nil {
			return nil, fmt.Errorf("opening SQLite: %w", err)
		}
	}
	db, err := connect.OpenDatabase(a.db)
	if err != nil {
		return nil, usagef("%w", err)
	}
	a.closers = append(a.closers, func() { _ = db.Close() })
	return store.Of(db.Store), nil
}

// store opens --db, which must have pawl's tables.
func (a *app) store(ctx context.Context) (*store.Store, error) {
	s, err := a.database(false)
	if err != nil {
		return nil, err
	}
	pending, err := s.Pending(ctx)
	if err == nil && len(pending) > 0 {
		err = refusef("the database lacks pawl's migration %s: check --db, or run `pawl migrate`", pending[0].Name)
	}
	return s, err
}

// groupStore opens --db, which must hold progress of the group.
func (a *app) groupStore(ctx context.Context) (*store.Store, []store.ProgressRow, error) {
	if err := a.needGroup(); err != nil {
		return nil, nil, err
	}
	s, err := a.store(ctx)
	if err != nil {
		return nil, nil, err
	}
	rows, err := s.Rows(ctx, store.Topic{Group: a.group})
	if err == nil && len(rows) == 0 {
		err = refusef("the database holds no progress of group %q: check --group and --db", a.group)
	}
	return s, rows, err
}

// storeOf is groupStore for a command that can do without. The store is nil
// without --db, and for a group that has none: PAWL_DB may be set for another.
func (a *app) storeOf(ctx context.Context, group *inspect.Group) (*store.Store, []store.ProgressRow, error) {
	if a.db == "" || group.Kind() == inspect.WithoutStore {
		return nil, nil, nil
	}
	s, rows, err := a.groupStore(ctx)
	if coded, ok := errors.AsType[exit](err); ok && coded.code == exitRefused && group.Kind() == inspect.Foreign {
		return nil, nil, nil
	}
	return s, rows, err
}

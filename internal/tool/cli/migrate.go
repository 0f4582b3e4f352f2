package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/internal/tool/connect"
)

func (a *app) migrate() *cobra.Command {
	command := &cobra.Command{
		Use: "migrate", Short: "Create or update pawl's tables", Args: cobra.NoArgs,
		Long: "Create or update pawl's tables. A consumer does that when it starts, if its account may.",
		Example: `  pawl migrate --db "$ADMIN_DB"
  pawl migrate status --db "$DB"
  pawl migrate sql --dialect mysql > pawl.sql`,
		RunE: func(command *cobra.Command, _ []string) error { return a.applyMigrations(command.Context()) },
	}
	status := &cobra.Command{
		Use: "status", Short: "Show which migrations are applied; exit 1 if any is pending", Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return a.migrationStatus(command.Context()) },
	}
	sql := &cobra.Command{
		Use: "sql", Short: "Print the SQL that --db still needs, or all of it for --dialect", Args: cobra.NoArgs,
	}
	dialect := sql.Flags().String("dialect", "", "`DATABASE`: postgres, mysql or sqlite")
	sql.RunE = func(command *cobra.Command, _ []string) error { return a.migrationSQL(command.Context(), *dialect) }
	command.AddCommand(status, sql)
	return command
}

func (a *app) pendingMigrations(ctx context.Context, creates bool) (*store.Store, []store.Migration, error) {
	s, err := a.database(creates)
	if err != nil {
		return nil, nil, err
	}
	pending, err := s.Pending(ctx)
	return s, pending, err
}

func (a *app) applyMigrations(ctx context.Context) error {
	s, pending, err := a.pendingMigrations(ctx, true)
	if err != nil {
		return err
	}
	names := []string{}
	for _, migration := range pending {
		a.plan("Apply %s to %s.", migration.Name, s.Name())
		names = append(names, migration.Name)
	}
	if len(pending) > 0 {
		if err := a.confirm(ctx); err != nil {
			return err
		}
		if err := s.Migrate(ctx); err != nil {
			return err
		}
	}
	return a.done(map[string][]string{"applied": names}, "Applied %s; the schema is current.", plural(int64(len(names)), "migration"))
}

type migrationJSON struct {
	Name    string `json:"name"`
	Applied bool   `json:"applied"`
}

func (a *app) migrationStatus(ctx context.Context) error {
	s, pending, err := a.pendingMigrations(ctx, false)
	if err != nil {
		return err
	}
	all, err := store.MigrationsOf(s)
	if err != nil {
		return err
	}
	for i, migration := range all {
		status := migrationJSON{migration.Name, i < len(all)-len(pending)}
		word := "pending"
		if status.Applied {
			word = "applied"
		}
		if err := a.done(status, "%s  %s", word, migration.Name); err != nil {
			return err
		}
	}
	if len(pending) > 0 {
		return errVerdict
	}
	return nil
}

func (a *app) migrationSQL(ctx context.Context, dialect string) (err error) {
	var migrations []store.Migration
	if dialect == "" && a.db == "" {
		return usagef("give --dialect or --db")
	}
	if dialect == "" {
		_, migrations, err = a.pendingMigrations(ctx, false)
	} else {
		migrations, err = migrationsFor(dialect)
	}
	for _, migration := range migrations {
		a.printf("-- %s\n\n%s\n", migration.Name, migration.SQL)
	}
	return err
}

// migrationsFor opens a pool only for its dialect; nothing connects.
func migrationsFor(dialect string) ([]store.Migration, error) {
	db, err := connect.OpenDatabase(dialect + "://localhost/pawl")
	if err != nil {
		return nil, usagef("--dialect is %q; it must be postgres, mysql or sqlite", dialect)
	}
	defer db.Close()
	return store.MigrationsOf(store.Of(db.Store))
}

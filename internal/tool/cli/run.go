package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/internal/tool/connect"
	"github.com/pawl/pawl/internal/tool/pipeline"
	"github.com/pawl/pawl/pawladmin"
)

// environment lets a flag that was typed replace the file's setting. A variable
// such as PAWL_GROUP does not: it may be set for quite another group.
func (a *app) environment(command *cobra.Command) pipeline.Environment {
	typed := func(flag, value string) string {
		if command.Flags().Changed(flag) {
			return value
		}
		return ""
	}
	return pipeline.Environment{Getenv: a.Getenv, Brokers: typed("brokers", a.brokers), Group: typed("group", a.group), Database: typed("db", a.db)}
}

type mistakeJSON struct {
	File string `json:"file"`
	pipeline.Mistake
}

// readPipeline prints the file's mistakes, if it has any.
func (a *app) readPipeline(path string, env pipeline.Environment) (*pipeline.File, error) {
	source, err := os.Open(path)
	if err != nil {
		return nil, usagef("%w", err)
	}
	defer source.Close()
	file, err := pipeline.Parse(source, env)
	mistakes, mistaken := errors.AsType[pipeline.Mistakes](err)
	if !mistaken {
		return file, err
	}
	for _, m := range mistakes {
		if !a.json {
			a.plan("%s:%d: %s", path, m.Line, m.Cause)
		} else if err := a.emit(mistakeJSON{path, m}); err != nil {
			return nil, err
		}
	}
	return nil, errVerdict
}

func (a *app) check() *cobra.Command {
	return &cobra.Command{
		Use: "check FILE", Short: "Find the mistakes in a pipeline file", Args: cobra.ExactArgs(1),
		Long:    "Find the mistakes in a pipeline file, each with its line. It connects to nothing, so `pawl try` is what finds mistakes in the SQL itself.",
		Example: "  pawl check orders.yaml",
		RunE: func(command *cobra.Command, args []string) error {
			file, err := a.readPipeline(args[0], a.environment(command))
			if err == nil && !a.json {
				a.printf("%s is in order: group %s, %s.\n", safe(args[0]), safe(file.Group), plural(int64(len(file.Topics)), "topic"))
			}
			return err
		},
	}
}

func (a *app) run() *cobra.Command {
	return &cobra.Command{
		Use: "run FILE", Short: "Run a pipeline until it is signalled", Args: cobra.ExactArgs(1),
		Long: `Run a pipeline until it is signalled. --brokers, --group and --db replace the file's
settings; the TLS and SASL flags apply if the file sets neither. With --json the log is JSON.`,
		Example: "  pawl run orders.yaml",
		RunE: func(command *cobra.Command, args []string) error {
			file, err := a.readPipeline(args[0], a.environment(command))
			if err != nil {
				return err
			}
			if file.Security == (connect.Security{}) {
				file.Security = a.security
			}
			return a.runPipeline(command.Context(), file)
		},
	}
}

func (a *app) logger(level slog.Level) *slog.Logger {
	options := &slog.HandlerOptions{Level: level}
	if a.json {
		return slog.New(slog.NewJSONHandler(a.Err, options))
	}
	return slog.New(slog.NewTextHandler(a.Err, options))
}

// openPipeline returns the file's database, if it has one, and its consumer.
func (a *app) openPipeline(ctx context.Context, file *pipeline.File, log *slog.Logger) (db *connect.Database, consumer pipeline.Consumer, err error) {
	if file.Database != "" {
		if db, err = connect.OpenDatabase(file.Database); err != nil {
			return nil, nil, err
		}
		a.closers = append(a.closers, func() { _ = db.Close() })
		if len(file.Setup) > 0 {
			// This names an unreachable server sooner than a statement would.
			_, err = store.Of(db.Store).Pending(ctx)
		}
		if err == nil {
			err = file.SetUp(ctx, db.DB)
		}
		if err != nil {
			return nil, nil, err
		}
	}
	consumer, err = file.NewConsumer(db, log)
	return db, consumer, err
}

func (a *app) runPipeline(ctx context.Context, file *pipeline.File) error {
	log := a.logger(slog.LevelInfo)
	_, consumer, err := a.openPipeline(ctx, file, log)
	if err != nil {
		return err
	}
	admin := ""
	if file.Admin != "" {
		listener, err := net.Listen("tcp", file.Admin)
		if err != nil && file.Admin == pipeline.DefaultAdmin {
			// A second instance on one host must not fail over a default.
			listener, err = net.Listen("tcp", "127.0.0.1:0")
		}
		if err != nil {
			return fmt.Errorf("listening on the admin address: %w", err)
		}
		server := &http.Server{Handler: pawladmin.Handler(consumer), ReadHeaderTimeout: 10 * time.Second}
		defer server.Close()
		go func() { _ = server.Serve(listener) }()
		admin = "http://" + listener.Addr().String()
	}
	log.Info("starting", "group", file.Group, "topics", len(file.Topics), "admin", cmp.Or(admin, "off"))
	return consumer.Run(ctx)
}

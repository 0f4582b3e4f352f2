// Package cli is the pawl command.
package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/internal/tool/connect"
)

// version is set by the release script.
var version string

// The exit codes.
const (
	exitOK = iota
	// exitVerdict says that the command ran, and found something wrong.
	exitVerdict
	exitUsage
	// exitFailed says that a server could not be reached, or refused.
	exitFailed
	// exitRefused says that nothing was changed: it was unsafe, or declined.
	exitRefused
	exitInterrupted = 130
)

// exit is an error with an exit code other than exitFailed.
type exit struct {
	code int
	err  error
}

func (e exit) Error() string { return e.err.Error() }

func usagef(format string, args ...any) error { return exit{exitUsage, fmt.Errorf(format, args...)} }
func refusef(format string, args ...any) error {
	return exit{exitRefused, fmt.Errorf(format, args...)}
}

// errVerdict ends a command that has already printed what it found.
var errVerdict = exit{exitVerdict, errors.New("")}

// urlPassword is for a URL that was typed in the wrong place, and is quoted back.
var urlPassword = regexp.MustCompile(`(://[^:/\s]*:)\S*(@)|(password=)[^&"\s]*`)

// Terminal is the command's surroundings.
type Terminal struct {
	In       io.Reader
	Out, Err io.Writer
	Getenv   func(string) string
}

// app is one run of the command.
type app struct {
	Terminal
	// out buffers Out, since a listing may have a million lines.
	out *bufio.Writer

	brokers, group, db string
	security           connect.Security
	json, yes          bool

	// started says that the arguments were parsed and the command has begun.
	started bool
	closers []func()
}

// Run runs the command line, and returns the exit code.
func Run(ctx context.Context, args []string, terminal Terminal) int {
	a := &app{Terminal: terminal, out: bufio.NewWriter(terminal.Out)}
	root := a.root()
	root.SetArgs(args)
	root.SetOut(terminal.Out)
	root.SetErr(terminal.Err)
	command, err := root.ExecuteContextC(ctx)
	err = cmp.Or(err, a.out.Flush())
	for _, closer := range a.closers {
		closer()
	}
	if err == nil {
		return exitOK
	}
	code := exitFailed
	if coded, ok := errors.AsType[exit](err); ok {
		code = coded.code
	} else if !a.started {
		code = exitUsage
	} else if ctx.Err() != nil {
		code, err = exitInterrupted, errors.New("interrupted")
	}
	if text := strings.TrimPrefix(err.Error(), "pawl: "); text != "" {
		fmt.Fprintln(a.Err, "pawl:", safeLines(urlPassword.ReplaceAllString(text, "$1$3***$2")))
	}
	if code == exitUsage {
		fmt.Fprintf(a.Err, "Run '%s --help' for usage.\n", command.CommandPath())
	}
	return code
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "pawl",
		Short: "Inspect and steer Kafka consumer groups, and run pipelines",
		Long: `pawl inspects and steers Kafka consumer groups, and runs pipelines.

doctor, dlt list, dlt show, dlt export and loadtest work on any group, also one
that does not use pawl. A connection flag that is not given is read from the
environment: --tls-ca from PAWL_TLS_CA, and so on. The SASL password is read only
from PAWL_SASL_PASSWORD.

Exit codes: 0 all is well; 1 doctor has findings, a load test failed or a file has
mistakes; 2 bad usage; 3 a server failed or refused; 4 nothing was changed, because
it was unsafe or you declined; 130 interrupted.`,
		Example: `  export PAWL_BROKERS=localhost:9092 PAWL_GROUP=orders PAWL_DB=postgres://app@localhost/shop
  pawl doctor
  pawl dlt list --since 24h`,
		Version:       buildVersion(),
		SilenceErrors: true, SilenceUsage: true,
	}
	flags := root.PersistentFlags()
	flags.StringVar(&a.brokers, "brokers", "", "Kafka brokers, as `HOST:PORT`[,HOST:PORT...]")
	flags.StringVar(&a.group, "group", "", "the consumer group's `NAME`")
	flags.StringVar(&a.db, "db", "", "the store's `URL`: postgres://..., mysql://... or sqlite:FILE")
	flags.BoolVar(&a.security.TLS, "tls", false, "connect to Kafka with TLS")
	flags.StringVar(&a.security.CAFile, "tls-ca", "", "trust the CA in this PEM `FILE`")
	flags.StringVar(&a.security.CertFile, "tls-cert", "", "the client certificate's PEM `FILE`")
	flags.StringVar(&a.security.KeyFile, "tls-key", "", "the client key's PEM `FILE`")
	flags.StringVar(&a.security.Mechanism, "sasl", "", "SASL `MECHANISM`: plain, scram-sha-256 or scram-sha-512")
	flags.StringVar(&a.security.User, "sasl-user", "", "the SASL user's `NAME`")
	flags.BoolVar(&a.json, "json", false, "print JSON, one object a line")
	flags.BoolVarP(&a.yes, "yes", "y", false, "make changes without asking")

	// The environment is not a flag's default, which the help would print.
	root.PersistentPreRunE = func(command *cobra.Command, _ []string) error {
		for _, name := range []string{"brokers", "group", "db", "tls", "tls-ca", "tls-cert", "tls-key", "sasl", "sasl-user"} {
			variable := "PAWL_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
			if value := a.Getenv(variable); value != "" && !flags.Changed(name) {
				if err := flags.Lookup(name).Value.Set(value); err != nil {
					return fmt.Errorf("%s: %w", variable, err)
				}
			}
		}
		a.security.Password = a.Getenv("PAWL_SASL_PASSWORD")
		err := cmp.Or(command.ValidateRequiredFlags(), command.ValidateFlagGroups())
		a.started = err == nil
		return err
	}
	root.AddCommand(a.doctor(), a.dlt(), a.offsets(), a.pause(true), a.pause(false), a.skip(), a.outbox(), a.migrate(), a.loadtest(),
		a.run(), a.check(), a.try())
	return root
}

// parent returns a command that only holds others.
func parent(use, short string, children ...*cobra.Command) *cobra.Command {
	command := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(command *cobra.Command, _ []string) error {
		var names []string
		for _, child := range command.Commands() {
			names = append(names, child.Name())
		}
		return usagef("say what to do: %s", strings.Join(names, ", "))
	}}
	command.AddCommand(children...)
	return command
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}

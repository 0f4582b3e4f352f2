// Command pawl inspects and steers Kafka consumer groups, and runs pipelines.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/pawl/pawl/internal/tool/cli"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)
	os.Exit(cli.Run(ctx, os.Args[1:], cli.Terminal{In: os.Stdin, Out: os.Stdout, Err: os.Stderr, Getenv: os.Getenv}))
}

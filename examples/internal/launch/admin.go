package launch

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/pawl/pawl/pawladmin"
)

// ServeAdmin serves the status page, the metrics and the health checks at
// address, unless that is empty, until stop is called.
func ServeAdmin(ctx context.Context, address string, consumer pawladmin.Source) (stop func(), err error) {
	if address == "" {
		return func() {}, nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("-admin: %w", err)
	}
	server := &http.Server{Handler: pawladmin.Handler(consumer), ReadHeaderTimeout: 5 * time.Second}
	go func() { _ = server.Serve(listener) }()
	slog.Info("serving the status page", "url", "http://"+listener.Addr().String()+"/")
	return func() { _ = server.Close() }, nil
}

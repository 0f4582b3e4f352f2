package rig

import (
	"context"
	"net"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/testkit/testenv"
)

// Dialing sends each connection where route says, whatever the broker advertises.
func Dialing(route func(addr string) string) kgo.Opt {
	return kgo.Dialer(func(ctx context.Context, network, addr string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, route(addr))
	})
}

// BehindProxy returns a proxy to one broker, and the option that uses it.
func BehindProxy(t testing.TB, broker string) (*testenv.Proxy, kgo.Opt) {
	t.Helper()
	proxy := testenv.NewProxy(t, broker)
	return proxy, Dialing(func(addr string) string {
		if addr == broker {
			return proxy.Addr()
		}
		return addr
	})
}

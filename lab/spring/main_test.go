// Package spring tests pawl beside a running Spring Kafka application.
package spring

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/lab/java"
)

func TestMain(m *testing.M) { rig.Main(m) }

// The tests share one JVM, which ends with this process.
var (
	peerLogs   testenv.Logs
	sharedPeer = sync.OnceValues(func() (*java.Peer, error) { return java.StartPeer(context.Background(), &peerLogs) })
)

func startSpring(t *testing.T, app java.App) (stop func()) {
	t.Helper()
	peer, err := sharedPeer()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if t.Failed() {
			log := peerLogs.String()
			t.Logf("the end of the JVM's log:\n%s", log[max(0, len(log)-2000):])
		}
	})
	return peer.Start(t, app)
}

func appFor(g *rig.Group, listener java.Listener) java.App {
	return java.App{Listener: listener, Brokers: strings.Join(g.Kafka.Addrs, ","), Group: g.Name, Topic: g.Topic}
}

// serve returns the URL of a service that hands each body to receive.
func serve(t *testing.T, receive func(body []byte)) string {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		receive(body)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

package incident

import (
	"bytes"
	"io"
	"net"
	"regexp"
	"sync"
	"testing"
)

// A gate is a proxy to MySQL that never delivers the COMMIT of a transaction
// that names a doomed order. The client waits, and when it dies the server rolls
// back. Choosing by content makes the fault hit the same orders in every run,
// however a consumer forms its transactions.
type gate struct {
	addr   string
	doomed []string

	mu   sync.Mutex
	held map[string]bool
}

func newGate(t testing.TB, target string, doomed []string) *gate {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	g := &gate{addr: listener.Addr().String(), doomed: doomed, held: map[string]bool{}}
	var links sync.WaitGroup
	// The clients have been killed by then, which ends their links.
	t.Cleanup(func() {
		_ = listener.Close()
		links.Wait()
	})
	links.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", target)
			if err != nil {
				_ = client.Close()
				continue
			}
			links.Go(func() {
				defer client.Close()
				_, _ = io.Copy(client, server)
			})
			links.Go(func() {
				defer server.Close()
				g.forward(client, server)
			})
		}
	})
	return g
}

var commit = regexp.MustCompile(`(?i)COMMIT(;|$)`)

// forward relies on the drill's requests being small: each arrives in one read.
func (g *gate) forward(client io.Reader, server io.Writer) {
	var named []string
	buffer := make([]byte, 64<<10)
	for {
		n, err := client.Read(buffer)
		if err != nil {
			return
		}
		request := buffer[:n]
		for _, order := range g.doomed {
			if bytes.Contains(request, []byte(order)) {
				named = append(named, order)
			}
		}
		if len(named) > 0 && commit.Match(request) {
			g.hold(named)
			server = io.Discard
		}
		if _, err := server.Write(request); err != nil {
			return
		}
	}
}

func (g *gate) hold(orders []string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, order := range orders {
		g.held[order] = true
	}
}

func (g *gate) holdsAll() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.held) == len(g.doomed)
}

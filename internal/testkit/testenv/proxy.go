package testenv

import (
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// Proxy forwards TCP connections from a loopback port to a target, and injects
// faults. It is safe for concurrent use.
//
// The three COMMIT faults fire once, on the next COMMIT of any connection;
// arming one replaces another that has not fired. They need a connection
// without TLS or compression.
type Proxy struct {
	addr, target string
	fail         func(error)
	releasePort  func()
	delay        atomic.Int64 // a time.Duration
	armed        atomic.Pointer[commitFault]
	fired        atomic.Int64
	wg           sync.WaitGroup

	mu       sync.Mutex
	listener net.Listener  // nil while down
	resume   chan struct{} // non-nil while hanging; closed when that ends
	links    map[*link]struct{}
	closed   bool
}

// NewProxy starts a proxy to target that is closed when the test ends.
func NewProxy(t testing.TB, target string) *Proxy {
	t.Helper()
	p, err := StartProxy(target)
	if err != nil {
		t.Fatal(err)
	}
	p.fail = func(err error) { t.Error(err) }
	t.Cleanup(p.Close)
	return p
}

// StartProxy is NewProxy for use outside a test. The caller must Close it.
func StartProxy(target string) (*Proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("start a proxy: %w", err)
	}
	releasePort, err := holdPort(listener)
	if err != nil {
		_ = listener.Close()
		return nil, fmt.Errorf("start a proxy: %w", err)
	}
	p := &Proxy{
		releasePort: releasePort,
		addr:        listener.Addr().String(),
		target:      target,
		fail:        func(err error) { panic(err) },
		listener:    listener,
		links:       make(map[*link]struct{}),
	}
	p.wg.Go(func() { p.accept(listener) })
	return p, nil
}

// holdPort keeps a connection to the listener open. Without one, the kernel may
// give the port to another listener while the proxy is down.
func holdPort(listener net.Listener) (release func(), err error) {
	client, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		return nil, err
	}
	server, err := listener.Accept()
	if err != nil {
		_ = client.Close()
		return nil, err
	}
	return func() { _, _ = client.Close(), server.Close() }, nil
}

// Addr returns the host:port that clients connect to. It never changes.
func (p *Proxy) Addr() string { return p.addr }

// SetDelay adds d of latency in each direction, so 2d to a round trip. Data
// keeps flowing meanwhile, as on a long wire.
func (p *Proxy) SetDelay(d time.Duration) { p.delay.Store(int64(d)) }

// CutAll closes the open connections. New ones are still accepted.
func (p *Proxy) CutAll() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		l.cut()
	}
}

// Down closes the open connections and refuses new ones, until Up or Hang.
func (p *Proxy) Down() {
	p.mu.Lock()
	if p.listener != nil {
		_ = p.listener.Close()
		p.listener = nil
	}
	p.mu.Unlock()
	p.CutAll()
}

// Hang accepts connections but forwards nothing on any, not even a close: to
// the server, a client that gives up still holds its locks. Up delivers what
// was held back.
func (p *Proxy) Hang() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.resume == nil {
		p.resume = make(chan struct{})
	}
	p.listen()
}

// Up ends Down and Hang.
func (p *Proxy) Up() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.resume != nil {
		close(p.resume)
		p.resume = nil
	}
	p.listen()
}

// Close stops the proxy for good and waits for its goroutines.
func (p *Proxy) Close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.Down()
	p.releasePort()
	p.wg.Wait()
}

// CutBeforeCommit cuts the connection instead of delivering its COMMIT.
func (p *Proxy) CutBeforeCommit() { p.armed.Store(&commitFault{kind: cutBefore}) }

// CutAfterCommit delivers the COMMIT, and cuts the connection instead of
// delivering the reply. When the client sees the error, the commit is done.
func (p *Proxy) CutAfterCommit() { p.armed.Store(&commitFault{kind: cutAfter}) }

// DelayCommit cuts the client at once and delivers its COMMIT d later, so the
// transaction is still open when the client asks what became of it. Down and
// CutAll discard a COMMIT that is waiting.
func (p *Proxy) DelayCommit(d time.Duration) { p.armed.Store(&commitFault{kind: deliverLate, wait: d}) }

// Faults returns how many COMMIT faults have fired.
func (p *Proxy) Faults() int { return int(p.fired.Load()) }

// listen takes the port again after Down. The caller holds p.mu.
func (p *Proxy) listen() {
	if p.listener != nil || p.closed {
		return
	}
	var listener net.Listener
	var err error
	// A child process holds a copy of the closed listener from its fork to its exec.
	if !poll(func() bool { listener, err = net.Listen("tcp", p.addr); return err == nil }) {
		p.fail(fmt.Errorf("the proxy lost its port while it was down: %w", err))
		return
	}
	p.listener = listener
	p.wg.Go(func() { p.accept(listener) })
}

func (p *Proxy) accept(listener net.Listener) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		p.mu.Lock()
		if p.listener != listener { // Down came between Accept and the lock.
			p.mu.Unlock()
			_ = client.Close()
			return
		}
		l := newLink(p, client)
		p.links[l] = struct{}{}
		p.mu.Unlock()
		p.wg.Go(func() {
			l.run()
			p.mu.Lock()
			defer p.mu.Unlock()
			delete(p.links, l)
		})
	}
}

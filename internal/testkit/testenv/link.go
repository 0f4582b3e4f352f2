package testenv

import (
	"bytes"
	"context"
	"encoding/binary"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

type faultKind int

const (
	cutBefore faultKind = iota
	cutAfter
	deliverLate
)

type commitFault struct {
	kind faultKind
	wait time.Duration
}

// A link is one connection through a Proxy.
type link struct {
	proxy  *Proxy
	client net.Conn
	ctx    context.Context
	cut    context.CancelFunc
	// muted makes the server's next bytes, the reply to a COMMIT, end the link.
	muted atomic.Bool
}

// A chunk is the result of one read. Without data, it is the end of the stream.
type chunk struct {
	data []byte
	due  time.Time
}

func newLink(p *Proxy, client net.Conn) *link {
	ctx, cancel := context.WithCancel(context.Background())
	return &link{proxy: p, client: client, ctx: ctx, cut: cancel}
}

func (l *link) run() {
	var wg sync.WaitGroup
	defer wg.Wait()
	defer l.client.Close()
	defer l.cut()
	if !l.passable() {
		return
	}
	server, err := new(net.Dialer).DialContext(l.ctx, "tcp", l.proxy.target)
	if err != nil {
		return
	}
	defer server.Close()

	// Reading apart from writing is what keeps a delay from limiting throughput.
	requests, replies := make(chan chunk, 1024), make(chan chunk, 1024)
	wg.Go(func() { l.read(l.client, requests) })
	wg.Go(func() { l.read(server, replies) })
	wg.Go(func() {
		l.deliver(requests, func(data []byte) bool { return l.request(server, data) })
		if !l.muted.Load() { // Otherwise the COMMIT's reply is still to come.
			l.cut()
		}
	})
	wg.Go(func() {
		l.deliver(replies, func(data []byte) bool { return !l.muted.Load() && write(l.client, data) })
		l.cut()
	})
	<-l.ctx.Done()
}

func (l *link) read(from net.Conn, to chan<- chunk) {
	buffer := make([]byte, 64<<10)
	for {
		n, _ := from.Read(buffer) // A TCP read returns either data or an error.
		due := time.Now().Add(time.Duration(l.proxy.delay.Load()))
		select {
		case to <- chunk{bytes.Clone(buffer[:n]), due}:
		case <-l.ctx.Done():
			return
		}
		if n == 0 {
			return
		}
	}
}

// deliver hands each chunk to send when it is due, until send returns false.
func (l *link) deliver(chunks <-chan chunk, send func([]byte) bool) {
	var timer preciseTimer
	defer timer.close()
	for {
		select {
		case c := <-chunks:
			// The last stretch cannot be interrupted, so it is kept short.
			if !l.sleep(time.Until(c.due) - 5*time.Millisecond) {
				return
			}
			timer.sleep(time.Until(c.due))
			if !l.passable() || len(c.data) == 0 || !send(c.data) {
				return
			}
		case <-l.ctx.Done():
			return
		}
	}
}

// request sends the client's data on, and reports whether more may follow.
func (l *link) request(server net.Conn, data []byte) bool {
	fault, at := l.proxy.armed.Load(), -1
	if fault != nil {
		at = commitAt(data)
	}
	if at < 0 || !l.proxy.armed.CompareAndSwap(fault, nil) {
		return write(server, data)
	}
	l.proxy.fired.Add(1)
	write(server, data[:at])
	if fault.kind == cutBefore {
		return false
	}
	l.muted.Store(true)
	if fault.kind == deliverLate {
		_ = l.client.Close()
		if !l.sleep(fault.wait) || !l.passable() {
			return false
		}
	}
	write(server, data[at:])
	return false
}

// passable waits out a Hang, and reports whether the link is still open.
func (l *link) passable() bool {
	l.proxy.mu.Lock()
	resume := l.proxy.resume
	l.proxy.mu.Unlock()
	if resume != nil {
		select {
		case <-resume:
		case <-l.ctx.Done():
		}
	}
	return l.ctx.Err() == nil
}

// sleep reports whether the link is still open after d.
func (l *link) sleep(d time.Duration) bool {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-l.ctx.Done():
		}
	}
	return l.ctx.Err() == nil
}

func write(to net.Conn, data []byte) bool {
	_, err := to.Write(data)
	return err == nil
}

// commitAt returns where the message that ends data begins, if its first
// statement is COMMIT, or else -1.
//
// There is no need to follow the protocol's framing from the start. A client
// writes its COMMIT in one piece and then waits, so that ends a read. It need
// not begin one: MySQL's COM_STMT_CLOSE has no reply and may come just before.
func commitAt(data []byte) int {
	const header, longest = 5, 4096
	for at := max(0, len(data)-longest); at+header < len(data); at++ {
		m := data[at:]
		postgres := m[0] == 'Q' && int(binary.BigEndian.Uint32(m[1:])) == len(m)-1
		// Three bytes of length, a sequence number of 0, and COM_QUERY.
		mysql := int(binary.LittleEndian.Uint32(m)) == len(m)-4 && m[4] == 0x03
		if !postgres && !mysql {
			continue
		}
		if first, _, _ := bytes.Cut(m[header:], []byte(";")); bytes.EqualFold(bytes.Trim(first, " \t\r\n\x00"), []byte("commit")) {
			return at
		}
	}
	return -1
}

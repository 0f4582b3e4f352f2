package testenv

import (
	"database/sql"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"
)

// proxied returns a proxy to d, and a function that adds 1 to a counter
// through it and returns the outcome of the COMMIT.
func proxied(t *testing.T, d *Database) (*Proxy, func() error) {
	d.Exec(t, "CREATE TABLE counter (n INT, note VARCHAR(16))")
	d.Exec(t, "INSERT INTO counter VALUES (0, '')")
	p := NewProxy(t, d.Addr)
	db := Open(t, d.Via(p.Addr()))
	return p, func() error {
		// Neither READ COMMITTED nor a value of "commit" may set a fault off.
		tx, err := db.BeginTx(t.Context(), &sql.TxOptions{Isolation: sql.LevelReadCommitted})
		Check(t, err)
		_, err = tx.Exec(d.Rebind("UPDATE counter SET n = n + 1, note = ?"), "commit")
		Check(t, err)
		return tx.Commit()
	}
}

func TestCommitFaults(t *testing.T) {
	const peek, await = "SELECT n FROM counter", "SELECT n FROM counter FOR UPDATE"
	for _, test := range []struct {
		name           string
		arm            func(*Proxy)
		atOnce, atLast int64
	}{
		{"before", (*Proxy).CutBeforeCommit, 0, 0},
		{"after", (*Proxy).CutAfterCommit, 1, 1},
		{"late", func(p *Proxy) { p.DelayCommit(time.Second) }, 0, 1},
	} {
		t.Run(test.name, func(t *testing.T) {
			EachServerDatabase(t, func(t *testing.T, d *Database) {
				p, increment := proxied(t, d)
				test.arm(p)
				start := time.Now()
				if increment() == nil {
					t.Fatal("the client was told that it committed")
				}
				// On a stalled machine, the late COMMIT may rightly have arrived.
				if got := d.Int(t, peek); got != test.atOnce && time.Since(start) < time.Second {
					t.Errorf("counter = %d at once, want %d", got, test.atOnce)
				}
				if got := d.Int(t, await); got != test.atLast {
					t.Errorf("counter = %d once its lock is free, want %d", got, test.atLast)
				}
				Check(t, increment())
				if p.Faults() != 1 {
					t.Errorf("%d faults fired, want 1", p.Faults())
				}
			})
		})
	}
}

func TestCommitAt(t *testing.T) {
	for data, want := range map[string]int{
		"Q\x00\x00\x00\x0bcommit\x00":                                    0,
		"Q\x00\x00\x00\x0d Commit;\x00":                                  0,
		"\x07\x00\x00\x00\x03COMMIT":                                     0,
		"\x05\x00\x00\x00\x19\x01\x00\x00\x00\x07\x00\x00\x00\x03COMMIT": 9,
		"\x0c\x00\x00\x00\x03COMMIT;DO 1":                                0,
		"Q\x00\x00\x00\x13READ COMMITTED\x00":                            -1,
		"\x10\x00\x00\x00\x03SELECT 1 commit":                            -1,
		"\x07\x00\x00\x00\x16COMMIT":                                     -1,
		"commit":                                                         -1,
		"":                                                               -1,
	} {
		if got := commitAt([]byte(data)); got != want {
			t.Errorf("commitAt(%q) = %d, want %d", data, got, want)
		}
	}
}

func echoProxy(t testing.TB) *Proxy {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var wg sync.WaitGroup
	wg.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			wg.Go(func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			})
		}
	})
	t.Cleanup(func() { _ = listener.Close(); wg.Wait() })
	return NewProxy(t, listener.Addr().String())
}

func dial(t testing.TB, p *Proxy) net.Conn {
	conn, err := net.Dial("tcp", p.Addr())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func ping(conn net.Conn, limit time.Duration) error {
	_ = conn.SetDeadline(time.Now().Add(limit))
	if _, err := conn.Write([]byte{1}); err != nil {
		return err
	}
	_, err := conn.Read(make([]byte, 1))
	return err
}

func TestOutages(t *testing.T) {
	p := echoProxy(t)
	wantCut := func(conn net.Conn) {
		t.Helper()
		if err := ping(conn, patience); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("the connection was not cut: %v", err)
		}
	}
	conn := dial(t, p)
	Check(t, ping(conn, patience))
	p.CutAll()
	wantCut(conn)

	conn = dial(t, p)
	Check(t, ping(conn, patience))
	p.Down()
	wantCut(conn)
	if _, err := net.Dial("tcp", p.Addr()); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Fatalf("dial while down: %v", err)
	}

	p.Up()
	conn = dial(t, p)
	Check(t, ping(conn, patience))
	p.Hang()
	hung := []net.Conn{conn, dial(t, p)}
	for _, conn := range hung {
		if err := ping(conn, 50*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("ping while hanging: %v", err)
		}
	}
	p.Up()
	for _, conn := range hung {
		Check(t, conn.SetDeadline(time.Now().Add(patience)))
		_, err := conn.Read(make([]byte, 1)) // The ping that was held back.
		Check(t, err)
	}
}

func TestDelayDoesNotThrottle(t *testing.T) {
	const delay, size = 200 * time.Millisecond, 16 << 20
	p := echoProxy(t)
	p.SetDelay(delay)
	conn := dial(t, p)
	start := time.Now()
	Check(t, ping(conn, patience))
	if took := time.Since(start); took < 2*delay {
		t.Errorf("a round trip took %v, want at least %v", took, 2*delay)
	}

	// Sleeping once per read would take nearly a minute.
	Check(t, conn.SetDeadline(time.Now().Add(20*time.Second)))
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { _, _ = conn.Write(make([]byte, size)) })
	_, err := io.CopyN(io.Discard, conn, size)
	Check(t, err)
}

// The difference between the two results should be close to 1 ms.
func BenchmarkRoundTrip(b *testing.B) {
	for _, delay := range []time.Duration{0, 500 * time.Microsecond} {
		b.Run(delay.String(), func(b *testing.B) {
			p := echoProxy(b)
			p.SetDelay(delay)
			conn := dial(b, p)
			for b.Loop() {
				if err := ping(conn, patience); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

package testenv

import (
	"log/slog"
	"strings"
	"sync"
	"testing"
)

// Logs collects log output. It is safe for concurrent use, and as an
// io.Writer it can take a child process's output too.
type Logs struct {
	mu   sync.Mutex
	text strings.Builder
}

// NewLogs returns an empty Logs that is printed if the test fails.
func NewLogs(t testing.TB) *Logs {
	l := new(Logs)
	t.Cleanup(func() {
		if text := l.String(); t.Failed() && text != "" {
			t.Logf("logs:\n%s", text)
		}
	})
	return l
}

// Logger returns a logger that writes every level to l, in slog's text format.
func (l *Logs) Logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(l, &slog.HandlerOptions{Level: slog.LevelDebug}))
}

func (l *Logs) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

// String returns everything logged so far.
func (l *Logs) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// Contains reports whether substr has been logged.
func (l *Logs) Contains(substr string) bool { return strings.Contains(l.String(), substr) }

// Count returns how often substr has been logged.
func (l *Logs) Count(substr string) int { return strings.Count(l.String(), substr) }

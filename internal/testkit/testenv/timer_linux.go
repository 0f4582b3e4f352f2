package testenv

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// A preciseTimer sleeps on a timerfd. In an idle process time.Sleep rounds up
// to a millisecond, which would double a round trip that should take one.
type preciseTimer struct {
	fd   int
	file *os.File
}

func (t *preciseTimer) sleep(d time.Duration) {
	if d > 0 && t.wait(d) != nil {
		time.Sleep(d)
	}
}

func (t *preciseTimer) wait(d time.Duration) error {
	if t.file == nil {
		fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
		if err != nil {
			return err
		}
		t.fd, t.file = fd, os.NewFile(uintptr(fd), "timerfd")
	}
	if err := unix.TimerfdSettime(t.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil); err != nil {
		return err
	}
	var expirations [8]byte
	_, err := t.file.Read(expirations[:])
	return err
}

func (t *preciseTimer) close() {
	if t.file != nil {
		_ = t.file.Close()
	}
}

//go:build !linux

package testenv

import "time"

// Only Linux has a timerfd; elsewhere a delay is as precise as time.Sleep.
type preciseTimer struct{}

func (*preciseTimer) sleep(d time.Duration) { time.Sleep(d) }
func (*preciseTimer) close()                {}

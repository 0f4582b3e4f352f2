package exec_test

import (
	"context"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl/internal/exec"
)

func supervise(t *testing.T, f func(context.Context, *exec.Watchdog)) (*exec.Interruption, time.Duration) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	w := exec.NewWatchdog()
	w.Watch(time.Second, nil)
	return w.Supervise(ctx, cancel, time.Second, func() { f(ctx, w) }), w.Now()
}

func TestEachRecordHasALimitOfItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stop, took := supervise(t, func(ctx context.Context, w *exec.Watchdog) {
			for i := range 5 {
				w.Watch(time.Second, []int{i})
				time.Sleep(900 * time.Millisecond)
			}
			<-ctx.Done()
		})
		if stop == nil || !slices.Equal(stop.Running, []int{4}) || stop.Stuck != nil || took != 4600*time.Millisecond {
			t.Errorf("after %s: %+v", took, stop)
		}
	})
}

func TestTheClockStandsWhilePawlWorksForAHandler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stop, _ := supervise(t, func(_ context.Context, w *exec.Watchdog) {
			w.Watch(time.Second, []int{1})
			resume := w.Suspend()
			w.Watch(time.Minute, nil)
			time.Sleep(30 * time.Second)
			resume()
			time.Sleep(900 * time.Millisecond)
		})
		if stop != nil {
			t.Errorf("it was interrupted: %+v", stop)
		}
	})
}

func TestStuckCodeIsLeftBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		stop, _ := supervise(t, func(_ context.Context, w *exec.Watchdog) {
			w.Watch(time.Second, []int{0})
			<-release
			if w.Enter([]int{2}) {
				t.Error("more code may run after the limit")
			}
		})
		close(release)
		if stop == nil || stop.Stuck == nil || !slices.Equal(stop.Running, []int{0}) {
			t.Fatalf("%+v", stop)
		}
		<-stop.Stuck
	})
}

func TestCodeThatEndsItsGoroutineIsNamed(t *testing.T) {
	stop, _ := supervise(t, func(_ context.Context, w *exec.Watchdog) {
		w.Watch(time.Hour, []int{3})
		runtime.Goexit()
	})
	if stop == nil || stop.Err == nil || !slices.Equal(stop.Running, []int{3}) {
		t.Errorf("%+v", stop)
	}
}

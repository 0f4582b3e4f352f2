package pawltest_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"testing"
)

// fakeT is a test for the example, and for seeing a kit fail: Fatal panics.
type fakeT struct {
	testing.TB
	cleanups []func()
}

func standIn() (t testing.TB, end func()) {
	f := &fakeT{}
	return f, func() {
		for _, cleanup := range slices.Backward(f.cleanups) {
			cleanup()
		}
	}
}

func (*fakeT) Helper()                           {}
func (*fakeT) Context() context.Context          { return context.Background() }
func (*fakeT) Output() io.Writer                 { return io.Discard }
func (*fakeT) Fatal(args ...any)                 { panic(fmt.Sprint(args...)) }
func (*fakeT) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }
func (f *fakeT) Cleanup(cleanup func())          { f.cleanups = append(f.cleanups, cleanup) }

func (f *fakeT) TempDir() string {
	dir, err := os.MkdirTemp("", "pawltest-")
	if err != nil {
		f.Fatal(err)
	}
	f.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

package rig

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/testkit/testenv"
)

// EachDatabase runs a test on SQLite, PostgreSQL and MySQL, in parallel with other tests.
func EachDatabase(t *testing.T, test func(*testing.T, *testenv.Database)) {
	t.Parallel()
	testenv.EachDatabase(t, func(t *testing.T, d *testenv.Database) {
		t.Parallel()
		test(t, d)
	})
}

// EachServer is EachDatabase without SQLite.
func EachServer(t *testing.T, test func(*testing.T, *testenv.Database)) {
	t.Parallel()
	testenv.EachServerDatabase(t, func(t *testing.T, d *testenv.Database) {
		t.Parallel()
		test(t, d)
	})
}

// EachProtocol runs a test in a classic and in a KIP-848 group, in parallel with other tests.
func EachProtocol(t *testing.T, test func(t *testing.T, protocol ...kgo.Opt)) {
	t.Parallel()
	t.Run("classic", func(t *testing.T) { t.Parallel(); test(t) })
	t.Run("kip848", func(t *testing.T) { t.Parallel(); test(t, kgo.ServerSideBalancer()) })
}

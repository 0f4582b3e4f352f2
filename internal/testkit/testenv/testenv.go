// Package testenv gives tests their brokers, databases and network faults.
//
// Servers are found through the environment, which `scripts/servers env` prints:
//
//	PAWL_TEST_KAFKA               host:port, comma-separated for several
//	PAWL_TEST_KAFKA_CLUSTER       the same, for a cluster of three brokers
//	PAWL_TEST_KAFKA_SECURE        host:port of a SASL_SSL (PLAIN) listener of PAWL_TEST_KAFKA
//	PAWL_TEST_KAFKA_SECURE_CA     a PEM file; without it, the system's roots
//	PAWL_TEST_KAFKA_SECURE_USERS  user:password,... with a super user first
//	PAWL_TEST_POSTGRES            postgres:// URL of an administrator
//	PAWL_TEST_MYSQL               mysql://user:password@host:port/db of an administrator
//	PAWL_TEST_PGBOUNCER           host:port of a pooler in front of PAWL_TEST_POSTGRES
//
// A test whose server is not configured is skipped, unless CI=true, when it
// fails. Topics, databases and accounts have unique names and are removed
// with their test, so any number of test processes can share the servers.
//
// The package imports nothing else of pawl, so every package's tests can use it.
package testenv

import (
	"context"
	"crypto/rand"
	"os"
	"strings"
	"testing"
	"time"
)

// patience bounds every wait. Only a failing test spends it, so it is sized
// for the race detector on a busy machine.
const patience = 90 * time.Second

// Name returns prefix with a suffix that is unique across processes. The
// suffix is valid in a topic name and in an unquoted SQL identifier.
func Name(prefix string) string {
	return prefix + "_" + strings.ToLower(rand.Text()[:12])
}

// Eventually polls cond until it holds, and fails the test after 90 seconds.
func Eventually(t testing.TB, what string, cond func() bool) {
	t.Helper()
	if !poll(cond) {
		t.Fatalf("waited %v for: %s", patience, what)
	}
}

func poll(cond func() bool) bool {
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; !cond(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

// bounded does not derive from t.Context, which is cancelled before cleanups run.
func bounded() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), patience)
}

// server returns the value of an environment variable that names a server.
func server(t testing.TB, variable string) string {
	t.Helper()
	value := os.Getenv(variable)
	if value != "" {
		return value
	}
	if os.Getenv("CI") == "true" {
		t.Fatalf("%s is not set, and with CI=true no test is skipped for want of a server", variable)
	}
	t.Skipf(`%s is not set; run: scripts/servers start && eval "$(scripts/servers env)"`, variable)
	return ""
}

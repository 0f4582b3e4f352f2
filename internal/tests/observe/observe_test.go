// Package observe tests what a consumer shows of itself: lag, health, metrics and logs.
package observe

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
	"github.com/pawl/pawl/pawladmin"
	"github.com/pawl/pawl/status"
)

func TestMain(m *testing.M) { rig.Main(m) }

type (
	message = pawl.Message[[]byte]
	options = pawl.Options[[]byte]
)

func succeed(context.Context, *pawl.Writes, message) error { return nil }

func produce(t testing.TB, g *rig.Group, n int) {
	t.Helper()
	records := make([]*kgo.Record, n)
	for i := range records {
		records[i] = g.Record(fmt.Sprint("key-", i), "secret payload")
	}
	g.Kafka.Produce(t, records...)
}

// await returns the first status that satisfies cond.
func await(t testing.TB, consumer pawladmin.Source, what string, cond func(status.Consumer) bool) (s status.Consumer) {
	t.Helper()
	defer func() {
		if t.Failed() {
			t.Logf("the last status: %+v", s)
		}
	}()
	testenv.Eventually(t, what, func() bool {
		s = consumer.Status()
		return cond(s)
	})
	return s
}

func problem(s status.Consumer, kind status.Kind) *status.Problem {
	if i := slices.IndexFunc(s.Problems, func(p status.Problem) bool { return p.Kind == kind }); i >= 0 {
		return &s.Problems[i]
	}
	return nil
}

func get(handler http.Handler, path string) (code int, body string) {
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
	return response.Code, response.Body.String()
}

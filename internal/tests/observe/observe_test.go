// Package observe tests what a consumer shows of itself: lag, health, metrics and logs.
package observe

import (
	"context"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/status"
)

func TestMain(m *testing.M) { rig.Main(m) }

type (
	message = pawl.Message[[]byte]
	options = pawl.Options[[]byte]
	world   = rig.World[[]byte]
)

var newWorld = rig.NewWorld[[]byte]

func succeed(context.Context, *pawl.Writes, message) error { return nil }

func produce(w *world, n int) {
	w.T.Helper()
	records := rig.Series(w.Topic, 1, rig.Names("key-", n)...)
	for _, r := range records {
		r.Value = []byte("secret payload")
	}
	w.Kafka.Produce(w.T, records...)
}

func startPaused(w *world, o options) *rig.Member {
	consumer := w.Build(rig.CallWithoutStore, w.Config(), rig.On(w.Topic, succeed, o))
	w.Must(consumer.Pause(w.Topic))
	return w.Run(consumer)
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

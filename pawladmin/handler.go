// Package pawladmin serves a consumer's state: Prometheus metrics, health checks,
// JSON and a status page.
//
//	http.Handle("/pawl/", pawladmin.Handler(consumer))
//
// The handler only reads, and has no authentication. It shows record keys and the
// text of errors, so serve it where logs may be seen.
package pawladmin

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/pawl/pawl/status"
)

// Source is a *pawl.Consumer, whatever its transaction type.
type Source interface {
	Status() status.Consumer
}

// Handler serves these paths under whatever prefix it is mounted:
//
//	/             the status page
//	/status.json  the consumer's Status
//	/metrics      its metrics, with those of the Go runtime and the process
//	/healthz      200 unless a restart would help
//	/readyz       200 unless the consumer is starting, draining or stopped
//
// To put the metrics on a registry of your own, see [NewCollector].
func Handler(consumer Source) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(NewCollector(consumer), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	routes := map[string]http.Handler{
		"":        http.HandlerFunc(servePage),
		"metrics": promhttp.HandlerFor(registry, promhttp.HandlerOpts{}),
		"healthz": probe(consumer, status.Consumer.Live),
		"readyz":  probe(consumer, status.Consumer.Ready),
		"status.json": http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(consumer.Status())
		}),
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		switch route := routes[r.URL.Path[strings.LastIndex(r.URL.Path, "/")+1:]]; {
		case route == nil:
			http.NotFound(w, r)
		case r.Method != http.MethodGet && r.Method != http.MethodHead:
			w.Header().Set("Allow", "GET, HEAD")
			http.Error(w, "this handler only reads", http.StatusMethodNotAllowed)
		default:
			route.ServeHTTP(w, r)
		}
	})
}

// probe names the problems even when it passes, since most fail neither check.
func probe(consumer Source, passes func(status.Consumer) bool) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		s := consumer.Status()
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		if !passes(s) {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprintf(w, "%s, %s: %s\n", s.Phase, s.Verdict, s.Summary)
		for _, problem := range s.Problems {
			fmt.Fprintln(w, "-", problem)
		}
	}
}

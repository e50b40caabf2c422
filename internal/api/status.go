package api

import (
	"context"
	stdjson "encoding/json"
	"net/http"
	"sync"

	"github.com/deeplinq/deeplinq/delegation"
)

type health struct {
	Service      string            `json:"service"`
	Version      string            `json:"version"`
	Status       string            `json:"status" enum:"ok,degraded"`
	Dependencies map[string]string `json:"dependencies"`
}

type readiness struct {
	Status string `json:"status" enum:"ready,not_ready"`
}

// healthOf is 200 even when the dependency is down, since restarting this process would not help.
func healthOf(service, version, dependency string, failure error) health {
	if failure != nil {
		return health{service, version, "degraded", map[string]string{dependency: "disconnected"}}
	}
	return health{service, version, "ok", map[string]string{dependency: "connected"}}
}

func readinessOf(failure error) (int, readiness) {
	if failure != nil {
		return http.StatusServiceUnavailable, readiness{"not_ready"}
	}
	return http.StatusOK, readiness{"ready"}
}

// probeRoutes adds what both listeners say of themselves.
func (s *server) probeRoutes(service, dependency string) {
	route(s, op{"GET /health", public, 0, "Report on this service and its dependencies"},
		func(ctx context.Context, _ *caller, _ *none) (health, error) {
			return healthOf(service, s.Version, dependency, s.Control.Ready(ctx)), nil
		})
	route(s, op{"GET /ready", public, 0, "Say whether requests can be served (503 if not)"},
		func(ctx context.Context, c *caller, _ *none) (r readiness, _ error) {
			c.status, r = readinessOf(s.Control.Ready(ctx))
			return r, nil
		})
	s.alsoAnswers("/ready", http.StatusServiceUnavailable)
	document := sync.OnceValues(func() ([]byte, error) { return stdjson.Marshal(s.api.OpenAPI()) })
	route(s, op{"GET /openapi.json", public, 0, "Get this document"},
		func(context.Context, *caller, *none) (stdjson.RawMessage, error) { return document() })
}

func (s *server) statusRoutes() {
	s.probeRoutes("Deeplinq Control Plane", "database")
	type keySet struct {
		Keys []delegation.JWK `json:"keys"`
	}
	route(s, op{"GET /.well-known/jwks.json", public, 0, "List the public keys that tokens are signed with"},
		func(ctx context.Context, _ *caller, _ *none) (keySet, error) {
			keys, err := s.Keys.Public(ctx)
			return keySet{keys}, err
		})
}

package api

import (
	"context"
	stdjson "encoding/json"
	"net/http"
	"sync"

	"github.com/deeplinq/deeplinq/delegation"
	"github.com/deeplinq/deeplinq/mcpgw"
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

func (s *server) statusRoutes() {
	route(s, op{"GET /health", public, 0, "Report on the control plane and its dependencies"},
		func(ctx context.Context, _ *caller, _ *none) (health, error) {
			return healthOf("Deeplinq Control Plane", s.Version, "database", s.Control.Ready(ctx)), nil
		})
	route(s, op{"GET /ready", public, 0, "Say whether requests can be served (503 if not)"},
		func(ctx context.Context, c *caller, _ *none) (r readiness, _ error) {
			c.status, r = readinessOf(s.Control.Ready(ctx))
			return r, nil
		})
	type keySet struct {
		Keys []delegation.JWK `json:"keys"`
	}
	route(s, op{"GET /.well-known/jwks.json", public, 0, "List the public keys that tokens are signed with"},
		func(ctx context.Context, _ *caller, _ *none) (keySet, error) {
			keys, err := s.Keys.Public(ctx)
			return keySet{keys}, err
		})
	document := sync.OnceValues(func() ([]byte, error) { return stdjson.Marshal(s.api.OpenAPI()) })
	route(s, op{"GET /openapi.json", public, 0, "Get this document"},
		func(context.Context, *caller, *none) (stdjson.RawMessage, error) { return document() })
}

// NewGateway returns the handler of the gateway's own listener.
func NewGateway(g *mcpgw.Gateway, version string) http.Handler {
	mux := newMux()
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, r *http.Request) {
		writeJSON(w, http.StatusOK, healthOf("Deeplinq Gateway", version, "control_plane", g.Ready(r.Context())))
	})
	mux.HandleFunc("GET /ready", func(w http.ResponseWriter, r *http.Request) {
		status, body := readinessOf(g.Ready(r.Context()))
		writeJSON(w, status, body)
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if p := r.URL.Path; p == "/mcp" || p == "/mcp/" {
			g.ServeHTTP(w, r)
		} else {
			mux.ServeHTTP(w, r)
		}
	})
}

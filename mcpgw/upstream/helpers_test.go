package upstream_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/internal/egress"
	"github.com/deeplinq/deeplinq/internal/mcpmock"
	"github.com/deeplinq/deeplinq/mcpgw/upstream"
)

const (
	modern = mcp.ProtocolVersion20260728
	legacy = mcp.ProtocolVersion20251125
	// patience bounds waits that only a bug would exhaust.
	patience = 20 * time.Second
)

func listen(t testing.TB, h http.Handler) *httptest.Server {
	srv := httptest.NewServer(h)
	t.Cleanup(srv.Close)
	return srv
}

// dial returns a client whose transport is the real egress guard's.
func dial(t testing.TB, cfg upstream.HTTPConfig) *upstream.Server {
	t.Helper()
	if cfg.Client == nil {
		guard, err := egress.New([]string{"127.0.0.1"})
		require.NoError(t, err)
		cfg.Client = guard.Client()
	}
	s, err := upstream.NewHTTP(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func connect(t testing.TB, h http.Handler) *upstream.Server {
	return dial(t, upstream.HTTPConfig{URL: listen(t, h).URL})
}

func start(t testing.TB, cfg mcpmock.Config, tools ...mcpmock.Tool) (*upstream.Server, *mcpmock.Server) {
	cfg.Tools = append(cfg.Tools, tools...)
	mock := mcpmock.New(cfg)
	return connect(t, mock), mock
}

// eachDialect runs a test for both eras and both kinds of reply.
func eachDialect(t *testing.T, test func(*testing.T, mcpmock.Config)) {
	for _, protocol := range []string{modern, legacy} {
		for _, sse := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/sse=%t", protocol, sse), func(t *testing.T) {
				test(t, mcpmock.Config{Protocol: protocol, SSE: sse, Sessions: true})
			})
		}
	}
}

func toolCall(name, args string) *upstream.Request {
	return &upstream.Request{Method: "tools/call", Name: name, Arguments: json.RawMessage(args)}
}

func as(key string, req *upstream.Request) *upstream.Request {
	req.Identity.Key = key
	return req
}

func try(t testing.TB, s *upstream.Server, req *upstream.Request) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	result, err := s.Do(ctx, req, nil)
	return string(result), err
}

func do(t testing.TB, s *upstream.Server, req *upstream.Request) string {
	t.Helper()
	result, err := try(t, s, req)
	require.NoError(t, err)
	return result
}

func receive[T any](t testing.TB, ch <-chan T) T {
	t.Helper()
	select {
	case v := <-ch:
		return v
	case <-time.After(patience):
		require.FailNow(t, "nothing arrived")
		panic("unreachable")
	}
}

func ids(calls []*mcpmock.Call) []string {
	var out []string
	for _, c := range calls {
		out = append(out, string(c.ID))
	}
	return out
}

func names(defs []upstream.Definition) []string {
	var out []string
	for _, d := range defs {
		out = append(out, d.Name)
	}
	return out
}

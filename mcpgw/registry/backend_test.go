package registry_test

import (
	"context"
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/mcpmock"
	"github.com/deeplinq/deeplinq/mcpgw"
	"github.com/deeplinq/deeplinq/mcpgw/registry"
)

func TestCallRelaysTheWholeRequest(t *testing.T) {
	const reply = `{"content":[],"structuredContent":{"n":9007199254740993},"resultType":"complete"}`
	w := newWorld(t)
	_, mock := w.add(registry.Registration{Slug: "crm"}, mcpmock.Config{
		Tools: []mcpmock.Tool{{
			JSON: `{"name":"t","inputSchema":{"type":"object","properties":{"region":{"type":"string","x-mcp-header":"Region"}}}}`,
			Handler: func(_ context.Context, c *mcpmock.Call) (json.RawMessage, error) {
				c.Progress(1, 2, "halfway")
				return json.RawMessage(reply), nil
			},
		}},
		Methods: map[string]mcpmock.Handler{"resources/read": mcpmock.Result(`{"contents":[]}`)},
	})
	backend := w.source("crm").Backend
	var progress string
	result, err := backend.Call(w.ctx, &mcpgw.Call{
		Tool: "t", Arguments: json.RawMessage(`{"region":"eu"}`), IdempotencyKey: "step-1",
		Progress: func(params json.RawMessage) { progress = string(params) },
		Relay:    mcpgw.Relay{Params: json.RawMessage(`{"requestState":"s"}`), Meta: json.RawMessage(`{"trace":1}`)},
	})
	require.NoError(t, err)
	assert.Equal(t, reply, string(result))
	assert.Contains(t, progress, "halfway")
	sent := last(mock, "tools/call")
	assert.Equal(t, "eu", sent.Header.Get("Mcp-Param-Region"))
	assert.Equal(t, `"step-1"`, string(sent.ID))
	assert.Equal(t, `1`, string(sent.Meta["trace"]))
	assert.Contains(t, string(sent.Params), `"requestState":"s"`)

	_, err = backend.Call(w.ctx, &mcpgw.Call{Relay: mcpgw.Relay{Method: "resources/read", Name: "crm://notes/1"}})
	require.NoError(t, err)
	assert.Equal(t, "crm://notes/1", last(mock, "resources/read").Name)
}

func TestOnlyIdempotentHintPermitsAResend(t *testing.T) {
	w := newWorld(t)
	for slug, c := range map[string]struct {
		annotations string
		sent        int
	}{"none": {`{}`, 1}, "read-only": {`{"readOnlyHint":true}`, 1}, "idempotent": {`{"idempotentHint":true}`, 2}} {
		_, mock := w.addTools(slug, mcpmock.Tool{JSON: `{"name":"t","annotations":` + c.annotations + `}`, Handler: mcpmock.Drop})
		_, err := w.call(alice, slug, "t", "{}")
		assert.ErrorIs(t, err, mcpgw.ErrOutcomeUnknown, slug)
		assert.Len(t, mock.Calls("tools/call"), c.sent, slug)
	}
}

func TestUpstreamErrors(t *testing.T) {
	w := newWorld(t, func(cfg *registry.Config) { cfg.MaxResult = 4096 })
	w.addTools("crm",
		mcpmock.Named("fails", func(context.Context, *mcpmock.Call) (json.RawMessage, error) {
			return nil, &mcpmock.Error{Code: -31999, Message: "no", Data: json.RawMessage(`{"n":9007199254740993}`)}
		}),
		mcpmock.Named("large", mcpmock.Result(string(mcpmock.Text(strings.Repeat("x", 5000))))))
	_, err := w.call(alice, "crm", "fails", "{}")
	assert.Equal(t, &mcpgw.RPCError{Code: -31999, Message: "no", Data: json.RawMessage(`{"n":9007199254740993}`)}, err)
	_, err = w.call(alice, "crm", "large", "{}")
	assert.ErrorContains(t, err, "too large")
}

func TestWhoseCredentialIsUsedAndBlamed(t *testing.T) {
	w := newWorld(t)
	server, mock := w.add(registry.Registration{Slug: "crm", Bearer: "shared"}, mcpmock.Config{Authorize: only("shared", "alices"), Tools: tools("t")})
	_, err := w.Attach(w.ctx, alice, server.ID, "Bearer alices")
	require.NoError(t, err)
	for by, want := range map[authz.Actor]string{alice: "alices", bob: "shared"} {
		w.mustCall(by, "crm", "t")
		assert.Equal(t, want, last(mock, "tools/call").Bearer)
	}

	_, err = w.Attach(w.ctx, alice, server.ID, "expired")
	require.NoError(t, err)
	_, err = w.call(alice, "crm", "t", "{}")
	assert.ErrorIs(t, err, mcpgw.ErrCredentialRejected)

	for bearer, want := range map[string]string{"revoked": "an admin must replace it", "": "asks for a credential"} {
		w.update(server.ID, registry.Patch{Bearer: &bearer})
		_, err = w.call(bob, "crm", "t", "{}")
		assert.ErrorContains(t, err, want)
		assert.NotErrorIs(t, err, mcpgw.ErrCredentialRejected)
	}
	assert.Len(t, w.vault.live, 2, "the server's secrets and Alice's")
}

func TestSessionsArePerUserAndLastUntilTheHeadersChange(t *testing.T) {
	w := newWorld(t)
	server, mock := w.add(registry.Registration{Slug: "crm"}, mcpmock.Config{Protocol: "2025-06-18", Sessions: true, Tools: tools("t")})
	session := func(by authz.Actor) string {
		w.mustCall(by, "crm", "t")
		return last(mock, "tools/call").Session
	}
	first := session(alice)
	assert.NotEqual(t, first, session(bob))
	w.sync(server.ID)
	w.update(server.ID, registry.Patch{Name: new("Renamed"), Bearer: new("rotated")})
	assert.Equal(t, first, session(alice))

	stale := w.source("crm").Backend
	w.update(server.ID, registry.Patch{Headers: map[string]string{"X-Tenant": "new"}})
	second := session(alice)
	assert.NotEqual(t, first, second)
	_, err := stale.Call(w.ctx, &mcpgw.Call{Tool: "t"})
	require.NoError(t, err)
	assert.Equal(t, "new", last(mock, "tools/call").Header.Get("X-Tenant"))
	assert.Equal(t, second, session(alice))

	_, err = w.Attach(w.ctx, alice, server.ID, "alices")
	require.NoError(t, err)
	assert.NotEqual(t, second, session(alice))
}

func TestAHangingServerDelaysNoOther(t *testing.T) {
	w := newWorld(t)
	arrived := make(chan struct{})
	w.addTools("hanging", mcpmock.Named("t", func(ctx context.Context, _ *mcpmock.Call) (json.RawMessage, error) {
		close(arrived)
		<-ctx.Done()
		return nil, ctx.Err()
	}))
	healthy, _ := w.addTools("healthy", tools("t")...)
	ctx, cancel := context.WithCancel(w.ctx)
	backend, ended := w.source("hanging").Backend, make(chan error)
	go func() {
		_, err := backend.Call(ctx, &mcpgw.Call{Tool: "t"})
		ended <- err
	}()
	<-arrived
	w.sync(healthy.ID)
	w.mustCall(alice, "healthy", "t")
	cancel()
	assert.ErrorIs(t, <-ended, context.Canceled)
}

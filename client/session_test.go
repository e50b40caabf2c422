package client_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	mcpclient "github.com/mark3labs/mcp-go/client"
	"github.com/mark3labs/mcp-go/client/transport"
	"github.com/mark3labs/mcp-go/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/client"
	"github.com/deeplinq/deeplinq/internal/harness"
)

var untilRevoked = harness.J{"until_revoked": true}

func (s *shop) rotateSigningKey() {
	_, err := s.Engine.Keys().Rotate(s.t.Context(), authz.Actor{Org: authz.DefaultOrg, Role: authz.Operator}, 0)
	require.NoError(s.t, err)
}

func TestOneRenewalAtATime(t *testing.T) {
	s := newShop(t)
	c := s.agent("clerk", untilRevoked, "shop:*")
	for _, step := range []struct {
		name   string
		change func()
		proofs int64
	}{
		{"first use", func() {}, 1},
		{"well within its life", func() { s.Engine.Clock.Advance(7 * time.Hour) }, 0},
		{"shortly before expiry", func() { s.Engine.Clock.Advance(30 * time.Minute) }, 1},
		{"after expiry", func() { s.Engine.Clock.Advance(9 * time.Hour) }, 1},
		{"after a rotation", s.rotateSigningKey, 1},
	} {
		step.change()
		var callers sync.WaitGroup
		for range 16 {
			callers.Go(func() { assert.Equal(t, "clerk for admin", s.whoami(c), step.name) })
		}
		callers.Wait()
		require.Equal(t, step.proofs, s.proofs.Swap(0), step.name)
	}
}

func TestAValidTokenOutlastsAFailedRenewal(t *testing.T) {
	s := newShop(t)
	c := s.agent("clerk", untilRevoked, "shop:*")
	require.NoError(t, c.Renew(t.Context()))
	s.controlDown.Store(true)
	s.Engine.Clock.Advance(7*time.Hour + 30*time.Minute)
	for range 3 {
		require.Equal(t, "clerk for admin", s.whoami(c))
	}
	require.EqualValues(t, 2, s.proofs.Load())

	s.Engine.Clock.Advance(time.Hour)
	_, err := c.Token(t.Context())
	require.ErrorContains(t, err, "the control plane is down")
	s.controlDown.Store(false)
	require.Equal(t, "clerk for admin", s.whoami(c))

	s.Do("POST", "/api/v1/vault/agents/clerk/rotate-identity", harness.APIToken, harness.J{"new_public_key": client.GenerateKey().Public()}).Want(204)
	_, err = c.Call(t.Context(), "shop.whoami", nil)
	require.ErrorIs(t, err, authz.ErrUnauthenticated)
}

func TestANightlyJobRunsFor180Nights(t *testing.T) {
	s := newShop(t)
	file := filepath.Join(t.TempDir(), "nightly.key")
	key, err := client.LoadOrCreateKey(file)
	require.NoError(t, err)
	cfg := s.register("nightly", key)
	grant := s.Delegate(s.Admin, harness.Agent{ID: "nightly"}, untilRevoked, "shop:tools:refund").Get("delegation_id")

	var job *client.Client
	for night := 1; night <= 180; night++ {
		s.Engine.Clock.Advance(24 * time.Hour)
		if night%7 == 1 { // the job's own process restarts
			cfg.Key, err = client.LoadKey(file)
			require.NoError(t, err)
			job = s.open(cfg)
		}
		_, err = job.Tools(t.Context())
		require.NoError(t, err)
		if night%45 == 0 {
			s.Restart()
		}
		if night%20 == 0 {
			s.rotateSigningKey()
		}
		require.Equal(t, fmt.Sprint(night), client.Text(job.CallStep(t.Context(), fmt.Sprint("night ", night), "shop.refund", nil)))
	}

	s.Do("DELETE", "/api/v1/delegations/"+grant, harness.APIToken, nil).Want(200)
	_, err = job.Call(t.Context(), "shop.refund", nil)
	require.ErrorIs(t, err, authz.Revoked)
}

func TestHTTPClientServesMCPGo(t *testing.T) {
	s := newShop(t)
	c := s.agent("clerk", nil, "shop:*")
	m, err := mcpclient.NewStreamableHttpClient(c.MCPURL(), transport.WithHTTPBasicClient(c.HTTPClient()))
	require.NoError(t, err)
	defer m.Close()
	_, err = m.Initialize(t.Context(), mcp.InitializeRequest{Params: mcp.InitializeParams{ClientInfo: mcp.Implementation{Name: "test"}}})
	require.NoError(t, err)
	s.rotateSigningKey()
	result, err := m.CallTool(t.Context(), mcp.CallToolRequest{Params: mcp.CallToolParams{Name: "shop__whoami"}})
	require.NoError(t, err)
	require.Equal(t, "clerk for admin", mcp.GetTextFromContent(result.Content[0]))
}

func TestTokensStayAtTheirOrigin(t *testing.T) {
	s := newShop(t)
	var strays, refusals atomic.Int64
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { strays.Add(1) }))
	defer elsewhere.Close()
	gateway := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/refuse" {
			refusals.Add(1)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		http.Redirect(w, r, elsewhere.URL, http.StatusTemporaryRedirect)
	}))
	defer gateway.Close()
	cfg := s.register("clerk", client.GenerateKey())
	cfg.GatewayURL = gateway.URL
	c := s.open(cfg)
	post := func(h *http.Client, url string, body io.Reader) error {
		resp, err := h.Post(url, "text/plain", body)
		if err != nil {
			return err
		}
		return resp.Body.Close()
	}

	_, err := c.Tools(t.Context())
	require.ErrorContains(t, err, "307")
	following := &http.Client{Transport: c.HTTPClient().Transport}
	for _, url := range []string{elsewhere.URL, gateway.URL} {
		require.ErrorContains(t, post(following, url, nil), "neither the control plane nor the gateway")
	}
	cfg.URL = gateway.URL
	require.ErrorContains(t, s.open(cfg).Renew(t.Context()), "307")
	require.Zero(t, strays.Load())

	require.NoError(t, post(c.HTTPClient(), gateway.URL+"/refuse", strings.NewReader("sent twice, and no more")))
	require.EqualValues(t, 2, refusals.Swap(0))
	require.NoError(t, post(c.HTTPClient(), gateway.URL+"/refuse", io.MultiReader(strings.NewReader("cannot be read again"))))
	require.EqualValues(t, 1, refusals.Load())
}

func TestConfig(t *testing.T) {
	key := client.GenerateKey()
	for _, c := range []struct {
		cfg   client.Config
		cause string
	}{
		{client.Config{URL: "https://a.example", Key: key}, "needs an Agent"},
		{client.Config{URL: "https://a.example", Agent: "a", Key: new(client.Key)}, "its Key"},
		{client.Config{URL: "a.example:8000", Agent: "a", Key: key}, "URL must be like"},
		{client.Config{URL: "https://me:hunter2@a.example", Agent: "a", Key: key}, "no user"},
		{client.Config{URL: "https://a.example", GatewayURL: "http://b.example", Agent: "a", Key: key}, "GatewayURL would send tokens unencrypted"},
	} {
		_, err := client.New(c.cfg)
		require.ErrorContains(t, err, c.cause)
		require.NotContains(t, err.Error(), "hunter2")
	}
	for _, pasted := range []string{"http://b.example", " http://b.example/\n", "http://b.example/mcp/"} {
		c, err := client.New(client.Config{URL: "https://a.example", GatewayURL: pasted, AllowHTTP: true, Agent: "a", Key: key})
		require.NoError(t, err)
		require.Equal(t, "http://b.example/mcp", c.MCPURL())
	}
	c, err := client.New(client.Config{URL: "https://a.example", Agent: "a", Key: key})
	require.NoError(t, err)
	_, err = c.Tools(t.Context())
	require.ErrorContains(t, err, "needs Config.GatewayURL")
}

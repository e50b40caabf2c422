package connect_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/egress"
	"github.com/deeplinq/deeplinq/internal/oauthmock"
	"github.com/deeplinq/deeplinq/vault/connect"
)

func TestFlowFinishesOnceOnAnyReplica(t *testing.T) {
	var notified []authz.Actor
	w := standardWorld(t, func(c *connect.Config) {
		c.OnConnect = func(_ context.Context, by authz.Actor, _ *connect.Connection) { notified = append(notified, by) }
	})
	attached, err := w.Attach(w.ctx, admin, crm, "")
	require.NoError(t, err)
	f := w.flow(crm, "read,write")
	f.Redirect = "/console?tab=1&status=x#top"
	callback := w.consent(admin, f)
	require.Equal(t, "mcp", callback.Service)

	finished, err := w.newReplica().Finish(w.ctx, callback)
	require.NoError(t, err)
	require.Equal(t, attached.ID, finished.Connection.ID)
	require.Equal(t, publicURL+"/console?scopes=read%2Cwrite&service_id=mcp%3Acrm&status=connected&tab=1#top", finished.Redirect)
	_, err = w.Finish(w.ctx, callback)
	require.ErrorIs(t, err, authz.ErrMalformed)
	require.Equal(t, []authz.Actor{admin}, notified)
	require.Equal(t, 1, w.provider.Counts().Exchanges)
}

func TestCallbackChecks(t *testing.T) {
	w := standardWorld(t)
	for name, c := range map[string]struct {
		change func(*connect.Callback)
		want   error
	}{
		"the flow's browser": {func(*connect.Callback) {}, nil},
		"the same user":      {func(c *connect.Callback) { c.Cookie, c.SignedIn = "", &sarah }, nil},
		"an API client":      {func(c *connect.Callback) { c.Cookie, c.Navigation = "", false }, nil},
		"another browser":    {func(c *connect.Callback) { c.Cookie = "" }, authz.ErrForbidden},
		"another user":       {func(c *connect.Callback) { c.Cookie, c.SignedIn = "other", &bob }, authz.ErrForbidden},
		"a namesake":         {func(c *connect.Callback) { c.Cookie, c.SignedIn = "", &stranger }, authz.ErrForbidden},
		"another service":    {func(c *connect.Callback) { c.Service = "slack" }, authz.ErrMalformed},
		"another issuer":     {func(c *connect.Callback) { c.Issuer += "/" }, authz.ErrMalformed},
		"no issuer":          {func(c *connect.Callback) { c.Issuer = "" }, authz.ErrMalformed},
		"no code":            {func(c *connect.Callback) { c.Code = "" }, authz.ErrMalformed},
		"declined":           {func(c *connect.Callback) { c.Error, c.ErrorDescription = "access_denied", "\xff" }, authz.ErrMalformed},
		"too late":           {func(*connect.Callback) { w.advance(connect.FlowLifetime) }, authz.ErrMalformed},
	} {
		good := w.consent(sarah, w.flow(crm))
		callback, before := good, w.provider.Counts().Exchanges
		c.change(&callback)
		_, err := w.Finish(w.ctx, callback)
		require.ErrorIs(t, err, c.want, name)
		require.Equal(t, c.want == nil, w.provider.Counts().Exchanges > before, name)
		require.Equal(t, c.want == nil, w.Disconnect(w.ctx, sarah, crm) == nil, name)
		_, err = w.Finish(w.ctx, good)
		require.ErrorContains(t, err, "already used", name)
	}
	require.Len(t, w.events("service_connection_failed"), 8)
}

func TestRedirects(t *testing.T) {
	w := standardWorld(t)
	for redirect, allowed := range map[string]bool{
		"/console": true, "https://DEEPLINQ.test:443/x": true, "https://app.test/done": true,
		"https://app.test/done/1?a=b": true, "http://localhost:3000": true,

		"https://app.test/": false, "https://app.test/done2": false, "https://app.test/done/%2e%2e/x": false,
		"https://app.test/done%2Fx": false, "http://deeplinq.test/": false, "https://deeplinq.test:8443/": false,
		"https://deeplinq.test.other.test/": false, "https://deeplinq.test@other.test/": false, "http://localhost:30000": false,
		"//other.test": false, `/\other.test`: false, "/\t/other.test": false, "https:other.test": false,
		"https:///other.test": false, "other.test/x": false, "javascript:void(0)": false,
	} {
		f := w.flow(crm)
		f.Redirect = redirect + "\n"
		if _, err := w.Begin(w.ctx, sarah, f); allowed {
			require.NoError(t, err, redirect)
		} else {
			require.ErrorContains(t, err, "post_connect_redirect", redirect)
		}
	}
}

func TestBeginRefusals(t *testing.T) {
	w := standardWorld(t, func(c *connect.Config) { delete(c.Apps, "slack") })
	for cause, change := range map[string]func(*connect.Flow){
		`"providers.slack.client_id" and "providers.slack.client_secret" in the --config`: func(f *connect.Flow) { *f = w.flow("slack") },

		"supported services":      func(f *connect.Flow) { f.Provider = nil },
		"external server":         func(f *connect.Flow) { f.Service = "notion" },
		"auth_url is not":         func(f *connect.Flow) { f.Provider.AuthURL = "javascript:void(0)" },
		"auth_url must use https": func(f *connect.Flow) { f.Provider.TokenURL = "https://as.test/token" },
		"client_id":               func(f *connect.Flow) { f.Provider.ClientID = "" },
		"issuer":                  func(f *connect.Flow) { f.Provider.Issuer = "" },
		"private_key_jwt":         func(f *connect.Flow) { f.Provider.AuthMethod = "private_key_jwt" },
	} {
		f := w.flow(crm)
		change(&f)
		_, err := w.Begin(w.ctx, sarah, f)
		require.ErrorContains(t, err, cause)
		require.ErrorAs(t, err, new(*authz.Error))
	}
}

func TestUnfinishedFlowsAreBounded(t *testing.T) {
	w := standardWorld(t)
	begin := func(by authz.Actor) error {
		_, err := w.Begin(w.ctx, by, w.flow(crm))
		return err
	}
	for range 200 {
		require.NoError(t, begin(sarah))
	}
	require.ErrorIs(t, begin(sarah), authz.ErrThrottled)
	require.NoError(t, begin(bob))
	w.advance(connect.FlowLifetime)
	require.NoError(t, begin(sarah))
}

func TestTenantProvidersGoThroughTheGuard(t *testing.T) {
	guard, err := egress.New(nil)
	require.NoError(t, err)
	w := standardWorld(t, func(c *connect.Config) { c.Egress = guard.Client() })
	_, err = w.Finish(w.ctx, w.consent(sarah, w.flow(crm)))
	require.ErrorContains(t, err, "--allow-egress")
	require.Zero(t, w.provider.Counts())

	w = standardWorld(t, func(c *connect.Config) { c.Egress = nil })
	_, err = w.Begin(w.ctx, sarah, w.flow(crm))
	require.ErrorIs(t, err, authz.ErrUnavailable)
}

func TestClientAuthenticationMethods(t *testing.T) {
	for _, method := range []string{"client_secret_basic", "client_secret_post", "none"} {
		w := newWorld(t, oauthmock.New, oauthmock.Config{AuthMethods: []string{method}})
		f := w.flow(crm)
		f.Provider.ClientID, f.Provider.ClientSecret = w.provider.Register(w.CallbackURL(crm), method)
		f.Provider.AuthMethod = method
		_, err := w.Finish(w.ctx, w.consent(sarah, f))
		require.NoError(t, err, method)
		require.True(t, w.live(w.token(sarah, crm, w.token(sarah, crm, ""))), method)
	}
}

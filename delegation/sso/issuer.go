package sso

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"
	"golang.org/x/sync/singleflight"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/redirect"
	"github.com/deeplinq/deeplinq/store"
)

const (
	requestTimeout = 10 * time.Second
	// exchangeTimeout covers a token request and the reading of its claims.
	exchangeTimeout   = 3 * requestTimeout
	maxReply          = 1 << 20
	discoveryLifetime = time.Hour
)

// An issuer is a configured provider.
type issuer struct {
	Provider
	name   string
	db     *store.DB
	client *http.Client

	latest atomic.Pointer[remote]
	flight singleflight.Group
}

// A remote is an issuer whose discovery document has been read.
type remote struct {
	*issuer
	discovered *oidc.Provider
	metadata   metadata
	staleAt    time.Time
}

type metadata struct {
	Keys        string   `json:"jwks_uri"`
	EndSession  string   `json:"end_session_endpoint"`
	Revocation  string   `json:"revocation_endpoint"`
	Scopes      []string `json:"scopes_supported"`
	AuthMethods []string `json:"token_endpoint_auth_methods_supported"`
}

// newClient follows no redirect, since one could carry the client's secret elsewhere.
func newClient(transport http.RoundTripper) *http.Client {
	return &http.Client{
		Transport: bounded{transport}, Timeout: requestTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

type bounded struct{ next http.RoundTripper }

func (b bounded) RoundTrip(r *http.Request) (*http.Response, error) {
	resp, err := b.next.RoundTrip(r)
	if err == nil {
		resp.Body = http.MaxBytesReader(nil, resp.Body, maxReply)
	}
	return resp, err
}

// reach reads the discovery document when it is first needed, and again once it is stale.
func (i *issuer) reach(ctx context.Context) (*remote, error) {
	if r := i.latest.Load(); r != nil && i.db.Now().Before(r.staleAt) {
		return r, nil
	}
	r, err, _ := i.flight.Do("", func() (any, error) { return i.discover(context.WithoutCancel(ctx)) })
	if err != nil {
		return nil, i.failure("could not be reached, or its discovery document is wrong", err)
	}
	return r.(*remote), nil
}

func (i *issuer) discover(ctx context.Context) (*remote, error) {
	discovered, err := oidc.NewProvider(oidc.ClientContext(ctx, i.client), i.Issuer)
	if err != nil {
		return nil, err
	}
	r := &remote{issuer: i, discovered: discovered, staleAt: i.db.Now().Add(discoveryLifetime)}
	if err := discovered.Claims(&r.metadata); err != nil {
		return nil, err
	}
	required := []string{discovered.Endpoint().AuthURL, discovered.Endpoint().TokenURL, r.metadata.Keys}
	for n, endpoint := range append(required, discovered.UserInfoEndpoint(), r.metadata.EndSession, r.metadata.Revocation) {
		if endpoint == "" && n >= len(required) {
			continue
		}
		if u := redirect.WebURL(endpoint); u == nil || u.Scheme == "http" && !strings.HasPrefix(i.Issuer, "http:") {
			return nil, fmt.Errorf("the endpoint %q is missing, malformed or not https", endpoint)
		}
	}
	i.latest.Store(r)
	return r, nil
}

// failure logs why the issuer failed, and returns what the caller may see.
func (i *issuer) failure(what string, cause error) error {
	// The text of such an error quotes the reply, which may echo a credential.
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](cause); ok {
		cause = fmt.Errorf("status %d", refusal.Response.StatusCode)
		if slices.Contains([]string{"invalid_request", "invalid_client", "invalid_grant", "unauthorized_client", "unsupported_grant_type", "invalid_scope"}, refusal.ErrorCode) {
			what += " (" + refusal.ErrorCode + ")"
		}
	}
	i.db.Logger().Warn("an identity provider "+what, "idp", i.name, "error", fmt.Sprintf("%.300s", cause))
	return authz.Errorf(authz.ErrUpstream, "The identity provider %s %s", i.name, what)
}

// refused reports the one answer that is about the user's grant, not about the issuer or the client.
func refused(err error) bool {
	refusal, ok := errors.AsType[*oauth2.RetrieveError](err)
	return ok && refusal.ErrorCode == "invalid_grant" && refusal.Response.StatusCode <= http.StatusForbidden
}

func (r *remote) oauth(callback string) *oauth2.Config {
	endpoint := r.discovered.Endpoint()
	// Left to detect the style, oauth2 would send a failed request twice.
	endpoint.AuthStyle = oauth2.AuthStyleInParams
	if r.ClientSecret != "" && (len(r.metadata.AuthMethods) == 0 || slices.Contains(r.metadata.AuthMethods, "client_secret_basic")) {
		endpoint.AuthStyle = oauth2.AuthStyleInHeader
	}
	return &oauth2.Config{ClientID: r.ClientID, ClientSecret: r.ClientSecret, Endpoint: endpoint, RedirectURL: callback}
}

func (r *remote) scopes() []string {
	if r.Scopes != nil {
		return strings.Fields(strings.Join(r.Scopes, " "))
	}
	scopes := []string{oidc.ScopeOpenID, oidc.ScopeEmail, oidc.ScopeProfile}
	if slices.Contains(r.metadata.Scopes, oidc.ScopeOfflineAccess) {
		scopes = append(scopes, oidc.ScopeOfflineAccess)
	}
	if r.usesGroups() && slices.Contains(r.metadata.Scopes, "groups") {
		scopes = append(scopes, "groups")
	}
	return scopes
}

func (r *remote) authorizationURL(f *flow, state string) string {
	defaults := map[string]string{}
	switch {
	case r.Type == google:
		defaults["access_type"], defaults["prompt"] = "offline", "consent"
		if len(r.Join.Domains) == 1 {
			defaults["hd"] = r.Join.Domains[0] // only a hint: the claim decides
		}
	case r.Type == generic && slices.Contains(r.scopes(), oidc.ScopeOfflineAccess):
		defaults["prompt"] = "consent" // OpenID Connect Core, section 11
	}
	return redirect.With(redirect.With(redirect.With(r.discovered.Endpoint().AuthURL, defaults), r.Parameters), map[string]string{
		"response_type": "code", "client_id": r.ClientID, "redirect_uri": f.Callback, "scope": strings.Join(r.scopes(), " "),
		"state": state, "nonce": f.Nonce, "code_challenge": oauth2.S256ChallengeFromVerifier(f.Verifier), "code_challenge_method": "S256",
	})
}

// offline reports whether t has a refresh token that outlasts the user's session at the issuer.
func (r *remote) offline(t *oauth2.Token) bool {
	granted := r.scopes()
	if scope, ok := t.Extra("scope").(string); ok {
		granted = strings.Fields(scope)
	}
	return t.RefreshToken != "" && (r.Type == google || slices.Contains(granted, oidc.ScopeOfflineAccess))
}

// revoke asks the issuer to end a refresh token (RFC 7009), if it offers that.
func (r *remote) revoke(ctx context.Context, token string) error {
	if r.metadata.Revocation == "" {
		return nil
	}
	form, basic := url.Values{"token": {token}, "token_type_hint": {"refresh_token"}}, r.oauth("").Endpoint.AuthStyle == oauth2.AuthStyleInHeader
	if !basic {
		if form.Set("client_id", r.ClientID); r.ClientSecret != "" {
			form.Set("client_secret", r.ClientSecret)
		}
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, r.metadata.Revocation, strings.NewReader(form.Encode()))
	if err != nil {
		return err
	}
	if req.Header.Set("Content-Type", "application/x-www-form-urlencoded"); basic {
		req.SetBasicAuth(url.QueryEscape(r.ClientID), url.QueryEscape(r.ClientSecret))
	}
	resp, err := r.client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("status %d", resp.StatusCode)
	}
	return nil
}

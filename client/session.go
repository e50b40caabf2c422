package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"
)

// renewalTimeout keeps one stuck renewal from holding up every caller.
const renewalTimeout = 30 * time.Second

// A Session calls tools with a token that it keeps fresh: the agent's own in a [Client], and a
// task's in a [Task]. It is safe for concurrent use.
type Session struct {
	*deployment
	obtain func(context.Context) (token string, lifetime time.Duration, err error)

	current atomic.Pointer[lease]
	// renewing is a lock that can be waited for under a context.
	renewing chan struct{}
	calls    atomic.Int64
}

type lease struct {
	token              string
	renewAt, expiresAt time.Time
}

func (d *deployment) newSession(obtain func(context.Context) (string, time.Duration, error)) *Session {
	s := &Session{deployment: d, obtain: obtain, renewing: make(chan struct{}, 1)}
	s.current.Store(new(lease))
	return s
}

// Token returns a bearer token for the gateway. It gets a new one once nine tenths of the last
// one's life have passed, and if that fails, returns the last one for as long as it is valid.
func (s *Session) Token(ctx context.Context) (string, error) {
	l, err := s.lease(ctx)
	return l.token, err
}

// Renew gets a new token now. Call it to take up a delegation that was made since the last one.
func (s *Session) Renew(ctx context.Context) error {
	_, err := s.replace(ctx, nil)
	return err
}

func (s *Session) lease(ctx context.Context) (*lease, error) {
	l, now := s.current.Load(), s.now()
	switch {
	case now.Before(l.renewAt):
		return l, nil
	case !now.Before(l.expiresAt):
		return s.replace(ctx, l)
	}
	// One caller renews while the others carry on. If it fails, the next try is halfway to expiry.
	deferred := &lease{l.token, now.Add(l.expiresAt.Sub(now) / 2), l.expiresAt}
	if s.current.CompareAndSwap(l, deferred) {
		if renewed, err := s.replace(ctx, deferred); err == nil {
			return renewed, nil
		}
	}
	return deferred, nil
}

// replace gets a new token, unless another caller has already replaced stale, which may be nil.
// With an error it returns an empty lease.
func (s *Session) replace(ctx context.Context, stale *lease) (*lease, error) {
	select {
	case s.renewing <- struct{}{}:
		defer func() { <-s.renewing }()
	case <-ctx.Done():
		return new(lease), ctx.Err()
	}
	if l := s.current.Load(); stale != nil && l.token != stale.token {
		return l, nil
	}
	ctx, cancel := context.WithTimeout(ctx, renewalTimeout)
	defer cancel()
	asked := s.now()
	token, lifetime, err := s.obtain(ctx)
	if err == nil && token == "" {
		err = errors.New("the server's reply holds no token")
	}
	if err != nil {
		return new(lease), fmt.Errorf("getting a token: %w", err)
	}
	l := &lease{token, asked.Add(lifetime - lifetime/10), asked.Add(lifetime)}
	s.current.Store(l)
	return l, nil
}

// HTTPClient returns a client that adds a fresh token to each request, for an MCP client to use at
// [Session.MCPURL]. It follows no redirect, and refuses any request to another origin than those
// of the control plane and the gateway.
func (s *Session) HTTPClient() *http.Client { return withoutRedirects(authenticator{s}) }

// MCPURL returns the URL of the gateway's MCP endpoint, or "" without a [Config.GatewayURL].
func (s *Session) MCPURL() string { return s.mcp }

func withoutRedirects(transport http.RoundTripper) *http.Client {
	return &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}

type authenticator struct{ *Session }

// RoundTrip sends a request again, with a new token, after a 401: a server that answers so has
// done nothing.
func (a authenticator) RoundTrip(r *http.Request) (*http.Response, error) {
	l, err := a.leaseFor(r)
	if err != nil {
		if r.Body != nil {
			r.Body.Close()
		}
		return nil, err
	}
	resp, err := a.transport.RoundTrip(withToken(r, l))
	if err != nil || resp.StatusCode != http.StatusUnauthorized {
		return resp, err
	}
	l, err = a.replace(r.Context(), l)
	if r.Body != nil && r.Body != http.NoBody && r.GetBody == nil {
		return resp, nil // the body is gone, but the next request has the new token
	}
	resp.Body.Close()
	again := withToken(r, l)
	if err == nil && r.GetBody != nil {
		again.Body, err = r.GetBody()
	}
	if err != nil {
		return nil, err
	}
	return a.transport.RoundTrip(again)
}

func (a authenticator) leaseFor(r *http.Request) (*lease, error) {
	if origin := originOf(r.URL); !slices.Contains(a.origins, origin) {
		return nil, fmt.Errorf("client: %s is neither the control plane nor the gateway, so it gets no request", origin)
	}
	return a.lease(r.Context())
}

func withToken(r *http.Request, l *lease) *http.Request {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+l.token)
	return r
}

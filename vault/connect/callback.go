package connect

import (
	"context"
	"crypto/subtle"
	"errors"
	"net/url"
	"strings"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/store"
)

// A Callback is a provider's redirect, as it arrived.
type Callback struct {
	// Service is from the callback's path: "mcp" for every external server.
	Service string
	// These are the query's code, state, iss, error and error_description.
	Code, State, Issuer, Error, ErrorDescription string

	// Navigation is true if a browser was sent here. It must then have the flow's Cookie, or be
	// SignedIn as the user who began the flow: otherwise whoever is sent the consent link would
	// connect their account to the sender's.
	Navigation bool
	Cookie     string
	SignedIn   *authz.Actor
}

// Finished is the outcome of a flow.
type Finished struct {
	Connection *Connection
	// Redirect is where to send the browser, query included. It is empty if the flow named no place.
	Redirect string
}

// Finish completes a flow and stores the connection. Whatever the outcome, the state is used up.
func (s *Service) Finish(ctx context.Context, c Callback) (Finished, error) {
	f, err := s.takeFlow(ctx, c.State)
	if err != nil {
		return Finished{}, err
	}
	// The code works once, so a browser that gives up must not interrupt the exchange.
	ctx, cancel := detach(ctx, 3*providerTimeout)
	defer cancel()
	h, err := s.authorize(ctx, f, c)
	if err != nil {
		return Finished{}, s.recordFailure(ctx, f, err)
	}
	connection, err := s.save(ctx, f.By, f.Service, h)
	if err != nil {
		return Finished{}, err
	}
	if s.onConnect != nil {
		s.onConnect(ctx, f.By, connection)
	}
	finished := Finished{Connection: connection}
	if u, err := url.Parse(f.Redirect); err == nil && f.Redirect != "" {
		query := u.Query()
		query.Set("service_id", f.Service)
		query.Set("status", "connected")
		query.Set("scopes", strings.Join(connection.Scopes, ","))
		u.RawQuery = query.Encode()
		finished.Redirect = u.String()
	}
	return finished, nil
}

// authorize checks the callback against its flow, and only then spends the code.
func (s *Service) authorize(ctx context.Context, f *flow, c Callback) (*held, error) {
	e, err := s.flowEndpoint(f.Flow)
	if err != nil {
		return nil, err
	}
	if err := c.check(f, &e.Provider); err != nil {
		return nil, err
	}
	h, err := e.redeem(ctx, f, c.Code, s.db.Now())
	if err != nil {
		s.db.Logger().Warn("exchanging an authorization code failed", "service", f.Service, "error", err)
		kind := authz.ErrUpstream
		if errors.Is(err, errBadGrant) {
			kind = authz.ErrMalformed
		}
		return nil, authz.Errorf(kind, "The authorization of %s could not be completed: %s", f.Service, describe(err))
	}
	if e.introspectURL != "" {
		if scopes, err := e.introspect(ctx, h.AccessToken); err == nil {
			h.Scopes = scopes
		} else {
			s.db.Logger().Warn("a token's scopes could not be looked up, so the requested ones stand", "service", f.Service, "error", err)
		}
	}
	return h, nil
}

func (c *Callback) check(f *flow, p *Provider) error {
	sameBrowser := subtle.ConstantTimeCompare([]byte(c.Cookie), []byte(f.Cookie)) == 1
	sameUser := c.SignedIn != nil && c.SignedIn.Org == f.By.Org && c.SignedIn.User == f.By.User
	switch {
	case c.Service != callbackName(f.Service):
		return authz.Errorf(authz.ErrMalformed, "The state belongs to another service")
	case c.Navigation && !sameBrowser && !sameUser:
		return authz.Errorf(authz.ErrForbidden, "This authorization was not started in this browser, so nothing was connected. If it is yours, sign in to the console here and start it again")
	case c.Issuer == "" && p.RequireIssuer, c.Issuer != "" && p.Issuer != "" && c.Issuer != p.Issuer:
		return authz.Errorf(authz.ErrMalformed, "The callback's iss does not name the authorization server that was asked")
	case c.Error != "":
		return authz.Errorf(authz.ErrMalformed, "The provider did not authorize the connection: %.200q", strings.TrimSuffix(c.Error+": "+c.ErrorDescription, ": "))
	case c.Code == "" || len(c.Code) > maxTokenLength || !isVisibleASCII(c.Code):
		return authz.Errorf(authz.ErrMalformed, "The callback's code is missing or malformed")
	}
	return nil
}

// recordFailure audits a flow that ended in cause, which it returns.
func (s *Service) recordFailure(ctx context.Context, f *flow, cause error) error {
	r := record{Connection: Connection{User: f.By.User, Service: f.Service, Scopes: f.Scopes}}
	change := r.change("service_connection_failed", "Could not connect")
	change.Failed, change.Summary = true, change.Summary+": "+cause.Error()
	if err := s.audit.Change(ctx, f.By, func(*store.Txn) (audit.Change, error) { return change, nil }); err != nil {
		return err
	}
	return cause
}

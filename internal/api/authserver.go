package api

import (
	"errors"
	"net/http"
	"net/url"

	"github.com/deeplinq/deeplinq/delegation"
	"github.com/deeplinq/deeplinq/delegation/oauth"
	"github.com/deeplinq/deeplinq/internal/httpx"
)

// authServerRoutes serves the authorization server, apart from the consent page, which is the
// console's. Its own metadata describes it, so it is not in the OpenAPI document.
func (s *server) authServerRoutes(m mux) {
	if s.OAuth == nil {
		return
	}
	s.discoveryRoutes(m, s.OAuth.ControlPlane())
	s.oauthRoute(m, http.MethodPost, oauth.RegisterPath, http.StatusCreated, func(_ *http.Request, body []byte) (any, error) {
		return s.OAuth.Register(body)
	})
	s.oauthRoute(m, http.MethodPost, oauth.TokenPath, http.StatusOK, func(r *http.Request, body []byte) (any, error) {
		return s.OAuth.Token(r.Context(), oauthForm(r, body))
	})
	s.oauthRoute(m, http.MethodPost, oauth.RevokePath, http.StatusOK, func(r *http.Request, body []byte) (any, error) {
		return none{}, s.OAuth.Revoke(r.Context(), oauthForm(r, body))
	})
}

// gatewayDiscoveryRoutes lets a client that has only the gateway's URL find the authorization server.
func (s *server) gatewayDiscoveryRoutes(m mux) {
	if s.OAuth == nil {
		return
	}
	if resource, ok := s.OAuth.Gateway(); ok {
		s.discoveryRoutes(m, resource)
	}
}

// discoveryRoutes serves both documents on each listener, since clients of 2025-03-26 look for the
// server's beside the MCP endpoint. What follows the well-known name is the path of a public URL.
func (s *server) discoveryRoutes(m mux, resource oauth.Resource) {
	for path, document := range map[string]any{oauth.ResourcePath: resource, oauth.MetadataPath: s.OAuth.Metadata()} {
		for _, rest := range []string{"", "/{path...}"} {
			s.oauthRoute(m, http.MethodGet, path+rest, http.StatusOK, func(*http.Request, []byte) (any, error) { return document, nil })
		}
	}
}

// oauthRoute answers pages of any origin, as clients in a browser need. It reads no cookie.
func (s *server) oauthRoute(m mux, method, path string, status int, handle func(r *http.Request, body []byte) (any, error)) {
	m.HandleFunc("OPTIONS "+path, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Access-Control-Allow-Origin", "*")
		w.Header().Set("Access-Control-Allow-Headers", "Authorization, *")
		w.WriteHeader(http.StatusNoContent)
	})
	m.HandleFunc(method+" "+path, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Access-Control-Allow-Origin", "*")
		body, err := httpx.ReadBody(w, r, nil, oauth.MaxRequest)
		if err != nil {
			writeJSON(w, http.StatusRequestEntityTooLarge, oauth.Error{Code: "invalid_request", Description: "The body is cut short, or larger than 64 KB"})
			return
		}
		reply, err := handle(r, body)
		if refusal, ok := errors.AsType[*oauth.Error](err); ok {
			writeJSON(w, http.StatusBadRequest, refusal)
		} else if err != nil {
			p := s.problemFor(w, r, err)
			writeJSON(w, p.status, oauth.Error{Code: "temporarily_unavailable", Description: p.Error()})
		} else {
			writeJSON(w, status, reply)
		}
	})
}

// oauthForm also takes the client's id from a Basic header, where some libraries put it.
func oauthForm(r *http.Request, body []byte) url.Values {
	form, _ := url.ParseQuery(string(body)) // a malformed parameter is then reported as missing
	if user, _, ok := r.BasicAuth(); ok && !form.Has("client_id") {
		id, _ := url.QueryUnescape(user)
		form.Set("client_id", id)
	}
	return form
}

// authenticateReader admits a user, or a client that signed in to the control plane's MCP endpoint.
// It answers a request that it refuses, and then returns nil.
func (s *server) authenticateReader(w http.ResponseWriter, r *http.Request) *caller {
	c, err := s.authenticate(w, r, userToken)
	if s.OAuth != nil && delegation.IsClientToken(c.token) {
		c.Actor, c.session, err = s.Grants.Clients().Reader(r.Context(), c.token, s.OAuth.ControlPlane().URL)
	}
	if err == nil {
		return c
	}
	p := s.problemFor(w, r, err)
	if s.OAuth != nil && p.status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", httpx.SignInChallenge(r.Header, s.OAuth.ControlPlane().MetadataURL()))
	}
	p.write(w)
	return nil
}

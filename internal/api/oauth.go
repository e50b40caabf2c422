package api

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"strings"
	"time"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/vault/connect"
)

type flowRequest struct {
	ServiceID
	Scopes       string `query:"scopes" doc:"Separated by spaces or commas"`
	Redirect     bool   `query:"redirect" doc:"Answer with a redirect to the provider"`
	AfterConnect string `query:"post_connect_redirect"`
}

type flowStarted struct {
	URL   string `json:"authorization_url"`
	State string `json:"state"`
}

type callback struct {
	ServiceID
	Code             string `query:"code"`
	State            string `query:"state"`
	Issuer           string `query:"iss"`
	Error            string `query:"error"`
	ErrorDescription string `query:"error_description"`
}

type flowFinished struct {
	Success   bool     `json:"success"`
	Service   string   `json:"service_id"`
	Connected bool     `json:"connected"`
	Scopes    []string `json:"scopes_granted"`
}

type refreshed struct {
	Refreshed bool   `json:"refreshed"`
	ExpiresIn *int64 `json:"expires_in"`
}

type refreshRequest struct {
	Force bool `json:"force,omitzero"`
}

type rawToken struct {
	Service     string     `json:"service_id"`
	User        string     `json:"user_id"`
	AccessToken string     `json:"access_token"`
	TokenType   string     `json:"token_type"`
	Scopes      []string   `json:"scopes_granted"`
	ExpiresAt   *time.Time `json:"expires_at"`
	IsExpired   bool       `json:"is_expired"`
	Refreshed   *bool      `json:"refreshed,omitempty"`
}

// flowCookie names a flow's cookie after its state, so that one browser can have several open.
func flowCookie(state string) string {
	sum := sha256.Sum256([]byte(state))
	return "deeplinq_flow_" + hex.EncodeToString(sum[:8])
}

// setFlowCookie ties a flow to the browser that began it. An empty value removes the cookie.
func (s *server) setFlowCookie(c *caller, state, value string) {
	if state == "" {
		return
	}
	cookie := &http.Cookie{
		Name: flowCookie(state), Value: value, Path: "/", MaxAge: int(connect.FlowLifetime.Seconds()),
		HttpOnly: true, Secure: strings.HasPrefix(s.PublicURL, "https:"), SameSite: http.SameSiteLaxMode,
	}
	if value == "" {
		cookie.MaxAge = -1
	}
	http.SetCookie(c.w, cookie)
}

// takeFlowCookie returns a flow's cookie, if the request has it, and removes it from the browser.
func (s *server) takeFlowCookie(c *caller, state string) string {
	cookie, err := c.r.Cookie(flowCookie(state))
	if err != nil {
		return ""
	}
	s.setFlowCookie(c, state, "")
	return cookie.Value
}

func (c *caller) redirect(url string) {
	c.status = http.StatusFound
	c.w.Header().Set("Location", url)
}

// fromBrowser reports whether a browser made the request. Over plain HTTP, and in older browsers,
// only Accept shows it.
func (c *caller) fromBrowser() bool {
	return c.r.Header.Get("Sec-Fetch-Dest") != "" || strings.Contains(c.r.Header.Get("Accept"), "text/html")
}

func (s *server) viewToken(service, user string, t connect.Credential) rawToken {
	expired := !t.ExpiresAt.IsZero() && !s.DB.Now().Before(t.ExpiresAt)
	return rawToken{service, user, t.AccessToken, t.TokenType, t.Scopes, orNull(t.ExpiresAt), expired, nil}
}

func (s *server) oauthRoutes() {
	route(s, op{"GET /api/v1/oauth/{service_id}/authorize", userToken, 0, "Begin connecting a service through its OAuth flow"},
		func(ctx context.Context, c *caller, in *flowRequest) (flowStarted, error) {
			scopes := strings.FieldsFunc(in.Scopes, func(r rune) bool { return r == ' ' || r == ',' })
			started, err := s.Connections.Begin(ctx, c.Actor, connect.Flow{Service: in.Service, Scopes: scopes, Redirect: in.AfterConnect})
			if s.setFlowCookie(c, started.State, started.Cookie); err == nil && in.Redirect {
				c.redirect(started.URL)
			}
			return flowStarted{started.URL, started.State}, err
		})
	route(s, op{"GET /api/v1/oauth/{service_id}/callback", public, 0, "Finish an OAuth flow; the provider redirects here"}, s.finishFlow)
	s.alsoAnswers("/api/v1/oauth/{service_id}/authorize", http.StatusFound)
	s.alsoAnswers("/api/v1/oauth/{service_id}/callback", http.StatusFound)
	route(s, op{"POST /api/v1/oauth/{service_id}/refresh", userToken, 0, "Refresh your token for a service now"},
		func(ctx context.Context, c *caller, in *ServiceID) (r refreshed, err error) {
			var t connect.Credential
			if t, r.Refreshed, err = s.Connections.Refresh(ctx, c.Actor, c.User, in.Service, true); !t.ExpiresAt.IsZero() {
				r.ExpiresIn = new(s.secondsUntil(t.ExpiresAt))
			}
			return r, err
		})

	route(s, op{"GET /api/v1/vault/tokens/{service_id}", agentToken, 0, "Get the raw token behind an agent's service; needs " + internalHeader + " too"},
		func(ctx context.Context, c *caller, in *struct {
			ServiceID
			Internal string `header:"X-Internal-API-Token" doc:"Without it the answer is 403"`
		}) (rawToken, error) {
			if !matches(in.Internal, s.InternalToken) {
				return rawToken{}, authz.Errorf(authz.ErrForbidden, "Agents never see a credential: this route also needs %s", internalHeader)
			}
			t, err := s.Control.Reveal(ctx, c.session, in.Service)
			return s.viewToken(in.Service, c.session.User, t), err
		})
	route(s, op{"POST /api/v1/vault/tokens/{service_id}/refresh", internalToken, 0, "Refresh a user's token and return it"},
		func(ctx context.Context, c *caller, in *struct {
			ServiceID
			User string `header:"X-User-ID" required:"true"`
			Body *refreshRequest
		}) (rawToken, error) {
			user := authz.UserID(in.User)
			t, did, err := s.Connections.Refresh(ctx, c.Actor, user, in.Service, orZero(in.Body).Force)
			view := s.viewToken(in.Service, user, t)
			view.Refreshed = &did
			return view, err
		})
}

func (s *server) finishFlow(ctx context.Context, c *caller, in *callback) (flowFinished, error) {
	cb := connect.Callback{
		Service: in.Service, Code: in.Code, State: in.State, Issuer: in.Issuer, Error: in.Error, ErrorDescription: in.ErrorDescription,
		Navigation: c.fromBrowser(), Cookie: s.takeFlowCookie(c, in.State),
	}
	if s.SignedIn != nil {
		cb.SignedIn = s.SignedIn(c.r)
	}
	done, err := s.Connections.Finish(ctx, cb)
	if err != nil {
		return flowFinished{}, err
	}
	if done.Redirect != "" {
		c.redirect(done.Redirect)
	}
	return flowFinished{true, done.Connection.Service, true, done.Connection.Scopes}, nil
}

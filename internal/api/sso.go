package api

import (
	"context"
	"net/http"
	"time"

	"github.com/deeplinq/deeplinq/delegation/account"
	"github.com/deeplinq/deeplinq/delegation/sso"
)

type ssoRequest struct {
	IDP         string `path:"idp"`
	RedirectURI string `query:"redirect_uri" doc:"Replaces this server's callback"`
	Mode        string `query:"response_mode" enum:"json,redirect" default:"json"`
	AfterLogin  string `query:"post_login_redirect" doc:"Where the callback sends the browser, with token, email and name"`
}

type ssoStarted struct {
	URL       string `json:"authorization_url"`
	State     string `json:"state"`
	ExpiresIn int64  `json:"expires_in"`
}

type ssoCallback struct {
	IDP              string `path:"idp"`
	Code             string `query:"code"`
	State            string `query:"state"`
	Issuer           string `query:"iss"`
	Error            string `query:"error"`
	ErrorDescription string `query:"error_description"`
}

type ssoUser struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	account.User
}

type ssoLogin struct {
	Token       string  `json:"token"`
	User        ssoUser `json:"user"`
	IDP         string  `json:"idp"`
	ExpiresIn   int64   `json:"expires_in"`
	Refreshable bool    `json:"refresh_available"`
}

type ssoRefreshed struct {
	Token       string    `json:"token"`
	ExpiresIn   int64     `json:"expires_in"`
	IDP         string    `json:"idp"`
	RefreshedAt time.Time `json:"refreshed_at"`
}

type logoutRequest struct {
	After string `json:"post_logout_redirect_uri,omitempty"`
}

type loggedOut struct {
	URL     *string `json:"logout_url" doc:"Null if there is no provider's page to visit"`
	Message string  `json:"message"`
}

type linkRequest struct {
	IDP string `json:"idp"`
}

const ssoExpiresIn = int64(account.FederatedLifetime / time.Second)

func (s *server) ssoRoutes() {
	route(s, op{"GET /api/v1/auth/sso/{idp}/authorize", public, 0, "Begin signing in through an identity provider"},
		func(ctx context.Context, c *caller, in *ssoRequest) (ssoStarted, error) {
			started, err := s.SSO.Begin(ctx, sso.Request{Provider: in.IDP, RedirectURI: in.RedirectURI, AfterLogin: in.AfterLogin, Client: c.address()})
			if s.setFlowCookie(c, started.State, started.Cookie); err == nil && in.Mode == "redirect" {
				c.redirect(started.URL)
			}
			return ssoStarted{started.URL, started.State, int64(sso.FlowLifetime.Seconds())}, err
		})
	route(s, op{"GET /api/v1/auth/sso/{idp}/callback", public, 0, "Finish signing in; the provider redirects here"}, s.finishSignIn)
	s.alsoAnswers("/api/v1/auth/sso/{idp}/authorize", http.StatusFound)
	s.alsoAnswers("/api/v1/auth/sso/{idp}/callback", http.StatusFound)
	route(s, op{"POST /api/v1/auth/sso/refresh", userToken | lapsed, 0, "Renew your session; the token may have expired within the last hour"},
		func(ctx context.Context, c *caller, _ *none) (ssoRefreshed, error) {
			token, idp, err := s.SSO.Refresh(ctx, c.token)
			return ssoRefreshed{token, ssoExpiresIn, idp, s.DB.Now()}, err
		})
	route(s, op{"POST /api/v1/auth/sso/logout", userToken | lapsed, 0, "End your session, however it began"},
		func(ctx context.Context, c *caller, in *body[*logoutRequest]) (loggedOut, error) {
			page, err := s.SSO.Logout(ctx, c.token, orZero(in.Body).After)
			if page == "" {
				return loggedOut{nil, "Session revoked."}, err
			}
			return loggedOut{&page, "Session revoked. Redirect to logout_url to complete IdP logout."}, err
		})

	route(s, op{"PUT /api/v1/users/{email}/sso-link", people, 0, "Let an existing user link to an identity provider (admin)"},
		func(ctx context.Context, c *caller, in *struct {
			Email string `path:"email"`
			Body  linkRequest
		}) (*sso.LinkPermission, error) {
			return s.SSO.AllowLink(ctx, c.Actor, in.Email, in.Body.IDP)
		})
	route(s, op{"DELETE /api/v1/users/{email}/sso-link", people, http.StatusNoContent, "Withdraw an unused permission to link (admin)"},
		func(ctx context.Context, c *caller, in *struct {
			Email string `path:"email"`
		}) (none, error) {
			return none{}, s.SSO.WithdrawLink(ctx, c.Actor, in.Email)
		})
}

func (s *server) finishSignIn(ctx context.Context, c *caller, in *ssoCallback) (ssoLogin, error) {
	login, err := s.SSO.Finish(ctx, sso.Callback{
		Provider: in.IDP, Code: in.Code, State: in.State, Issuer: in.Issuer, Error: in.Error, ErrorDescription: in.ErrorDescription,
		Navigation: c.fromBrowser(), Cookie: s.takeFlowCookie(c, in.State), Client: c.address(),
	})
	if login.Redirect != "" {
		c.redirect(login.Redirect)
	}
	return ssoLogin{login.Token, ssoUser{login.User.Email, login.Name, login.User}, in.IDP, ssoExpiresIn, login.Refreshable}, err
}

package sso

import (
	"cmp"
	"context"
	"crypto/subtle"
	"errors"
	"strings"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation/account"
	"github.com/deeplinq/deeplinq/internal/redirect"
	"github.com/deeplinq/deeplinq/store"
)

const maxCode = 8 << 10

// A Callback is a provider's redirect, as it arrived.
type Callback struct {
	// Provider is from the callback's path.
	Provider string
	// These are the query's code, state, iss, error and error_description.
	Code, State, Issuer, Error, ErrorDescription string
	// Navigation is true if a browser was sent here. It must then have the flow's Cookie, or a
	// link could sign its victim in to someone else's account.
	Navigation bool
	Cookie     string
	// Client is the caller's network address, for the audit trail.
	Client string
}

// A Login is a finished sign-in.
type Login struct {
	Token string
	User  account.User
	// Name is the user's name as the provider gave it, if it did.
	Name string
	// Refreshable reports whether [Service.Refresh] can renew the session.
	Refreshable bool
	// Redirect is where to send the browser, token included. It is empty if the flow named no place.
	Redirect string
}

// Finish completes a sign-in. Whatever the outcome, the state is used up.
func (s *Service) Finish(ctx context.Context, c Callback) (Login, error) {
	f, err := s.take(ctx, c.State)
	if err != nil {
		return Login{}, err
	}
	i, err := s.issuer(f.Provider)
	if err != nil {
		return Login{}, err
	}
	var login Login
	arrived, err := i.redeem(ctx, &f, c)
	if err == nil {
		login, err = s.signIn(ctx, arrived, c.Client)
	}
	if public, ok := errors.AsType[*authz.Error](err); ok {
		return Login{}, cmp.Or(s.recordRefusal(ctx, i, arrived, c.Client, public), err)
	} else if err != nil {
		return Login{}, err
	}
	login.Redirect = redirect.With(f.AfterLogin, map[string]string{"token": login.Token, "email": login.User.Email, "name": login.Name})
	return login, nil
}

// An arrival is a subject whom an issuer has just signed in.
type arrival struct {
	from    *remote
	profile profile
	token   *oauth2.Token
}

// redeem checks the callback against its flow, and only then spends the code.
func (i *issuer) redeem(ctx context.Context, f *flow, c Callback) (*arrival, error) {
	switch {
	case c.Provider != i.name || c.Issuer != "" && c.Issuer != i.Issuer:
		return nil, authz.Errorf(authz.ErrMalformed, "The state belongs to another identity provider")
	case c.Navigation && subtle.ConstantTimeCompare([]byte(c.Cookie), []byte(f.Cookie)) != 1:
		return nil, authz.Errorf(authz.ErrForbidden, "This sign-in was not started in this browser. Start it again here, with response_mode=redirect, at the server's public URL")
	case c.Error != "":
		return nil, authz.Errorf(authz.ErrMalformed, "The identity provider did not sign you in: %.200q", strings.TrimSuffix(c.Error+": "+c.ErrorDescription, ": "))
	case c.Code == "" || len(c.Code) > maxCode:
		return nil, authz.Errorf(authz.ErrMalformed, "The callback's code is missing or too long")
	}
	r, err := i.reach(ctx)
	if err != nil {
		return nil, err
	}
	t, err := r.oauth(f.Callback).Exchange(oidc.ClientContext(ctx, i.client), c.Code, oauth2.VerifierOption(f.Verifier))
	if refused(err) {
		return nil, authz.Errorf(authz.ErrMalformed, "The identity provider refused the code; sign in again")
	} else if err != nil {
		return nil, i.failure("did not exchange the code", err)
	}
	p, nonce, err := r.readIDToken(ctx, t)
	if err == nil && nonce != f.Nonce {
		err = errors.New("its nonce is not this sign-in's")
	}
	if err != nil {
		return nil, i.failure("gave an ID token that is not valid", err)
	}
	if err := r.complete(ctx, &p, t, true); err != nil {
		return nil, i.failure("did not give the user's claims", err)
	}
	return &arrival{r, p, t}, nil
}

func (s *Service) recordRefusal(ctx context.Context, i *issuer, a *arrival, client string, cause error) error {
	details := subjectDetails{IDP: i.name}
	if a != nil {
		details = a.details()
	}
	// The address is only claimed, so the event is not filed under that user.
	return s.cfg.Audit.Change(ctx, authz.Actor{Org: i.Organization}, func(*store.Txn) (audit.Change, error) {
		return audit.Change{Type: "user_login_failed", Summary: "From " + client + ": " + cause.Error(), Details: details, Failed: true}, nil
	})
}

type subjectDetails struct {
	IDP     string `json:"idp"`
	Issuer  string `json:"issuer,omitempty"`
	Subject string `json:"subject,omitempty"`
	Email   string `json:"email,omitempty"`
}

func (a *arrival) details() subjectDetails {
	return subjectDetails{a.from.name, a.from.Issuer, a.profile.subject, a.profile.email}
}

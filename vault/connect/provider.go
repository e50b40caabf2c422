package connect

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/redirect"
	"github.com/deeplinq/deeplinq/store"
)

// The ways in which a client authenticates to a token endpoint.
const (
	authBasic = "client_secret_basic"
	authPost  = "client_secret_post"
	authNone  = "none"
)

// A Provider is a standard OAuth 2.1 server with PKCE, and the client that is registered with it.
// It is sealed with the connection, for refreshing.
type Provider struct {
	AuthURL   string `json:"auth_url"`
	TokenURL  string `json:"token_url"`
	RevokeURL string `json:"revoke_url,omitempty"`
	// Issuer must equal a callback's iss. RequireIssuer also refuses a callback without one.
	Issuer        string `json:"issuer,omitempty"`
	RequireIssuer bool   `json:"require_issuer,omitzero"`

	ClientID     string `json:"client_id"`
	ClientSecret string `json:"client_secret,omitempty"`
	// AuthMethod is "client_secret_basic", "client_secret_post" or "none". The default is the
	// first if there is a secret, and else the last.
	AuthMethod string `json:"auth_method,omitempty"`
	// Resource is the server that the tokens are for (RFC 8707).
	Resource string `json:"resource,omitempty"`
}

// An App is the operator's OAuth app for one service.
type App struct {
	ClientID     string `json:"client_id"`
	ClientSecret string `json:"client_secret"`
	// Scopes replaces the service's default scopes.
	Scopes []string `json:"scopes,omitempty"`
	// KeepGrant turns off revocation at the provider, for an app that has other uses.
	KeepGrant bool `json:"keep_grant,omitzero"`

	// The URLs replace the provider's own. A service that this package does not know needs the
	// first two, and is treated as a standard OAuth 2.1 server.
	AuthURL       string `json:"auth_url,omitempty"`
	TokenURL      string `json:"token_url,omitempty"`
	RevokeURL     string `json:"revoke_url,omitempty"`
	IntrospectURL string `json:"introspect_url,omitempty"`
}

// An endpoint is a provider as this package calls it.
type endpoint struct {
	dialect
	client  *http.Client
	setting string // where the operator configured it; empty for a tenant's provider
}

// endpointOf returns nil if the service has no provider that may be called.
func (s *Service) endpointOf(service string, p *Provider) *endpoint {
	switch {
	case p == nil:
		return s.apps[service]
	case s.egress == nil:
		return nil
	}
	return &endpoint{dialect: standard(*p), client: s.egress}
}

func (a App) endpoint(service string, client *http.Client) (*endpoint, error) {
	d, known := dialects[service]
	if !known {
		d = standard(Provider{AuthMethod: authBasic})
	}
	d.ClientID, d.ClientSecret = strings.TrimSpace(a.ClientID), strings.TrimSpace(a.ClientSecret)
	if d.ClientID == "" || d.ClientSecret == "" {
		return nil, fmt.Errorf("providers.%s needs both client_id and client_secret", service)
	}
	if a.AuthURL != "" {
		d.AuthURL, d.Issuer = a.AuthURL, ""
	}
	if a.TokenURL != "" { // another server's tokens must not go to the usual provider
		d.TokenURL, d.RevokeURL, d.introspectURL = a.TokenURL, "", ""
	}
	d.RevokeURL = strings.ReplaceAll(cmp.Or(a.RevokeURL, d.RevokeURL), "{client_id}", url.PathEscape(d.ClientID))
	d.introspectURL = cmp.Or(a.IntrospectURL, d.introspectURL)
	if a.KeepGrant {
		d.RevokeURL = ""
	}
	if name := d.badURL(); name != "" {
		return nil, fmt.Errorf("providers.%s.%s must be an http or https URL", service, name)
	}
	if a.Scopes != nil {
		var err error
		if d.scopes, err = splitScopes(strings.Join(a.Scopes, " ")); err != nil {
			return nil, fmt.Errorf("providers.%s.scopes: %w", service, err)
		}
	}
	return &endpoint{dialect: d, client: client, setting: "providers." + service}, nil
}

// check refuses a provider that a flow could not, or should not, use.
func (p *Provider) check() error {
	d := standard(*p)
	problem := ""
	switch name := d.badURL(); {
	case name != "":
		problem = name + " is not an http or https URL"
	// The egress guard decides whether the token endpoint may be plain. The browser has no guard.
	case redirect.WebURL(p.AuthURL).Scheme == "http" && redirect.WebURL(p.TokenURL).Scheme != "http":
		problem = "auth_url must use https"
	case p.ClientID == "":
		problem = "client_id is missing"
	case p.RequireIssuer && p.Issuer == "":
		problem = "issuer is missing"
	case d.AuthMethod != authBasic && d.AuthMethod != authPost && d.AuthMethod != authNone:
		problem = fmt.Sprintf("client authentication method %.64q is not supported", p.AuthMethod)
	default:
		return nil
	}
	return authz.Errorf(authz.ErrInvalid, "The authorization server cannot be used: its %s", problem)
}

// badURL names the first URL that is unfit, if any.
func (d *dialect) badURL() string {
	switch {
	case redirect.WebURL(d.AuthURL) == nil:
		return "auth_url"
	case redirect.WebURL(d.TokenURL) == nil:
		return "token_url"
	case d.RevokeURL != "" && redirect.WebURL(d.RevokeURL) == nil:
		return "revoke_url"
	case d.introspectURL != "" && redirect.WebURL(d.introspectURL) == nil:
		return "introspect_url"
	}
	return ""
}

// grants names what a token of this user, and of this account at the provider if that is known,
// shares with other tokens.
func (d dialect) grants(user, account string) []string {
	if d.family == "" {
		return nil
	}
	grants := []string{store.Key("grant", d.family, "user", user)}
	if account != "" {
		grants = append(grants, store.Key("grant", d.family, "account", account))
	}
	return grants
}

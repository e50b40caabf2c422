package sso

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation/account"
	"github.com/deeplinq/deeplinq/internal/redirect"
)

// Settings are the operator's choices. The zero value leaves single sign-on off.
type Settings struct {
	// Providers holds the identity providers, by the name that their routes carry.
	Providers map[string]Provider `json:"providers"`
	// DisablePasswordLogin leaves the providers as the only way to sign in.
	DisablePasswordLogin bool `json:"disable_password_login"`
	// RecheckSeconds is how often each user's provider is asked about them. The default is 900.
	RecheckSeconds int `json:"recheck_seconds"`
}

// A Provider is one OpenID Connect client at one issuer.
type Provider struct {
	// Type is keycloak, google, okta or oidc. The default is google for Google's issuer, the
	// provider's name if that is a type, and otherwise oidc.
	Type string `json:"type"`
	// Issuer is exactly the issuer in the discovery document. Google needs none.
	Issuer string `json:"issuer"`
	// AllowHTTP accepts an issuer without TLS that is not on loopback.
	AllowHTTP bool `json:"allow_http"`
	// ClientID is required. ClientSecret is empty for a public client.
	ClientID     string `json:"client_id"`
	ClientSecret string `json:"client_secret"`
	// Scopes replaces the default: openid, email and profile; offline_access if the issuer offers
	// it; and groups if the issuer offers it and a setting names a group.
	Scopes []string `json:"scopes"`
	// Parameters are added to the authorization request. An empty value removes a default one.
	Parameters map[string]string `json:"parameters"`

	// Organization is where the provider's users belong. The default is "default".
	Organization string `json:"organization"`
	// Join says who gets an account at their first sign-in. By default nobody does.
	Join Join `json:"join"`
	// TrustedDomains lists the domains whose addresses need no email_verified from this issuer.
	TrustedDomains []string `json:"trusted_domains"`
	// GroupsClaim names the claim that lists a user's groups, with dots for a nested one such as
	// realm_access.roles. The default is groups.
	GroupsClaim string `json:"groups_claim"`
	// AdminGroup, if set, decides every user's role: its members are admins, and no one else is.
	AdminGroup string `json:"admin_group"`
	// RequiredGroup, if set, is needed to sign in, and a user who leaves it is suspended.
	RequiredGroup string `json:"required_group"`
	// RequireRecheck refuses a sign-in that leaves no lasting refresh token to recheck the user with.
	RequireRecheck bool `json:"require_recheck"`
}

// Join admits the users who meet each condition that is set.
type Join struct {
	// Domains are of the user's address or, at Google, of their Workspace.
	Domains []string `json:"domains"`
	// Groups admits the members of any of them.
	Groups []string `json:"groups"`
	// Anyone admits everybody whom the issuer signs in. It cannot be combined with a condition.
	Anyone bool `json:"anyone"`
}

const (
	keycloak = "keycloak"
	google   = "google"
	okta     = "okta"
	generic  = "oidc"

	googleIssuer = "https://accounts.google.com"
)

// normalize fills in the defaults. Its error names the setting at fault.
func (p *Provider) normalize(name string) (err error) {
	for _, text := range []*string{&p.Issuer, &p.ClientID, &p.ClientSecret, &p.Organization, &p.GroupsClaim, &p.AdminGroup, &p.RequiredGroup} {
		*text = strings.TrimSpace(*text)
	}
	types := []string{keycloak, google, okta, generic}
	switch {
	case p.Issuer == googleIssuer && (p.Type == "" || p.Type == generic):
		p.Type = google
	case p.Type == "" && slices.Contains(types, name):
		p.Type = name
	}
	if p.Type == google {
		p.Issuer = cmp.Or(p.Issuer, googleIssuer)
	}
	p.Type, p.Organization, p.GroupsClaim = cmp.Or(p.Type, generic), cmp.Or(p.Organization, authz.DefaultOrg), cmp.Or(p.GroupsClaim, "groups")

	switch issuer := redirect.WebURL(p.Issuer); {
	case name == "" || name == account.PasswordIDP || strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789-_") != "":
		return errors.New(`a provider's name has lower-case letters, digits, hyphens and underscores, and is not "password"`)
	case !slices.Contains(types, p.Type):
		return fmt.Errorf("type must be one of %s", strings.Join(types, ", "))
	case issuer == nil || issuer.RawQuery != "" || strings.Contains(issuer.Path, "/.well-known/"):
		return errors.New("issuer must be a URL such as https://id.example.com/realms/acme, without /.well-known/openid-configuration")
	case issuer.Scheme == "http" && !p.AllowHTTP && !isLoopback(issuer):
		return errors.New("issuer must use https, unless allow_http is set")
	case p.ClientID == "":
		return errors.New("client_id is required")
	case p.Scopes != nil && !slices.Contains(strings.Fields(strings.Join(p.Scopes, " ")), "openid"):
		return errors.New("scopes must include openid")
	case p.Join.Anyone && len(p.Join.Domains)+len(p.Join.Groups) > 0:
		return errors.New("join.anyone cannot be combined with join.domains or join.groups")
	case p.Type == google && p.usesGroups():
		return errors.New("groups cannot be used with Google, whose tokens name none")
	}
	if err := account.ValidateOrgID(p.Organization); err != nil {
		return fmt.Errorf("organization: %w", err)
	}
	if p.TrustedDomains, err = cleanDomains("trusted_domains", p.TrustedDomains); err != nil {
		return err
	}
	p.Join.Domains, err = cleanDomains("join.domains", p.Join.Domains)
	return err
}

func (p *Provider) usesGroups() bool {
	return p.AdminGroup != "" || p.RequiredGroup != "" || len(p.Join.Groups) > 0
}

func isLoopback(u *url.URL) bool {
	address, err := netip.ParseAddr(u.Hostname())
	return u.Hostname() == "localhost" || err == nil && address.IsLoopback()
}

func cleanDomains(setting string, domains []string) (clean []string, err error) {
	for _, typed := range domains {
		domain := domainOf("@" + strings.TrimPrefix(strings.TrimSpace(typed), "@"))
		if domain == "" || strings.ContainsAny(domain, "*/:, ") || strings.LastIndex(strings.TrimSpace(typed), "@") > 0 {
			return nil, fmt.Errorf("%s: %q must be one whole domain, such as example.com", setting, typed)
		}
		clean = append(clean, domain)
	}
	return clean, nil
}

func domainOf(email string) string {
	email = authz.UserID(email)
	return email[strings.LastIndexByte(email, '@')+1:]
}

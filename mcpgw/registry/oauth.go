package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/store"
	"github.com/deeplinq/deeplinq/vault/connect"
)

// An OAuthClient is a client that an admin registered with a server's authorization server.
type OAuthClient struct {
	// ClientID may be empty, for a client to be registered dynamically.
	ClientID     string `json:"client_id,omitempty"`
	ClientSecret string `json:"client_secret,omitempty"`
	// Issuer is the only authorization server that may see the client. The default is the first
	// that the MCP server names at registration.
	Issuer string `json:"issuer,omitempty"`
	// Scopes replaces the scopes that the MCP server asks for.
	Scopes []string `json:"scopes,omitempty"`
}

// An oauthClient is a client as it is sealed. It is only ever sent to its Issuer.
type oauthClient struct {
	OAuthClient
	AuthMethod string `json:"auth_method,omitzero"`
	// RedirectURL and ExpiresAt are set for a dynamically registered client.
	RedirectURL string `json:"redirect_url,omitzero"`
	ExpiresAt   int64  `json:"expires_at,omitzero"`
}

func (c *oauthClient) preRegistered() bool { return c.ClientID != "" && c.RedirectURL == "" }

func (c *OAuthClient) clean() (*oauthClient, error) {
	if c == nil {
		return nil, nil
	}
	clean := OAuthClient{
		ClientID: strings.TrimSpace(c.ClientID), ClientSecret: strings.TrimSpace(c.ClientSecret), Issuer: strings.TrimSpace(c.Issuer),
		Scopes: strings.Fields(strings.Join(c.Scopes, " ")),
	}
	if clean.ClientID == "" && clean.ClientSecret != "" {
		return nil, authz.Errorf(authz.ErrInvalid, "oauth_client has a client_secret but no client_id")
	}
	if len(clean.ClientID)+len(clean.ClientSecret)+len(clean.Issuer)+len(strings.Join(clean.Scopes, " ")) > maxSecretBytes {
		return nil, authz.Errorf(authz.ErrInvalid, "oauth_client is larger than %d KiB", maxSecretBytes>>10)
	}
	return &oauthClient{OAuthClient: clean}, nil
}

// challengePart matches a parameter, or else a bare word, which begins another scheme.
var challengePart = regexp.MustCompile(`([\w-]+)(\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?`)

// parseChallenge reads the Bearer challenge of a WWW-Authenticate header.
func parseChallenge(header string) challenge {
	var c challenge
	var scheme string
	for _, m := range challengePart.FindAllStringSubmatch(clip(header, maxSecretBytes), -1) {
		name, value := strings.ToLower(m[1]), strings.ReplaceAll(m[3]+m[4], `\`, "")
		switch {
		case m[2] == "":
			scheme = name
		case scheme == "bearer" && name == "resource_metadata":
			c.metadataURL = value
		case scheme == "bearer" && name == "scope":
			c.scope = value
		}
	}
	return c
}

// setUpOAuth discovers a server's authorization server and makes sure of a client there. It
// changes rec and s, which the caller stores.
func (r *Registry) setUpOAuth(ctx context.Context, rec *record, s *secrets, c challenge) error {
	ctx, cancel := context.WithTimeout(ctx, r.syncTimeout)
	defer cancel()
	s.Client = cmp.Or(s.Client, &oauthClient{})
	var issuer string
	if s.Client.RedirectURL == "" { // the admin's choice, if any
		issuer = s.Client.Issuer
	}
	var err error
	if rec.OAuth, err = r.discover(ctx, rec.URL, c, issuer); errors.Is(err, errNoMetadata) {
		return authz.Errorf(authz.ErrUpstream, "The MCP server %s needs a credential, but %v; supply its bearer", rec.Slug, err)
	} else if err != nil {
		return upstreamFailure("OAuth discovery for "+rec.Slug, err, r.secretValues(rec, s))
	}
	// These go into the authorization URL, which every member sees.
	shown := fmt.Sprint(rec.OAuth.Issuer, rec.OAuth.AuthorizationEndpoint, rec.OAuth.Resource, rec.OAuth.Scopes)
	if scrubber(r.secretValues(rec, s)).Text(shown) != shown {
		return authz.Errorf(authz.ErrUpstream, "The OAuth metadata of the MCP server %s echoes one of its credentials", rec.Slug)
	}
	if s.Client.preRegistered() {
		s.Client.Issuer, s.Client.AuthMethod = rec.OAuth.Issuer, rec.OAuth.authMethod(s.Client.ClientSecret != "")
	}
	_, err = r.renewClient(ctx, rec, s)
	return err
}

// authMethod picks how a client authenticates at the token endpoint.
func (as *authServer) authMethod(confidential bool) string {
	switch {
	case !confidential:
		return "none"
	case slices.Contains(as.AuthMethods, "client_secret_post") && !slices.Contains(as.AuthMethods, "client_secret_basic"):
		return "client_secret_post"
	}
	return "client_secret_basic"
}

// renewClient registers a client in s, unless it has one that rec's issuer will still accept.
func (r *Registry) renewClient(ctx context.Context, rec *record, s *secrets) (renewed bool, err error) {
	c, redirect := s.Client, r.connections.CallbackURL(rec.service())
	expired := c.ExpiresAt != 0 && r.db.Now().Add(connect.FlowLifetime).Unix() >= c.ExpiresAt
	if c.preRegistered() || c.Issuer == rec.OAuth.Issuer && c.RedirectURL == redirect && !expired {
		return false, nil
	}
	if rec.OAuth.RegistrationEndpoint == "" {
		return false, authz.Errorf(authz.ErrInvalid,
			"The authorization server %.200q has no dynamic registration; create a client there with the redirect URI %s, and give it as oauth_client", rec.OAuth.Issuer, redirect)
	}
	ctx, cancel := context.WithTimeout(ctx, r.syncTimeout)
	defer cancel()
	if s.Client, err = r.registerClient(ctx, rec.OAuth, redirect, c.Scopes); err != nil {
		return false, upstreamFailure("Registering an OAuth client for "+rec.Slug, err, r.secretValues(rec, s))
	}
	return true, nil
}

// scopes returns what to ask for, given the admin's choice.
func (as *authServer) scopes(chosen []string) []string {
	if len(chosen) > 0 {
		return chosen
	}
	return as.Scopes
}

// registerClient is RFC 7591.
func (r *Registry) registerClient(ctx context.Context, as *authServer, redirect string, scopes []string) (*oauthClient, error) {
	request := struct {
		Name          string   `json:"client_name"`
		Type          string   `json:"application_type"`
		Redirects     []string `json:"redirect_uris"`
		GrantTypes    []string `json:"grant_types"`
		ResponseTypes []string `json:"response_types"`
		AuthMethod    string   `json:"token_endpoint_auth_method"`
		Scope         string   `json:"scope,omitzero"`
	}{
		Name: "Deeplinq", Type: applicationType(redirect), Redirects: []string{redirect},
		GrantTypes: []string{"authorization_code", "refresh_token"}, ResponseTypes: []string{"code"},
		AuthMethod: as.authMethod(!slices.Contains(as.AuthMethods, "none")), Scope: strings.Join(as.scopes(scopes), " "),
	}
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	status, body, err := r.exchange(ctx, http.MethodPost, as.RegistrationEndpoint, body)
	if err != nil {
		return nil, err
	}
	var reply struct {
		ID         string `json:"client_id"`
		Secret     string `json:"client_secret"`
		ExpiresAt  int64  `json:"client_secret_expires_at"`
		AuthMethod string `json:"token_endpoint_auth_method"`
		Error      string `json:"error"`
	}
	if err := json.Unmarshal(body, &reply); err != nil || status/100 != 2 || reply.ID == "" {
		return nil, fmt.Errorf("it answered HTTP %d with no client (error %.100q); give a pre-registered oauth_client instead", status, reply.Error)
	}
	return &oauthClient{
		OAuthClient: OAuthClient{ClientID: reply.ID, ClientSecret: reply.Secret, Issuer: as.Issuer, Scopes: scopes},
		AuthMethod:  cmp.Or(reply.AuthMethod, as.authMethod(reply.Secret != "")), RedirectURL: redirect, ExpiresAt: reply.ExpiresAt,
	}, nil
}

// applicationType matters to OpenID providers, which refuse a web client a loopback redirect.
func applicationType(redirect string) string {
	if u, err := url.Parse(redirect); err == nil {
		if ip, _ := netip.ParseAddr(u.Hostname()); ip.IsLoopback() || u.Hostname() == "localhost" {
			return "native"
		}
	}
	return "web"
}

// followChallenge looks again for the authorization server of a server that refused a sync: it
// may have begun to ask for OAuth, or have moved to another issuer.
func (r *Registry) followChallenge(ctx context.Context, by authz.Actor, rec *record, c challenge) error {
	s, err := r.unseal(ctx, rec)
	if err != nil || s.shared() {
		return err
	}
	known, client := rec.OAuth, s.Client
	if err := r.setUpOAuth(ctx, rec, s, c); err != nil || s.Client == client && reflect.DeepEqual(known, rec.OAuth) {
		return err
	}
	return r.storeOAuth(ctx, by, rec, s)
}

func (r *Registry) storeOAuth(ctx context.Context, by authz.Actor, rec *record, s *secrets) error {
	return r.reseal(ctx, by, rec, s, func(_ *store.Txn, current *record) (audit.Change, error) {
		current.OAuth = rec.OAuth
		return audit.Change{
			Type: "mcp_server_oauth_configured", Summary: "Configured OAuth for the MCP server " + rec.Slug,
			Details: struct {
				serverDetails
				Issuer string `json:"issuer"`
			}{rec.details(), rec.OAuth.Issuer},
		}, nil
	})
}

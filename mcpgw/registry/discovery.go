package registry

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
)

const maxMetadataBytes = 256 << 10

var errNoMetadata = errors.New("it publishes no OAuth protected-resource metadata")

// An authServer is where a server's users authorize it. Its first members are RFC 8414's.
type authServer struct {
	Issuer                string   `json:"issuer"`
	AuthorizationEndpoint string   `json:"authorization_endpoint"`
	TokenEndpoint         string   `json:"token_endpoint"`
	RegistrationEndpoint  string   `json:"registration_endpoint,omitzero"`
	RevocationEndpoint    string   `json:"revocation_endpoint,omitzero"`
	ChallengeMethods      []string `json:"code_challenge_methods_supported"`
	AuthMethods           []string `json:"token_endpoint_auth_methods_supported,omitempty"`
	ScopesSupported       []string `json:"scopes_supported,omitempty"`
	SendsIssuer           bool     `json:"authorization_response_iss_parameter_supported,omitzero"`

	// Resource and Scopes are what to ask it for.
	Resource string   `json:"resource"`
	Scopes   []string `json:"scopes,omitempty"`
}

// resourceMetadata is RFC 9728's document.
type resourceMetadata struct {
	Resource string   `json:"resource"`
	Issuers  []string `json:"authorization_servers"`
	Scopes   []string `json:"scopes_supported"`
}

// A challenge is what a server's 401 said about authorization. Both members may be empty.
type challenge struct{ metadataURL, scope string }

// discover finds the authorization server of the MCP server at endpoint. If issuer is not empty,
// only that one will do.
func (r *Registry) discover(ctx context.Context, endpoint string, c challenge, issuer string) (*authServer, error) {
	resource, err := r.resourceMetadata(ctx, endpoint, c.metadataURL)
	switch {
	case err != nil:
		return nil, err
	case len(resource.Issuers) == 0:
		return nil, errors.New("its protected-resource metadata names no authorization server")
	case issuer == "":
		issuer = resource.Issuers[0]
	case !slices.Contains(resource.Issuers, issuer):
		return nil, fmt.Errorf("its OAuth client belongs to %.200q, but it names the authorization server %.200q", issuer, resource.Issuers[0])
	}
	as, err := r.issuerMetadata(ctx, issuer)
	if err != nil {
		return nil, err
	}
	as.Resource, as.Scopes = resource.Resource, strings.Fields(c.scope)
	if len(as.Scopes) == 0 {
		as.Scopes = resource.Scopes
	}
	// Without it, an OpenID provider issues no refresh token.
	if len(as.Scopes) > 0 && slices.Contains(as.ScopesSupported, "offline_access") && !slices.Contains(as.Scopes, "offline_access") {
		as.Scopes = append(as.Scopes, "offline_access")
	}
	as.ScopesSupported = nil
	return as, nil
}

func (r *Registry) resourceMetadata(ctx context.Context, endpoint, named string) (*resourceMetadata, error) {
	origin, path, err := splitURL(endpoint)
	if err != nil {
		return nil, err
	}
	const wellKnown = "/.well-known/oauth-protected-resource"
	places := []string{origin + wellKnown + path, origin + wellKnown}
	if named != "" {
		places = []string{named}
	}
	var m resourceMetadata
	from, err := r.fetchFirst(ctx, places, &m)
	if err != nil {
		return nil, fmt.Errorf("reading its protected-resource metadata: %w", err)
	} else if from == "" {
		return nil, errNoMetadata
	}
	// A server that could name another resource would be handed tokens that are good there.
	// Only the origin's own document may claim the whole origin.
	wholeOrigin := from == origin+wellKnown
	if o, p, err := splitURL(m.Resource); err != nil || o != origin || p != path && (p != "" || !wholeOrigin) {
		return nil, fmt.Errorf("its protected-resource metadata is for another resource, %.200q", m.Resource)
	}
	return &m, nil
}

func (r *Registry) issuerMetadata(ctx context.Context, issuer string) (*authServer, error) {
	origin, path, err := splitURL(issuer)
	if err != nil {
		return nil, fmt.Errorf("its authorization server %.200q is not a URL", issuer)
	}
	const oauth, oidc = "/.well-known/oauth-authorization-server", "/.well-known/openid-configuration"
	var as authServer
	from, err := r.fetchFirst(ctx, []string{origin + oauth + path, origin + oidc + path, origin + path + oidc}, &as)
	switch {
	case err != nil:
		return nil, fmt.Errorf("reading its authorization server's metadata: %w", err)
	case from == "":
		return nil, fmt.Errorf("its authorization server %.200q publishes no metadata", issuer)
	case as.Issuer != issuer:
		return nil, fmt.Errorf("the metadata of its authorization server %.200q names another issuer, %.200q", issuer, as.Issuer)
	case !slices.Contains(as.ChallengeMethods, "S256"):
		return nil, errors.New("its authorization server does not offer PKCE with S256")
	}
	// The browser, which no guard protects, is sent to the first.
	if err := r.egress.CheckURL(as.AuthorizationEndpoint); err != nil {
		return nil, fmt.Errorf("its authorization_endpoint: %w", err)
	}
	if err := r.egress.CheckURL(as.TokenEndpoint); err != nil {
		return nil, fmt.Errorf("its token_endpoint: %w", err)
	}
	return &as, nil
}

// splitURL returns a URL's origin, in one spelling, and its path without a final slash.
func splitURL(raw string) (origin, path string, err error) {
	u, err := url.Parse(raw)
	if err != nil || u.Host == "" || u.User != nil || u.Fragment != "" {
		return "", "", errors.New("the URL is malformed")
	}
	defaultPort := map[string]string{"http": ":80", "https": ":443"}[u.Scheme]
	return u.Scheme + "://" + strings.TrimSuffix(strings.ToLower(u.Host), defaultPort), strings.TrimSuffix(u.EscapedPath(), "/"), nil
}

// fetchFirst decodes the first of the documents that exists, and returns its URL, or "" if none
// does. A site that answers every path with a page has none.
func (r *Registry) fetchFirst(ctx context.Context, urls []string, into any) (from string, err error) {
	for _, u := range slices.Compact(urls) {
		status, body, err := r.exchange(ctx, http.MethodGet, u, nil)
		switch {
		case err != nil:
			return "", err
		case status >= http.StatusInternalServerError:
			return "", fmt.Errorf("HTTP %d", status)
		case status == http.StatusOK && bytes.HasPrefix(bytes.TrimSpace(body), []byte("{")):
			return u, json.Unmarshal(body, into)
		}
	}
	return "", nil
}

// exchange makes one small JSON request through the egress guard.
func (r *Registry) exchange(ctx context.Context, method, target string, body []byte) (status int, reply []byte, err error) {
	if err := r.egress.CheckURL(target); err != nil {
		return 0, nil, err
	}
	req, err := http.NewRequestWithContext(ctx, method, target, bytes.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	req.Header.Set("Accept", "application/json")
	if body != nil {
		req.Header.Set("Content-Type", "application/json")
	}
	resp, err := r.egress.Client().Do(req)
	if err != nil {
		return 0, nil, err
	}
	defer resp.Body.Close()
	if reply, err = io.ReadAll(io.LimitReader(resp.Body, maxMetadataBytes+1)); len(reply) > maxMetadataBytes {
		return 0, nil, fmt.Errorf("the reply is larger than %d KiB", maxMetadataBytes>>10)
	}
	return resp.StatusCode, reply, err
}

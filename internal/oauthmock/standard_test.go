package oauthmock_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"

	"github.com/deeplinq/deeplinq/internal/oauthmock"
)

// An independent client shows that the standard server speaks the standards.
func TestStandardServer(t *testing.T) {
	s := oauthmock.New(t, oauthmock.Config{})
	decode := func(resp *http.Response, err error) (members map[string]any) {
		require.NoError(t, err)
		defer resp.Body.Close()
		require.NoError(t, json.UnmarshalRead(resp.Body, &members))
		return members
	}
	metadata := decode(http.Get(s.URL + "/.well-known/oauth-authorization-server")) //nolint:bodyclose // decode closes it
	registration := strings.NewReader(`{"redirect_uris":["https://app.test/cb"]}`)
	client := decode(http.Post(metadata["registration_endpoint"].(string), "application/json", registration)) //nolint:bodyclose // decode closes it
	app := oauth2.Config{
		ClientID: client["client_id"].(string), ClientSecret: client["client_secret"].(string),
		RedirectURL: "https://app.test/cb", Scopes: []string{"read"},
		Endpoint: oauth2.Endpoint{
			AuthURL: metadata["authorization_endpoint"].(string), TokenURL: metadata["token_endpoint"].(string), AuthStyle: oauth2.AuthStyleInHeader,
		},
	}
	verifier, resource := oauth2.GenerateVerifier(), oauth2.SetAuthURLParam("resource", "https://mcp.test")
	exchange := func(options ...oauth2.AuthCodeOption) (*oauth2.Token, error) {
		callback := s.Consent(app.AuthCodeURL("state", oauth2.S256ChallengeOption(verifier), resource)).Query()
		require.Equal(t, metadata["issuer"], callback.Get("iss"))
		return app.Exchange(t.Context(), callback.Get("code"), options...)
	}

	_, err := exchange(resource, oauth2.VerifierOption(oauth2.GenerateVerifier()))
	require.ErrorContains(t, err, "invalid_grant")
	_, err = exchange(oauth2.VerifierOption(verifier))
	require.ErrorContains(t, err, "invalid_target")
	first, err := exchange(resource, oauth2.VerifierOption(verifier))
	require.NoError(t, err)

	refresh := func() (*oauth2.Token, error) {
		return app.Exchange(t.Context(), "", resource,
			oauth2.SetAuthURLParam("grant_type", "refresh_token"), oauth2.SetAuthURLParam("refresh_token", first.RefreshToken))
	}
	second, err := refresh()
	require.NoError(t, err)
	grant, live := s.Check(second.AccessToken)
	require.True(t, live)
	require.Equal(t, oauthmock.Grant{Account: "U1", ClientID: app.ClientID, Resource: "https://mcp.test", Scopes: []string{"read"}}, grant)

	_, err = refresh()
	require.ErrorContains(t, err, "invalid_grant")
	_, live = s.Check(second.AccessToken)
	require.False(t, live, "reuse revokes the grant")
}

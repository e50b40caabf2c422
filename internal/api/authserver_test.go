package api_test

import (
	"encoding/base64"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/deeplinqtest"
	"github.com/deeplinq/deeplinq/delegation"
	"github.com/deeplinq/deeplinq/delegation/oauth"
	"github.com/deeplinq/deeplinq/internal/harness"
)

func TestAClientFindsTheAuthorizationServer(t *testing.T) {
	t.Parallel()
	d := harness.Start(t, deeplinq.Config{})
	for _, base := range []string{d.Gateway, d.API} {
		metadata := base + "/.well-known/oauth-protected-resource/mcp"
		for _, path := range []string{"/mcp", "/mcp/"} {
			assert.Equal(t, `Bearer resource_metadata="`+metadata+`"`, d.Do("POST", base+path, "", "{}").Want(401).Header.Get("WWW-Authenticate"))
			assert.Equal(t, `Bearer error="invalid_token", resource_metadata="`+metadata+`"`, d.Do("GET", base+path, "bad", nil).Want(401).Header.Get("WWW-Authenticate"))
		}
		for _, at := range []string{metadata, metadata + "/", strings.TrimSuffix(metadata, "/mcp")} {
			r := d.Do("GET", at, "", nil).Want(200)
			assert.Equal(t, []string{base + "/mcp", d.API, "*"}, []string{r.Get("resource"), r.Get("authorization_servers.0"), r.Header.Get("Access-Control-Allow-Origin")})
		}
		assert.Equal(t, d.API, d.Do("GET", base+oauth.MetadataPath, "", nil).Want(200).Get("issuer"))
	}
	d.Do("OPTIONS", oauth.TokenPath, "", nil, "Origin", "https://app.example").Want(204)
	d.Do("GET", oauth.TokenPath, "", nil).Want(405)
	d.Do("POST", oauth.RegisterPath, "", strings.Repeat("1", oauth.MaxRequest+1)).Want(413)
}

func TestMetadataNamesOnlyThePublicURLs(t *testing.T) {
	t.Parallel()
	get := func(h http.Handler, path string) *httptest.ResponseRecorder {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "http://forged.example"+path, nil)
		r.Header.Set("X-Forwarded-Host", "forged.example")
		h.ServeHTTP(w, r)
		return w
	}
	e := deeplinqtest.New(t, deeplinq.Config{PublicURL: "https://control.example/dl", GatewayURL: "https://gateway.example"})
	server, resource := get(e.API(), oauth.MetadataPath+"/dl").Body.String(), get(e.GatewayAPI(), oauth.ResourcePath).Body.String()
	assert.Contains(t, server, `"token_endpoint":"https://control.example/dl/oauth/token"`)
	assert.Contains(t, resource, `"resource":"https://gateway.example/mcp"`)
	assert.NotContains(t, server+resource, "forged")

	private := deeplinqtest.New(t, deeplinq.Config{})
	assert.Equal(t, 404, get(private.API(), oauth.MetadataPath).Code)
	assert.Equal(t, "Bearer", get(private.GatewayAPI(), "/mcp").Header().Get("WWW-Authenticate"))
}

func TestNoRouteTakesAClientsToken(t *testing.T) {
	w := walk{site: start(t)}
	w.doc = w.document()
	w.objects, w.values, _, _ = w.populate()
	w.populateWorkloads(w.objects, w.values)
	client := w.Do("POST", oauth.RegisterPath, "", `{"redirect_uris":["app://done"]}`).Want(201).Get("client_id")
	verifier := oauth2.GenerateVerifier()

	for _, base := range []string{w.Gateway, w.API} {
		request, err := w.Engine.OAuth().Authorization(t.Context(), url.Values{
			"response_type": {"code"}, "client_id": {client}, "resource": {base + "/mcp"},
			"code_challenge": {oauth2.S256ChallengeFromVerifier(verifier)}, "code_challenge_method": {"S256"},
		})
		require.NoError(t, err)
		by := authz.Actor{Org: authz.DefaultOrg, User: harness.AdminEmail, Role: authz.Admin}
		to, err := w.Engine.OAuth().Approve(t.Context(), by, request, delegation.Terms{Tools: []delegation.ToolGrant{{Tool: search}}})
		require.NoError(t, err)
		answer, err := url.Parse(to)
		require.NoError(t, err)
		form := url.Values{"grant_type": {"authorization_code"}, "code": answer.Query()["code"], "code_verifier": {verifier}}
		token := w.Do("POST", oauth.TokenPath, "", form.Encode(), "Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(client+":"))).Want(200).Get("access_token")

		w.Do("POST", base+"/mcp", token, `{"jsonrpc":"2.0","id":1,"method":"ping"}`).Want(200)
		for _, f := range fixtures {
			if f.takes != "" {
				assert.Equal(t, 401, w.send(t, f, w.objects, token).Status, f.route)
			}
		}
	}
}

package oauth_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/delegation/oauth"
	"github.com/deeplinq/deeplinq/internal/harness"
)

func refusal(t *testing.T, err error) *oauth.Error {
	t.Helper()
	var e *oauth.Error
	require.ErrorAs(t, err, &e)
	return e
}

func TestRegistration(t *testing.T) {
	w := start(t)
	for _, uri := range []string{
		"https://app.example/cb?x=1", "http://localhost/callback", "http://[::1]:8080/", "http://127.0.0.1:33418",
		"cursor://anysphere.cursor-mcp/oauth/callback", "com.example.app:/done",
	} {
		id := w.register("App", uri).Want(201).Get("client_id")
		to := w.approve(admin, tools(), "client_id", id, "redirect_uri", "")
		assert.True(t, strings.HasPrefix(to.String(), strings.TrimSuffix(uri, "x=1")), to)
	}
	for _, uri := range []string{
		"", "/relative", "//app.example/cb", "javascript:alert(1)", "JavaScript://x/%0Aalert(1)", "vbscript://x", "data:text/html,x", "data://x", "file:///etc/hosts",
		"blob://x", "http://app.example/cb", "http://localhost.app.example/", "https://app.example/cb#", "https://user@app.example/", "https:///cb", "https:app.example",
		`https://app.example\@other.example/`, " https://app.example/", "https://аpp.example/",
	} {
		assert.Equal(t, "invalid_redirect_uri", w.register("App", callback, uri).Want(400).Get("error"), uri)
	}
	assert.Equal(t, "invalid_redirect_uri", w.register("App").Want(400).Get("error"))
	assert.Equal(t, "invalid_client_metadata", w.register("App", strings.Fields(strings.Repeat(callback+" ", 50))...).Want(400).Get("error"))
	assert.Equal(t, "invalid_client_metadata", w.Do("POST", oauth.RegisterPath, "", `{"redirect_uris":"x"}`).Want(400).Get("error"))

	assert.Equal(t, "My App", w.register(" My\u202e\n App\x1b", callback).Get("client_name"))
	assert.Len(t, w.register(strings.Repeat("n", 5000), callback).Get("client_name"), 60)
	confidential := w.Do("POST", oauth.RegisterPath, "", J{"redirect_uris": []string{callback}, "token_endpoint_auth_method": "client_secret_post", "logo_uri": "x"}).Want(201)
	assert.Equal(t, "none", confidential.Get("token_endpoint_auth_method"))
	assert.Empty(t, confidential.Get("client_secret"))
}

func TestOnlyTheLoopbackPortMayDiffer(t *testing.T) {
	w := start(t)
	w.client = w.register("App", "http://localhost/callback", "https://app.example/cb", "app://localhost:1/cb").Get("client_id")
	to := w.approve(admin, tools(read), "redirect_uri", "http://localhost:51212/callback")
	assert.Equal(t, "localhost:51212", to.Host)
	assert.Equal(t, url.Values{"code": to.Query()["code"], "state": {"a b&c"}, "iss": {w.API}}, to.Query())
	w.requireWorks(tokens(w.redeem(to, "redirect_uri", "http://localhost:51212/callback")))

	for _, uri := range []string{
		"", "http://127.0.0.1/callback", "https://localhost/callback", "http://localhost:1/callback/", "http://localhost:1/callback?x", "http://localhost:1/x/../callback",
		"https://app.example:8443/cb", "https://app.example/cb/x", "https://app.example.other.example/cb", "app://localhost:2/cb",
	} {
		_, err := w.ask("redirect_uri", uri)
		assert.Empty(t, refusal(t, err).Return, uri)
	}
}

func TestBadRequests(t *testing.T) {
	w := start(t)
	for code, requests := range map[string][][]string{
		"unsupported_response_type": {{"response_type", "token"}},
		"invalid_request":           {{"code_challenge", ""}, {"code_challenge", "short"}, {"code_challenge_method", "plain"}, {"code_challenge_method", ""}},
		"invalid_target":            {{"resource", "https://other.example/mcp"}, {"resource", w.Gateway + "/proxy"}, {"resource", w.Gateway + "/mcp?x"}},
	} {
		for _, changes := range requests {
			_, err := w.ask(changes...)
			back, err := url.Parse(refusal(t, err).Return)
			require.NoError(t, err)
			assert.Equal(t, url.Values{"error": {code}, "error_description": back.Query()["error_description"], "state": {"a b&c"}, "iss": {w.API}}, back.Query(), changes)
		}
	}
	for _, changes := range [][]string{{"client_id", ""}, {"client_id", w.client[:len(w.client)-4]}, {"client_id", w.client + "\n"}, {"state", strings.Repeat("s", 5000)}} {
		_, err := w.ask(changes...)
		assert.Empty(t, refusal(t, err).Return)
	}
	twice := w.query()
	twice.Add("redirect_uri", "https://other.example/")
	_, err := w.Engine.OAuth().Authorization(t.Context(), twice)
	assert.Contains(t, refusal(t, err).Description, "more than once")
}

// publish serves metadata documents, of which only /good is in order, and counts the requests.
func publish(t *testing.T) (string, *atomic.Int64) {
	requests := new(atomic.Int64)
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		id, extra := "http://"+r.Host+r.URL.Path, ""
		switch r.URL.Path {
		case "/moved":
			http.Redirect(w, r, "/good", http.StatusFound)
		case "/copied":
			id = "https://other.example/client.json"
		case "/large":
			extra = strings.Repeat(" ", oauth.MaxRequest)
		case "/secret":
			extra = `,"token_endpoint_auth_method":"private_key_jwt"`
		}
		fmt.Fprintf(w, `{"client_id":%q,"client_name":"Published","redirect_uris":[%q,"javascript://x"]%s}`, id, callback, extra)
	}))
	t.Cleanup(site.Close)
	return site.URL, requests
}

func TestMetadataDocuments(t *testing.T) {
	w := start(t, harness.Loopback)
	site, _ := publish(t)
	w.client = site + "/good"
	request, err := w.ask()
	require.NoError(t, err)
	assert.Equal(t, []string{"Published", site}, []string{request.Client.Name, "http://" + request.Client.Publisher})
	w.requireWorks(tokens(w.refresh(w.signIn(tools(read)))))

	for _, path := range []string{"/moved", "/copied", "/large", "/secret", "", "/", "/x/../good", "/good#x"} {
		_, err := w.ask("client_id", site+path)
		assert.Equal(t, "invalid_client", refusal(t, err).Code, path)
	}
	for _, uri := range []string{"javascript://x", "https://other.example/"} {
		_, err := w.ask("redirect_uri", uri)
		assert.Empty(t, refusal(t, err).Return)
	}
}

func TestMetadataDocumentsPassTheEgressGuard(t *testing.T) {
	w := start(t)
	site, requests := publish(t)
	for _, id := range []string{site + "/good", strings.Replace(site, "http:", "https:", 1) + "/good"} {
		_, err := w.ask("client_id", id)
		assert.Contains(t, refusal(t, err).Description, "--allow-egress")
	}
	assert.Zero(t, requests.Load())
}

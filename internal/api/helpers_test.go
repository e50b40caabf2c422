package api_test

import (
	"bytes"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"maps"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/internal/fakes"
	"github.com/deeplinq/deeplinq/internal/harness"
	"github.com/deeplinq/deeplinq/internal/issuermock"
	"github.com/deeplinq/deeplinq/internal/oauthmock"
	"github.com/deeplinq/deeplinq/internal/oidcmock"
	"github.com/deeplinq/deeplinq/vault/connect"
)

type J = harness.J

const (
	sarah       = "sarah@example.com"
	notionToken = "ntn_only_the_gateway_may_see_this"
	search      = "notion:pages:search"
	read        = "notion:pages:read"
	internal    = "X-Internal-API-Token"
)

// A site is a deployment with a fake Notion, which its admin has connected, and a GitHub OAuth app.
type site struct {
	*harness.Deployment
	github  *oauthmock.Server
	issuers []*issuermock.Issuer
	idp     *oidcmock.Server
}

func start(t *testing.T) site {
	t.Parallel()
	notion := httptest.NewServer(fakes.NewNotion(notionToken))
	t.Cleanup(notion.Close)
	github := oauthmock.GitHub(t, oauthmock.Config{Lifetime: time.Hour})
	var d *harness.Deployment
	issuers, trusted := workloadIssuers(t, func() time.Time { return d.Engine.Clock.Now() })
	idp, signOn := identityProvider(t, func() time.Time { return d.Engine.Clock.Now() })
	d = harness.Start(t, deeplinq.Config{SSO: signOn, TrustedIssuers: trusted, SplitVault: unsplit, Services: &deeplinq.Services{
		URLs: map[string]string{"notion": notion.URL},
		Apps: map[string]connect.App{"github": {ClientID: github.ClientID, ClientSecret: github.ClientSecret, AuthURL: github.AuthURL, TokenURL: github.TokenURL}},
	}})
	d.Connect(d.Admin, "notion", notionToken, "read_pages search_content")
	return site{d, github, issuers, idp}
}

// agentWith registers an agent of the admin's, and returns it with a token for the permissions.
func (s site) agentWith(id string, permissions ...string) (harness.Agent, string) {
	a := s.NewAgent(s.Admin, id)
	s.Delegate(s.Admin, a, nil, permissions...)
	return a, s.Token(a, nil)
}

// task makes a task with the permission to search, and returns its path.
func (s site) task(agent string) string {
	request := J{"name": "Research", "requested_permissions": []J{{"permission_urn": search}}}
	return "/api/v1/tasks/" + s.Do("POST", "/api/v1/tasks/", agent, request).Want(201).Get("task_id")
}

func (s site) taskToken(agent, task string) string {
	s.Do("POST", task+"/activate", agent, nil).Want(200)
	return s.Do("POST", task+"/token", agent, nil).Want(200).Get("task_token")
}

func (s site) search(token string) harness.Reply {
	return s.Call(token, "notion.search_pages", J{"query": "Report"})
}

// beginFlow starts connecting GitHub, and consents. It returns the callback and the flow's cookie.
func (s site) beginFlow(user, query string) (callback, cookie string) {
	started := s.Do("GET", "/api/v1/oauth/github/authorize"+query, user, nil).Want(200)
	return s.github.Consent(started.Get("authorization_url")).String(), started.Header.Get("Set-Cookie")
}

// at returns the time d from now, as the API writes it.
func (s site) at(d time.Duration) string { return s.Engine.Clock.Now().Add(d).Format(time.RFC3339Nano) }

func newKey(t testing.TB) (public string, private ed25519.PrivateKey) {
	raw, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	return base64.StdEncoding.EncodeToString(raw), private
}

// has checks the named members of a reply, by path, and ignores the others.
func has(t testing.TB, r harness.Reply, want J) {
	t.Helper()
	for _, path := range slices.Sorted(maps.Keys(want)) {
		text, ok := want[path].(string)
		if !ok {
			encoded, err := json.Marshal(want[path])
			require.NoError(t, err)
			text = string(encoded)
		}
		assert.Equal(t, text, r.Get(path), "%s of %s", path, r.Body)
	}
}

// claims returns a token's claims without verifying them.
func claims(t testing.TB, token string) harness.Reply {
	_, parts, err := jwt.NewParser().ParseUnverified(token, jwt.MapClaims{})
	require.NoError(t, err)
	payload, err := base64.RawURLEncoding.DecodeString(parts[1])
	require.NoError(t, err)
	return harness.Reply{Body: bytes.TrimSpace(payload)}
}

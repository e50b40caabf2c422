package oauth_test

import (
	"context"
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation"
	"github.com/deeplinq/deeplinq/delegation/oauth"
	"github.com/deeplinq/deeplinq/internal/harness"
)

type J = harness.J

const (
	callback = "http://127.0.0.1/callback"
	verifier = "0123456789-0123456789-0123456789-0123456789"
	read     = "notes.read"
	write    = "notes.write"
)

var admin = authz.Actor{Org: authz.DefaultOrg, User: harness.AdminEmail, Role: authz.Admin}

// A world is a deployment with one registered client.
type world struct {
	*harness.Deployment
	client string
}

func start(t *testing.T, allowEgress ...string) world {
	t.Parallel()
	ok := func(context.Context, struct{}) (string, error) { return "done", nil }
	w := world{Deployment: harness.Start(t, deeplinq.Config{
		Tools: []deeplinq.FuncTool{deeplinq.Func(read, "Read", ok), deeplinq.Func(write, "Write", ok)}, AllowEgress: append([]string{}, allowEgress...),
	})}
	w.client = w.register("Editor", callback).Want(201).Get("client_id")
	return w
}

func (w world) register(name string, redirects ...string) harness.Reply {
	return w.Do("POST", oauth.RegisterPath, "", J{"client_name": name, "redirect_uris": redirects})
}

// with returns the values, changed by name and value pairs. An empty value removes its name.
func with(values url.Values, changes []string) url.Values {
	for i := 0; i < len(changes); i += 2 {
		if values.Del(changes[i]); changes[i+1] != "" {
			values.Set(changes[i], changes[i+1])
		}
	}
	return values
}

func (w world) query(changes ...string) url.Values {
	return with(url.Values{
		"response_type": {"code"}, "client_id": {w.client}, "redirect_uri": {callback}, "state": {"a b&c"}, "resource": {w.Gateway + "/mcp"},
		"code_challenge": {oauth2.S256ChallengeFromVerifier(verifier)}, "code_challenge_method": {"S256"},
	}, changes)
}

func (w world) ask(changes ...string) (*oauth.Request, error) {
	return w.Engine.OAuth().Authorization(w.T.Context(), w.query(changes...))
}

func tools(names ...string) (terms delegation.Terms) {
	for _, name := range names {
		terms.Tools = append(terms.Tools, delegation.ToolGrant{Tool: name})
	}
	return terms
}

// approve returns the URL that the browser is sent to.
func (w world) approve(by authz.Actor, terms delegation.Terms, changes ...string) *url.URL {
	w.T.Helper()
	request, err := w.ask(changes...)
	require.NoError(w.T, err)
	to, err := w.Engine.OAuth().Approve(w.T.Context(), by, request, terms)
	require.NoError(w.T, err)
	u, err := url.Parse(to)
	require.NoError(w.T, err)
	return u
}

func (w world) post(path string, fields ...string) harness.Reply {
	return w.Do("POST", path, "", with(url.Values{"client_id": {w.client}}, fields).Encode(), "Content-Type", "application/x-www-form-urlencoded")
}

func (w world) redeem(answer *url.URL, changes ...string) harness.Reply {
	return w.post(oauth.TokenPath, append([]string{"grant_type", "authorization_code", "code", answer.Query().Get("code"), "code_verifier", verifier}, changes...)...)
}

// An installation holds one pair of tokens.
type installation struct{ access, refresh string }

func tokens(r harness.Reply) installation {
	return installation{r.Want(200).Get("access_token"), r.Get("refresh_token")}
}

func (w world) signIn(terms delegation.Terms, changes ...string) installation {
	w.T.Helper()
	return tokens(w.redeem(w.approve(admin, terms, changes...)))
}

func (w world) refresh(in installation, changes ...string) harness.Reply {
	return w.post(oauth.TokenPath, append([]string{"grant_type", "refresh_token", "refresh_token", in.refresh}, changes...)...)
}

func (w world) agent() string { return w.Engine.Grants().Clients().AgentID(admin, w.client) }

func (w world) call(in installation, tool string) harness.Reply {
	return w.RPC(in.access, "tools/call", J{"name": tool}, "MCP-Protocol-Version", "2025-11-25")
}

func (w world) requireWorks(in installation) {
	w.T.Helper()
	r := w.call(in, read).Want(200)
	require.Equal(w.T, "done", r.Get("result.content.0.text"), "%s", r.Body)
}

func (w world) requireEnded(in installation) {
	w.T.Helper()
	require.Contains(w.T, w.call(in, read).Want(401).Header.Get("WWW-Authenticate"), `error="invalid_token", resource_metadata=`)
	require.Equal(w.T, "invalid_grant", w.refresh(in).Want(400).Get("error"))
}

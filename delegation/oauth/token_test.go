package oauth_test

import (
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/delegation/oauth"
	"github.com/deeplinq/deeplinq/internal/harness"
)

func TestACodeIsBoundToItsRequestAndWorksOnce(t *testing.T) {
	w := start(t)
	answer := w.approve(admin, tools(read), "resource", w.Gateway+"/mcp/")
	for code, requests := range map[string][][]string{
		"invalid_grant": {
			{"code_verifier", ""}, {"code_verifier", verifier + "x"}, {"code", "other"}, {"redirect_uri", "http://127.0.0.1:1/callback"},
			{"client_id", w.register("Editor", callback).Get("client_id")}, {"grant_type", "refresh_token", "refresh_token", answer.Query().Get("code")},
		},
		"invalid_target":         {{"resource", w.API + "/mcp"}},
		"invalid_client":         {{"client_id", "unknown"}},
		"invalid_request":        {{"client_id", ""}, {"code", ""}},
		"unsupported_grant_type": {{"grant_type", "password"}},
	} {
		for _, changes := range requests {
			assert.Equal(t, code, w.redeem(answer, changes...).Want(400).Get("error"), changes)
		}
	}
	reply := w.redeem(answer, "resource", w.Gateway+"/mcp")
	assert.Equal(t, []string{"Bearer", "3600", "no-store"}, []string{reply.Get("token_type"), reply.Get("expires_in"), reply.Header.Get("Cache-Control")})
	in := tokens(reply)
	w.requireWorks(in)
	w.redeem(answer, "code_verifier", verifier+"x").Want(400)
	w.requireWorks(in)
	w.redeem(answer).Want(400)
	w.requireEnded(in)

	late := w.approve(admin, tools(read))
	w.Engine.Clock.Advance(5 * time.Minute)
	w.redeem(late).Want(400)
}

func TestRefreshHasAGracePeriod(t *testing.T) {
	w := start(t)
	first, other := w.signIn(tools(read)), w.signIn(tools(read))
	w.Initialize(first.access)
	w.Engine.Clock.Advance(2 * time.Hour)
	w.call(first, read).Want(401)
	w.Restart()

	replicas, replies := []world{w, {w.Replica(), w.client}}, make([]harness.Reply, 8)
	var racing sync.WaitGroup
	for i := range replies {
		racing.Go(func() { replies[i] = replicas[i%2].refresh(first, "resource", w.Gateway+"/mcp/") })
	}
	racing.Wait()
	w.Engine.Clock.Advance(oauth.Grace)
	second := tokens(w.refresh(first))
	assert.NotEqual(t, first.refresh, second.refresh)
	for _, r := range replies {
		w.requireWorks(tokens(r))
		assert.Equal(t, second.refresh, tokens(r).refresh)
	}
	assert.Equal(t, "done", w.Call(second.access, read, nil).Get("result.content.0.text"), "initialize holds across a refresh")

	w.Engine.Clock.Advance(time.Second)
	third := tokens(w.refresh(second))
	assert.Contains(t, w.refresh(first).Want(400).Get("error_description"), "already used")
	w.requireEnded(third)

	other = tokens(w.refresh(other))
	w.requireWorks(other)
	w.Engine.Clock.Advance(oauth.IdleLifetime)
	w.requireEnded(other)
}

func TestRevokingATokenSignsOneInstallationOut(t *testing.T) {
	w := start(t)
	a, b, c := w.signIn(tools(read)), w.signIn(tools(read)), w.signIn(tools(read))
	for _, token := range []string{a.access, b.refresh, b.refresh, "unknown", w.Admin, c.access[:len(c.access)-4]} {
		w.post(oauth.RevokePath, "token", token).Want(200)
	}
	w.post(oauth.RevokePath).Want(400)
	w.requireEnded(a)
	w.requireEnded(b)
	w.requireWorks(c)
	assert.Equal(t, "2", w.Do("GET", "/api/v1/audit/events?event_type=client_signed_out", w.Admin, nil).Get("total"))
}

func TestNoCodeOrTokenIsStored(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	w := world{Deployment: harness.Start(t, deeplinq.Config{Dir: dir})}
	w.client = w.register("Editor", callback).Get("client_id")
	answer := w.approve(admin, tools())
	first := tokens(w.redeem(answer))
	second := tokens(w.refresh(first))

	files, err := filepath.Glob(filepath.Join(dir, "*"))
	require.NoError(t, err)
	var stored string
	for _, file := range files {
		data, err := os.ReadFile(file)
		require.NoError(t, err)
		stored += string(data)
	}
	require.Contains(t, stored, w.agent())
	for _, secret := range []string{answer.Query().Get("code"), first.access, first.refresh, second.access, second.refresh} {
		assert.NotContains(t, stored, secret)
	}
}

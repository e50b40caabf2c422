package attest_test

import (
	"crypto/ed25519"
	"encoding/base64"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/deeplinqtest"
	"github.com/deeplinq/deeplinq/delegation"
	"github.com/deeplinq/deeplinq/delegation/attest"
)

func TestReplicasShareAnAgent(t *testing.T) {
	t.Parallel()
	w, issuer, p := start(t, attest.Kubernetes)
	w.grant(p.Agent)
	projected := issuer.Token(nil)
	first := w.bootstrap(attest.Kubernetes, projected)
	w.Restart()
	token := w.token(first).Value
	cached, err := w.Grants().Resolve(t.Context(), token)
	require.NoError(t, err)

	second := w.bootstrap(attest.Kubernetes, projected)
	var replicas sync.WaitGroup
	for range 98 {
		replicas.Go(func() { assert.NoError(t, w.try(attest.Kubernetes, projected)) })
	}
	replicas.Wait()
	again, err := w.Grants().Resolve(t.Context(), token)
	require.NoError(t, err)
	assert.Same(t, cached, again, "new keys leave cached tokens alone")
	w.token(first)

	last := w.bootstrap(attest.Kubernetes, projected)
	assert.Equal(t, p.Agent, last.Agent)
	assert.ErrorIs(t, errOf(w.prove(first)), authz.ErrUnauthenticated, "the 101st key replaces the oldest")
	for _, token := range []string{token, w.token(second).Value, w.token(last).Value} {
		w.Allow(token, "crm.read", nil)
	}
}

func TestNoTokenOutlastsItsKey(t *testing.T) {
	t.Parallel()
	w, issuer, p := start(t, attest.AWS)
	ctx := t.Context()
	w.grant(p.Agent)
	key := w.bootstrap(attest.AWS, issuer.Token(nil))
	assert.WithinDuration(t, w.clock.Now().Add(time.Hour), key.ExpiresAt, time.Second)
	w.clock.Advance(50 * time.Minute)
	token := w.token(key)

	session, err := w.Grants().Resolve(ctx, token.Value)
	require.NoError(t, err)
	task, err := w.Grants().CreateTask(ctx, session, delegation.TaskRequest{Name: "read", Permissions: []delegation.TaskPermission{{Permission: readNotes}}})
	require.NoError(t, err)
	require.NoError(t, errOf(w.Grants().ActivateTask(ctx, session, task.ID)))
	taskToken, err := w.Grants().TaskToken(ctx, session, task.ID)
	require.NoError(t, err)
	w.Allow(taskToken.Value, "crm.read", nil)

	w.clock.Advance(10 * time.Minute)
	for _, token := range []delegation.Token{token, taskToken} {
		assert.WithinDuration(t, key.ExpiresAt, token.ExpiresAt, 0)
		assert.ErrorIs(t, errOf(w.Grants().Resolve(ctx, token.Value)), authz.ErrUnauthenticated)
	}
	assert.ErrorIs(t, errOf(w.prove(key)), authz.ErrUnauthenticated)

	// The task itself goes on under the next key.
	session, err = w.Grants().Resolve(ctx, w.token(w.bootstrap(attest.AWS, issuer.Token(nil))).Value)
	require.NoError(t, err)
	taskToken, err = w.Grants().TaskToken(ctx, session, task.ID)
	require.NoError(t, err)
	w.Allow(taskToken.Value, "crm.read", nil)
}

func TestRotationAndDeactivationEndKeys(t *testing.T) {
	t.Parallel()
	w, issuer, p := start(t, attest.Azure)
	setStatus := func(status delegation.Status) {
		require.NoError(t, errOf(w.Grants().UpdateAgent(t.Context(), admin, p.Agent, delegation.AgentPatch{Status: &status})))
	}
	for _, end := range []func(){
		func() {
			public, _, err := ed25519.GenerateKey(nil)
			require.NoError(t, err)
			require.NoError(t, w.Grants().RotateKey(t.Context(), admin, p.Agent, base64.StdEncoding.EncodeToString(public)))
		},
		func() {
			setStatus(delegation.Inactive)
			assert.ErrorIs(t, w.try(attest.Azure, issuer.Token(nil)), authz.ErrForbidden)
			setStatus(delegation.Active)
		},
	} {
		w.grant(p.Agent)
		key := w.bootstrap(attest.Azure, issuer.Token(nil))
		token := w.token(key).Value
		w.Allow(token, "crm.read", nil)
		end()
		assert.ErrorIs(t, errOf(w.prove(key)), authz.ErrUnauthenticated)
		session, err := w.Grants().Resolve(t.Context(), token)
		require.NoError(t, err)
		assert.Error(t, session.Usable())
	}
}

// successes presents one token to two engines at once, and counts the keys that come of it.
func (w *world) successes(platform attest.Platform, token string) int64 {
	var count atomic.Int64
	var callers sync.WaitGroup
	for _, engine := range []*world{w, {w.Replica(), w.t, w.clock}} {
		for range 4 {
			callers.Go(func() {
				if err := engine.try(platform, token); err == nil {
					count.Add(1)
				} else {
					assert.ErrorContains(w.t, err, "already used")
				}
			})
		}
	}
	callers.Wait()
	return count.Load()
}

func TestAGitHubTokenWorksOnce(t *testing.T) {
	t.Parallel()
	w, issuer, _ := start(t, attest.GitHub)
	assert.EqualValues(t, 1, w.successes(attest.GitHub, issuer.Token(nil)))
}

func TestJoinTokens(t *testing.T) {
	t.Parallel()
	clock, ctx, dir := deeplinqtest.NewClock(), t.Context(), t.TempDir()
	w := &world{deeplinqtest.New(t, deeplinq.Config{Dir: dir, Now: clock.Now, TrustedIssuers: []attest.Issuer{{Platform: attest.Docker}}}), t, clock}
	p := w.policy(attest.Docker, "billing")
	issue := func() string {
		join, err := w.Attestation().IssueJoinToken(ctx, admin, p.ID, 0)
		require.NoError(t, err)
		return join.Token
	}
	assert.EqualValues(t, 1, w.successes(attest.Docker, issue()))

	token := issue()
	assert.ErrorIs(t, w.try(attest.Docker, token+"A"), authz.ErrUnauthenticated)
	for r, kind := range map[attest.Request]error{
		{Agent: "another"}: authz.ErrForbidden, {PublicKey: "junk"}: authz.ErrInvalid, {Container: "a b"}: authz.ErrInvalid,
	} {
		r.Platform, r.Token = attest.Docker, token
		assert.ErrorIs(t, errOf(w.Attestation().Bootstrap(ctx, r)), kind)
	}
	key := w.bootstrap(attest.Docker, token)
	assert.Equal(t, p.Agent, key.Agent, "a refusal did not use the token up")

	late := issue()
	clock.Advance(10 * time.Minute)
	assert.ErrorIs(t, w.try(attest.Docker, late), authz.ErrUnauthenticated)

	orphan := issue()
	untrusting := deeplinq.Config{Dir: dir, Now: clock.Now, TrustedIssuers: []attest.Issuer{{Platform: attest.Docker, Org: "other"}}}
	assert.ErrorIs(t, (&world{deeplinqtest.New(t, untrusting), t, clock}).try(attest.Docker, orphan), authz.ErrForbidden)
	require.NoError(t, errOf(w.Attestation().UpdatePolicy(ctx, admin, p.ID, attest.PolicyFields{Selector: "reports"})))
	assert.ErrorIs(t, w.try(attest.Docker, orphan), authz.ErrForbidden)

	files, err := filepath.Glob(filepath.Join(dir, "*.db*"))
	require.NoError(t, err)
	require.NotEmpty(t, files)
	require.NoError(t, w.Close())
	for _, path := range files {
		data, _ := os.ReadFile(path) // closing may remove the journal
		for _, secret := range []string{token, orphan, base64.StdEncoding.EncodeToString(key.Seed)} {
			assert.NotContains(t, string(data), secret)
		}
	}
}

package attest_test

import (
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/deeplinqtest"
	"github.com/deeplinq/deeplinq/delegation"
	"github.com/deeplinq/deeplinq/delegation/attest"
	"github.com/deeplinq/deeplinq/internal/issuermock"
)

const readNotes authz.Permission = "crm:notes:read"

var admin = deeplinq.Admin("root@example.com")

type claims = issuermock.Claims

// A world is an engine that trusts some issuers.
type world struct {
	*deeplinqtest.Engine
	t     *testing.T
	clock *deeplinqtest.Clock
}

func open(t *testing.T, clock *deeplinqtest.Clock, trusted ...attest.Issuer) *world {
	read := deeplinq.Func("crm.read", "", func(context.Context, struct{}) (string, error) { return "notes", nil }).Needs(readNotes).ReadOnly()
	return &world{deeplinqtest.New(t, deeplinq.Config{Now: clock.Now, TrustedIssuers: trusted, Tools: []deeplinq.FuncTool{read}}), t, clock}
}

// start returns a world with one issuer, and the policy for its usual token.
func start(t *testing.T, platform attest.Platform) (*world, *issuermock.Issuer, *attest.Policy) {
	clock := deeplinqtest.NewClock()
	issuer := issuermock.Start(t, platform, clock.Now)
	w := open(t, clock, issuer.Trusted)
	return w, issuer, w.policy(platform, issuermock.Selectors[platform])
}

func (w *world) policy(platform attest.Platform, selector string) *attest.Policy {
	w.t.Helper()
	p, err := w.Attestation().CreatePolicy(w.t.Context(), admin, attest.PolicyFields{Platform: platform, Selector: selector, AgentName: "billing"})
	require.NoError(w.t, err)
	return p
}

func (w *world) try(platform attest.Platform, token string) error {
	_, err := w.Attestation().Bootstrap(w.t.Context(), attest.Request{Platform: platform, Token: token})
	return err
}

func (w *world) bootstrap(platform attest.Platform, token string) attest.Key {
	w.t.Helper()
	key, err := w.Attestation().Bootstrap(w.t.Context(), attest.Request{Platform: platform, Token: token})
	require.NoError(w.t, err)
	return key
}

func (w *world) prove(key attest.Key) (delegation.Token, error) {
	challenge, err := w.Grants().Challenge(w.t.Context(), key.Agent)
	if err != nil {
		return delegation.Token{}, err
	}
	signature := base64.StdEncoding.EncodeToString(ed25519.Sign(ed25519.NewKeyFromSeed(key.Seed), []byte(challenge)))
	return w.Grants().Verify(w.t.Context(), delegation.Proof{Agent: key.Agent, Challenge: challenge, Signature: signature})
}

func (w *world) token(key attest.Key) delegation.Token {
	w.t.Helper()
	token, err := w.prove(key)
	require.NoError(w.t, err)
	return token
}

func (w *world) grant(agent string) {
	w.t.Helper()
	_, err := w.Grants().Delegate(w.t.Context(), deeplinq.User("ann@example.com"), delegation.Request{Agent: agent, Permissions: []authz.Permission{readNotes}})
	require.NoError(w.t, err)
}

func (w *world) events(kind string) []audit.Event {
	w.t.Helper()
	events, _, err := w.Audit().Events(w.t.Context(), admin, audit.Query{Type: kind})
	require.NoError(w.t, err)
	return events
}

func errOf[T any](_ T, err error) error { return err }

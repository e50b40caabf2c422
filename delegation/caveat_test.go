package delegation_test

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gopkg.in/macaroon.v2"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation"
	"github.com/deeplinq/deeplinq/internal/interop/nodetest"
)

func (w *world) present(agent, delegationToken string) (string, error) {
	return w.verify(delegation.Proof{Agent: agent, DelegationToken: delegationToken})
}

func withCaveats(t *testing.T, token string, caveats ...string) string {
	var m macaroon.Macaroon
	require.NoError(t, m.UnmarshalBinary(must(base64.RawURLEncoding.DecodeString(token))))
	for _, c := range caveats {
		require.NoError(t, m.AddFirstPartyCaveat([]byte(c)))
	}
	return base64.RawURLEncoding.EncodeToString(must(m.MarshalBinary()))
}

func TestInvariant10ATamperedMacaroonIsRefused(t *testing.T) {
	w := newWorld(t, deeplinq.Config{})
	const narrowing = `permissions = ["crm:*"]`
	token := withCaveats(t, w.delegate(ann, "a", "*:*").Token, narrowing)
	require.Len(t, w.holds(must(w.present("a", token))), 3)

	raw, encode := must(base64.RawURLEncoding.DecodeString(token)), base64.RawURLEncoding.EncodeToString
	replace := func(old, with string) string {
		require.Contains(t, string(raw), old)
		return encode(bytes.Replace(raw, []byte(old), []byte(with), 1))
	}
	for _, c := range [][2]string{
		{replace(fmt.Sprintf("%04xcid %s\n", len(narrowing)+9, narrowing), ""), "signature"},
		{replace("crm:*", "pay:*"), "signature"},
		{replace("deeptrail-gateway", "elsewhere-gateway"), "not a version 1 macaroon"},
		{encode(append(bytes.Clone(raw), 0)), "not a version 1 macaroon"},
		{withCaveats(t, token, "max_usage = 5"), "unknown caveat"},
		{withCaveats(t, token, "permissions = null"), "malformed"},
		{withCaveats(t, token, "expires = tomorrow"), "malformed"},
		{withCaveats(t, token, "agent = b"), "another agent"},
		{withCaveats(t, token, `arguments = {"crm:*":{"max":1}}`), "keyword"},
		{withCaveats(t, token, `arguments = {"crm:note:read":{}}`), "not among"},
		{withCaveats(t, token, strings.Fields(strings.Repeat("agent=a ", 30))...), "at most 32"},
	} {
		_, err := w.present("a", c[0])
		assert.ErrorIs(t, err, authz.ErrUnauthenticated)
		assert.ErrorContains(t, err, c[1])
	}
	assert.ErrorIs(t, errOf(w.present("b", token)), authz.ErrNotFound, "only its own agent redeems it")
	assert.Len(t, w.holds(must(w.present("a", withCaveats(t, token, `permissions = ["*:*"]`)))), 3, "a later caveat widens nothing")
	assert.Empty(t, w.holds(must(w.present("a", withCaveats(t, token, `permissions = []`)))))
}

func TestTokenOnlyKeepsCaveatsOn(t *testing.T) {
	w := newWorld(t, deeplinq.Config{})
	d := must(w.Grants().Delegate(w.ctx, ann, delegation.Request{Agent: "a", Permissions: everything, TokenOnly: true}))
	assert.ErrorIs(t, errOf(w.verify(delegation.Proof{Agent: "a", Delegation: d.ID})), authz.ErrForbidden)
	assert.ErrorIs(t, errOf(w.verify(delegation.Proof{Agent: "a", Delegation: d.ID, DelegationToken: w.delegate(ann, "b", refund).Token})), authz.ErrInvalid)
	assert.Empty(t, w.holds(w.signIn("a")))

	token := must(w.present("a", withCaveats(t, d.Token, `arguments = {"pay:*":`+string(atMost(5))+`}`)))
	_ = w.Deny(w.redeem(w.child(token, "a", "*:*")), "pay.refund", payment{6}, authz.ArgumentRefused)
}

func TestMacaroonsJSAddsCaveats(t *testing.T) {
	w := newWorld(t, deeplinq.Config{})
	d := w.delegate(ann, "a", "*:*")
	narrowed, err := nodetest.Command(t, "testdata/add-caveats.cjs", d.Token, `permissions = ["pay:*"]`, `arguments = {"pay:*":`+string(atMost(5))+`}`,
		"expires = "+w.Clock.Now().Add(time.Minute).Format(time.RFC3339)).Output()
	require.NoError(t, err)
	token := must(w.present("a", string(narrowed)))
	w.Allow(token, "pay.refund", payment{5})
	_ = w.Deny(token, "pay.refund", payment{6}, authz.ArgumentRefused)
	assert.Equal(t, d.ID+"#caveat-3", w.Deny(token, "crm.read", nil, authz.NotDelegated).Grant)

	w.Clock.Advance(time.Minute)
	assert.False(t, w.allowed(token, refund))
	assert.ErrorContains(t, errOf(w.present("a", string(narrowed))), "expired")
}

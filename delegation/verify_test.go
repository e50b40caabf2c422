package delegation_test

import (
	"encoding/base64"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation"
)

func TestVerifyChoosesTheAuthority(t *testing.T) {
	w := newWorld(t, deeplinq.Config{})
	none := w.signIn("a")
	older := w.delegate(ann, "a", readNotes)
	w.delegate(ann, "a", writeNotes)
	w.stand(ann, "a", refund)
	w.child(w.redeem(w.delegate(bob, "b", readDeals)), "a", readDeals)
	assert.Empty(t, w.holds(none))
	assert.Equal(t, perms{writeNotes, refund}, w.holds(w.signIn("a")))
	assert.Equal(t, perms{readNotes}, w.holds(w.redeem(older)))

	w.delegate(bob, "a", readDeals)
	assert.ErrorContains(t, errOf(w.verify(delegation.Proof{Agent: "a"})), "Several users")
	assert.Equal(t, perms{readDeals}, w.holds(must(w.verify(delegation.Proof{Agent: "a", OnBehalfOf: " Bob@Example.com"}))))
	assert.ErrorIs(t, errOf(w.verify(delegation.Proof{Agent: "a", OnBehalfOf: bob.User, Delegation: older.ID})), authz.ErrNotFound)
}

func TestAChallengeWorksOnce(t *testing.T) {
	w := newWorld(t, deeplinq.Config{})
	proof, other := must(w.sign(delegation.Proof{Agent: "a"})), w.replica()
	var issued atomic.Int32
	var callers sync.WaitGroup
	for _, engine := range []*world{w, other, w, other} {
		callers.Go(func() {
			if errOf(engine.Grants().Verify(w.ctx, proof)) == nil {
				issued.Add(1)
			}
		})
	}
	callers.Wait()
	assert.EqualValues(t, 1, issued.Load())

	late := must(w.sign(delegation.Proof{Agent: "a"}))
	w.Clock.Advance(delegation.ChallengeLifetime)
	assert.ErrorIs(t, errOf(w.Grants().Verify(w.ctx, late)), authz.ErrUnauthenticated)

	w.keys["b"] = w.keys["a"]
	borrowed := must(w.sign(delegation.Proof{Agent: "b"}))
	borrowed.Agent = "a"
	assert.ErrorContains(t, errOf(w.Grants().Verify(w.ctx, borrowed)), "challenge is unknown")
}

func TestOnlyGenuineAgentTokensResolve(t *testing.T) {
	w := newWorld(t, deeplinq.Config{})
	d := w.delegate(ann, "a", readNotes)
	token := w.redeem(d)
	parts, wider := strings.Split(token, "."), strings.Split(w.redeem(w.delegate(ann, "a", "*:*")), ".")
	with := func(claim string, value any) string {
		claims := jwt.MapClaims{}
		_, _, err := jwt.NewParser().ParseUnverified(token, claims)
		require.NoError(t, err)
		claims[claim] = value
		return must(w.Keys().Sign(w.ctx, claims))
	}
	for name, bad := range map[string]string{
		"empty": "", "a macaroon": d.Token, "padded": token + "=", "spliced": parts[0] + "." + wider[1] + "." + parts[2],
		"unsigned": base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`)) + "." + parts[1] + ".",
		"issuer":   with("iss", "other"), "audience": with("aud", delegation.Issuer), "type": with("token_type", "user"), "no expiry": with("exp", nil),
	} {
		assert.ErrorIs(t, errOf(w.Grants().Resolve(w.ctx, bad)), authz.ErrUnauthenticated, name)
	}
	assert.Equal(t, perms{readNotes}, w.holds(with("delegated_permissions", everything)), "permission claims only inform")
}

func TestLongPermissionClaimsAreCut(t *testing.T) {
	var many perms
	for i := range 500 {
		many = append(many, authz.Permission(fmt.Sprint("app:things:action-", i)))
	}
	w := newWorld(t, deeplinq.Config{Permissions: many})
	token, claims := w.redeem(w.delegate(ann, "a", "app:*")), jwt.MapClaims{}
	_, _, err := jwt.NewParser().ParseUnverified(token, claims)
	require.NoError(t, err)
	assert.Equal(t, true, claims["permissions_truncated"])
	assert.Less(t, len(token), 4096)
	assert.Len(t, w.holds(token), 500)
}

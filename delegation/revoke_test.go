package delegation_test

import (
	"context"
	"errors"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation"
	"github.com/deeplinq/deeplinq/delegation/account"
	"github.com/deeplinq/deeplinq/store"
	"github.com/deeplinq/deeplinq/store/sqlite"
	"github.com/deeplinq/deeplinq/vault/connect"
)

// A tree is one line of descent: the tokens of a, of b, of c, and of c's task.
type tree struct {
	root, child, task string
	a, b              string // the first two agents
	user              authz.Actor
	tokens            []string
}

func TestInvariant2RevocationReachesEveryDescendant(t *testing.T) {
	w := newWorld(t, deeplinq.Config{})
	other := w.replica()
	w.addUser(ann)
	w.addUser(admin)
	var ended, kept []string
	for _, c := range []struct {
		name      string
		standing  bool
		user      authz.Actor
		survivors int
		revoke    func(tree)
	}{
		{"root", false, bob, 0, func(x tree) { must(w.Grants().Revoke(w.ctx, x.user, x.root)) }},
		{"standing", true, bob, 0, func(x tree) { must(w.Grants().Revoke(w.ctx, admin, x.root)) }},
		{"tools", true, bob, 0, func(x tree) { w.stand(x.user, x.a) }},
		{"child", false, bob, 1, func(x tree) { must(w.Grants().RevokeChild(w.ctx, w.session(x.tokens[0]), x.child)) }},
		{"token", false, bob, 1, func(x tree) { require.NoError(t, w.Revoke(w.ctx, x.tokens[1])) }},
		{"task", false, bob, 3, func(x tree) { must(w.Grants().RevokeTask(w.ctx, w.session(x.tokens[2]), x.task)) }},
		{"completion", false, bob, 3, func(x tree) { must(w.Grants().CompleteTask(w.ctx, w.session(x.tokens[2]), x.task)) }},
		{"agent", false, bob, 1, func(x tree) { w.setAgent(x.b, delegation.Inactive); w.setAgent(x.b, delegation.Active) }},
		{"key", false, bob, 1, func(x tree) { w.rotate(admin, x.b) }},
		{"handover", false, bob, 0, func(x tree) { must(w.Grants().UpdateAgent(w.ctx, admin, x.a, delegation.AgentPatch{Owner: &bob.User})) }},
		{"policy", false, bob, 1, func(x tree) { w.policy(x.b, authz.Deny, "*", "*") }},
		{"user", false, ann, 0, func(x tree) { w.setUser(x.user, account.Disabled); w.setUser(x.user, account.Active) }},
		{"owner", false, bob, 1, func(tree) { w.setUser(admin, account.Disabled) }},
	} {
		x := tree{a: c.name + "-a", b: c.name + "-b", user: c.user}
		w.addAgent(operator, x.a)
		w.addAgent(map[bool]authz.Actor{true: admin, false: operator}[c.name == "owner"], x.b)
		if c.standing {
			w.stand(x.user, x.a, readNotes)
		} else {
			w.delegate(x.user, x.a, readNotes)
		}
		first := w.signIn(x.a)
		child := w.child(first, x.b, readNotes)
		x.root, x.child, x.tokens = w.session(first).Delegation, child.ID, []string{first, w.redeem(child), "", ""}
		x.tokens[2] = w.redeem(w.child(x.tokens[1], "c", readNotes))
		x.task, x.tokens[3] = w.task(x.tokens[2], taskFor(readNotes))
		for _, token := range x.tokens {
			require.True(t, w.allowed(token, readNotes) && other.allowed(token, readNotes), c.name)
		}
		c.revoke(x)
		for i, token := range x.tokens {
			err := errOf(w.Call(w.ctx, token, "crm.read", nil))
			assert.Equal(t, i >= c.survivors, errors.Is(err, authz.ErrRefused), "%s, token %d: %v", c.name, i, err)
		}
		kept, ended = append(kept, x.tokens[:c.survivors]...), append(ended, x.tokens[c.survivors:]...)
	}
	// However slow the machine, by now the other engine has caught up or refuses everything.
	time.Sleep(time.Second)
	w.Restart()
	for _, token := range ended {
		assert.False(t, other.allowed(token, readNotes) || w.allowed(token, readNotes))
	}
	for _, token := range kept {
		assert.True(t, w.allowed(token, readNotes))
	}
}

// A faultyFeed is a store whose change feed can be cut, or hidden from the background reader.
type faultyFeed struct {
	store.Store
	cut, onDemand atomic.Bool
}

type demandKey struct{}

func (f *faultyFeed) Changes(ctx context.Context, after int64) ([]string, int64, error) {
	if f.cut.Load() || f.onDemand.Load() && ctx.Value(demandKey{}) == nil {
		return nil, 0, errors.New("the feed is out of reach")
	}
	return f.Store.Changes(ctx, after)
}

// twoEngines returns engines on one store, the second of which reads it through feed.
func twoEngines(t *testing.T) (w, other *world, feed *faultyFeed) {
	cfg := deeplinq.Config{Dir: t.TempDir(), Services: &deeplinq.Services{}}
	w = newWorld(t, cfg)
	feed = &faultyFeed{Store: must(sqlite.Open(t.Context(), filepath.Join(cfg.Dir, "deeplinq.db")))}
	t.Cleanup(func() { assert.NoError(t, feed.Close()) })
	cfg.Store, cfg.Now = feed, w.Clock.Now
	other = openWorld(t, cfg)
	other.ctx = context.WithValue(other.ctx, demandKey{}, true)
	return w, other, feed
}

func TestInvariant2AStaleViewFailsClosedAndRecovers(t *testing.T) {
	w, other, feed := twoEngines(t)
	revoked, kept := w.redeem(w.delegate(ann, "a", readNotes)), w.redeem(w.delegate(ann, "b", readNotes))
	other.Allow(revoked, "crm.read", nil)
	other.Allow(kept, "crm.read", nil)

	feed.cut.Store(true)
	require.NoError(t, w.Revoke(w.ctx, revoked))
	time.Sleep(time.Second)
	_ = other.Deny(revoked, "crm.read", nil, authz.Unavailable)
	_ = other.Deny(kept, "crm.read", nil, authz.Unavailable)

	feed.cut.Store(false)
	require.Eventually(t, func() bool { return other.allowed(kept, readNotes) }, 10*time.Second, time.Millisecond)
	_ = other.Deny(revoked, "crm.read", nil, authz.Revoked)
}

func TestInvariant2ANewGrantWorksAtOnceOnAnotherEngine(t *testing.T) {
	w, other, feed := twoEngines(t)
	require.True(t, other.allowed(w.redeem(w.delegate(ann, "a", readNotes)), readNotes)) // caches the offers, the agent and its lack of a standing grant
	feed.onDemand.Store(true)

	must(w.Connections().Connect(w.ctx, ann, "notion", connect.Token{AccessToken: "ntn_test", Scope: "read_pages"}))
	notion := w.redeem(w.delegate(ann, "a", "notion:pages:read"))
	assert.True(t, other.allowed(notion, "notion:pages:read"), "a new connection")
	w.stand(ann, "a", refund)
	assert.True(t, other.allowed(w.signIn("a"), refund), "a new standing grant")
	require.NoError(t, w.Connections().Disconnect(w.ctx, ann, "notion"))
	assert.Equal(t, authz.NotAvailable, w.decide(notion, "notion:pages:read", 0).Reason)
	w.rotate(admin, "a")
	must(w.Keys().Rotate(w.ctx, operator, 0))
	assert.True(t, other.allowed(w.redeem(w.delegate(ann, "a", readDeals)), readDeals), "new keys")
}

func TestAClosedEngineAllowsNothing(t *testing.T) {
	w := newWorld(t, deeplinq.Config{})
	token := w.redeem(w.delegate(ann, "a", readNotes))
	require.True(t, w.allowed(token, readNotes))
	require.NoError(t, w.Close())
	assert.False(t, w.allowed(token, readNotes))
}

func TestKeyRotationKeepsOnlyTheRotatorsGrants(t *testing.T) {
	w := newWorld(t, deeplinq.Config{})
	anns, bobs := w.delegate(ann, "a", readNotes), w.delegate(bob, "a", readNotes)
	before, oldKey := w.redeem(anns), w.keys["a"]
	require.ErrorIs(t, w.Grants().RotateKey(w.ctx, ann, "a", w.newKey("spare")), authz.ErrForbidden)

	w.rotate(deeplinq.Admin(ann.User), "a")
	_ = w.Deny(before, "crm.read", nil, authz.TokenEnded)
	w.Allow(w.redeem(anns), "crm.read", nil)
	w.rotate(deeplinq.Admin(bob.User), "a")
	for _, d := range []*delegation.Issued{anns, bobs} {
		assert.ErrorIs(t, errOf(w.verify(delegation.Proof{Agent: "a", Delegation: d.ID})), authz.ErrForbidden)
	}
	w.keys["a"] = oldKey
	assert.ErrorIs(t, errOf(w.verify(delegation.Proof{Agent: "a"})), authz.ErrUnauthenticated)
}

func TestSigningKeyRotation(t *testing.T) {
	w := newWorld(t, deeplinq.Config{})
	d := w.delegate(ann, "a", readNotes)
	old := w.redeem(d)
	require.ErrorIs(t, errOf(w.Keys().Rotate(w.ctx, admin, 0)), authz.ErrForbidden)
	must(w.Keys().Rotate(w.ctx, operator, time.Hour))
	must(w.Keys().Rotate(w.ctx, operator, 5*time.Hour)) // does not prolong the first key
	assert.True(t, w.allowed(old, readNotes))
	assert.Len(t, must(w.Keys().Public(w.ctx)), 3)

	w.Clock.Advance(time.Hour)
	assert.ErrorIs(t, errOf(w.Grants().Resolve(w.ctx, old)), authz.ErrUnauthenticated)
	assert.Len(t, must(w.Keys().Public(w.ctx)), 2)
	assert.True(t, w.allowed(must(w.verify(delegation.Proof{Agent: "a", DelegationToken: d.Token})), readNotes))
}

func TestWhoMayRevokeAndList(t *testing.T) {
	w := newWorld(t, deeplinq.Config{})
	root := w.delegate(ann, "a", readNotes)
	child := w.child(w.redeem(root), "b", readNotes)
	assert.ErrorIs(t, errOf(w.Grants().Revoke(w.ctx, bob, root.ID)), authz.ErrNotFound)
	for _, token := range []string{w.redeem(child), w.redeem(w.delegate(bob, "a", readNotes))} {
		assert.ErrorIs(t, errOf(w.Grants().RevokeChild(w.ctx, w.session(token), child.ID)), authz.ErrNotFound)
	}
	must(w.Grants().Revoke(w.ctx, ann, root.ID))
	list, total, err := w.Grants().Delegations(w.ctx, ann, "", delegation.Page{})
	require.NoError(t, err)
	require.Equal(t, 2, total)
	assert.Equal(t, []string{child.ID, root.ID, "a", "revoked"}, []string{list[0].ID, list[0].Parent, list[0].Delegator, string(list[0].Status)})
}

func TestInvariant7OtherOrganizationsGrantsLookMissing(t *testing.T) {
	w := newWorld(t, deeplinq.Config{})
	outsider, g := authz.Actor{Org: "other", User: ann.User, Role: authz.Admin}, w.Grants()
	w.addAgent(outsider, "theirs")
	root, policy := w.delegate(ann, "a", readNotes), w.policy("b", authz.Deny, "*", "*")
	for i, err := range []error{
		errOf(w.subdelegate(w.redeem(root), delegation.Request{Agent: "theirs", Permissions: perms{readNotes}})),
		errOf(g.Delegate(w.ctx, ann, delegation.Request{Agent: "theirs", Permissions: perms{readNotes}})),
		errOf(g.SetTools(w.ctx, ann, "theirs", nil)),
		errOf(g.Agent(w.ctx, outsider, "a")),
		errOf(g.UpdateAgent(w.ctx, outsider, "a", delegation.AgentPatch{})),
		g.RotateKey(w.ctx, outsider, "a", w.newKey("spare")),
		errOf(g.Revoke(w.ctx, outsider, root.ID)),
		errOf(g.IssueToken(w.ctx, authz.Actor{Org: "other", Role: authz.Operator}, root.ID)),
		errOf(g.Policy(w.ctx, outsider, policy.ID)),
		errOf(g.DeletePolicy(w.ctx, outsider, policy.ID)),
		errOf(g.UpdatePolicy(w.ctx, admin, policy.ID, delegation.PolicyFields{Agent: "theirs"})),
	} {
		assert.ErrorIs(t, err, authz.ErrNotFound, i)
	}
}

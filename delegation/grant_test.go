package delegation_test

import (
	"context"
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation"
	"github.com/deeplinq/deeplinq/internal/caveat"
)

func TestWildcardsGainNothingLater(t *testing.T) {
	ceiling := perms{readNotes}
	w := newWorld(t, deeplinq.Config{UserPermissions: func(context.Context, string, string) (perms, error) { return ceiling, nil }})
	token := w.redeem(w.delegate(ann, "a", "crm:*"))
	ceiling = everything
	require.NoError(t, w.InvalidateUser(w.ctx, "", ann.User))
	assert.Equal(t, perms{readNotes}, w.holds(token))
	assert.Equal(t, perms{readNotes}, w.child(token, "b", "*:*").Permissions)
}

func TestExcessNamesWhatWasPossible(t *testing.T) {
	w := newWorld(t, deeplinq.Config{})
	token := w.redeem(w.delegate(ann, "a", readNotes))
	_, _, taskErr := w.startTask(token, taskFor(refund))
	for _, err := range []error{taskErr, errOf(w.subdelegate(token, delegation.Request{Agent: "b", Permissions: perms{readNotes, refund}}))} {
		assert.Equal(t, &authz.ExcessError{Invalid: perms{refund}, Allowed: perms{readNotes}}, err)
	}
}

func TestUsersGrantOnlyToTheirOwnAgentsOrAnAdmins(t *testing.T) {
	w := newWorld(t, deeplinq.Config{})
	w.addUser(admin)
	for owner, want := range map[authz.Actor]error{ann: nil, admin: nil, bob: authz.ErrForbidden} {
		w.addAgent(owner, owner.User)
		assert.ErrorIs(t, errOf(w.Grants().Delegate(w.ctx, ann, delegation.Request{Agent: owner.User, Permissions: everything})), want)
		assert.ErrorIs(t, errOf(w.Grants().SetTools(w.ctx, ann, owner.User, nil)), want)
	}
	assert.ErrorIs(t, errOf(w.Grants().UpdateAgent(w.ctx, bob, bob.User, delegation.AgentPatch{Owner: &admin.User})), authz.ErrForbidden)
	assert.ErrorIs(t, errOf(w.Grants().CreatePolicy(w.ctx, bob, delegation.PolicyFields{})), authz.ErrForbidden)
}

func TestTheDelegationAloneDecidesWhatItNames(t *testing.T) {
	w := newWorld(t, deeplinq.Config{})
	w.stand(ann, "a", refund, readNotes)
	d := must(w.Grants().Delegate(w.ctx, ann, delegation.Request{Agent: "a", Permissions: perms{refund}, Constraints: authz.Constraints{MaxUsage: 1}}))
	token := w.signIn("a")
	w.Allow(token, "pay.refund", nil)
	_ = w.Deny(token, "pay.refund", nil, authz.BudgetSpent)
	must(w.Grants().Revoke(w.ctx, ann, d.ID))
	_ = w.Deny(token, "pay.refund", nil, authz.Revoked)
	w.Allow(token, "crm.read", nil)
}

func TestChainsAreEightDeep(t *testing.T) {
	w := newWorld(t, deeplinq.Config{})
	w.stand(ann, "a", readNotes)
	w.delegate(ann, "b", readNotes)
	for _, token := range []string{w.signIn("a"), w.signIn("b")} {
		for range 7 {
			token = w.redeem(w.child(token, "c", readNotes))
		}
		assert.ErrorContains(t, errOf(w.subdelegate(token, delegation.Request{Agent: "c", Permissions: perms{readNotes}})), "at most 8")
		_, token = w.task(token, taskFor(readNotes))
		w.Allow(token, "crm.read", nil)
	}
}

func TestDecisionsNameTheHopAndTheRule(t *testing.T) {
	w := newWorld(t, deeplinq.Config{})
	root := must(w.Grants().Delegate(w.ctx, ann, delegation.Request{Agent: "a", Permissions: everything, Constraints: authz.Constraints{
		RateLimit: 1, RatePeriodSeconds: 60, Arguments: deeplinq.Schemas{refund: atMost(100)},
	}}))
	child := must(w.subdelegate(w.redeem(root), delegation.Request{Agent: "b", Permissions: perms{refund, readNotes}, Constraints: authz.Constraints{
		ApproveUnless: deeplinq.Schemas{refund: atMost(10)},
	}}))
	w.policy("a", authz.Deny, "crm:notes", "read")
	token := w.redeem(child)
	expect := func(p authz.Permission, amount int, want authz.Decision) {
		t.Helper()
		got := w.decide(token, p, amount)
		want.Permission, want.Detail = p, got.Detail
		assert.Equal(t, want, got)
	}
	expect(readDeals, 0, authz.Decision{Reason: authz.NotDelegated, Hop: 2, Grant: child.ID, Agent: "b", Rule: "permissions"})
	expect(readNotes, 0, authz.Decision{Reason: authz.PolicyDenied, Agent: "a", Rule: "deny crm:notes"})
	expect(refund, 101, authz.Decision{Reason: authz.ArgumentRefused, Hop: 1, Grant: root.ID, Agent: "a", Rule: "arguments", Argument: "amount"})
	expect(refund, 11, authz.Decision{Reason: authz.ApprovalRequired, Hop: 2, Grant: child.ID, Agent: "b", Rule: "approve_unless", Argument: "amount"})
	twin := must(w.Authorize(w.ctx, token, refund, json.RawMessage(`{"amount":1,"AMOUNT":500}`)))
	assert.Equal(t, authz.ArgumentRefused, twin.Reason)

	w.Allow(token, "pay.refund", payment{5})
	w.Clock.Advance(20 * time.Second)
	expect(refund, 5, authz.Decision{Reason: authz.RateLimited, Hop: 1, Grant: root.ID, Agent: "a", Rule: "rate_limit", RetryAfter: 40 * time.Second})
}

func TestTaskStates(t *testing.T) {
	w := newWorld(t, deeplinq.Config{})
	g, from := w.Grants(), w.session(w.redeem(w.delegate(ann, "a", readNotes)))
	req := taskFor(readNotes)
	req.AutoRevoke = new(false)
	id := must(g.CreateTask(w.ctx, from, req)).ID
	assert.ErrorIs(t, errOf(g.TaskToken(w.ctx, from, id)), authz.ErrConflict)
	assert.ErrorIs(t, errOf(g.CompleteTask(w.ctx, from, id)), authz.ErrConflict)
	must(g.ActivateTask(w.ctx, from, id))
	assert.ErrorIs(t, errOf(g.ActivateTask(w.ctx, from, id)), authz.ErrConflict)
	token := must(g.TaskToken(w.ctx, from, id)).Value
	must(g.CompleteTask(w.ctx, from, id))
	w.Allow(token, "crm.read", nil)
	must(g.RevokeTask(w.ctx, from, id))
	_ = w.Deny(token, "crm.read", nil, authz.Revoked)

	late := must(g.CreateTask(w.ctx, from, req)).ID
	w.Clock.Advance(time.Hour)
	assert.ErrorIs(t, errOf(g.ActivateTask(w.ctx, from, late)), authz.ErrConflict)
	expired, total, err := g.Tasks(w.ctx, from, delegation.Expired, delegation.Page{})
	require.NoError(t, err)
	require.Equal(t, 1, total)
	assert.Equal(t, late, expired[0].ID)

	req.Permissions = append(req.Permissions, delegation.TaskPermission{Permission: "crm:*"})
	assert.ErrorContains(t, errOf(g.CreateTask(w.ctx, from, req)), "More than one entry")
}

func TestATaskBelongsToTheAuthorityThatMadeIt(t *testing.T) {
	w := newWorld(t, deeplinq.Config{})
	d := w.delegate(ann, "a", readNotes, refund)
	id, token := w.task(w.redeem(d), taskFor(refund))
	narrowed := must(w.verify(delegation.Proof{Agent: "a", DelegationToken: must(caveat.Add(d.Token, caveat.Set{Permissions: perms{readNotes}}))}))
	for other, want := range map[string]error{
		token: authz.ErrForbidden, narrowed: authz.ErrForbidden, w.redeem(w.delegate(ann, "a", readNotes)): authz.ErrForbidden,
		w.redeem(w.delegate(bob, "a", refund)): authz.ErrNotFound, w.redeem(w.delegate(ann, "b", refund)): authz.ErrNotFound,
	} {
		assert.ErrorIs(t, errOf(w.Grants().TaskToken(w.ctx, w.session(other), id)), want)
	}
	assert.ErrorIs(t, errOf(w.verify(delegation.Proof{Agent: "a", Delegation: id})), authz.ErrNotFound)
	assert.ErrorIs(t, errOf(w.subdelegate(token, delegation.Request{Agent: "b", Permissions: perms{refund}})), authz.ErrForbidden)
	assert.ErrorIs(t, errOf(w.Grants().CreateTask(w.ctx, w.session(token), taskFor(refund))), authz.ErrForbidden)
}

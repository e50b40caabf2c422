package delegation_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation"
	"github.com/deeplinq/deeplinq/delegation/account"
	"github.com/deeplinq/deeplinq/internal/caveat"
)

// Random operations are applied to the engine and to the model. They must agree on which succeed,
// and after each on what the tokens can do.
func TestInvariant1AuthorityOnlyNarrows(t *testing.T) {
	seen := map[authz.Reason]bool{}
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			s := newSimulation(t, seed, seen)
			for s.step = range 200 {
				s.operate()
				s.compare(s.recent(8))
			}
			s.compare(s.tokens)
		})
	}
	for _, reason := range []authz.Reason{
		authz.Granted, authz.NotDelegated, authz.NotAvailable, authz.Revoked, authz.TokenEnded, authz.ArgumentRefused,
		authz.PolicyDenied, authz.RateLimited, authz.BudgetSpent, authz.ApprovalRequired,
	} {
		assert.True(t, seen[reason], "no decision was %s", reason)
	}
}

type simulation struct {
	*world
	model
	*rand.Rand
	step int
	seen map[authz.Reason]bool
}

func newSimulation(t *testing.T, seed uint64, seen map[authz.Reason]bool) *simulation {
	s := &simulation{Rand: rand.New(rand.NewPCG(seed, 1)), seen: seen}
	s.model = model{standing: map[[2]string]*modelGrant{}, off: map[string]bool{}, ceilings: map[string]perms{ann.User: everything, bob.User: everything}}
	s.world = newWorld(t, deeplinq.Config{UserPermissions: func(_ context.Context, _, user string) (perms, error) { return s.ceilings[user], nil }})
	s.now = s.Clock.Now()
	s.addUser(ann) // Bob is an application's own user, with no account.
	return s
}

func pick[T any](s *simulation, from ...T) T { return from[s.IntN(len(from))] }

func (s *simulation) oneIn(n int) bool           { return s.IntN(n) == 0 }
func (s *simulation) someAgent() string          { return pick(s, "a", "b", "c") }
func (s *simulation) recent(n int) []*modelToken { return s.tokens[max(0, len(s.tokens)-n):] }

func (s *simulation) somePatterns() (patterns perms) {
	for range 1 + s.IntN(2) {
		patterns = append(patterns, pick(s, append(perms{"*:*", "*:*", "*:*", "crm:*", "crm:*", "crm:notes:*"}, everything...)...))
	}
	return patterns
}

// someToken prefers a token that still works, so that trees grow deep.
func (s *simulation) someToken() *modelToken {
	t := pick(s, s.recent(6)...)
	for i := 0; i < 5 && len(s.usable(t)) == 0; i++ {
		t = pick(s, s.recent(20)...)
	}
	return t
}

// agree checks that an operation succeeded just if the model says so.
func (s *simulation) agree(want bool, err error) bool {
	s.t.Helper()
	require.Equal(s.t, want, err == nil, "step %d: %v", s.step, err)
	return want
}

func (s *simulation) compare(tokens []*modelToken) {
	for _, t := range tokens {
		for _, p := range everything {
			amount := pick(s, 0, 10, 50, 90)
			d, err := s.Authorize(s.ctx, t.value, p, payment{amount})
			require.True(s.t, err == nil || errors.Is(err, authz.ErrUnauthenticated), err)
			s.seen[d.Reason] = true
			got := refused
			switch d.Reason {
			case authz.Granted:
				got = allowed
			case authz.ApprovalRequired:
				got = held
			case authz.RateLimited, authz.BudgetSpent:
				got = spent
			}
			require.Equal(s.t, s.model.decide(t, p, amount), got, "step %d, %s with %d: %+v", s.step, p, amount, d)
			require.Equal(s.t, got == allowed, d.Allowed)
		}
	}
}

func (s *simulation) operate() {
	if len(s.tokens) == 0 || len(s.delegations) == 0 {
		s.userDelegates()
		return
	}
	pick(s, s.userDelegates, s.agentDelegates, s.agentDelegates, s.agentDelegates, s.setStanding, s.signInNewest,
		s.redeemAny, s.runTask, s.call, s.call, s.disturb, s.disturb, s.disturb)()
}

func (s *simulation) disturb() {
	pick(s, s.revoke, s.revoke, s.revokeStanding, s.endTask, s.changePolicy, s.changePolicy, s.changeCeiling, s.wait, s.wait,
		s.toggleAgent, s.toggleUser, s.rotateAgent, s.restart)()
}

// constrain gives g random limits, and returns them as constraints.
func (s *simulation) constrain(g *modelGrant) (c authz.Constraints) {
	hours := pick(s, 0, 1, 30, -1)
	switch g.expires = s.now.Add(time.Duration(hours) * time.Hour); hours {
	case 0:
		g.expires = s.now.Add(8 * time.Hour)
	case -1:
		g.expires, c.UntilRevoked = never, true
	default:
		c.ExpiresInHours = float64(hours)
	}
	g.maxUsage, g.rate = pick(s, 0, 0, 0, 5), pick(s, 0, 0, 0, 3)
	c.MaxUsage, c.RateLimit = int64(g.maxUsage), int64(g.rate)
	if len(g.permissions) > 0 && s.oneIn(5) {
		g.approval = perms{pick(s, g.permissions...)}
		c.RequireApproval = g.approval
	}
	g.ceiling, c.Arguments = s.someRule(g.permissions)
	g.unless, c.ApproveUnless = s.someRule(g.permissions)
	return c
}

func (s *simulation) someRule(on perms) (map[authz.Permission]int, deeplinq.Schemas) {
	if len(on) == 0 || !s.oneIn(3) {
		return nil, nil
	}
	name, limit, limits := pick(s, "*:*", pick(s, on...)), pick(s, 10, 50), map[authz.Permission]int{}
	matched, _ := matching(perms{name}, on)
	for _, p := range matched {
		limits[p] = limit
	}
	return limits, deeplinq.Schemas{name: atMost(limit)}
}

func (s *simulation) userDelegates() {
	by, patterns := pick(s, ann, bob), s.somePatterns()
	g, ok := &modelGrant{user: by.User, agent: s.someAgent()}, false
	g.permissions, ok = matching(patterns, s.ceilings[by.User])
	issued, err := s.Grants().Delegate(s.ctx, by, delegation.Request{Agent: g.agent, Permissions: patterns, Constraints: s.constrain(g)})
	if s.agree(ok && !s.off[g.agent], err) {
		s.record(g, issued)
	}
}

func (s *simulation) agentDelegates() {
	t, patterns := s.someToken(), s.somePatterns()
	g, ok := &modelGrant{agent: s.someAgent()}, false
	g.permissions, ok = matching(patterns, s.usable(t))
	depth := 1 + len(slices.DeleteFunc(slices.Clone(t.hops), func(h *modelGrant) bool { return h.id == "" }))
	issued, err := s.subdelegate(t.value, delegation.Request{Agent: g.agent, Permissions: patterns, Constraints: s.constrain(g)})
	if s.agree(ok && !s.off[g.agent] && t.task == nil && depth < 8, err) {
		s.derive(t, g)
		s.record(g, issued)
	}
}

func (s *simulation) record(g *modelGrant, issued *delegation.Issued) {
	require.Equal(s.t, g.permissions, issued.Permissions)
	g.id, g.macaroon, s.delegations = issued.ID, issued.Token, append(s.delegations, g)
	s.redeemGrant(g)
}

func (s *simulation) redeemAny() { s.redeemGrant(pick(s, s.delegations...)) }

func (s *simulation) redeemGrant(g *modelGrant) {
	t := &modelToken{chain: g.from.with(g), user: g.user, agent: g.agent}
	proof := delegation.Proof{Agent: g.agent, Delegation: g.id}
	if s.oneIn(3) {
		narrow := &modelGrant{agent: g.agent, expires: s.now.Add(pick(s, time.Hour, 99*time.Hour))}
		set := caveat.Set{Permissions: s.somePatterns(), ExpiresAt: narrow.expires}
		narrow.permissions, _ = matching(set.Permissions, everything)
		narrow.ceiling, set.Arguments = s.someRule(g.permissions)
		proof, t.chain = delegation.Proof{Agent: g.agent, DelegationToken: must(caveat.Add(g.macaroon, set))}, t.with(narrow)
	}
	s.obtain(t, proof, !t.revoked() && s.now.Before(t.expiry(never)))
}

func (s *simulation) signInNewest() {
	t := &modelToken{user: pick(s, ann, bob).User, agent: s.someAgent(), followsStanding: true}
	for _, g := range s.delegations {
		if g.maker == "" && g.user == t.user && g.agent == t.agent && !g.revoked && s.now.Before(g.expires) {
			t.root = g
		}
	}
	standing := s.liveStanding(t.user, t.agent)
	s.obtain(t, delegation.Proof{Agent: t.agent, OnBehalfOf: t.user}, t.root != nil || standing != nil && len(standing.permissions) > 0)
}

func (s *simulation) obtain(t *modelToken, proof delegation.Proof, granted bool) {
	value, err := s.verify(proof)
	if s.agree(granted && !s.off[t.agent] && !s.off[t.user], err) {
		t.value, t.expires, s.tokens = value, t.expiry(s.now.Add(8*time.Hour)), append(s.tokens, t)
	}
}

func (s *simulation) setStanding() {
	by, agent := pick(s, ann, bob), s.someAgent()
	next := modelGrant{user: by.User, agent: agent, expires: never, ceiling: map[authz.Permission]int{}, unless: map[authz.Permission]int{}}
	var tools []delegation.ToolGrant
	for _, p := range s.ceilings[by.User] {
		tool := delegation.ToolGrant{Tool: toolOf[p]}
		switch s.IntN(6) {
		case 0:
			continue
		case 1:
			tool.Policy, next.approval = delegation.RequiresApproval, append(next.approval, p)
		case 2:
			tool.Arguments, next.ceiling[p] = atMost(50), 50
		case 3:
			tool.ApproveUnless, next.unless[p] = atMost(10), 10
		}
		tools, next.permissions = append(tools, tool), append(next.permissions, p)
	}
	if !s.agree(!s.off[agent], errOf(s.Grants().SetTools(s.ctx, by, agent, tools))) {
		return
	}
	if g := s.liveStanding(by.User, agent); g != nil {
		next.id = g.id
		*g = next
	} else {
		list, _, err := s.Grants().Delegations(s.ctx, by, agent, delegation.Page{Limit: 1})
		require.NoError(s.t, err)
		next.id, s.standing[[2]string{by.User, agent}] = list[0].ID, &next
	}
	s.obtain(&modelToken{chain: chain{standing: s.liveStanding(by.User, agent)}, user: by.User, agent: agent}, delegation.Proof{Agent: agent, Delegation: next.id}, true)
}

func (s *simulation) runTask() {
	t, req := s.someToken(), taskFor(s.somePatterns()[0])
	req.DeadlineMinutes = pick(s, 30, 1440)
	g, ok := &modelGrant{agent: t.agent, expires: s.now.Add(time.Duration(req.DeadlineMinutes) * time.Minute)}, false
	g.permissions, ok = matching(perms{req.Permissions[0].Permission}, s.usable(t))
	if s.oneIn(2) {
		g.perPermission, req.Permissions[0].MaxUsage = 1, new(int64(1))
	}
	if s.oneIn(3) {
		g.ceiling, req.Permissions[0].Constraints.Arguments = map[authz.Permission]int{readDeals: 10, readNotes: 10, writeNotes: 10, refund: 10}, atMost(10)
	}
	id, value, err := s.startTask(t.value, req)
	if s.agree(ok && t.task == nil, err) {
		s.derive(t, g)
		g.id, s.tasks = id, append(s.tasks, g)
		c := g.from.with(g)
		s.tokens = append(s.tokens, &modelToken{chain: c, value: value, user: t.user, agent: t.agent, task: g, expires: c.expiry(never)})
	}
}

func (s *simulation) call() {
	t := s.someToken()
	for range 3 {
		p := pick(s, everything...)
		if want := s.model.decide(t, p, 10); want != held && s.agree(want == allowed, errOf(s.Call(s.ctx, t.value, toolOf[p], payment{10}))) {
			s.spend(t, p)
		}
	}
}

func (s *simulation) revoke() {
	if grants := s.someToken().all(); len(grants) > 0 {
		if g := pick(s, grants...); g.macaroon != "" {
			g.revoked = s.agree(true, errOf(s.Grants().Revoke(s.ctx, deeplinq.User(g.user), g.id)))
		}
	}
}

func (s *simulation) revokeStanding() {
	if g := s.liveStanding(pick(s, ann, bob).User, s.someAgent()); g != nil {
		g.revoked = s.agree(true, errOf(s.Grants().Revoke(s.ctx, admin, g.id)))
	}
}

func (s *simulation) endTask() {
	if t := s.someToken(); t.task != nil && len(s.usable(t)) > 0 {
		t.task.revoked = s.agree(true, s.Revoke(s.ctx, t.value))
	}
}

func (s *simulation) changePolicy() {
	if len(s.policies) > 2 {
		must(s.Grants().DeletePolicy(s.ctx, admin, s.policies[0].id))
		s.policies = s.policies[1:]
		return
	}
	p := modelPolicy{agent: s.someAgent(), resource: pick(s, "*", "crm:*", "crm:notes", "pay:refunds"), action: pick(s, "*", "read", "create"),
		effect: pick(s, authz.Allow, authz.Deny, authz.RequireApproval, authz.RequireAdminApproval)}
	p.id = must(s.Grants().CreatePolicy(s.ctx, admin, delegation.PolicyFields{Name: "p", Agent: p.agent, Resources: []string{p.resource}, Actions: []string{p.action}, Effect: p.effect})).ID
	s.policies = append(s.policies, p)
}

func (s *simulation) changeCeiling() {
	user := pick(s, ann, bob).User
	s.ceilings[user] = slices.DeleteFunc(slices.Clone(everything), func(authz.Permission) bool { return s.oneIn(4) })
	require.NoError(s.t, s.InvalidateUser(s.ctx, "", pick(s, user, "")))
}

func (s *simulation) wait() {
	s.Clock.Advance(pick(s, 30*time.Minute, time.Hour, 7*time.Hour))
	s.now = s.Clock.Now()
}

// switchOff disables an agent or a user for a few operations.
func (s *simulation) switchOff(name string, set func(on bool)) {
	set(false)
	s.off[name] = true
	s.endTokens(name)
	s.compare(s.recent(8))
	s.redeemAny()
	s.agentDelegates()
	set(true)
	s.off[name] = false
}

func (s *simulation) toggleAgent() {
	id := s.someAgent()
	s.switchOff(id, func(on bool) {
		s.setAgent(id, map[bool]delegation.Status{true: delegation.Active, false: delegation.Inactive}[on])
	})
}

func (s *simulation) toggleUser() {
	s.switchOff(ann.User, func(on bool) {
		s.setUser(ann, map[bool]account.Status{true: account.Active, false: account.Disabled}[on])
	})
}

func (s *simulation) rotateAgent() {
	by, id := pick(s, deeplinq.Admin(ann.User), deeplinq.Admin(bob.User), operator), s.someAgent()
	s.world.rotate(by, id)
	s.model.rotate(by.User, id)
}

func (s *simulation) restart() {
	if s.oneIn(3) {
		must(s.Keys().Rotate(s.ctx, operator, 0))
		for _, t := range s.tokens {
			t.dead = true
		}
		s.compare(s.recent(8))
	}
	s.Restart()
}

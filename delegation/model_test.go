package delegation_test

import (
	"path"
	"slices"
	"strings"
	"time"

	"github.com/deeplinq/deeplinq/authz"
)

// The model is the manual, written the slow and obvious way. It shares no logic with the engine,
// and where the engine looks up ancestors and generations, it marks things dead as they die.

type outcome string

const (
	allowed outcome = "allowed"
	held    outcome = "held"
	spent   outcome = "spent"
	refused outcome = "refused"
)

var never = time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)

// A modelGrant is a delegation, a standing grant, a task or a caveat.
type modelGrant struct {
	id, macaroon string
	user, agent  string
	maker        string // the agent that made it, if the user did not
	from         chain

	permissions, approval perms
	ceiling, unless       map[authz.Permission]int // the highest amount
	expires               time.Time
	revoked               bool

	maxUsage, rate, perPermission int
	calls                         []authz.Permission
	window                        time.Time
	inWindow                      int
}

func (g *modelGrant) names(p authz.Permission) bool {
	return g != nil && slices.Contains(g.permissions, p)
}

// A chain is the grants behind a token: the user's, and then those that narrow them.
type chain struct {
	root, standing *modelGrant
	hops           []*modelGrant
}

func (c chain) with(g *modelGrant) chain {
	if c.root == nil && c.standing == nil {
		return chain{root: g}
	}
	c.hops = append(slices.Clone(c.hops), g)
	return c
}

func (c chain) all() []*modelGrant {
	return slices.DeleteFunc(append([]*modelGrant{c.root, c.standing}, c.hops...), func(g *modelGrant) bool { return g == nil })
}

func (c chain) revoked() bool {
	return slices.ContainsFunc(c.all(), func(g *modelGrant) bool { return g.revoked })
}

func (c chain) expiry(limit time.Time) time.Time {
	for _, g := range c.all() {
		if g.expires.Before(limit) {
			limit = g.expires
		}
	}
	return limit
}

type modelToken struct {
	chain
	value, user, agent string
	task               *modelGrant
	followsStanding    bool
	expires            time.Time
	dead               bool
}

type modelPolicy struct {
	id, agent, resource, action string
	effect                      authz.Effect
}

type model struct {
	now         time.Time
	delegations []*modelGrant
	tasks       []*modelGrant
	standing    map[[2]string]*modelGrant // by user and agent
	tokens      []*modelToken
	policies    []modelPolicy
	ceilings    map[string]perms
	off         map[string]bool // users and agents
}

// matching expands patterns, and reports whether each of them matched.
func matching(patterns, available perms) (matched perms, ok bool) {
	ok = true
	for _, pattern := range patterns {
		found := false
		for _, p := range available {
			if is, _ := path.Match(string(pattern), string(p)); is {
				matched, found = append(matched, p), true
			}
		}
		ok = ok && found
	}
	slices.Sort(matched)
	return slices.Compact(matched), ok
}

func (m *model) liveStanding(user, agent string) *modelGrant {
	if g := m.standing[[2]string{user, agent}]; g != nil && !g.revoked {
		return g
	}
	return nil
}

// path returns the grants that a call under p goes through, or nil if there is no way.
func (m *model) path(t *modelToken, p authz.Permission) []*modelGrant {
	first := t.standing
	if t.followsStanding {
		first = m.liveStanding(t.user, t.agent)
	} else if t.revoked() {
		return nil
	}
	if t.root.names(p) {
		first = t.root
	}
	if t.dead || !m.now.Before(t.expires) || !slices.Contains(m.ceilings[t.user], p) {
		return nil
	}
	grants := append([]*modelGrant{first}, t.hops...)
	for _, g := range grants {
		if !g.names(p) || g.revoked || m.policy(g.agent, p) == refused {
			return nil
		}
	}
	return grants
}

func (m *model) usable(t *modelToken) perms {
	return slices.DeleteFunc(slices.Clone(everything), func(p authz.Permission) bool { return m.path(t, p) == nil })
}

func (m *model) policy(agent string, p authz.Permission) outcome {
	result, anyAllow, covered := allowed, false, false
	for _, policy := range m.policies {
		if policy.agent != agent {
			continue
		}
		applies := strings.HasPrefix(string(p), strings.TrimSuffix(policy.resource, "*")) &&
			(policy.action == "*" || strings.HasSuffix(string(p), ":"+policy.action))
		switch {
		case policy.effect == authz.Allow:
			anyAllow, covered = true, covered || applies
		case applies && policy.effect == authz.Deny:
			return refused
		case applies:
			result = held
		}
	}
	if anyAllow && !covered {
		return refused
	}
	return result
}

// decide takes an amount of 0 to be an omitted argument.
func (m *model) decide(t *modelToken, p authz.Permission, amount int) outcome {
	grants, result := m.path(t, p), allowed
	breaks := func(limit int) bool { return limit > 0 && (amount == 0 || amount > limit) }
	if grants == nil || slices.ContainsFunc(grants, func(g *modelGrant) bool { return breaks(g.ceiling[p]) }) {
		return refused
	}
	for _, g := range grants {
		underP := len(slices.DeleteFunc(slices.Clone(g.calls), func(q authz.Permission) bool { return q != p }))
		if g.maxUsage > 0 && len(g.calls) >= g.maxUsage || g.perPermission > 0 && underP >= g.perPermission ||
			g.rate > 0 && g.inWindow >= g.rate && m.now.Before(g.window) {
			return spent
		}
		if slices.Contains(g.approval, p) || breaks(g.unless[p]) || m.policy(g.agent, p) == held {
			result = held
		}
	}
	return result
}

func (m *model) spend(t *modelToken, p authz.Permission) {
	for _, g := range m.path(t, p) {
		if !m.now.Before(g.window) {
			g.window, g.inWindow = m.now.Add(time.Hour), 0
		}
		g.calls, g.inWindow = append(g.calls, p), g.inWindow+1
	}
}

// derive makes g a child of a token, which depends on only the user's grants that it draws on.
func (m *model) derive(t *modelToken, g *modelGrant) {
	g.user, g.maker, g.from = t.user, t.agent, t.chain
	if len(t.hops) > 0 {
		return
	}
	g.from = chain{}
	for _, p := range g.permissions {
		if first := m.path(t, p)[0]; first == t.root {
			g.from.root = first
		} else {
			g.from.standing = first
		}
	}
}

// endTokens ends the tokens of an agent, or those for a user, and whatever was made with them.
func (m *model) endTokens(name string) {
	for _, t := range m.tokens {
		t.dead = t.dead || t.agent == name || t.user == name
	}
	for _, g := range slices.Concat(m.delegations, m.tasks) {
		g.revoked = g.revoked || g.maker == name || g.maker != "" && g.user == name
	}
}

func (m *model) rotate(by, agent string) {
	m.endTokens(agent)
	grants := slices.Clone(m.delegations)
	for _, g := range m.standing {
		grants = append(grants, g)
	}
	for _, g := range grants {
		g.revoked = g.revoked || g.agent == agent && (g.maker != "" || g.user != by)
	}
}

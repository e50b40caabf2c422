package authz

import (
	"context"
	"slices"
	"strings"
)

// maxRulePairs bounds the resource and action pairs of one rule.
const maxRulePairs = 10_000

// A Rule is a stored policy: an effect on each of Resources × Actions.
type Rule struct {
	Name   string `json:"name"`
	Effect Effect `json:"effect"`
	// Resources are like "notion:pages", "notion:*" (or "notion") and "*".
	Resources []string `json:"resources"`
	// Actions are like "read" and "*".
	Actions []string `json:"actions"`

	// A rule whose resources are URLs is for the HTTP proxy, and its actions are HTTP methods.
	// Secrets, if not nil, lists the only secrets that may be injected under it.
	Secrets []string `json:"secrets,omitzero"`
	// Grantor is the admin who last wrote the rule. While they are disabled it has Lapsed, and lets
	// nothing through the proxy.
	Grantor string `json:"updated_by"`
	Lapsed  bool   `json:"-"`
}

// Rules is the [Policy] that one agent's stored rules make. The strictest matching rule wins, and
// once there is any allow rule, what none of them matches is denied. Deciding takes the same time
// however many rules there are.
type Rules struct {
	agent      string
	ceiling    bool
	byResource map[string]*actions // by "service:resource"
	byService  map[string]*actions
	everything actions
	routes     map[string][]route // by host
}

type actions struct {
	named map[string]*match
	all   match
}

// A match sums up the rules on one resource and action.
type match struct {
	allowed  bool
	stricter *Rule // the strictest rule that is not an allow
}

func (m *match) merge(other match) {
	m.allowed = m.allowed || other.allowed
	if other.stricter != nil && (m.stricter == nil || other.stricter.Effect.strictness() > m.stricter.Effect.strictness()) {
		m.stricter = other.stricter
	}
}

// CompileRules checks and indexes an agent's rules. A malformed one is an [ErrInvalid] error.
func CompileRules(agent string, rules []Rule) (*Rules, error) {
	r := &Rules{agent: agent, byResource: map[string]*actions{}, byService: map[string]*actions{}}
	for _, rule := range rules {
		if err := r.add(&rule); err != nil {
			return nil, err
		}
	}
	return r, nil
}

func (r *Rules) add(rule *Rule) error {
	if err := rule.Effect.Validate(); err != nil {
		return err
	}
	if pairs := len(rule.Resources) * len(rule.Actions); pairs == 0 || pairs > maxRulePairs {
		return Errorf(ErrInvalid, "A policy needs at least one resource and one action, and at most %d pairs of them", maxRulePairs)
	}
	if slices.ContainsFunc(rule.Resources, isURL) {
		return r.addRoutes(rule)
	}
	if rule.Secrets != nil {
		return Errorf(ErrInvalid, "secrets applies only to a policy whose resources are URLs")
	}
	m := match{stricter: rule}
	if rule.Effect == Allow {
		m, r.ceiling = match{allowed: true}, true
	}
	for _, resource := range rule.Resources {
		a, err := r.actionsOn(resource)
		if err != nil {
			return err
		}
		for _, action := range rule.Actions {
			if err := a.add(resource, action, m); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *Rules) actionsOn(resource string) (*actions, error) {
	service, name, _ := strings.Cut(resource, ":")
	index, key := r.byResource, resource
	switch {
	case resource == "*" || resource == "*:*":
		return &r.everything, nil
	case isSegment(service) && (name == "*" || service == resource):
		index, key = r.byService, service
	case !isSegment(service) || !isSegment(name):
		return nil, Errorf(ErrInvalid, "%.100q is not a resource: write service:resource, service:* or *, in lower case", resource)
	}
	if index[key] == nil {
		index[key] = new(actions)
	}
	return index[key], nil
}

func (a *actions) add(resource, action string, m match) error {
	if action == "*" {
		a.all.merge(m)
		return nil
	}
	// A deny of "Read" or "read, write" would match nothing. Only tools' own names vary so.
	isToolName := strings.HasPrefix(resource, "mcp") || strings.HasSuffix(resource, ":tools")
	if !isSegment(action) && (!isToolName || !isPrintable(action)) {
		return Errorf(ErrInvalid, "%.100q is not an action: write one word in lower case, or *", action)
	}
	if a.named == nil {
		a.named = map[string]*match{}
	}
	if a.named[action] == nil {
		a.named[action] = new(match)
	}
	a.named[action].merge(m)
	return nil
}

// Decide implements [Policy].
func (r *Rules) Decide(_ context.Context, req Request) (Verdict, error) {
	return r.verdict(req.Permission.split()), nil
}

// split returns "notion", "notion:pages" and "read" for "notion:pages:read".
func (p Permission) split() (service, resource, action string) {
	service, rest, _ := strings.Cut(string(p), ":")
	name, action, _ := strings.Cut(rest, ":")
	return service, string(p[:min(len(p), len(service)+1+len(name))]), action
}

func (r *Rules) verdict(service, resource, action string) Verdict {
	var m match
	for _, a := range [...]*actions{r.byResource[resource], r.byService[service], &r.everything} {
		if a == nil {
			continue
		}
		m.merge(a.all)
		if named := a.named[action]; named != nil {
			m.merge(*named)
		}
	}
	switch {
	case r.ceiling && !m.allowed && (m.stricter == nil || m.stricter.Effect != Deny):
		return Verdict{Effect: Deny, Rule: "allow_policies", Message: "no allow policy covers it"}
	case m.stricter != nil:
		return Verdict{Effect: m.stricter.Effect, Rule: m.stricter.Name}
	}
	return Verdict{Effect: Allow}
}

package authz

import (
	"slices"
	"strings"
)

// ProxyMethods returns the HTTP methods that the proxy carries.
func ProxyMethods() []string { return []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"} }

// A route is one URL of a rule for the HTTP proxy.
type route struct {
	*Rule
	location Location
	methods  []string
}

func isURL(resource string) bool { return strings.Contains(resource, "://") }

// addRoutes indexes a rule whose resources are URLs, and whose actions are HTTP methods.
func (r *Rules) addRoutes(rule *Rule) error {
	if rule.Effect != Allow && rule.Effect != Deny {
		return Errorf(ErrInvalid, "A policy on URLs can only allow or deny")
	}
	if rule.Effect == Deny && rule.Secrets != nil {
		return Errorf(ErrInvalid, "secrets limits what an allow policy may inject, and cannot be in a deny policy")
	}
	var methods []string
	for _, action := range rule.Actions {
		switch method := strings.ToUpper(strings.TrimSpace(action)); {
		case method == "*":
			methods = append(methods, ProxyMethods()...)
		case slices.Contains(ProxyMethods(), method):
			methods = append(methods, method)
		default:
			return Errorf(ErrInvalid, "The actions of a policy on URLs are * or among %v, not %.64q", ProxyMethods(), action)
		}
	}
	for _, resource := range rule.Resources {
		// A location covers what is below it anyway, and a star elsewhere would match only itself.
		location, err := ParseLocation(strings.TrimSuffix(resource, "/*"))
		if err != nil {
			return Errorf(ErrInvalid, "%.100q cannot be in a policy on URLs: %v", resource, err)
		}
		if slices.ContainsFunc(location.segments, func(s string) bool { return strings.Contains(s, "*") }) {
			return Errorf(ErrInvalid, "%.100q has a wildcard: a URL already covers every path below it", resource)
		}
		if r.routes == nil {
			r.routes = map[string][]route{}
		}
		r.routes[location.host] = append(r.routes[location.host], route{rule, location, methods})
	}
	return nil
}

// Route decides a request through the HTTP proxy, which may name a secret to inject. Such a request
// rests on an admin's rule for the agent, not on a delegation: grantor is that admin, if a rule
// decided. A token that has been narrowed in any way is refused.
func (a *Authority) Route(method string, to Location, secret string) (d Decision, grantor string) {
	p := Permission("proxy:http:" + strings.ToLower(method))
	refuse := func(rule, detail string) Decision {
		return Decision{Reason: PolicyDenied, Permission: p, Agent: a.Agent, Rule: rule, Detail: detail}
	}
	switch {
	case a.Ended != nil:
		return *a.Ended, ""
	case len(a.Hops) > 0:
		return refuse("", "the proxy takes only an agent's own token, not that of a task or a narrowed delegation"), ""
	}
	var allowed *Rule
	for _, rules := range a.Rules {
		// A deny that covers the permission wins here too, but allow rules are a ceiling only on tools.
		uncapped := *rules
		uncapped.ceiling = false
		if v := uncapped.verdict(p.split()); v.Effect == Deny {
			return refuse(v.Rule, ""), ""
		}
		for _, r := range rules.routes[to.host] {
			switch {
			case !slices.Contains(r.methods, method):
			case r.Effect == Deny && r.location.mayContain(to):
				return refuse(r.Name, ""), ""
			case r.Effect == Allow && allowed == nil && !r.Lapsed && r.location.Contains(to) && (secret == "" || r.Secrets == nil || slices.Contains(r.Secrets, secret)):
				allowed = r.Rule
			}
		}
	}
	if allowed == nil {
		return refuse("", "no policy allows this agent this method, URL and secret"), ""
	}
	return Decision{Allowed: true, Reason: Granted, Permission: p, Agent: a.Agent, Rule: allowed.Name}, allowed.Grantor
}

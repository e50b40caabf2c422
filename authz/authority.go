package authz

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/deeplinq/deeplinq/internal/jsonx"
)

// An Authority is everything that one token may do. It is not modified once it is in use.
type Authority struct {
	Principal
	// ExpiresAt is when the token ends, which is no later than any grant that it carries.
	ExpiresAt time.Time
	// Ended, if not nil, is why the token can do nothing at all.
	Ended *Decision
	// Resource, for a signed-in MCP client, is the only endpoint at which its token works.
	Resource string

	// Root is the user's delegation, if the token descends from one. Where it names a
	// permission, it alone decides.
	Root *Hop
	// Standing is the user's standing grant to the first agent, if there is one. It always says
	// which external tools run unattended, and with UsesStanding it also covers what Root does not.
	Standing     *Hop
	UsesStanding bool
	// Hops narrow the user's grant, in order.
	Hops []*Hop

	// Offers is what the user has to give right now.
	Offers *Offers
	// Rules holds the stored policies of each agent in the chain.
	Rules []*Rules
}

// first returns the user's grant that decides p, or nil if the token carries none.
func (a *Authority) first(p Permission) *Hop {
	if a.UsesStanding && a.Standing != nil && (a.Root == nil || !a.Root.Names(p) && a.Standing.Names(p)) {
		return a.Standing
	}
	return a.Root
}

// Chain yields the grants that decide p, numbered from 1 for the user's own.
func (a *Authority) Chain(p Permission) iter.Seq2[int, *Hop] {
	return func(yield func(int, *Hop) bool) {
		if first := a.first(p); first == nil || !yield(1, first) {
			return
		}
		for i, h := range a.Hops {
			if !yield(i+2, h) {
				return
			}
		}
	}
}

func (h *Hop) decision(reason Reason, p Permission, position int, rule string) Decision {
	return Decision{Reason: reason, Permission: p, Hop: position, Grant: h.ID, Agent: h.Agent, Rule: rule}
}

// Possible reports whether some call under d's permission could run, with approval if need be.
func (d Decision) Possible() bool { return d.Allowed || d.Reason == ApprovalRequired }

// Permits decides p by the grants and stored policies, whatever the arguments. It is the one
// matcher behind both listing and calling, and does not allocate.
func (a *Authority) Permits(_ context.Context, p Permission) Decision {
	if a.Ended != nil {
		d := *a.Ended
		d.Permission = p
		return d
	}
	d := Decision{Reason: NotDelegated, Permission: p}
	var binding string
	for position, h := range a.Chain(p) {
		t := h.terms[p]
		switch {
		case t == nil:
			return h.decision(NotDelegated, p, position, "permissions")
		case h.Ended != "":
			return h.decision(h.Ended, p, position, "")
		case position == 1:
			d.Allowed, d.Reason, binding = true, Granted, t.binding
		case t.binding != "" && t.binding != binding:
			// The standing grant above this hop now names another server under the same slug.
			return Decision{Reason: NotAvailable, Permission: p}
		}
		if t.approval && d.Allowed {
			d = h.decision(ApprovalRequired, p, position, "require_approval")
		}
	}
	if !d.Possible() {
		return d
	}
	offer, ok := a.Offers.Get(p)
	if !ok || offer.Binding != binding {
		return Decision{Reason: NotAvailable, Permission: p}
	}
	if offer.Revision > 0 && d.Allowed && !a.unattended(p, offer) {
		d = a.first(p).decision(ApprovalRequired, p, 1, "tool_grant")
		d.Detail = "the user has not granted this definition of the tool with policy auto"
	}
	d.apply(Verdict{Effect: offer.Effect, Rule: "tool_policy"}, "")
	service, resource, action := p.split()
	for i := 0; i < len(a.Rules) && d.Reason != PolicyDenied; i++ {
		d.apply(a.Rules[i].verdict(service, resource, action), a.Rules[i].agent)
	}
	return d
}

func (a *Authority) unattended(p Permission, offer Offer) bool {
	if !a.Standing.Names(p) || a.Standing.Ended != "" {
		return false
	}
	t := a.Standing.terms[p]
	return t.binding == offer.Binding && t.auto > 0 && t.auto >= offer.TrustedFrom
}

// Consult returns d, made as strict as a policy's verdict on req. The error is the policy's own,
// for the log: the decision already refuses the call.
func (d Decision) Consult(ctx context.Context, policy Policy, req Request) (Decision, error) {
	verdict, err := policy.Decide(ctx, req)
	if err != nil {
		return Decision{Reason: PolicyFailed, Permission: d.Permission}, err
	}
	d.apply(verdict, "")
	return d, nil
}

// apply makes d as strict as v, if it is not yet.
func (d *Decision) apply(v Verdict, agent string) {
	if v.Effect == Allow || v.Effect == RequireApproval && !d.Allowed || v.Effect == RequireAdminApproval && d.AdminOnly {
		return
	}
	*d = Decision{Reason: ApprovalRequired, Permission: d.Permission, Agent: agent, Rule: v.Rule, Detail: v.Message, AdminOnly: v.Effect == RequireAdminApproval}
	if v.Effect.denies() {
		d.Reason = PolicyDenied
	}
}

// Decide judges a call: by Permits, then by every hop's argument rules, then by policy, which may
// be nil. It spends nothing; see [Authority.Budgets]. The error is the policy's own, for the log:
// the decision already refuses the call.
func (a *Authority) Decide(ctx context.Context, req Request, policy Policy) (Decision, error) {
	d := a.Permits(ctx, req.Permission)
	if d.Possible() && a.hasArgumentRules() {
		a.checkArguments(&d, req.Arguments)
	}
	if !d.Possible() || policy == nil {
		return d, nil
	}
	req.Principal = a.Principal
	return d.Consult(ctx, policy, req)
}

func (a *Authority) hasArgumentRules() bool {
	ruled := func(h *Hop) bool { return h != nil && h.weight > 0 }
	return ruled(a.Root) || ruled(a.Standing) || slices.ContainsFunc(a.Hops, ruled)
}

func (a *Authority) checkArguments(d *Decision, raw []byte) {
	p := d.Permission
	var arguments any
	for position, h := range a.Chain(p) {
		t := h.terms[p]
		if len(t.arguments)+len(t.unless) == 0 {
			continue
		}
		if arguments == nil {
			var err error
			if arguments, err = jsonx.ParseObject(raw); err != nil {
				*d = Decision{Reason: InvalidArguments, Permission: p, Detail: "Invalid arguments: " + err.Error()}
				return
			}
		}
		// A key that differs from an approval rule's only by case is refused outright: the person
		// approving would read one value, and the backend perhaps another.
		v := firstViolation(t.arguments, arguments, (*jsonx.Schema).Validate)
		if v == nil {
			v = firstViolation(t.unless, arguments, (*jsonx.Schema).CheckKeys)
		}
		if v != nil {
			*d = h.decision(ArgumentRefused, p, position, "arguments")
			d.Argument, d.Detail = v.Path, v.Error()
			return
		}
		if v := firstViolation(t.unless, arguments, (*jsonx.Schema).Validate); v != nil && d.Allowed {
			*d = h.decision(ApprovalRequired, p, position, "approve_unless")
			d.Argument, d.Detail = v.Path, v.Error()
		}
	}
}

func firstViolation(rules []*jsonx.Schema, arguments any, check func(*jsonx.Schema, any) *jsonx.Violation) *jsonx.Violation {
	for _, rule := range rules {
		if v := check(rule, arguments); v != nil {
			return v
		}
	}
	return nil
}

// MayNeedApproval reports whether some permitted call under p would wait for a person.
func (a *Authority) MayNeedApproval(ctx context.Context, p Permission) bool {
	if d := a.Permits(ctx, p); !d.Allowed {
		return d.Possible()
	}
	for _, h := range a.Chain(p) {
		if len(h.terms[p].unless) > 0 {
			return true
		}
	}
	return false
}

// Named returns, sorted, what the user's grants name, whether or not the token can use it.
func (a *Authority) Named() []Permission {
	var named []Permission
	for _, h := range [...]*Hop{a.Root, a.Standing} {
		if h != nil {
			named = append(named, h.Permissions...)
		}
	}
	slices.Sort(named)
	return slices.Compact(named)
}

// Permissions returns, sorted, what the token can use right now.
func (a *Authority) Permissions(ctx context.Context) []Permission {
	return slices.DeleteFunc(a.Named(), func(p Permission) bool { return !a.Permits(ctx, p).Possible() })
}

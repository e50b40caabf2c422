package authz

import "time"

// An Explanation is a decision or a refusal as it travels in JSON.
type Explanation struct {
	Allowed    bool       `json:"allowed"`
	Reason     Reason     `json:"reason"`
	Message    string     `json:"message"`
	Permission Permission `json:"permission,omitempty"`
	Hop        int        `json:"hop,omitzero" required:"false"`
	Grant      string     `json:"grant_id,omitempty"`
	Agent      string     `json:"agent_id,omitempty"`
	Rule       string     `json:"rule,omitempty"`
	Argument   string     `json:"argument,omitempty"`
	Detail     string     `json:"detail,omitempty"`
	RetryAfter int64      `json:"retry_after_seconds,omitzero" required:"false"`
	AdminOnly  bool       `json:"admin_only,omitzero" required:"false"`
	ApprovalID string     `json:"approval_id,omitempty"`
	URL        string     `json:"url,omitempty"`
}

// Explain returns d's wire form.
func (d Decision) Explain() Explanation {
	return Explanation{
		Allowed: d.Allowed, Reason: d.Reason, Message: d.String(), Permission: d.Permission, Hop: d.Hop, Grant: d.Grant, Agent: d.Agent,
		Rule: d.Rule, Argument: d.Argument, Detail: d.Detail, RetryAfter: int64(d.RetryAfter / time.Second), AdminOnly: d.AdminOnly,
	}
}

// Explain returns r's wire form.
func (r *Refusal) Explain() Explanation {
	e := r.Decision.Explain()
	e.Message, e.ApprovalID, e.URL = r.Error(), r.ApprovalID, r.URL
	return e
}

// Decision reverses [Decision.Explain].
func (e Explanation) Decision() Decision {
	return Decision{
		Allowed: e.Allowed, Reason: e.Reason, Permission: e.Permission, Hop: e.Hop, Grant: e.Grant, Agent: e.Agent,
		Rule: e.Rule, Argument: e.Argument, Detail: e.Detail, RetryAfter: time.Duration(e.RetryAfter) * time.Second, AdminOnly: e.AdminOnly,
	}
}

// Refusal reverses [Refusal.Explain].
func (e Explanation) Refusal() *Refusal {
	return &Refusal{Decision: e.Decision(), ApprovalID: e.ApprovalID, URL: e.URL}
}

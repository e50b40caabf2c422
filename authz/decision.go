package authz

import (
	"errors"
	"fmt"
	"time"
)

// A Reason is the stable name of a decision's cause. It is an error too, so that
// errors.Is(err, authz.RateLimited) works on a [Refusal].
type Reason string

// The reasons.
const (
	Granted Reason = "granted"

	NotDelegated     Reason = "not_delegated"     // a hop does not name the permission
	NotAvailable     Reason = "not_available"     // the user no longer has it to give
	Revoked          Reason = "revoked"           // a hop was revoked, or its task is over
	Expired          Reason = "expired"           // a hop ran out of time
	TokenEnded       Reason = "token_ended"       // the agent, its key or the user has changed since
	ArgumentRefused  Reason = "argument_refused"  // the arguments fail a hop's rule
	PolicyDenied     Reason = "policy_denied"     // a policy said no
	PolicyFailed     Reason = "policy_error"      // a policy could not say
	RateLimited      Reason = "rate_limited"      // see Decision.RetryAfter
	BudgetSpent      Reason = "budget_spent"      // max_usage is used up
	ApprovalRequired Reason = "approval_required" // a person must approve this call
	ApprovalDenied   Reason = "approval_denied"   // a person refused this call

	SessionRequired   Reason = "session_required"   // the reference dialect needs initialize first
	InvalidState      Reason = "invalid_state"      // a continuation is forged, expired or already used
	TooManyApprovals  Reason = "too_many_approvals" // the agent has too many calls waiting
	UnknownTool       Reason = "unknown_tool"
	InvalidToolName   Reason = "invalid_tool_name"
	InvalidArguments  Reason = "invalid_arguments"
	PromptInjection   Reason = "prompt_injection"
	MaskedArgument    Reason = "masked_argument"      // an argument holds a mask in place of real data
	KeyReused         Reason = "idempotency_conflict" // the step's name was used with other arguments
	OutcomeUnknown    Reason = "outcome_unknown"      // the call may have run, and is not safe to repeat
	ReconnectRequired Reason = "reconnect_required"   // the user's credential is dead
	EgressRefused     Reason = "egress_refused"       // the proxy's target is not one that tenants may reach
	SecretNotBound    Reason = "secret_not_bound"     // the secret does not exist, or belongs to another target
	CredentialFailed  Reason = "credential_error"     // the credential could not be fetched
	Unavailable       Reason = "unavailable"          // the control plane or the audit log is out of reach
)

func (r Reason) Error() string { return string(r) }

// A Decision says whether a call may proceed, and what decided it.
type Decision struct {
	Allowed    bool
	Reason     Reason
	Permission Permission

	// Hop counts along the chain from 1, the user's own grant. It is 0 if no grant decided.
	Hop int
	// Grant is that hop's id. Agent is who holds it, or whose policy decided.
	Grant, Agent string
	// Rule is the constraint, such as "rate_limit", or the policy's name.
	Rule string
	// Argument is the path of the argument at fault.
	Argument string
	// Detail adds particulars for a person or a model.
	Detail string

	// RetryAfter is how long a rate limit lasts.
	RetryAfter time.Duration
	// AdminOnly means that the approval must come from an admin who is not the user acted for.
	AdminOnly bool
}

// String explains the decision in one sentence.
func (d Decision) String() string {
	switch d.Reason {
	case Granted:
		return fmt.Sprintf("Allowed: %s is delegated", d.Permission)
	case NotDelegated:
		return fmt.Sprintf("Permission denied: %s not delegated", d.Permission)
	case NotAvailable:
		return fmt.Sprintf("Permission denied: %s is no longer available to the user", d.Permission)
	case Revoked, Expired:
		return fmt.Sprintf("Permission denied: %s is %s", d.Grant, d.Reason)
	case TokenEnded:
		return "This token is no longer valid: " + d.Detail
	case ArgumentRefused:
		return fmt.Sprintf("Permission denied: the arguments for %s break a rule of %s (%s)", d.Permission, d.Grant, d.Detail)
	case PolicyDenied:
		return fmt.Sprintf("Permission denied: %s is refused by policy%s", d.Permission, parenthesis(d.Detail, d.Rule))
	case PolicyFailed:
		return fmt.Sprintf("Permission denied: the policy for %s could not be evaluated", d.Permission)
	case RateLimited:
		return fmt.Sprintf("Rate limit of %s reached: %s", d.Grant, d.Detail)
	case BudgetSpent:
		return fmt.Sprintf("Usage budget of %s is spent: %s", d.Grant, d.Detail)
	case ApprovalRequired:
		return fmt.Sprintf("Approval required for %s%s", d.Permission, parenthesis(d.Detail, d.Rule))
	}
	return d.Detail
}

// parenthesis encloses the first remark that is not empty.
func parenthesis(remarks ...string) string {
	for _, remark := range remarks {
		if remark != "" {
			return " (" + remark + ")"
		}
	}
	return ""
}

// Err returns nil if the call is allowed, and otherwise a [*Refusal].
func (d Decision) Err() error {
	if d.Allowed {
		return nil
	}
	return &Refusal{Decision: d}
}

// ErrRefused matches every [Refusal].
var ErrRefused = errors.New("refused")

// A Refusal is the error for a call that was not run, or whose result is withheld.
type Refusal struct {
	Decision
	// ApprovalID names the approval that a held call waits for.
	ApprovalID string
	// URL is where a person can act: to approve the call, or to connect a service again.
	URL string
}

// Refuse returns a refusal that no grant or policy decided.
func Refuse(reason Reason, format string, args ...any) *Refusal {
	return &Refusal{Decision: Decision{Reason: reason, Detail: fmt.Sprintf(format, args...)}}
}

func (r *Refusal) Error() string {
	switch {
	case r.Reason == ApprovalRequired && r.ApprovalID != "":
		return fmt.Sprintf("%s. Approval %s is pending%s. Once it is approved, repeat this exact call.", r.String(), r.ApprovalID, parenthesis(r.URL))
	case r.URL != "":
		return r.String() + parenthesis(r.URL)
	}
	return r.String()
}

// Unwrap lets errors.Is match both [ErrRefused] and the reason.
func (r *Refusal) Unwrap() []error { return []error{ErrRefused, r.Reason} }

package mcpgw

import (
	"context"
	"encoding/json"
	"time"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
)

// A ControlPlane is all that a gateway needs of the rest of Deeplinq. An error that is neither an
// [*authz.Refusal] nor of a kind in package authz makes the gateway fail closed.
type ControlPlane interface {
	// Ready returns nil while calls can be decided and recorded.
	Ready(ctx context.Context) error
	// Resolve returns a token's authority as of now, and its organization's tools.
	Resolve(ctx context.Context, token string) (*authz.Authority, *Toolset, error)

	// Handshake returns what a token's client declared in initialize, or nil if it has not sent one.
	Handshake(ctx context.Context, a *authz.Authority) (*Handshake, error)
	// SaveHandshake records an initialize.
	SaveHandshake(ctx context.Context, a *authz.Authority, h Handshake) error

	// Affordable decides whether the budgets have room for a call, and spends nothing.
	Affordable(ctx context.Context, a *authz.Authority, p authz.Permission) (refusal *authz.Decision, err error)
	// Admit replays a finished step, or else uses the approval, spends the budgets and records the
	// start in one durable commit. A call that must wait for a person is a refusal.
	Admit(ctx context.Context, call *Admission) (Ticket, error)
	// Credential returns the user's access token for a connection: another one than rejected.
	Credential(ctx context.Context, p authz.Principal, connection, rejected string) (string, error)
	// Secret returns one of an organization's secrets for the proxy, or [authz.ErrNotFound].
	Secret(ctx context.Context, org, name string) (Secret, error)
	// Finish durably records how a call ended, whether or not it was admitted.
	Finish(ctx context.Context, outcome Outcome) error

	// Held returns the call that one of the agent's approvals is for, after waiting at most the
	// given time for a person to decide it.
	Held(ctx context.Context, a *authz.Authority, approvalID string, wait time.Duration) (Request, error)
}

// A Secret is a value for the proxy to inject, and where it belongs.
type Secret struct {
	Value         string
	TargetBaseURL string
	// Header carries the bare value. If it is empty, the value is a bearer token.
	Header string
}

// A Handshake is what the gateway remembers of an initialize request.
type Handshake struct {
	URLElicitation bool `json:"url_elicitation,omitzero"`
}

// An Admission asks to run a call that has passed every check but approval and budgets.
type Admission struct {
	Authority *authz.Authority
	// Decision either allows the call or says what approval it needs.
	Decision authz.Decision
	// Event is the call's audit event so far.
	Event *audit.Event
	// Run is the task or grant that the call is under.
	Run string
	// Version identifies the tool's definition.
	Version   string
	Arguments json.RawMessage

	ReadOnly, Idempotent bool
	// Step is the caller's name for the step, if any.
	Step string
	// Approval is the id of the approval that is being resumed, if any.
	Approval string
	// Continuation, if not empty, is the single-use id of a call that was admitted before and is
	// back with the input it asked for. It needs no approval and spends nothing.
	Continuation string
	// Timeout is the longest that the call can take.
	Timeout time.Duration
}

// A Ticket is the answer to an [Admission].
type Ticket struct {
	// Replay, if not nil, is the stored result of the finished step. Nothing is run.
	Replay json.RawMessage
	// Key is a named step's idempotency key, and Attempt counts its earlier tries.
	Key     string
	Attempt int
	// Approval is the id of the approval that was used.
	Approval string
	// Started is true if a start record was committed.
	Started bool
}

// An Outcome is how a call ended.
type Outcome struct {
	Event  *audit.Event
	Ticket Ticket
	// Result is the masked result of a call that finished, and otherwise nil.
	Result json.RawMessage
}

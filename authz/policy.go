package authz

import (
	"context"
	"encoding/json"
)

// A Policy is asked about each call that its grants allow. It can refuse the call or demand
// approval, and can never widen a grant. It is called concurrently.
type Policy interface {
	// Decide judges one call. An error refuses it, and its text is logged but not shown.
	Decide(ctx context.Context, req Request) (Verdict, error)
}

// A PolicyFunc is a function used as a [Policy].
type PolicyFunc func(ctx context.Context, req Request) (Verdict, error)

// Decide calls f.
func (f PolicyFunc) Decide(ctx context.Context, req Request) (Verdict, error) { return f(ctx, req) }

// A Request is a call to be judged.
type Request struct {
	Principal
	Permission Permission
	// Tool is empty when only a permission is being checked.
	Tool string
	// Arguments is the JSON object that the backend would receive. Do not modify or keep it.
	Arguments json.RawMessage
}

// An Effect is what a policy does to a call. Any other value, the empty one too, denies.
type Effect string

// The effects, from the loosest to the strictest.
const (
	Allow           Effect = "allow"
	RequireApproval Effect = "require_approval"
	// RequireAdminApproval needs an admin other than the user acted for.
	RequireAdminApproval Effect = "require_admin_approval"
	Deny                 Effect = "deny"
)

func (e Effect) strictness() int {
	switch e {
	case Allow:
		return 0
	case RequireApproval:
		return 1
	case RequireAdminApproval:
		return 2
	default:
		return 3
	}
}

func (e Effect) denies() bool { return e.strictness() == Deny.strictness() }

// Validate returns an [ErrInvalid] error unless e is one of the effects.
func (e Effect) Validate() error {
	if e != Deny && e.denies() {
		return Errorf(ErrInvalid, "Unknown effect %.64q: use allow, deny, require_approval or require_admin_approval", e)
	}
	return nil
}

// A Verdict is a policy's answer.
type Verdict struct {
	Effect Effect
	// Rule names what decided, and Message says why. The agent sees both.
	Rule, Message string
}

package delegation_test

import (
	"encoding/json"
	"testing"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation"
)

// BenchmarkAuthorize starts from the token string of the third agent in a chain, with a policy.
func BenchmarkAuthorize(b *testing.B) {
	amount := json.RawMessage(`{"amount":5}`)
	for _, c := range []struct {
		name        string
		constraints authz.Constraints
		target      authz.Permission
		arguments   any
	}{
		{name: "permission", target: refund},
		{name: "tool", target: "pay.refund", arguments: amount},
		{name: "tool-and-rule", target: "pay.refund", arguments: amount, constraints: authz.Constraints{Arguments: deeplinq.Schemas{refund: atMost(10)}}},
		{name: "budget", target: refund, constraints: authz.Constraints{MaxUsage: 100}},
	} {
		b.Run(c.name, func(b *testing.B) {
			w := newWorld(b, deeplinq.Config{})
			w.policy("a", authz.Allow, "pay:*", "*")
			root := must(w.Grants().Delegate(w.ctx, ann, delegation.Request{Agent: "a", Permissions: everything, Constraints: c.constraints}))
			token := w.redeem(w.child(w.redeem(w.child(w.redeem(root), "b", refund)), "c", refund))
			b.ReportAllocs()
			for b.Loop() {
				if d, err := w.Authorize(w.ctx, token, c.target, c.arguments); !d.Allowed {
					b.Fatal(d, err)
				}
			}
		})
	}
}

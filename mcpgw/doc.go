// Package mcpgw is the gateway: the pipeline that every call passes through, the [ToolBackend]
// contract, and the MCP endpoint.
//
// However a call arrives, the [Gateway] authenticates it, resolves the tool and checks the
// permission, parses and validates the arguments, applies constraints and policy, scans the
// arguments, admits the call (approval, budgets, idempotency), injects the credential and calls
// the backend, caps and masks the result, and commits the audit event before it replies.
//
// The gateway holds no state of its own. It reaches grants, credentials and the audit trail
// through a [ControlPlane], which package control implements.
package mcpgw

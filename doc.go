// Package deeplinq decides what an AI agent may do on a person's behalf, does it with credentials
// that the agent never sees, and keeps the record.
//
// [Open] an [Engine] with your tools, let a user [Engine.Delegate] some of them to an agent, and
// run the agent's calls with the token that comes back:
//
//	dl, err := deeplinq.Open(ctx, deeplinq.Config{Dir: "data", Tools: []deeplinq.FuncTool{
//		deeplinq.Func("crm.search", "Find a customer", search),
//	}})
//	token, err := dl.Delegate(ctx, deeplinq.Grant{User: "sarah", Agent: "assistant", Permissions: []deeplinq.Permission{"crm.search"}})
//	tools, err := dl.Tools(ctx, token)                       // what to offer the model
//	reply := deeplinq.Text(dl.Call(ctx, token, name, args))  // what to tell it
//
// Each call is checked against the live grant, validated, scanned, counted, run, masked and
// recorded before it returns. A call that is not run returns a [*Refusal], which says why. Mount
// [Engine.Gateway] to serve the same pipeline over MCP, and [Engine.API] for the REST API.
//
// # Authority
//
// A token only names a grant, so [Engine.Revoke] takes effect on the next call, for everything
// delegated below it too. Authority only narrows: put a token in a context with [WithToken], and
// [Engine.Narrow] gives a sub-agent part of it, under the same budgets. Inside a tool, [Caller]
// says who is calling, and for whom.
//
// # Keys and data
//
// [Config.Dir] holds one SQLite file and a generated master key, which seals every credential and
// signing key. Back up both, or keep the key elsewhere and pass it as [Config.MasterKey]. Data
// written by a release opens in every later one.
//
// Package deeplinqtest runs the real engine in your tests, and package client is the agent's side
// over HTTP.
package deeplinq

// Package client is an agent's side of Deeplinq, over HTTP. It links no server code.
//
// An agent has a [Key], whose public half a user registers. Once the user has delegated to it, the
// key is all that it needs:
//
//	key, err := client.LoadOrCreateKey("agent.key") // register key.Public()
//	c, err := client.New(client.Config{
//		URL: "https://deeplinq.example.com", GatewayURL: "https://gateway.example.com",
//		Agent: "assistant", Key: key,
//	})
//	tools, err := c.Tools(ctx)                      // what to offer the model
//	reply := client.Text(c.Call(ctx, name, args))   // what to tell it
//
// The client proves the agent's identity on first use, renews its token before it expires, and
// renews it once more if a server refuses it. It repeats no other request: make a call safe to
// repeat with [Session.CallStep].
//
// [Client.Delegate] passes part of the agent's authority to another agent, [Narrow] narrows such a
// delegation offline, and [Client.RunTask] confines the agent itself for one piece of work.
// [Session.HTTPClient] authenticates any MCP client.
//
// # Errors
//
// They are those of an embedded engine. A call that was not run is an [*authz.Refusal], a request
// for more than the agent has is an [*authz.ExcessError], and anything else that the server turns
// down is an [*authz.Error], whose kind errors.Is matches. A failure of the tool itself is a
// [Result] with IsError set. After any other error, a call may or may not have run.
package client

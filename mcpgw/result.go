package mcpgw

import "github.com/deeplinq/deeplinq/internal/mcpwire"

// A Result is what a tool returned, after masking. Its field JSON is the whole MCP CallToolResult,
// and IsError says that the tool reported a failure. Its method Text returns the text blocks, and
// Decode unmarshals the structured content, or else the text, into a value of yours.
type Result = mcpwire.Result

// An RPCError is a JSON-RPC error, with a Code, a Message and raw Data. A backend returns one to
// pass on an upstream's error, which then reaches the caller unchanged but for masking.
type RPCError = mcpwire.RPCError

// ModelText turns whatever a call returned into text for a model. It explains refusals, and says
// nothing of an internal fault's cause.
func ModelText(r Result, err error) string { return mcpwire.ModelText(r, err) }

// Package interop tests the gateway against other people's MCP clients and servers, and against the
// official conformance suite. It has only tests; docs/conformance.md says how to run them.
package interop

// The official Go SDK's programs that internal/interop runs. They have a module of their own so that
// Deeplinq does not depend on that SDK.
module github.com/deeplinq/deeplinq/tools/peers

go 1.26.0

tool (
	github.com/deeplinq/deeplinq/tools/peers/sdk-client
	github.com/modelcontextprotocol/go-sdk/conformance/everything-server
)

require (
	github.com/modelcontextprotocol/go-sdk v1.8.0
	golang.org/x/oauth2 v0.35.0
)

require (
	github.com/google/jsonschema-go v0.4.3 // indirect
	github.com/segmentio/asm v1.1.3 // indirect
	github.com/segmentio/encoding v0.5.4 // indirect
	github.com/yosida95/uritemplate/v3 v3.0.2 // indirect
	golang.org/x/sync v0.20.0 // indirect
	golang.org/x/sys v0.41.0 // indirect
	golang.org/x/time v0.15.0 // indirect
)

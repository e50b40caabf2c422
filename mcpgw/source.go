package mcpgw

import (
	"encoding/json"

	"github.com/deeplinq/deeplinq/authz"
)

// A Source is a backend as one organization sees it.
type Source struct {
	// Name is the backend's name, or an external server's slug.
	Name    string
	Backend ToolBackend
	Tools   []Tool
	// Connection names the user's connection whose credential calls need, or is empty for none.
	Connection string
	// Secrets are credentials that the backend adds itself, to be removed from whatever it returns.
	Secrets []string
	// Scan holds the scanner settings.
	Scan ScanPolicy
	// External is nil for a backend that the operator supplied.
	External *External
}

// External is what a [Source] adds for an external MCP server. Its tools are named
// "mcp/<slug>/<tool>", with the permission "mcp:<slug>:<tool>".
type External struct {
	ServerID string
	// Unprefixed lists its tools and prompts under the upstream's own names.
	Unprefixed bool
	// Pins holds an entry for each tool, by the upstream's name.
	Pins map[string]Pin
	// Prompts holds each prompt's MCP definition, by the upstream's name.
	Prompts map[string]json.RawMessage
	// Resources and Completions say whether the server declared those capabilities.
	Resources, Completions bool
}

// A Pin is what the registry knows of an external tool.
type Pin struct {
	// Hash identifies the definition.
	Hash string
	// Offer carries the server's id, the organization's policy and the revisions. The tool is
	// hidden while its effect is [authz.Deny].
	Offer authz.Offer
}

// An InjectionMode says what the argument scan does with a finding.
type InjectionMode string

// The modes. The empty one inherits, and in the end blocks.
const (
	InjectionBlock InjectionMode = "block"
	InjectionFlag  InjectionMode = "flag" // run the call, and note the finding in its audit event
	InjectionOff   InjectionMode = "off"
)

// ScanSettings adjust the scanners. The zero value has both fully on.
type ScanSettings struct {
	Injection InjectionMode `json:"injection,omitempty" enum:"block,flag,off"`
	// ExemptPII lists kinds to leave unmasked: "email", "phone", "ssn", "card" and "key".
	// A credential that the gateway injected is removed regardless.
	ExemptPII []string `json:"exempt_pii,omitempty"`
}

// A ScanPolicy holds the settings of a service or server. A tool's own entry overrides the
// injection mode and adds exemptions.
type ScanPolicy struct {
	ScanSettings
	// Tools is keyed by [Tool.Name].
	Tools map[string]ScanSettings `json:"tools,omitempty"`
}

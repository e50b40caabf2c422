package deeplinq

import (
	"context"
	"log/slog"
	"time"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation/attest"
	"github.com/deeplinq/deeplinq/delegation/sso"
	"github.com/deeplinq/deeplinq/mcpgw"
	"github.com/deeplinq/deeplinq/mcpgw/approval"
	"github.com/deeplinq/deeplinq/mcpgw/registry"
	"github.com/deeplinq/deeplinq/store"
	"github.com/deeplinq/deeplinq/vault"
	"github.com/deeplinq/deeplinq/vault/connect"
)

// Config configures an [Engine]. Only Dir is required.
type Config struct {
	// Dir holds the SQLite file and the generated master key. It is created, for its owner only.
	// It may be empty if Store is set, along with MasterKey or Vault.
	Dir string
	// MasterKey is 32 bytes. The default is one that is generated into Dir.
	MasterKey []byte
	// PreviousMasterKey rotates the key: [Open] re-seals under MasterKey whatever is still sealed
	// under this one. Once it has succeeded, the previous key is no longer needed.
	PreviousMasterKey []byte
	// Store replaces SQLite. Closing the engine leaves it open.
	Store store.Store
	// Vault replaces the sealed default, and with it the master key.
	Vault vault.Vault

	// SplitVault, set to split.New, splits each named secret between the vault and a second one.
	// That has its own store and key, which are files in Dir unless the fields below say otherwise.
	SplitVault                     func(control, gateway vault.Vault) vault.Vault
	GatewayStore                   store.Store
	GatewayKey, PreviousGatewayKey []byte

	// Tools are Go functions from [Func], and Backends any other tools of your own.
	Tools    []FuncTool
	Backends []mcpgw.ToolBackend
	// Organizations lists, by a backend's name, the organizations that are offered it. A backend
	// that has no entry is offered only in the default organization.
	Organizations map[string][]string
	// Services turns on the built-in services, such as Notion and Slack, if it is not nil.
	Services *Services
	// StdioServers are MCP servers to run as child processes, by slug.
	StdioServers map[string]registry.StdioServer
	// Permissions lists what users may delegate beside tools' permissions, for [Engine.Guard].
	Permissions []Permission

	// UserPermissions returns what a user may do in your application, as permissions, patterns
	// or tool names. It is the ceiling on their agents, also for grants already made. Answers are
	// cached until [Engine.InvalidateUser], and an error refuses the call. By default a user may
	// delegate every tool that they are offered.
	UserPermissions func(ctx context.Context, org, user string) ([]Permission, error)
	// Policy is asked about every call that the grants and stored policies allow.
	Policy authz.Policy
	// Scan adjusts the scanners, by a backend's or service's name. Both are fully on by default.
	Scan map[string]mcpgw.ScanPolicy
	// ApprovalWebhook announces each call that is held for a person.
	ApprovalWebhook approval.Webhook
	// CallTimeout bounds each tool call. The default is 5 minutes.
	CallTimeout time.Duration
	// MaxResult bounds each result, in bytes. The default is 4 MiB.
	MaxResult int

	// PublicURL is where people reach [Engine.API], and GatewayURL the base of the MCP endpoint,
	// which is at /mcp under it. Links and OAuth need them; they never come from a request.
	PublicURL, GatewayURL string
	// AllowEgress lists the CIDR ranges and HOST:PORT pairs, beside public HTTPS, that URLs from
	// tenants may reach.
	AllowEgress []string
	// AllowOrigins lists other web origins whose pages may call the MCP endpoints.
	AllowOrigins []string
	// AllowRedirects lists where else than PublicURL an OAuth flow may send the browser.
	AllowRedirects []string
	// SSO lets users sign in to [Engine.API] through OpenID Connect, and can turn passwords off.
	SSO sso.Settings
	// APIToken and InternalToken are the operator's tokens for the REST API, of at least 16
	// characters. Routes that need one are closed while it is empty.
	APIToken, InternalToken string
	// TrustedIssuers are the platforms whose tokens may bootstrap workloads. Without any, none can.
	TrustedIssuers []attest.Issuer

	// Now is the clock. The default is time.Now.
	Now func() time.Time
	// Logger gets internal faults. The default discards them.
	Logger *slog.Logger
}

// Services configures the built-in services. The zero value enables all of them, for users who
// paste a token.
type Services struct {
	// Disabled names the services to leave out.
	Disabled []string
	// Apps holds the OAuth app of each service that users may connect through a browser.
	Apps map[string]connect.App
	// URLs replaces the scheme, host and port of a service's API.
	URLs map[string]string
}

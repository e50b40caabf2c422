package deeplinq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation"
	"github.com/deeplinq/deeplinq/delegation/account"
	"github.com/deeplinq/deeplinq/delegation/attest"
	"github.com/deeplinq/deeplinq/delegation/ephemeral"
	"github.com/deeplinq/deeplinq/delegation/oauth"
	"github.com/deeplinq/deeplinq/delegation/sso"
	"github.com/deeplinq/deeplinq/internal/api"
	"github.com/deeplinq/deeplinq/internal/console"
	"github.com/deeplinq/deeplinq/internal/egress"
	"github.com/deeplinq/deeplinq/mcpgw"
	"github.com/deeplinq/deeplinq/mcpgw/approval"
	"github.com/deeplinq/deeplinq/mcpgw/control"
	"github.com/deeplinq/deeplinq/mcpgw/registry"
	"github.com/deeplinq/deeplinq/store"
	"github.com/deeplinq/deeplinq/vault"
	"github.com/deeplinq/deeplinq/vault/connect"
	"github.com/deeplinq/deeplinq/vault/secrets"
)

// Version is this release of Deeplinq.
const Version = "0.1.0"

const minOperatorToken = 16

// An Engine is a control plane and a gateway. It is safe for concurrent use, and several can share
// a process or a store.
type Engine struct {
	parts   api.Config
	console console.Config
	handler func() http.Handler

	closers []func()
	closed  func() error
	owned   []store.Store
}

// Open starts an engine, creating its data on first use.
func Open(ctx context.Context, cfg Config) (*Engine, error) {
	e := new(Engine)
	e.closed = sync.OnceValue(e.close)
	// The routes and their OpenAPI document are built only for a program that serves them.
	e.handler = sync.OnceValue(func() http.Handler {
		e.console.Config = e.parts
		return console.New(e.console)
	})
	if err := e.open(ctx, cfg); err != nil {
		return nil, errors.Join(fmt.Errorf("deeplinq: %w", err), e.Close())
	}
	return e, nil
}

func (e *Engine) open(ctx context.Context, cfg Config) error {
	if err := cfg.normalize(); err != nil {
		return err
	}
	e.parts = api.Config{Version: Version, PublicURL: cfg.PublicURL, APIToken: cfg.APIToken, InternalToken: cfg.InternalToken, Origins: cfg.AllowOrigins}
	v, err := e.openData(ctx, cfg)
	if err != nil {
		return err
	}
	root, err := vault.RootSecret(ctx, e.parts.DB, v)
	if err != nil {
		return err
	}
	e.console = console.Config{GatewayURL: link(cfg.GatewayURL, "/mcp"), Cookies: root.Box("console-cookies"), PasswordLogin: !cfg.SSO.DisablePasswordLogin}
	if e.parts.Keys, err = delegation.OpenKeys(ctx, e.parts.DB, e.parts.Audit, v); err != nil {
		return err
	}
	guard, err := egress.New(cfg.AllowEgress)
	if err != nil {
		return err
	}
	e.closers = append(e.closers, guard.Client().CloseIdleConnections)
	if err := e.openTools(ctx, cfg, v, root, guard); err != nil {
		return err
	}
	if err := e.openAccounts(cfg, v, root); err != nil {
		return err
	}
	return e.openGateway(cfg, root, guard)
}

func (cfg *Config) normalize() error {
	if cfg.Dir == "" && cfg.Store == nil {
		return errors.New("the Config needs a Dir for its data")
	}
	if cfg.CallTimeout < 0 || cfg.MaxResult < 0 {
		return errors.New("the call timeout and the result limit cannot be negative")
	}
	for _, token := range []*string{&cfg.APIToken, &cfg.InternalToken} {
		if *token = strings.TrimSpace(*token); *token != "" && len(*token) < minOperatorToken {
			return fmt.Errorf("the API token and the internal token must each have at least %d characters", minOperatorToken)
		}
	}
	cfg.AllowOrigins = slices.Clone(cfg.AllowOrigins)
	for _, base := range []*string{&cfg.PublicURL, &cfg.GatewayURL} {
		if *base = strings.TrimRight(strings.TrimSpace(*base), "/"); *base == "" {
			continue
		}
		u, err := url.Parse(*base)
		if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" || u.User != nil || u.RawQuery+u.Fragment != "" {
			return fmt.Errorf("%q is not a public URL: write it like https://deeplinq.example.com", *base)
		}
		cfg.AllowOrigins = append(cfg.AllowOrigins, u.Scheme+"://"+u.Host)
	}
	for _, p := range cfg.Permissions {
		if err := p.Validate(); err != nil {
			return err
		}
		if slices.Contains(mcpgw.ReservedNames(), p.Service()) {
			return fmt.Errorf("the permission %s has a reserved prefix", p)
		}
	}
	return nil
}

// openTools sets up the backends, users' connections to them, and the catalog of both.
func (e *Engine) openTools(ctx context.Context, cfg Config, v vault.Vault, root vault.Secret, guard *egress.Guard) error {
	p := &e.parts
	local, err := newLocalSources(ctx, cfg, root)
	if err != nil {
		return err
	}
	p.Connections, err = connect.New(connect.Config{
		DB: p.DB, Audit: p.Audit, Vault: v, Root: root, Services: local.connectable(), Apps: cmp.Or(cfg.Services, &Services{}).Apps,
		PublicURL: cfg.PublicURL, AllowedRedirects: cfg.AllowRedirects, Egress: guard.Client(),
		OnConnect: func(ctx context.Context, by authz.Actor, c *connect.Connection) {
			if err := p.Registry.Connected(ctx, by, c); err != nil {
				p.DB.Logger().ErrorContext(ctx, "a pending MCP server could not be synced after its authorization", "error", err)
			}
		},
	})
	if err != nil {
		return err
	}
	e.closers = append(e.closers, p.Connections.Close)
	p.Registry, err = registry.New(ctx, registry.Config{
		DB: p.DB, Audit: p.Audit, Vault: v, Connections: p.Connections, Egress: guard,
		Reserved: append(local.names(), mcpgw.ReservedNames()...), Stdio: cfg.StdioServers, MaxResult: cfg.MaxResult,
	})
	if err != nil {
		return err
	}
	e.closers = append(e.closers, p.Registry.Close)
	p.Catalog = control.NewCatalog(control.CatalogConfig{
		DB: p.DB, Connections: p.Connections, Extra: cfg.Permissions, Ceiling: cfg.UserPermissions,
		Sources: func(ctx context.Context, org string) ([]mcpgw.Source, error) {
			external, err := p.Registry.Sources(ctx, org)
			return append(local.offeredIn(org), external...), err
		},
	})
	return nil
}

// openAccounts sets up users, and the ways in which they sign in.
func (e *Engine) openAccounts(cfg Config, v vault.Vault, root vault.Secret) (err error) {
	p := &e.parts
	p.Accounts = account.New(account.Config{DB: p.DB, Audit: p.Audit, Keys: p.Keys, NoPasswordLogin: cfg.SSO.DisablePasswordLogin})
	p.SSO, err = sso.New(sso.Config{
		Settings: cfg.SSO, DB: p.DB, Audit: p.Audit, Vault: v, Root: root, Accounts: p.Accounts,
		PublicURL: cfg.PublicURL, AllowedRedirects: cfg.AllowRedirects,
	})
	if err == nil {
		e.closers = append(e.closers, p.SSO.Close)
	}
	return err
}

// openGateway sets up grants and approvals, and the pipeline over them.
func (e *Engine) openGateway(cfg Config, root vault.Secret, guard *egress.Guard) (err error) {
	p := &e.parts
	p.Grants = delegation.New(delegation.Config{
		DB: p.DB, Audit: p.Audit, Keys: p.Keys, Root: root, Catalog: p.Catalog, Directory: p.Accounts, GatewayURL: link(cfg.GatewayURL, "/mcp"),
	})
	p.Credentials = ephemeral.New(p.DB, p.Audit, p.Grants)
	p.Attestation, err = attest.New(attest.Config{DB: p.DB, Audit: p.Audit, Agents: p.Grants.Workloads(), Issuers: cfg.TrustedIssuers})
	if err != nil {
		return err
	}
	p.Approvals, err = approval.New(approval.Config{
		DB: p.DB, Audit: p.Audit, Root: root, Version: p.Catalog.Version, URL: link(cfg.PublicURL, console.ApprovalPath), Webhook: cfg.ApprovalWebhook,
	})
	if err != nil {
		return err
	}
	e.closers = append(e.closers, p.Approvals.Close)
	reconnectURL := func(connection string) string { return link(cfg.PublicURL, console.ReconnectPath(connection)) }
	p.Control = control.New(control.Config{
		DB: p.DB, Audit: p.Audit, Root: root, Grants: p.Grants, Connections: p.Connections, Approvals: p.Approvals, Secrets: p.Secrets,
		ReconnectURL: reconnectURL,
	})
	var resourceMetadata string
	if cfg.PublicURL != "" {
		p.OAuth = oauth.New(oauth.Config{
			DB: p.DB, Audit: p.Audit, Root: root, Grants: p.Grants, Egress: guard.Client(), PublicURL: cfg.PublicURL, GatewayURL: cfg.GatewayURL,
		})
		if resource, ok := p.OAuth.Gateway(); ok {
			resourceMetadata = resource.MetadataURL()
		}
	}
	p.Gateway = mcpgw.New(mcpgw.Config{
		ResourceMetadata: resourceMetadata,

		Control: p.Control, State: root.Box("request-state"), Policy: cfg.Policy, Timeout: cfg.CallTimeout, MaxResult: cfg.MaxResult,
		Egress: guard.Client().Transport, Origins: cfg.AllowOrigins, ReconnectURL: reconnectURL, Version: Version, Now: cfg.Now, Logger: cfg.Logger,
	})
	return nil
}

// link returns a URL under base, or "" for an engine that has none.
func link(base, path string) string {
	if base == "" {
		return ""
	}
	return base + path
}

// Close commits what is pending and releases everything. Calls after it are refused.
func (e *Engine) Close() error { return e.closed() }

func (e *Engine) close() (err error) {
	for _, release := range slices.Backward(e.closers) {
		release()
	}
	for _, s := range e.owned {
		err = errors.Join(err, s.Close())
	}
	return err
}

// Gateway returns the pipeline. It is the http.Handler of the MCP endpoint, on any path.
func (e *Engine) Gateway() *mcpgw.Gateway { return e.parts.Gateway }

// GatewayAPI returns what the gateway's own listener serves: /mcp, /proxy, /health and /ready.
func (e *Engine) GatewayAPI() http.Handler { return api.NewGateway(e.parts) }

// API returns the control plane: the REST API, its OpenAPI document, the console and the read-only /mcp.
func (e *Engine) API() http.Handler { return e.handler() }

// Accounts returns the organizations and users that sign in to the REST API.
func (e *Engine) Accounts() *account.Service { return e.parts.Accounts }

// SSO returns single sign-on, which [Config.SSO] configures.
func (e *Engine) SSO() *sso.Service { return e.parts.SSO }

// Approvals returns the calls that are held for a person: list, decide and await them there.
func (e *Engine) Approvals() *approval.Service { return e.parts.Approvals }

// Attestation returns the policies by which workloads become agents.
func (e *Engine) Attestation() *attest.Service { return e.parts.Attestation }

// Audit returns the audit trail.
func (e *Engine) Audit() *audit.Log { return e.parts.Audit }

// Connections returns users' credentials for services.
func (e *Engine) Connections() *connect.Service { return e.parts.Connections }

// Grants returns agents, delegations, tasks and stored policies, in full.
func (e *Engine) Grants() *delegation.Service { return e.parts.Grants }

// Keys returns the keys that sign tokens.
func (e *Engine) Keys() *delegation.Keys { return e.parts.Keys }

// OAuth returns the server through which people sign MCP clients in, or nil without a public URL.
func (e *Engine) OAuth() *oauth.Server { return e.parts.OAuth }

// Secrets returns the named secrets that the HTTP proxy injects.
func (e *Engine) Secrets() *secrets.Service { return e.parts.Secrets }

// Servers returns the registry of external MCP servers.
func (e *Engine) Servers() *registry.Registry { return e.parts.Registry }

package main

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/delegation/attest"
	"github.com/deeplinq/deeplinq/delegation/sso"
	"github.com/deeplinq/deeplinq/internal/httpx"
	"github.com/deeplinq/deeplinq/internal/ident"
	"github.com/deeplinq/deeplinq/mcpgw"
	"github.com/deeplinq/deeplinq/mcpgw/approval"
	"github.com/deeplinq/deeplinq/mcpgw/registry"
	"github.com/deeplinq/deeplinq/vault"
	"github.com/deeplinq/deeplinq/vault/connect"
	"github.com/deeplinq/deeplinq/vault/split"
)

const description = `An authorization control plane and MCP gateway for AI agents.

Secrets come only from the environment: DEEPLINQ_ADMIN_EMAIL and DEEPLINQ_ADMIN_PASSWORD (the first admin), DEEPLINQ_MASTER_KEY, DEEPLINQ_GATEWAY_KEY, DEEPLINQ_API_TOKEN and DEEPLINQ_INTERNAL_TOKEN.`

type settings struct {
	Data             string            `default:"deeplinq-data" placeholder:"DIR" help:"Where the database and generated keys are kept (${default})."`
	Listen           string            `default:"127.0.0.1:8000" placeholder:"ADDR" help:"The control plane's address (${default})."`
	GatewayListen    string            `default:"127.0.0.1:8002" placeholder:"ADDR" help:"The gateway's address (${default})."`
	PublicURL        string            `placeholder:"URL" help:"The control plane's URL as clients see it. Default: from its address."`
	GatewayPublicURL string            `placeholder:"URL" help:"The gateway's URL as clients see it. Default: from its address."`
	AllowEgress      []string          `placeholder:"CIDR|HOST:PORT" help:"Let URLs from tenants reach this, over plain HTTP too. Repeatable."`
	ServiceURL       map[string]string `placeholder:"NAME=URL" mapsep:"," help:"Replace the scheme, host and port of a built-in service's API. Repeatable."`
	CallTimeout      time.Duration     `default:"5m" help:"The longest that a tool call may take."`
	Config           string            `placeholder:"FILE" help:"A JSON file of provider apps, stdio servers, scanner settings and more."`
}

// fileSettings is what does not suit a flag.
type fileSettings struct {
	Providers        map[string]connect.App      `json:"providers"`
	SSO              sso.Settings                `json:"sso"`
	DisabledServices []string                    `json:"disabled_services"`
	MCPServers       map[string]stdioEntry       `json:"mcpServers"`
	Scan             map[string]mcpgw.ScanPolicy `json:"scan"`
	ApprovalWebhook  approval.Webhook            `json:"approval_webhook"`
	AllowedRedirects []string                    `json:"allowed_redirects"`
	AllowedOrigins   []string                    `json:"allowed_origins"`
	TrustedIssuers   []attest.Issuer             `json:"trusted_issuers"`
	MaxResultBytes   int                         `json:"max_result_bytes"`
}

// A stdioEntry takes the "type" that editors write in their own mcpServers entries.
type stdioEntry struct {
	registry.StdioServer
	Type string `json:"type"`
}

func (f fileSettings) stdioServers() (map[string]registry.StdioServer, error) {
	servers := map[string]registry.StdioServer{}
	for slug, entry := range f.MCPServers {
		if entry.Type != "" && entry.Type != "stdio" {
			return nil, fmt.Errorf("the type of mcpServers.%s must be stdio; register an HTTP server through the API", slug)
		}
		servers[slug] = entry.StdioServer
	}
	return servers, nil
}

func readFile(path string) (f fileSettings, err error) {
	if path == "" {
		return f, nil
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return f, fmt.Errorf("--config: %w", err)
	}
	// A misspelt setting would otherwise leave a control off without a word.
	if err := httpx.Decode(httpx.TrimJSON(text), &f); err != nil {
		return f, fmt.Errorf("%s must be UTF-8 JSON with known settings: %w", path, err)
	}
	return f, nil
}

func (s *settings) engineConfig(logger *slog.Logger) (deeplinq.Config, error) {
	if s.Data == "" || s.Listen == "" || s.GatewayListen == "" {
		return deeplinq.Config{}, errors.New("--data, --listen and --gateway-listen cannot be empty")
	}
	file, err := readFile(s.Config)
	if err != nil {
		return deeplinq.Config{}, err
	}
	stdio, err := file.stdioServers()
	if err != nil {
		return deeplinq.Config{}, err
	}
	if os.Getenv("DEEPLINQ_DATABASE") != "" {
		return deeplinq.Config{}, errors.New("DEEPLINQ_DATABASE is set, but this release stores its data only in SQLite")
	}
	cfg := deeplinq.Config{
		Services:     &deeplinq.Services{Disabled: file.DisabledServices, Apps: file.Providers, URLs: s.ServiceURL},
		StdioServers: stdio, Scan: file.Scan, SSO: file.SSO, ApprovalWebhook: file.ApprovalWebhook,
		CallTimeout: s.CallTimeout, MaxResult: file.MaxResultBytes, PublicURL: s.PublicURL, GatewayURL: s.GatewayPublicURL,
		AllowEgress: s.AllowEgress, AllowOrigins: file.AllowedOrigins, AllowRedirects: file.AllowedRedirects, TrustedIssuers: file.TrustedIssuers,
		APIToken: os.Getenv("DEEPLINQ_API_TOKEN"), InternalToken: os.Getenv("DEEPLINQ_INTERNAL_TOKEN"), Logger: logger,
		SplitVault: split.New,
	}
	for name, key := range map[string]*[]byte{
		"DEEPLINQ_MASTER_KEY": &cfg.MasterKey, "DEEPLINQ_PREVIOUS_MASTER_KEY": &cfg.PreviousMasterKey,
		"DEEPLINQ_GATEWAY_KEY": &cfg.GatewayKey, "DEEPLINQ_PREVIOUS_GATEWAY_KEY": &cfg.PreviousGatewayKey,
	} {
		if text := strings.TrimSpace(os.Getenv(name)); text != "" {
			if *key, err = ident.DecodeBase64(text); err != nil || len(*key) != vault.KeySize {
				return cfg, fmt.Errorf("%s must be 32 bytes in base64, such as the output of: openssl rand -base64 32", name)
			}
		}
	}
	// No shell expands the ~ of a variable, or of --data=~/x.
	cfg.Dir = kong.ExpandPath(s.Data)
	return cfg, nil
}

// existingConfig is engineConfig for a command that works on a server's data. Opening the wrong
// directory would fill it with a new database and key.
func (s *settings) existingConfig(logger *slog.Logger) (deeplinq.Config, error) {
	cfg, err := s.engineConfig(logger)
	if err != nil {
		return cfg, err
	}
	if _, err := os.Stat(filepath.Join(cfg.Dir, "deeplinq.db")); err != nil {
		return cfg, fmt.Errorf("--data must be the server's data directory: %w", err)
	}
	return cfg, nil
}

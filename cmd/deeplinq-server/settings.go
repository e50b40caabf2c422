package main

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/internal/httpx"
	"github.com/deeplinq/deeplinq/internal/ident"
	"github.com/deeplinq/deeplinq/mcpgw"
	"github.com/deeplinq/deeplinq/mcpgw/approval"
	"github.com/deeplinq/deeplinq/mcpgw/registry"
	"github.com/deeplinq/deeplinq/vault"
	"github.com/deeplinq/deeplinq/vault/connect"
)

const description = `An authorization control plane and MCP gateway for AI agents.

Secrets come only from the environment: DEEPLINQ_ADMIN_EMAIL and DEEPLINQ_ADMIN_PASSWORD (the first admin), DEEPLINQ_MASTER_KEY, DEEPLINQ_API_TOKEN and DEEPLINQ_INTERNAL_TOKEN.`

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
	Providers        map[string]connect.App          `json:"providers"`
	DisabledServices []string                        `json:"disabled_services"`
	MCPServers       map[string]registry.StdioServer `json:"mcpServers"`
	Scan             map[string]mcpgw.ScanPolicy     `json:"scan"`
	ApprovalWebhook  approval.Webhook                `json:"approval_webhook"`
	AllowedRedirects []string                        `json:"allowed_redirects"`
	AllowedOrigins   []string                        `json:"allowed_origins"`
	MaxResultBytes   int                             `json:"max_result_bytes"`
}

func readFile(path string) (f fileSettings, err error) {
	if path == "" {
		return f, nil
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return f, err
	}
	// A misspelt setting would otherwise leave a control off without a word.
	if err := json.Unmarshal(httpx.TrimJSON(text), &f, json.RejectUnknownMembers(true)); err != nil {
		return f, fmt.Errorf("%s must be UTF-8 JSON with known settings: %w", path, err)
	}
	return f, nil
}

func (s *settings) engineConfig(logger *slog.Logger) (deeplinq.Config, error) {
	file, err := readFile(s.Config)
	if err != nil {
		return deeplinq.Config{}, err
	}
	if os.Getenv("DEEPLINQ_DATABASE") != "" {
		return deeplinq.Config{}, errors.New("DEEPLINQ_DATABASE is set, but this release stores its data only in SQLite")
	}
	cfg := deeplinq.Config{
		Services:     &deeplinq.Services{Disabled: file.DisabledServices, Apps: file.Providers, URLs: s.ServiceURL},
		StdioServers: file.MCPServers, Scan: file.Scan, ApprovalWebhook: file.ApprovalWebhook,
		CallTimeout: s.CallTimeout, MaxResult: file.MaxResultBytes, PublicURL: s.PublicURL, GatewayURL: s.GatewayPublicURL,
		AllowEgress: s.AllowEgress, AllowOrigins: file.AllowedOrigins, AllowRedirects: file.AllowedRedirects,
		APIToken: os.Getenv("DEEPLINQ_API_TOKEN"), InternalToken: os.Getenv("DEEPLINQ_INTERNAL_TOKEN"), Logger: logger,
	}
	if key := strings.TrimSpace(os.Getenv("DEEPLINQ_MASTER_KEY")); key != "" {
		if cfg.MasterKey, err = ident.DecodeBase64(key); err != nil || len(cfg.MasterKey) != vault.KeySize {
			return cfg, errors.New("DEEPLINQ_MASTER_KEY must be 32 bytes in base64, such as the output of: openssl rand -base64 32")
		}
	}
	cfg.Dir, err = filepath.Abs(s.Data)
	return cfg, err
}

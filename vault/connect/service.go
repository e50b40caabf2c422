// Package connect keeps each user's connections to outside services: tokens that they paste or
// grant through OAuth, refreshed when due and revoked when they disconnect.
//
// Tokens live only in the vault. A connection keeps the provider's raw scopes; the backends map
// them to permissions. Flows and refresh locks are in the store, so any replica can serve any step.
package connect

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

	"golang.org/x/sync/singleflight"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/redirect"
	"github.com/deeplinq/deeplinq/store"
	"github.com/deeplinq/deeplinq/vault"
)

var (
	// ErrNotConnected reports that the user has no such connection. It is an [authz.ErrNotFound].
	ErrNotConnected = fmt.Errorf("not connected: %w", authz.ErrNotFound)
	// ErrReconnect reports a token that is dead and cannot be refreshed, so that only the user
	// can mend it. It is an [authz.ErrConflict].
	ErrReconnect = fmt.Errorf("reconnect required: %w", authz.ErrConflict)
)

const (
	external  = "mcp" // an external server's service id is "mcp:<server id>"
	cacheSize = 50_000
)

// Config configures a [Service].
type Config struct {
	// DB, Audit, Vault and Root are required. Root seals the state of unfinished flows.
	DB    *store.DB
	Audit *audit.Log
	Vault vault.Vault
	Root  vault.Secret

	// Services are the ids of the built-in services that may be connected.
	Services []string
	// Apps holds the operator's OAuth apps by service id. A service without one takes only
	// pasted tokens, and cannot refresh them.
	Apps map[string]App
	// PublicURL is where browsers reach the control plane. OAuth flows need it.
	PublicURL string
	// AllowedRedirects lists where else a finished flow may send the browser: an origin, or a URL
	// that covers the paths under it.
	AllowedRedirects []string

	// Client reaches the providers of Apps. The default is http.DefaultClient's settings.
	Client *http.Client
	// Egress reaches each [Provider], whose URLs a tenant chose. Without it they are refused.
	Egress *http.Client

	// OnConnect, if set, is called after an OAuth flow has stored its connection.
	OnConnect func(context.Context, authz.Actor, *Connection)
}

// A Service manages connections. It is safe for concurrent use.
type Service struct {
	db        *store.DB
	audit     *audit.Log
	vault     vault.Vault
	services  []string
	apps      map[string]*endpoint
	egress    *http.Client
	publicURL string
	redirects redirect.List
	onConnect func(context.Context, authz.Actor, *Connection)

	records *store.Table[record]
	cache   *store.Cache[*held]
	flows   *store.Table[flowRecord]
	flowBox vault.Box

	renewals singleflight.Group
	rotating sync.RWMutex // read-held while a rotated token may exist only in memory; guards closed
	closed   bool
}

// New returns a service, or an error that names the setting at fault.
func New(cfg Config) (*Service, error) {
	if cfg.DB == nil || cfg.Audit == nil || cfg.Vault == nil || cfg.Root == (vault.Secret{}) {
		return nil, errors.New("connect: DB, Audit, Vault and Root are required")
	}
	s := &Service{
		db: cfg.DB, audit: cfg.Audit, vault: cfg.Vault, egress: cfg.Egress, onConnect: cfg.OnConnect,
		services:  slices.Clone(cfg.Services),
		apps:      make(map[string]*endpoint),
		publicURL: strings.TrimRight(cfg.PublicURL, "/"),
		records:   store.NewTable(cfg.DB, recordSchema),
		flows:     store.NewTable(cfg.DB, flowSchema),
		flowBox:   cfg.Root.Box("connect-flow"),
	}
	s.cache = store.NewCache(cacheSize, s.load)

	var err error
	if s.redirects, err = redirect.NewList(s.publicURL, cfg.AllowedRedirects); err != nil {
		return nil, err
	}
	for service, app := range cfg.Apps {
		if _, known := dialects[service]; !known && !slices.Contains(s.services, service) {
			return nil, fmt.Errorf("providers.%s: there is no such service; the services are %s", service, strings.Join(s.services, ", "))
		}
		if s.apps[service], err = app.endpoint(service, cmp.Or(cfg.Client, http.DefaultClient)); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Close waits for the refreshes that are under way, so that a shutdown loses no rotated token,
// and refuses new ones. Call it before closing the audit log.
func (s *Service) Close() {
	s.rotating.Lock()
	defer s.rotating.Unlock()
	s.closed = true
}

// CallbackURL returns the redirect URI to register with a service's provider. All external
// servers share one.
func (s *Service) CallbackURL(service string) string {
	return s.publicURL + "/api/v1/oauth/" + url.PathEscape(callbackName(service)) + "/callback"
}

func callbackName(service string) string {
	if isExternal(service) {
		return external
	}
	return service
}

func isExternal(service string) bool {
	id, ok := strings.CutPrefix(service, external+":")
	return ok && id != ""
}

func (s *Service) checkBuiltIn(service string) error {
	if !slices.Contains(s.services, service) {
		return authz.Errorf(authz.ErrMalformed, "Unsupported service %.64q; the supported services are: %s", service, strings.Join(s.services, ", "))
	}
	return nil
}

func checkExternal(service string) error {
	if !isExternal(service) {
		return authz.Errorf(authz.ErrMalformed, "%.64q does not name an external server", service)
	}
	return nil
}

func requireUser(by authz.Actor) error {
	if by.User == "" {
		return authz.Errorf(authz.ErrForbidden, "A connection belongs to a user; sign in as one")
	}
	return nil
}

func notConnected(service string) error {
	return authz.Errorf(ErrNotConnected, "Service %.64q is not connected", service)
}

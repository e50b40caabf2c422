// Package sso signs users in through OpenID Connect: Keycloak, Google, Okta or any other issuer.
//
// A user is known by issuer and subject, never by address alone. Where the issuer gives a refresh
// token, it is asked about the user at intervals, and a leaver's grants are suspended. Flows and
// refresh locks are in the store, so any replica can serve any step.
package sso

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation/account"
	"github.com/deeplinq/deeplinq/internal/redirect"
	"github.com/deeplinq/deeplinq/store"
	"github.com/deeplinq/deeplinq/vault"
)

const (
	defaultRecheck = 15 * 60
	maxRecheck     = 7 * 24 * 60 * 60
)

// Config configures a [Service].
type Config struct {
	Settings
	// DB, Audit, Vault, Root and Accounts are required.
	DB       *store.DB
	Audit    *audit.Log
	Vault    vault.Vault
	Root     vault.Secret
	Accounts *account.Service

	// PublicURL is where browsers reach the control plane. Signing in needs it.
	PublicURL string
	// AllowedRedirects lists where else a browser may be sent: an origin, or a URL that covers
	// the paths under it.
	AllowedRedirects []string
}

// A Service runs single sign-on. It is safe for concurrent use.
type Service struct {
	cfg       Config
	issuers   map[string]*issuer
	redirects redirect.List
	interval  time.Duration
	box       vault.Box
	transport *http.Transport

	flows       *store.Table[flowRecord]
	identities  *store.Table[identity]
	permissions *store.Table[LinkPermission]

	stop       context.CancelFunc
	background sync.WaitGroup
	spending   sync.RWMutex // read-held while a refresh token is being spent; guards closed
	closed     bool
}

// New returns the service, or an error that names the setting at fault. It contacts no issuer, so
// one that is down cannot stop a start.
func New(cfg Config) (*Service, error) {
	switch {
	case cfg.DisablePasswordLogin && len(cfg.Providers) == 0:
		return nil, errors.New("sso.disable_password_login needs a provider, or nobody could sign in")
	case cfg.RecheckSeconds < 0 || cfg.RecheckSeconds > maxRecheck:
		return nil, fmt.Errorf("sso.recheck_seconds must be from 1 to %d", maxRecheck)
	}
	redirects, err := redirect.NewList(cfg.PublicURL, cfg.AllowedRedirects)
	if err != nil {
		return nil, err
	}
	s := &Service{
		cfg: cfg, issuers: map[string]*issuer{}, redirects: redirects, box: cfg.Root.Box("sso"),
		interval:    time.Duration(cmp.Or(cfg.RecheckSeconds, defaultRecheck)) * time.Second,
		transport:   &http.Transport{Proxy: http.ProxyFromEnvironment, IdleConnTimeout: time.Minute},
		flows:       store.NewTable(cfg.DB, flowSchema),
		identities:  store.NewTable(cfg.DB, identitySchema),
		permissions: store.NewTable(cfg.DB, permissionSchema),
	}
	for name, p := range cfg.Providers {
		if err := p.normalize(name); err != nil {
			return nil, fmt.Errorf("sso.providers.%s: %w", name, err)
		}
		for _, other := range s.issuers {
			if other.Issuer == p.Issuer && other.ClientID == p.ClientID {
				return nil, fmt.Errorf("sso.providers.%s and %s have the same issuer and client_id", min(name, other.name), max(name, other.name))
			}
		}
		s.issuers[name] = &issuer{Provider: p, name: name, db: cfg.DB, client: newClient(s.transport)}
	}
	var ctx context.Context
	if ctx, s.stop = context.WithCancel(context.Background()); len(s.issuers) > 0 {
		s.background.Go(func() { s.recheckUntil(ctx) })
	}
	return s, nil
}

// Close stops the rechecks and waits for refreshes that are under way, so that a shutdown loses
// no rotated token. Call it before closing the audit log.
func (s *Service) Close() {
	s.stop()
	s.background.Wait()
	s.spending.Lock()
	s.closed = true
	s.spending.Unlock()
	s.transport.CloseIdleConnections()
}

// Providers returns the providers' names, sorted.
func (s *Service) Providers() []string { return slices.Sorted(maps.Keys(s.issuers)) }

func (s *Service) issuer(name string) (*issuer, error) {
	switch {
	case s.issuers[name] != nil:
		return s.issuers[name], nil
	case len(s.issuers) == 0:
		return nil, authz.Errorf(authz.ErrMalformed, `Single sign-on is not configured: set "sso.providers" in the --config file`)
	}
	return nil, authz.Errorf(authz.ErrMalformed, "Unknown identity provider %.64q; the providers are: %s", name, strings.Join(s.Providers(), ", "))
}

func (s *Service) checkRedirect(parameter, raw string) (string, error) {
	place, err := s.redirects.Check(parameter, raw)
	if err != nil {
		return "", authz.Errorf(authz.ErrMalformed, "%s", err)
	}
	return place, nil
}

// optional turns a missing record into nil.
func optional[T any](v *T, err error) (*T, error) {
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	}
	return v, err
}

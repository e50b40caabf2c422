package connect

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/store"
	"github.com/deeplinq/deeplinq/vault"
)

// A Connection is one user's link to one service. It holds no secret.
type Connection struct {
	// ID lasts until the user disconnects, also when they connect again in place.
	ID      string `json:"id"`
	Org     string `json:"org"`
	User    string `json:"user"`
	Service string `json:"service"`
	// Scopes are in the provider's own words. For a pasted token they are the user's claim.
	Scopes      []string  `json:"scopes"`
	ConnectedAt time.Time `json:"connected_at"`
	// ExpiresAt is when the access token expires, or zero if that is not known.
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	// HasCredential is false for an attachment with no credential of the user's own.
	HasCredential bool `json:"has_credential"`
	// OAuth is true if a flow made the connection, and false if its token was pasted.
	OAuth bool `json:"oauth"`
	// Refreshable is true if there is a refresh token that the provider has not refused.
	Refreshable bool `json:"refreshable"`
}

type record struct {
	Connection
	TokenType string `json:"token_type,omitempty"`
	// Version points to the secret in the vault.
	Version string `json:"version,omitempty"`
	// Grants name what revoking this token would end at the provider. Connections that have one
	// in common stand or fall together.
	Grants []string `json:"grants,omitempty"`

	// RefreshAt is when to refresh ahead of expiry.
	RefreshAt time.Time `json:"refresh_at,omitzero"`
	// LockedUntil reserves the refresh token for the process that set it.
	LockedUntil time.Time `json:"locked_until,omitzero"`
}

var recordSchema = store.Schema[record]{
	Kind: "connection",
	ID:   (*record).key,
	Index: func(r *record) []string {
		return append([]string{byID(r.Org, r.ID), byUser(r.Org, r.User), byService(r.Org, r.Service)}, r.Grants...)
	},
}

// keyOf is on every call's path, so it is one concatenation.
func keyOf(org, user, service string) string {
	return strconv.Itoa(len(org)) + ":" + org + strconv.Itoa(len(user)) + ":" + user + service
}

func byID(org, id string) string           { return store.Key("id", org, id) }
func byUser(org, user string) string       { return store.Key("user", org, user) }
func byService(org, service string) string { return store.Key("service", org, service) }

func (r *record) key() string { return keyOf(r.Org, r.User, r.Service) }

func (r *record) vaultKey() vault.Key {
	return vault.Key{Org: r.Org, Kind: "connection", Name: store.Key(r.User, r.Service)}
}

func (r *record) expired(now time.Time) bool {
	return !r.ExpiresAt.IsZero() && !now.Before(r.ExpiresAt)
}

// change describes what happened to the connection, for the audit log.
func (r *record) change(eventType, summary string) audit.Change {
	return audit.Change{Type: eventType, Summary: summary + " " + r.Service, Details: struct {
		ID      string   `json:"connection_id,omitempty"`
		Service string   `json:"service_id"`
		User    string   `json:"user_id"`
		Scopes  []string `json:"scopes"`
	}{r.ID, r.Service, r.User, r.Scopes}}
}

// secret is the part of a connection that the vault keeps.
type secret struct {
	AccessToken  string    `json:"access_token"`
	RefreshToken string    `json:"refresh_token,omitempty"`
	Provider     *Provider `json:"provider,omitempty"`
}

// held is a connection with its secret.
type held struct {
	record
	secret
}

// load reads a connection past the cache. It returns nil if there is none, which can be cached.
func (s *Service) load(ctx context.Context, key string) (*held, error) {
	for missing := ""; ; {
		r, err := s.records.Get(ctx, key)
		if errors.Is(err, store.ErrNotFound) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		h, err := s.unseal(ctx, r)
		if !errors.Is(err, vault.ErrNotFound) || r.Version == missing {
			return h, err
		}
		missing = r.Version // replaced between the two reads, unless the record still points to it
	}
}

func (s *Service) unseal(ctx context.Context, r *record) (*held, error) {
	h := &held{record: *r}
	if r.Version == "" {
		return h, nil
	}
	value, err := s.vault.Get(ctx, r.vaultKey(), r.Version)
	if err != nil {
		return nil, fmt.Errorf("reading the secret of %s: %w", r.ID, err)
	}
	if json.Unmarshal(value, &h.secret) != nil { // its error could quote the secret
		return nil, fmt.Errorf("the secret of %s is corrupt", r.ID)
	}
	return h, nil
}

// seal puts h's secret in the vault and points h to it.
func (s *Service) seal(ctx context.Context, h *held) error {
	value, err := json.Marshal(&h.secret)
	if err != nil {
		return fmt.Errorf("encoding a connection's secret: %w", err)
	}
	version, err := s.vault.Put(ctx, h.vaultKey(), value)
	if err != nil {
		return fmt.Errorf("storing a connection's secret: %w", err)
	}
	h.Version, h.HasCredential, h.Refreshable = version, true, h.RefreshToken != ""
	return nil
}

// discard deletes a version that no record points to. The change is already made, so a failure
// is only logged.
func (s *Service) discard(ctx context.Context, r *record) {
	if r == nil || r.Version == "" {
		return
	}
	ctx, cancel := detach(ctx, cleanUpTimeout)
	defer cancel()
	if err := s.vault.Delete(ctx, r.vaultKey(), r.Version); err != nil {
		s.db.Logger().Error("deleting a connection's old secret failed", "connection", r.ID, "error", err)
	}
}

// read returns the record as part of tx, or nil if there is none.
func (s *Service) read(ctx context.Context, tx *store.Txn, key string) (*record, error) {
	r, err := s.records.Read(ctx, tx, key)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	}
	return r, err
}

// detach returns a context for work that must finish even if the caller leaves.
func detach(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), timeout)
}

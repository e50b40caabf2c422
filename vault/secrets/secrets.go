// Package secrets keeps an organization's named secrets, such as API keys for the HTTP proxy.
//
// A value is written to the vault before the record that points to it, and removed after, so a
// crash at any point leaves the old value or the new one.
package secrets

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/store"
	"github.com/deeplinq/deeplinq/vault"
)

const (
	maxName   = 255
	maxValue  = 64 << 10
	cacheSize = 1000
	// vaultKind keeps these routes from ever naming a user's OAuth token.
	vaultKind = "secret"
)

// Config configures a [Service]. Split is optional.
type Config struct {
	DB    *store.DB
	Audit *audit.Log
	Vault vault.Vault
	// Split takes new values in place of Vault.
	Split vault.Vault
}

// A Service manages secrets for admins and the operator. Each use that returns one is audited.
type Service struct {
	cfg     Config
	records *store.Table[record]
	garbage *store.Table[record]
	cache   *store.Cache[*Opened]
}

// A Secret is everything about one but its value.
type Secret struct {
	Name      string          `json:"name"`
	Metadata  json.RawMessage `json:"metadata"`
	CreatedAt time.Time       `json:"created_at"`
}

type record struct {
	Secret
	Org     string `json:"org"`
	Version string `json:"version"`
	Split   bool   `json:"split"`
}

// recordID relies on an organization's id having no slash.
func recordID(org, name string) string { return org + "/" + name }

func (r *record) key() vault.Key { return vault.Key{Org: r.Org, Kind: vaultKind, Name: r.Name} }

var errNotFound = authz.Errorf(authz.ErrNotFound, "Secret not found")

// New returns the service, after removing any replaced values that a crash left behind.
func New(ctx context.Context, cfg Config) *Service {
	s := &Service{
		cfg: cfg,
		records: store.NewTable(cfg.DB, store.Schema[record]{
			Kind:  "secret",
			ID:    func(r *record) string { return recordID(r.Org, r.Name) },
			Index: func(r *record) []string { return []string{r.Org} },
		}),
		garbage: store.NewTable(cfg.DB, store.Schema[record]{
			Kind: "secret-garbage", Quiet: true,
			ID: func(r *record) string { return store.Key(r.Org, r.Name, r.Version) },
		}),
	}
	s.cache = store.NewCache(cacheSize, s.open)
	s.collect(ctx)
	return s
}

func (s *Service) vaultOf(r *record) (vault.Vault, error) {
	if !r.Split {
		return s.cfg.Vault, nil
	}
	if s.cfg.Split == nil {
		return nil, fmt.Errorf("the secret %q is split, and this engine has no SplitVault", r.Name)
	}
	return s.cfg.Split, nil
}

// Put stores a secret, in place of any of that name. metadata is a JSON object, or nil; see [Use].
func (s *Service) Put(ctx context.Context, by authz.Actor, name, value string, metadata json.RawMessage) error {
	if len(metadata) == 0 || string(metadata) == "null" {
		metadata = json.RawMessage("{}")
	}
	_, badUse := parseUse(metadata)
	if err := cmp.Or(by.RequireAdmin(), ValidateName(name), badUse); err != nil {
		return err
	}
	if value == "" || len(value) > maxValue {
		return authz.Errorf(authz.ErrInvalid, "value must be 1 to %d bytes", maxValue)
	}
	r := &record{Secret: Secret{name, metadata, s.cfg.DB.Now()}, Org: by.Org, Split: s.cfg.Split != nil}
	var err error
	if r.Version, err = cmp.Or(s.cfg.Split, s.cfg.Vault).Put(ctx, r.key(), []byte(value)); err != nil {
		return err
	}
	return s.replace(ctx, by, name, r)
}

// ValidateName returns an [authz.ErrInvalid] error unless name can name a secret.
func ValidateName(name string) error {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
	if strings.Trim(name, ".") == "" || len(name) > maxName || strings.Trim(name, allowed) != "" {
		return authz.Errorf(authz.ErrInvalid, "A secret's name is 1 to %d letters, digits, dots, hyphens and underscores", maxName)
	}
	return nil
}

// Delete removes a secret and its shares.
func (s *Service) Delete(ctx context.Context, by authz.Actor, name string) error {
	if err := by.RequireAdmin(); err != nil {
		return err
	}
	return s.replace(ctx, by, name, nil)
}

// replace points a name at next, or with nil at nothing, and then removes what it pointed at.
func (s *Service) replace(ctx context.Context, by authz.Actor, name string, next *record) error {
	err := s.cfg.Audit.Change(ctx, by, func(tx *store.Txn) (audit.Change, error) {
		old, err := s.records.Read(ctx, tx, recordID(by.Org, name))
		switch {
		case err == nil:
			s.garbage.Put(tx, old)
		case !errors.Is(err, store.ErrNotFound):
			return audit.Change{}, err
		case next == nil:
			return audit.Change{}, errNotFound
		}
		if next == nil {
			s.records.Delete(tx, old)
			return audit.Change{Type: "secret_deleted", Summary: name}, nil
		}
		s.records.Put(tx, next)
		return audit.Change{Type: "secret_stored", Summary: name}, nil
	})
	if err == nil {
		s.collect(ctx)
	}
	return err
}

// collect removes replaced values from the vault. What fails is tried again the next time.
func (s *Service) collect(ctx context.Context) {
	replaced, _, err := s.garbage.List(ctx, store.Query{})
	for _, r := range replaced {
		err = errors.Join(err, s.discard(ctx, r))
	}
	if err != nil {
		s.cfg.DB.Logger().ErrorContext(ctx, "a replaced secret is still in the vault", "error", err)
	}
}

func (s *Service) discard(ctx context.Context, r *record) error {
	v, err := s.vaultOf(r)
	if err == nil {
		err = v.Delete(ctx, r.key(), r.Version)
	}
	if err != nil {
		return err
	}
	return s.cfg.DB.Update(ctx, func(tx *store.Txn) error {
		s.garbage.Delete(tx, r)
		return nil
	})
}

// List returns the organization's secrets, oldest first.
func (s *Service) List(ctx context.Context, by authz.Actor) ([]Secret, error) {
	if err := by.RequireAdmin(); err != nil {
		return nil, err
	}
	records, _, err := s.records.List(ctx, store.Query{Index: by.Org})
	list := make([]Secret, len(records))
	for i, r := range records {
		list[i] = r.Secret
	}
	return list, err
}

package secrets

import (
	"cmp"
	"context"
	"errors"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/store"
	"github.com/deeplinq/deeplinq/vault"
)

const maxShare = 4 << 10

// Shares is the gateway's half of a split vault: a vault in a store of its own that can also find
// its versions by name, for the gateway's internal routes.
type Shares struct {
	vault.Vault
	db       *store.DB
	audit    *audit.Log
	versions *store.Table[shareVersion]
}

type shareVersion struct {
	Key     string `json:"key"`
	Version string `json:"version"`
}

func shareKey(key vault.Key) string { return store.Key(key.Org, key.Kind, key.Name) }

// NewShares keeps shares in v, and their names in db. The operator's use of them goes to log.
func NewShares(db *store.DB, v vault.Vault, log *audit.Log) *Shares {
	return &Shares{v, db, log, store.NewTable(db, store.Schema[shareVersion]{
		Kind: "share", Quiet: true,
		ID:    func(s *shareVersion) string { return store.Key(s.Key, s.Version) },
		Index: func(s *shareVersion) []string { return []string{s.Key} },
	})}
}

// Put implements [vault.Vault].
func (s *Shares) Put(ctx context.Context, key vault.Key, share []byte) (string, error) {
	version, err := s.Vault.Put(ctx, key, share)
	if err != nil {
		return "", err
	}
	return version, s.db.Update(ctx, func(tx *store.Txn) error {
		s.versions.Put(tx, &shareVersion{shareKey(key), version})
		return nil
	})
}

// Delete implements [vault.Vault].
func (s *Shares) Delete(ctx context.Context, key vault.Key, version string) error {
	if err := s.Vault.Delete(ctx, key, version); err != nil {
		return err
	}
	return s.db.Update(ctx, func(tx *store.Txn) error {
		s.versions.Delete(tx, &shareVersion{shareKey(key), version})
		return nil
	})
}

func operatorKey(by authz.Actor, name string) (vault.Key, error) {
	if by.Role != authz.Operator {
		return vault.Key{}, errOperatorOnly
	}
	return vault.Key{Org: by.Org, Kind: vaultKind, Name: name}, ValidateName(name)
}

// Store adds a share under a name, for the operator, and returns its version. It replaces nothing.
func (s *Shares) Store(ctx context.Context, by authz.Actor, name string, share []byte) (version string, err error) {
	key, err := operatorKey(by, name)
	if err == nil && (len(share) == 0 || len(share) > maxShare) {
		err = authz.Errorf(authz.ErrInvalid, "share must be 1 to %d bytes, in base64", maxShare)
	}
	if err == nil {
		err = note(ctx, s.audit, by, "share_stored", "A gateway share of "+name)
	}
	if err != nil {
		return "", err
	}
	return s.Put(ctx, key, share)
}

// find returns the versions under a name, newest first: all, or only the one asked for.
func (s *Shares) find(ctx context.Context, by authz.Actor, name, version string) (key vault.Key, found []string, err error) {
	if key, err = operatorKey(by, name); err != nil {
		return key, nil, err
	}
	all, _, err := s.versions.List(ctx, store.Query{Index: shareKey(key), Reverse: true})
	for _, v := range all {
		if cmp.Or(version, v.Version) == v.Version {
			found = append(found, v.Version)
		}
	}
	if err == nil && found == nil {
		err = authz.Errorf(authz.ErrNotFound, "Share not found")
	}
	return key, found, err
}

// Reveal returns a share to the operator, once that is on record. An empty version is the newest.
func (s *Shares) Reveal(ctx context.Context, by authz.Actor, name, version string) (Share, error) {
	key, found, err := s.find(ctx, by, name, version)
	if err == nil {
		err = note(ctx, s.audit, by, "share_revealed", "The gateway's share of "+name)
	}
	if err != nil {
		return Share{}, err
	}
	share, err := s.Get(ctx, key, found[0])
	return Share{name, share, found[0]}, err
}

// Remove deletes a share for the operator, or with an empty version all under the name.
func (s *Shares) Remove(ctx context.Context, by authz.Actor, name, version string) error {
	key, found, err := s.find(ctx, by, name, version)
	if err == nil {
		err = note(ctx, s.audit, by, "share_deleted", "The gateway's share of "+name)
	}
	if err != nil {
		return err
	}
	for _, version := range found {
		err = errors.Join(err, s.Delete(ctx, key, version))
	}
	return err
}

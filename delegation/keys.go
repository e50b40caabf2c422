package delegation

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"time"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/store"
	"github.com/deeplinq/deeplinq/vault"
)

const (
	currentKey = "current"
	maxGrace   = 30 * 24 * time.Hour
)

// Keys signs and verifies the deployment's tokens with Ed25519.
type Keys struct {
	db    *store.DB
	audit *audit.Log
	vault vault.Vault

	table  *store.Table[signingKey]
	public *store.Cache[*signingKey]
	signer *store.Cache[signer]
}

type signingKey struct {
	ID     string `json:"id"`
	Public []byte `json:"public"`
	// Version locates the private key in the vault, until the key is rotated out.
	Version string `json:"version"`
	// RetiresAt is zero for the current key.
	RetiresAt time.Time `json:"retires_at,omitzero"`
}

func (k *signingKey) vaultKey() vault.Key { return vault.Key{Kind: "signing-key", Name: k.ID} }

func (k *signingKey) current() []string {
	if k.RetiresAt.IsZero() {
		return []string{currentKey}
	}
	return nil
}

type signer struct {
	id      string
	private ed25519.PrivateKey
}

// OpenKeys loads the signing key, and makes one on first use.
func OpenKeys(ctx context.Context, db *store.DB, log *audit.Log, v vault.Vault) (*Keys, error) {
	k := &Keys{db: db, audit: log, vault: v, table: store.NewTable(db, store.Schema[signingKey]{
		Kind:      "signing-key",
		ID:        func(k *signingKey) string { return k.ID },
		Index:     (*signingKey).current,
		Unique:    (*signingKey).current,
		ExpiresAt: func(k *signingKey) time.Time { return k.RetiresAt },
	})}
	k.public = store.NewCache(64, k.table.Get)
	k.signer = store.NewCache(1, k.loadSigner)
	_, err := k.signer.Get(ctx, currentKey)
	if errors.Is(err, store.ErrNotFound) {
		err = k.generate(ctx, func(key *signingKey) error {
			return db.Update(ctx, func(tx *store.Txn) error {
				k.table.Put(tx, key)
				return nil
			})
		})
		if isConflict(err) {
			err = nil // another process was first
		}
	}
	if err != nil {
		return nil, fmt.Errorf("opening the signing key: %w", err)
	}
	return k, nil
}

func (k *Keys) loadSigner(ctx context.Context, index string) (signer, error) {
	keys, _, err := k.table.List(ctx, store.Query{Index: index})
	if err != nil {
		return signer{}, err
	}
	if len(keys) == 0 {
		return signer{}, store.ErrNotFound
	}
	seed, err := k.vault.Get(ctx, keys[0].vaultKey(), keys[0].Version)
	if err != nil {
		return signer{}, err
	}
	if len(seed) != ed25519.SeedSize {
		return signer{}, errors.New("the vault returned a signing key of the wrong size")
	}
	return signer{keys[0].ID, ed25519.NewKeyFromSeed(seed)}, nil
}

// generate puts a new private key in the vault and has commit store its record.
func (k *Keys) generate(ctx context.Context, commit func(*signingKey) error) error {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	key := &signingKey{ID: rand.Text()[:16], Public: public}
	if key.Version, err = k.vault.Put(ctx, key.vaultKey(), private.Seed()); err != nil {
		return err
	}
	if err = commit(key); isConflict(err) {
		return errors.Join(err, k.vault.Delete(ctx, key.vaultKey(), key.Version))
	}
	return err
}

// Rotate replaces the signing key. Tokens signed before stop working after grace, which may be
// zero. Delegation tokens do not depend on this key. Only the operator may rotate.
func (k *Keys) Rotate(ctx context.Context, by authz.Actor, grace time.Duration) (keyID string, err error) {
	if by.Role != authz.Operator {
		return "", authz.Errorf(authz.ErrForbidden, "Only the operator can rotate the signing key")
	}
	if grace < 0 || grace > maxGrace {
		return "", authz.Errorf(authz.ErrInvalid, "The grace period must be between 0 and 30 days")
	}
	var old []*signingKey
	err = k.generate(ctx, func(key *signingKey) error {
		keyID = key.ID
		return k.audit.Change(ctx, by, func(tx *store.Txn) (audit.Change, error) {
			if old, err = k.retire(ctx, tx, k.db.Now().Add(grace)); err != nil {
				return audit.Change{}, err
			}
			k.table.Put(tx, key)
			return audit.Change{Type: "signing_key_rotated", Summary: fmt.Sprintf("Key %s signs from now on; earlier keys end in %s", key.ID, grace)}, nil
		})
	})
	if isConflict(err) {
		return "", authz.Errorf(authz.ErrConflict, "The signing key was rotated at the same moment by someone else")
	}
	for i := 0; err == nil && i < len(old); i++ {
		err = k.vault.Delete(ctx, old[i].vaultKey(), old[i].Version)
	}
	return keyID, err
}

// retire ends every key by the given time, and returns them.
func (k *Keys) retire(ctx context.Context, tx *store.Txn, at time.Time) ([]*signingKey, error) {
	keys, _, err := k.table.List(ctx, store.Query{})
	if err != nil {
		return nil, err
	}
	for _, listed := range keys {
		key, err := k.table.Read(ctx, tx, listed.ID)
		if errors.Is(err, store.ErrNotFound) {
			continue
		} else if err != nil {
			return nil, err
		}
		key.RetiresAt = earliest(key.RetiresAt, at)
		k.table.Put(tx, key)
	}
	return keys, nil
}

// A JWK is one public key, as RFC 8037 writes it.
type JWK struct {
	KeyType   string `json:"kty"`
	Curve     string `json:"crv"`
	Use       string `json:"use"`
	Algorithm string `json:"alg"`
	ID        string `json:"kid"`
	X         string `json:"x"`
}

// Public returns the keys under which tokens are valid now.
func (k *Keys) Public(ctx context.Context) ([]JWK, error) {
	keys, _, err := k.table.List(ctx, store.Query{Reverse: true})
	var set []JWK
	for _, key := range keys {
		if !passed(key.RetiresAt, k.db.Now()) {
			set = append(set, JWK{"OKP", "Ed25519", "sig", "EdDSA", key.ID, base64.RawURLEncoding.EncodeToString(key.Public)})
		}
	}
	return set, err
}

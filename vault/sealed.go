package vault

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"

	"github.com/deeplinq/deeplinq/store"
)

// ErrWrongMasterKey reports data that was sealed under another master key.
var ErrWrongMasterKey = errors.New("the master key is not the one that this data was sealed with")

// Sealed is the default [Vault]. Each value is encrypted under the master key and bound to its
// key and version, so moving a record in the database makes it unreadable.
type Sealed struct {
	db     *store.DB
	keys   *store.Table[masterKeyRecord]
	values *store.Table[sealedValue]
	keyID  string
	box    Box
}

type sealedValue struct {
	ID string `json:"id"`
	// MasterKey identifies the master key that sealed Value.
	MasterKey string `json:"master_key"`
	Value     []byte `json:"value"`
}

// NewSealed opens the vault in db. The first use binds db to masterKey; another key afterwards
// gives [ErrWrongMasterKey].
func NewSealed(ctx context.Context, db *store.DB, masterKey []byte) (*Sealed, error) {
	s, err := newSealed(db, masterKey)
	if err != nil {
		return nil, err
	}
	err = db.Update(ctx, func(tx *store.Txn) error {
		err := s.checkKey(ctx, tx)
		if errors.Is(err, store.ErrNotFound) {
			s.keys.Put(tx, &masterKeyRecord{ID: s.keyID})
			return nil
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

func newSealed(db *store.DB, masterKey []byte) (*Sealed, error) {
	master, err := NewSecret(masterKey)
	if err != nil {
		return nil, fmt.Errorf("the master key: %w", err)
	}
	return &Sealed{
		db: db, keys: masterKeyTable(db), keyID: hex.EncodeToString(master.Derive("key-id")[:8]), box: master.Box("vault"),
		values: store.NewTable(db, store.Schema[sealedValue]{
			Kind: "sealed", Quiet: true,
			ID:    func(v *sealedValue) string { return v.ID },
			Index: func(v *sealedValue) []string { return []string{v.MasterKey} },
		}),
	}, nil
}

func recordID(key Key, version string) string { return store.Key(key.Org, key.Kind, key.Name, version) }

// Put implements [Vault].
func (s *Sealed) Put(ctx context.Context, key Key, value []byte) (string, error) {
	version := rand.Text()
	id := recordID(key, version)
	return version, s.db.Update(ctx, func(tx *store.Txn) error {
		s.values.Put(tx, &sealedValue{ID: id, MasterKey: s.keyID, Value: s.box.Seal(value, id)})
		// A process that has missed a rotation must not seal anything under a key that is gone.
		return s.checkKey(ctx, tx)
	})
}

// Get implements [Vault].
func (s *Sealed) Get(ctx context.Context, key Key, version string) ([]byte, error) {
	id := recordID(key, version)
	v, err := s.values.Get(ctx, id)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return nil, ErrNotFound
	case err != nil:
		return nil, err
	case v.MasterKey != s.keyID:
		return nil, ErrWrongMasterKey
	}
	return s.box.Open(v.Value, id)
}

// Delete implements [Vault].
func (s *Sealed) Delete(ctx context.Context, key Key, version string) error {
	return s.db.Update(ctx, func(tx *store.Txn) error {
		s.values.Delete(tx, &sealedValue{ID: recordID(key, version)})
		return nil
	})
}

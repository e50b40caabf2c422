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

// masterKeyRecord lets a wrong key stop start-up, before anything is sealed with it.
type masterKeyRecord struct {
	ID string `json:"id"`
}

const currentKey = "current"

func masterKeyTable(db *store.DB) *store.Table[masterKeyRecord] {
	return store.NewTable(db, store.Schema[masterKeyRecord]{Kind: "master-key", Quiet: true, ID: func(*masterKeyRecord) string { return currentKey }})
}

// HasMasterKey reports whether db is already bound to a master key.
func HasMasterKey(ctx context.Context, db *store.DB) (bool, error) {
	_, err := masterKeyTable(db).Get(ctx, currentKey)
	if errors.Is(err, store.ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

// NewSealed opens the vault in db. The first use binds db to masterKey; another key afterwards
// gives [ErrWrongMasterKey].
func NewSealed(ctx context.Context, db *store.DB, masterKey []byte) (*Sealed, error) {
	if len(masterKey) != KeySize {
		return nil, fmt.Errorf("the master key has %d bytes, and must have %d", len(masterKey), KeySize)
	}
	master := Secret{(*[KeySize]byte)(masterKey)}
	s := &Sealed{
		db:    db,
		keyID: hex.EncodeToString(master.Derive("key-id")[:8]),
		box:   master.Box("vault"),
		values: store.NewTable(db, store.Schema[sealedValue]{
			Kind: "sealed", Quiet: true,
			ID:    func(v *sealedValue) string { return v.ID },
			Index: func(v *sealedValue) []string { return []string{v.MasterKey} },
		}),
	}
	keys := masterKeyTable(db)
	err := db.Update(ctx, func(tx *store.Txn) error {
		known, err := keys.Read(ctx, tx, currentKey)
		switch {
		case errors.Is(err, store.ErrNotFound):
			keys.Put(tx, &masterKeyRecord{ID: s.keyID})
			return nil
		case err == nil && known.ID != s.keyID:
			return ErrWrongMasterKey
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

func recordID(key Key, version string) string { return store.Key(key.Org, key.Kind, key.Name, version) }

// Put implements [Vault].
func (s *Sealed) Put(ctx context.Context, key Key, value []byte) (string, error) {
	version := rand.Text()
	id := recordID(key, version)
	return version, s.db.Update(ctx, func(tx *store.Txn) error {
		s.values.Put(tx, &sealedValue{ID: id, MasterKey: s.keyID, Value: s.box.Seal(value, id)})
		return nil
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

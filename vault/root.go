package vault

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/deeplinq/deeplinq/store"
)

type rootRecord struct {
	Version string `json:"version"`
}

// RootSecret returns the deployment's own secret, which it makes on first use and keeps in v.
// Keys derived from it protect what lives in ordinary records and tokens, and they are the same
// in every process and after a change of master key.
func RootSecret(ctx context.Context, db *store.DB, v Vault) (Secret, error) {
	key := Key{Kind: "deployment", Name: "root"}
	records := store.NewTable(db, store.Schema[rootRecord]{Kind: "root-secret", Quiet: true, ID: func(*rootRecord) string { return key.Name }})
	record, err := records.Get(ctx, key.Name)
	if errors.Is(err, store.ErrNotFound) {
		if err = createRoot(ctx, db, v, records, key); err == nil {
			record, err = records.Get(ctx, key.Name)
		}
	}
	if err != nil {
		return Secret{}, fmt.Errorf("finding the root secret: %w", err)
	}
	value, err := v.Get(ctx, key, record.Version)
	if err != nil {
		return Secret{}, fmt.Errorf("reading the root secret, which needs the vault that this store was first used with: %w", err)
	}
	return NewSecret(value)
}

func createRoot(ctx context.Context, db *store.DB, v Vault, records *store.Table[rootRecord], key Key) error {
	value := make([]byte, KeySize)
	rand.Read(value)
	version, err := v.Put(ctx, key, value)
	if err != nil {
		return err
	}
	err = db.Update(ctx, func(tx *store.Txn) error {
		records.Put(tx, &rootRecord{Version: version})
		return nil
	})
	if _, another := errors.AsType[*store.ConflictError](err); another {
		return v.Delete(ctx, key, version) // another process was first
	}
	return err
}

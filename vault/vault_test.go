package vault_test

import (
	"bytes"
	"encoding/base64"
	"path/filepath"
	"sync"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/store"
	"github.com/deeplinq/deeplinq/store/sqlite"
	"github.com/deeplinq/deeplinq/vault"
	"github.com/deeplinq/deeplinq/vault/vaulttest"
)

func masterKey(b byte) []byte { return bytes.Repeat([]byte{b}, vault.KeySize) }

func openDB(t *testing.T) *store.DB {
	s, err := sqlite.Open(t.Context(), filepath.Join(t.TempDir(), "store.db"))
	require.NoError(t, err)
	t.Cleanup(func() { s.Close() })
	db, err := store.NewDB(t.Context(), store.DBConfig{Store: s})
	require.NoError(t, err)
	t.Cleanup(db.Close)
	return db
}

func openSealed(t *testing.T, db *store.DB) *vault.Sealed {
	v, err := vault.NewSealed(t.Context(), db, masterKey(1))
	require.NoError(t, err)
	return v
}

func sealedRecords(t *testing.T, db *store.DB) []store.Record {
	records, _, err := db.Store().List(t.Context(), store.Query{Kind: "sealed"})
	require.NoError(t, err)
	return records
}

func TestSealedKeepsTheContract(t *testing.T) {
	vaulttest.Run(t, func(t *testing.T) vault.Vault { return openSealed(t, openDB(t)) })
}

func TestFirstMasterKeyBindsTheStore(t *testing.T) {
	ctx, db, key := t.Context(), openDB(t), vault.Key{Kind: "k", Name: "n"}
	_, err := vault.NewSealed(ctx, db, masterKey(1)[:16])
	require.ErrorContains(t, err, "must have 32")
	bound, err := vault.HasMasterKey(ctx, db)
	require.NoError(t, err)
	require.False(t, bound)

	version, err := openSealed(t, db).Put(ctx, key, []byte("value"))
	require.NoError(t, err)
	bound, err = vault.HasMasterKey(ctx, db)
	require.NoError(t, err)
	require.True(t, bound)

	_, err = vault.NewSealed(ctx, db, masterKey(2))
	require.ErrorIs(t, err, vault.ErrWrongMasterKey)
	value, err := openSealed(t, db).Get(ctx, key, version)
	require.NoError(t, err)
	require.Equal(t, "value", string(value))
}

func TestStoredValuesAreUnreadableAndCannotBeMoved(t *testing.T) {
	ctx, db := t.Context(), openDB(t)
	v, secret := openSealed(t, db), []byte("a secret of some length")
	_, err := v.Put(ctx, vault.Key{Org: "theirs", Kind: "k", Name: "n"}, secret)
	require.NoError(t, err)
	mine := vault.Key{Org: "mine", Kind: "k", Name: "n"}
	version, err := v.Put(ctx, mine, []byte("mine"))
	require.NoError(t, err)

	records := sealedRecords(t, db)
	var stored struct {
		Value string `json:"value"`
	}
	require.NoError(t, json.Unmarshal(records[0].Data, &stored))
	sealed, err := base64.StdEncoding.DecodeString(stored.Value)
	require.NoError(t, err)
	require.Greater(t, len(sealed), len(secret))
	require.NotContains(t, string(sealed), string(secret))

	move := store.Write{Kind: "sealed", ID: records[1].ID, IfVersion: store.AnyVersion, Data: records[0].Data}
	results, err := db.Commit(ctx, []*store.Tx{{Writes: []store.Write{move}}})
	require.NoError(t, err)
	require.NoError(t, results[0])
	_, err = v.Get(ctx, mine, version)
	require.ErrorContains(t, err, "sealed for something else")
}

func rootSecret(t *testing.T) vault.Secret {
	db := openDB(t)
	root, err := vault.RootSecret(t.Context(), db, openSealed(t, db))
	require.NoError(t, err)
	return root
}

func TestRootSecretIsMadeOnce(t *testing.T) {
	db := openDB(t)
	v := openSealed(t, db)
	roots := make([]vault.Secret, 8)
	var wg sync.WaitGroup
	for i := range roots {
		wg.Go(func() {
			var err error
			roots[i], err = vault.RootSecret(t.Context(), db, v)
			assert.NoError(t, err)
		})
	}
	wg.Wait()
	for _, root := range roots {
		require.Equal(t, roots[0].Derive("a"), root.Derive("a"))
	}
	require.Len(t, sealedRecords(t, db), 1, "the losers delete theirs")
	require.NotEqual(t, roots[0].Derive("a"), roots[0].Derive("b"))
	require.NotEqual(t, roots[0].Derive("a"), rootSecret(t).Derive("a"))

	_, err := vault.RootSecret(t.Context(), db, openSealed(t, openDB(t)))
	require.ErrorIs(t, err, vault.ErrNotFound, "another vault must not get a new root")
}

func TestBoxOpensOnlyWhatItSealed(t *testing.T) {
	root := rootSecret(t)
	box := root.Box("purpose")
	sealed := box.Seal([]byte("value"), "context")
	value, err := root.Box("purpose").Open(sealed, "context")
	require.NoError(t, err)
	require.Equal(t, "value", string(value))
	require.NotEqual(t, sealed, box.Seal([]byte("value"), "context"))

	_, err = box.Open(sealed, "other")
	require.Error(t, err)
	_, err = root.Box("other").Open(sealed, "context")
	require.Error(t, err)
	for i := range sealed {
		_, err = box.Open(sealed[:i], "context")
		require.Error(t, err, "cut at %d", i)
		changed := bytes.Clone(sealed)
		changed[i] ^= 1
		_, err = box.Open(changed, "context")
		require.Error(t, err, "changed at %d", i)
	}
}

package vault_test

import (
	"bytes"
	"context"
	"errors"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/store"
	"github.com/deeplinq/deeplinq/store/sqlite"
	"github.com/deeplinq/deeplinq/vault"
)

// A cutOff store makes only so many more commits, or with a negative number any.
type cutOff struct {
	store.Store
	commits int
}

func (c *cutOff) Commit(ctx context.Context, txs []*store.Tx) ([]error, error) {
	if c.commits == 0 {
		return nil, errors.New("the process is gone")
	}
	c.commits--
	return c.Store.Commit(ctx, txs)
}

func TestRotationResumesAfterEveryCommit(t *testing.T) {
	ctx := t.Context()
	file, err := sqlite.Open(ctx, filepath.Join(t.TempDir(), "vault.db"))
	require.NoError(t, err)
	defer file.Close()
	s := &cutOff{file, -1}
	db, err := store.NewDB(ctx, store.DBConfig{Store: s})
	require.NoError(t, err)
	defer db.Close()
	previous, next, stranger := bytes.Repeat([]byte{1}, 32), bytes.Repeat([]byte{2}, 32), bytes.Repeat([]byte{3}, 32)

	old, err := vault.NewSealed(ctx, db, previous)
	require.NoError(t, err)
	name := vault.Key{Kind: "test"}
	versions := make([]string, 250) // more than one batch
	for i := range versions {
		versions[i], err = old.Put(ctx, name, []byte(strconv.Itoa(i)))
		require.NoError(t, err)
	}
	require.ErrorIs(t, vault.RotateMasterKey(ctx, db, stranger, next), vault.ErrWrongMasterKey)
	require.Error(t, vault.RotateMasterKey(ctx, db, previous, previous))

	crashes := 0
	for s.commits = 1; vault.RotateMasterKey(ctx, db, previous, next) != nil; s.commits = 1 {
		crashes++
		require.Less(t, crashes, 10)
		s.commits = -1
		for _, key := range [][]byte{previous, next} {
			_, err := vault.NewSealed(ctx, db, key)
			require.ErrorContains(t, err, "rotation is unfinished")
		}
		require.ErrorIs(t, vault.RotateMasterKey(ctx, db, previous, stranger), vault.ErrWrongMasterKey)
	}
	require.Equal(t, 3, crashes)
	s.commits = -1
	require.NoError(t, vault.RotateMasterKey(ctx, db, previous, next), "a finished rotation can be repeated")

	rotated, err := vault.NewSealed(ctx, db, next)
	require.NoError(t, err)
	for i, version := range versions {
		value, err := rotated.Get(ctx, name, version)
		require.NoError(t, err)
		require.Equal(t, strconv.Itoa(i), string(value))
	}
	_, err = old.Put(ctx, name, []byte("would be lost"))
	require.ErrorIs(t, err, vault.ErrWrongMasterKey)
	_, err = old.Get(ctx, name, versions[0])
	require.ErrorIs(t, err, vault.ErrWrongMasterKey)
}

package split_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/deeplinqtest"
	"github.com/deeplinq/deeplinq/store"
	"github.com/deeplinq/deeplinq/store/sqlite"
	"github.com/deeplinq/deeplinq/vault"
	"github.com/deeplinq/deeplinq/vault/split"
	"github.com/deeplinq/deeplinq/vault/vaulttest"
)

var key = vault.Key{Org: "acme", Kind: "secret", Name: "api-key"}

func openStore(t *testing.T) store.Store {
	s, err := sqlite.Open(t.Context(), filepath.Join(t.TempDir(), "half.db"))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return s
}

func half(t *testing.T) vault.Vault {
	db, err := store.NewDB(t.Context(), store.DBConfig{Store: openStore(t)})
	require.NoError(t, err)
	t.Cleanup(db.Close)
	v, err := vault.NewSealed(t.Context(), db, []byte(rand.Text() + rand.Text())[:vault.KeySize])
	require.NoError(t, err)
	return v
}

func TestConformance(t *testing.T) {
	vaulttest.Run(t, func(t *testing.T) vault.Vault { return split.New(half(t), half(t)) })
}

// An altered vault changes what it returns.
type altered struct {
	vault.Vault
	alter func([]byte) []byte
}

func (a altered) Get(ctx context.Context, key vault.Key, version string) ([]byte, error) {
	value, err := a.Vault.Get(ctx, key, version)
	return a.alter(value), err
}

func TestABadShareIsAnError(t *testing.T) {
	ctx, control, gateway := t.Context(), half(t), half(t)
	version, err := split.New(control, gateway).Put(ctx, key, []byte("the value"))
	require.NoError(t, err)

	alterations := []func([]byte) []byte{func([]byte) []byte { return nil }, func(b []byte) []byte { return b[:len(b)-1] }, func(b []byte) []byte { return append(b, 0) }}
	for i := range 82 { // every byte of the longer share
		alterations = append(alterations, func(b []byte) []byte { b[i%len(b)] ^= 1; return b })
	}
	for _, alter := range alterations {
		for _, v := range []vault.Vault{split.New(altered{control, alter}, gateway), split.New(control, altered{gateway, alter})} {
			value, err := v.Get(ctx, key, version)
			require.Error(t, err)
			require.Nil(t, value)
		}
	}
}

func TestOneHalfRecoversNothing(t *testing.T) {
	ctx, control, gateway := t.Context(), half(t), half(t)
	value := []byte("a value that only both halves give")
	version, err := split.New(control, gateway).Put(ctx, key, value)
	require.NoError(t, err)
	theirs, ours, _ := strings.Cut(version, ".")
	controlShare, err := control.Get(ctx, key, ours)
	require.NoError(t, err)
	gatewayShare, err := gateway.Get(ctx, key, theirs)
	require.NoError(t, err)

	// The gateway's half is a share and nothing more, and the other's share is not the data key.
	assert.Len(t, gatewayShare, vault.KeySize+1)
	assert.False(t, bytes.Contains(controlShare, value))
	guess, err := vault.NewSecret(controlShare[:vault.KeySize])
	require.NoError(t, err)
	_, err = guess.Box("split").Open(controlShare[vault.KeySize+1:], store.Key(key.Org, key.Kind, key.Name))
	require.Error(t, err)

	for _, alone := range []vault.Vault{split.New(control, half(t)), split.New(half(t), gateway), split.New(control, control)} {
		_, err := alone.Get(ctx, key, version)
		assert.ErrorIs(t, err, vault.ErrNotFound)
	}
	// Nor does the share of another version of the same secret help.
	other, err := split.New(control, gateway).Put(ctx, key, value)
	require.NoError(t, err)
	otherTheirs, _, _ := strings.Cut(other, ".")
	_, err = split.New(control, gateway).Get(ctx, key, otherTheirs+"."+ours)
	assert.Error(t, err)
}

// A dying store commits until a fuse, which both halves share, runs out. That is what a crash leaves.
type dying struct {
	store.Store
	fuse *int
}

func (d dying) Commit(ctx context.Context, txs []*store.Tx) ([]error, error) {
	if *d.fuse == 0 {
		return nil, errors.New("the process is gone")
	}
	*d.fuse--
	return d.Store.Commit(ctx, txs)
}

func TestACrashLeavesTheOldValueOrTheNew(t *testing.T) {
	const absent = ""
	admin := deeplinq.Admin("root")
	for _, c := range []struct{ name, before, after string }{{"store", absent, "new"}, {"overwrite", "old", "new"}, {"delete", "old", absent}} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			ctx, left := t.Context(), map[string]bool{}
			for commits, crashed := 0, true; crashed; commits++ {
				fuse, gateway := -1, openStore(t)
				e := deeplinqtest.New(t, deeplinq.Config{Store: dying{openStore(t), &fuse}, GatewayStore: dying{gateway, &fuse}, SplitVault: split.New})
				if c.before != absent {
					require.NoError(t, e.Secrets().Put(ctx, admin, "s", c.before, nil))
				}
				var acknowledged error
				if fuse = commits; c.after == absent {
					acknowledged = e.Secrets().Delete(ctx, admin, "s")
				} else {
					acknowledged = e.Secrets().Put(ctx, admin, "s", c.after, nil)
				}
				crashed, fuse = fuse == 0, -1
				e.Restart()

				value := absent
				if opened, err := e.Secrets().Reveal(ctx, admin, "s"); err == nil {
					value = opened.Value
				} else {
					require.EqualError(t, err, "Secret not found", "after %d commits", commits)
				}
				if left[value] = true; acknowledged != nil {
					require.Equal(t, c.before, value)
					continue
				}
				require.Equal(t, c.after, value)
				_, shares, err := gateway.List(ctx, store.Query{Kind: "sealed"})
				require.NoError(t, err)
				require.Equal(t, min(len(c.after), 1), shares, "the replaced share is gone after a restart")
			}
			assert.Len(t, left, 2)
		})
	}
}

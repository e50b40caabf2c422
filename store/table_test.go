package store_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/store"
	"github.com/deeplinq/deeplinq/store/sqlite"
)

type note struct {
	ID, Folder string
	N          int
}

// A gappy store loses the topics of its feed on request, as one does that has trimmed them.
type gappy struct {
	store.Store
	trimmed atomic.Bool
}

func (g *gappy) Changes(ctx context.Context, after int64) ([]string, int64, error) {
	topics, next, err := g.Store.Changes(ctx, after)
	if len(topics) > 0 && g.trimmed.Load() {
		return nil, next, store.ErrFeedGap
	}
	return topics, next, err
}

// A process is one view of a store.
type process struct {
	*store.DB
	t     *testing.T
	notes *store.Table[note]
}

func openStore(t *testing.T) *gappy {
	s, err := sqlite.Open(t.Context(), filepath.Join(t.TempDir(), "test.db"))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return &gappy{Store: s}
}

func start(t *testing.T, s store.Store) process {
	db, err := store.NewDB(t.Context(), store.DBConfig{Store: s})
	require.NoError(t, err)
	t.Cleanup(db.Close)
	return process{db, t, store.NewTable(db, store.Schema[note]{
		Kind: "note", ID: func(n *note) string { return n.ID }, Index: func(n *note) []string { return []string{n.Folder} },
	})}
}

func (p process) save(notes ...note) {
	assert.NoError(p.t, p.Update(p.t.Context(), func(tx *store.Txn) error {
		for _, n := range notes {
			if _, err := p.notes.Read(p.t.Context(), tx, n.ID); err != nil && !errors.Is(err, store.ErrNotFound) {
				return err
			}
			p.notes.Put(tx, &n)
		}
		return nil
	}))
}

func TestKeysAreUnambiguous(t *testing.T) {
	keys := map[string]bool{}
	for _, parts := range [][]string{{}, {""}, {"", ""}, {"a", "b"}, {"ab"}, {"a1:b"}, {"a", "", "b"}} {
		require.False(t, keys[store.Key(parts...)], parts)
		keys[store.Key(parts...)] = true
	}
}

func TestConcurrentUpdatesLoseNothing(t *testing.T) {
	s, ctx := openStore(t), t.Context()
	a, b := start(t, s), start(t, s)
	a.save(note{ID: "n"})
	var writers sync.WaitGroup
	for i := range 20 {
		p := []process{a, b}[i%2]
		writers.Go(func() {
			assert.NoError(t, p.Update(ctx, func(tx *store.Txn) error {
				n, err := p.notes.Read(ctx, tx, "n")
				if err == nil {
					n.N++
					p.notes.Put(tx, n)
				}
				return err
			}))
		})
	}
	writers.Wait()
	n, err := a.notes.Get(ctx, "n")
	require.NoError(t, err)
	assert.Equal(t, 20, n.N)
}

func TestATransactionHoldsOnlyIfItsReadsDo(t *testing.T) {
	p, ctx := start(t, openStore(t)), t.Context()
	errBlocked := errors.New("blocked")
	assert.ErrorIs(t, p.Update(ctx, func(tx *store.Txn) error {
		if _, err := p.notes.Read(ctx, tx, "blocker"); err == nil {
			return errBlocked
		}
		p.save(note{ID: "blocker"})
		p.notes.Put(tx, &note{ID: "n"})
		return nil
	}), errBlocked)

	var conflict *store.ConflictError
	assert.ErrorAs(t, p.Update(ctx, func(tx *store.Txn) error {
		p.notes.Put(tx, &note{ID: "n"})
		p.notes.Put(tx, &note{ID: "blocker"}) // unread, so it must be new
		return nil
	}), &conflict)
	_, err := p.notes.Get(ctx, "n")
	assert.ErrorIs(t, err, store.ErrNotFound)
}

func TestAllCrossesPages(t *testing.T) {
	p := start(t, openStore(t))
	var want, got []note
	for i := range 16 + 64 {
		want = append(want, note{fmt.Sprint(i), "inbox", i})
	}
	p.save(append(want, note{ID: "other"})...)
	for n, err := range p.notes.All(t.Context(), store.Query{Index: "inbox"}) {
		require.NoError(t, err)
		got = append(got, *n)
	}
	assert.Equal(t, want, got)
}

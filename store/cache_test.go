package store_test

import (
	"context"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/store"
)

func get[V any](t *testing.T, c *store.Cache[V], key string) V {
	t.Helper()
	v, err := c.Get(t.Context(), key)
	assert.NoError(t, err)
	return v
}

func TestACacheFollowsWhatItsFillRead(t *testing.T) {
	p, fills := start(t, openStore(t)), 0
	counts := store.NewCache(10, func(ctx context.Context, folder string) (int, error) {
		_, total, err := p.notes.List(ctx, store.Query{Index: folder})
		return total, err
	})
	outer := store.NewCache(10, func(ctx context.Context, folder string) (int, error) {
		fills++
		return counts.Get(ctx, folder)
	})
	get(t, counts, "inbox") // so that the outer fill reads nothing itself
	assert.Equal(t, 0, get(t, outer, "inbox"))
	p.save(note{ID: "elsewhere", Folder: "archive"})
	assert.Equal(t, 0, get(t, outer, "inbox"))
	assert.Equal(t, 1, fills)

	runtime.GC() // watches are held weakly
	p.save(note{ID: "n", Folder: "inbox"})
	assert.Equal(t, 1, get(t, outer, "inbox"))
	p.save(note{ID: "n", Folder: "archive"})
	assert.Equal(t, 0, get(t, outer, "inbox"))
}

func TestInvariant2AMissIsLookedUpAgain(t *testing.T) {
	s := openStore(t)
	writer, reader := start(t, s), start(t, s)
	cache := store.NewCache(10, reader.notes.Get)
	_, err := cache.Get(t.Context(), "n")
	require.ErrorIs(t, err, store.ErrNotFound)
	writer.save(note{ID: "n", N: 1})
	assert.Equal(t, 1, get(t, cache, "n").N)
}

func TestInvariant2TheFeedOrAGapInItInvalidates(t *testing.T) {
	s := openStore(t)
	writer, reader := start(t, s), start(t, s)
	cache := store.NewCache(10, reader.notes.Get)
	for n, trimmed := range []bool{false, false, true, false} {
		s.trimmed.Store(trimmed)
		writer.save(note{ID: "n", N: n})
		require.NoError(t, reader.CatchUp(t.Context()))
		assert.Equal(t, n, get(t, cache, "n").N)
	}
}

func TestInvariant2AFillOlderThanAnInvalidationIsDiscarded(t *testing.T) {
	p := start(t, openStore(t))
	p.save(note{ID: "n", N: 1})
	read, resume := make(chan struct{}), make(chan struct{})
	pause := sync.OnceFunc(func() { close(read); <-resume })
	cache := store.NewCache(10, func(ctx context.Context, id string) (*note, error) {
		defer pause()
		return p.notes.Get(ctx, id)
	})
	var callers sync.WaitGroup
	callers.Go(func() { get(t, cache, "n") })
	<-read
	p.save(note{ID: "n", N: 2})
	for range 4 {
		callers.Go(func() { assert.Equal(t, 2, get(t, cache, "n").N) })
		runtime.Gosched() // lets the caller join the old fill
	}
	close(resume)
	callers.Wait()
	assert.Equal(t, 2, get(t, cache, "n").N)
}

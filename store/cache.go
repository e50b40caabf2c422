package store

import (
	"context"
	"errors"

	"github.com/maypok86/otter/v2"
	"golang.org/x/sync/singleflight"
)

// A Cache holds a bounded number of values computed from the store. It notes which records,
// lists and other cached values each fill reads through its context, and drops the value when
// any of them changes. Values are shared, so callers do not modify them. Errors are not cached.
type Cache[V any] struct {
	entries *otter.Cache[string, *entry[V]]
	flight  singleflight.Group
	load    func(ctx context.Context, key string) (V, error)
}

type entry[V any] struct {
	value   V
	err     error
	watches []*watch
}

func (e *entry[V]) valid() bool {
	for _, w := range e.watches {
		if w.stale.Load() {
			return false
		}
	}
	return true
}

// NewCache returns a cache of at most size values, which it gets from load.
func NewCache[V any](size int, load func(ctx context.Context, key string) (V, error)) *Cache[V] {
	return &Cache[V]{entries: otter.Must(&otter.Options[string, *entry[V]]{MaximumSize: size}), load: load}
}

// Get returns the value for key. It reflects every commit of this process that returned before
// the call, and other processes' commits as [DB.Fresh] says.
func (c *Cache[V]) Get(ctx context.Context, key string) (V, error) {
	e, ok := c.entries.GetIfPresent(key)
	if !ok || !e.valid() {
		e = c.fill(ctx, key)
	}
	if outer := dependenciesOf(ctx); outer != nil {
		outer.add(e.watches...)
	}
	return e.value, e.err
}

func (c *Cache[V]) fill(ctx context.Context, key string) *entry[V] {
	for {
		led := false
		shared, _, _ := c.flight.Do(key, func() (any, error) {
			led = true
			var e entry[V]
			var read dependencies
			e.value, e.err = c.load(context.WithValue(ctx, dependenciesKey{}, &read), key)
			e.watches = read.watches
			if e.err == nil {
				c.entries.Set(key, &e)
			} else {
				c.entries.Invalidate(key)
			}
			return &e, nil
		})
		e := shared.(*entry[V])
		// Another caller's fill may predate a commit that this caller has seen, or may have
		// failed only because that caller gave up.
		abandoned := errors.Is(e.err, context.Canceled) || errors.Is(e.err, context.DeadlineExceeded)
		if led || e.valid() && !abandoned {
			return e
		}
	}
}

package store

import (
	"context"
	"sync"
	"sync/atomic"
	"weak"
)

// A watch turns stale, for good, when its topic is next published.
type watch struct{ stale atomic.Bool }

// A watchSet holds its watches weakly, so it is only as large as the cached values that need it.
type watchSet struct {
	mu      sync.Mutex
	byTopic map[string]weak.Pointer[watch]
	limit   int // the size at which to drop collected watches
}

func (s *watchSet) watch(topic string) *watch {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w := s.byTopic[topic].Value(); w != nil {
		return w
	}
	if len(s.byTopic) >= s.limit {
		live := make(map[string]weak.Pointer[watch])
		for t, p := range s.byTopic {
			if p.Value() != nil {
				live[t] = p
			}
		}
		s.byTopic, s.limit = live, 2*len(live)+1024
	}
	w := new(watch)
	s.byTopic[topic] = weak.Make(w)
	return w
}

func (s *watchSet) invalidate(topics []string) {
	if len(topics) == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, topic := range topics {
		s.expire(topic)
	}
}

func (s *watchSet) invalidateAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for topic := range s.byTopic {
		s.expire(topic)
	}
}

func (s *watchSet) expire(topic string) {
	if w := s.byTopic[topic].Value(); w != nil {
		w.stale.Store(true)
	}
	delete(s.byTopic, topic)
}

// dependencies collects what one cache fill reads. It travels in the fill's context.
type dependencies struct {
	mu      sync.Mutex
	watches []*watch
}

type dependenciesKey struct{}

func dependenciesOf(ctx context.Context) *dependencies {
	d, _ := ctx.Value(dependenciesKey{}).(*dependencies)
	return d
}

func (d *dependencies) add(watches ...*watch) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.watches = append(d.watches, watches...)
}

// Depend makes the cache fill that ctx belongs to, if any, depend on a topic. Tables do this
// themselves; call it before reading something that is kept elsewhere, and announce that thing's
// changes with [Txn.Publish].
func (db *DB) Depend(ctx context.Context, topic string) {
	if d := dependenciesOf(ctx); d != nil {
		d.add(db.watches.watch(topic))
	}
}

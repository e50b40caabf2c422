package sqlstore

import (
	"context"
	"fmt"
	"time"

	"github.com/deeplinq/deeplinq/store"
)

// Counters implements [store.Store].
func (s *Store) Counters(ctx context.Context, now time.Time, keys []string) ([]store.Counter, error) {
	counters := make([]store.Counter, len(keys))
	err := s.read(ctx, s.lookups, func(c *conn) error {
		for i, key := range keys {
			n, err := loadCounter(c, key)
			if err != nil {
				return err
			}
			if n.open(now) {
				counters[i] = store.Counter{Used: n.used, ExpiresAt: deadlineTime(n.expires)}
			}
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("store: read counters: %w", err)
	}
	return counters, nil
}

type counter struct {
	used, expires int64
	changed       bool
}

func loadCounter(c *conn, key string) (*counter, error) {
	n := &counter{}
	return n, c.get(`SELECT used, expires_at FROM counters WHERE name = $1`, []any{key}, &n.used, &n.expires)
}

func (n *counter) open(now time.Time) bool { return n.used > 0 && n.expires > nanos(now) }

// window returns the window in which sp falls.
func (n *counter) window(sp store.Spend) (used, expires int64) {
	if n.open(sp.Now) {
		return n.used, n.expires
	}
	return 0, deadline(sp.ExpiresAt)
}

// A counterSet holds the counters of one group, so that each is read and written at most once.
type counterSet map[string]*counter

// spend makes all the spends or none.
func (set counterSet) spend(c *conn, spends []store.Spend) (full, err error) {
	for _, sp := range spends {
		n := set[sp.Key]
		if n == nil {
			if n, err = loadCounter(c, sp.Key); err != nil {
				return nil, err
			}
			set[sp.Key] = n
		}
		if used, expires := n.window(sp); used >= sp.Limit {
			return &store.LimitError{Key: sp.Key, ExpiresAt: deadlineTime(expires)}, nil
		}
	}
	for _, sp := range spends {
		n := set[sp.Key]
		used, expires := n.window(sp)
		*n = counter{used: used + 1, expires: expires, changed: true}
	}
	return nil, nil
}

func (set counterSet) save(c *conn) error {
	for key, n := range set {
		if !n.changed {
			continue
		}
		err := c.exec(`INSERT INTO counters (name, used, expires_at) VALUES ($1, $2, $3)
			ON CONFLICT (name) DO UPDATE SET used = excluded.used, expires_at = excluded.expires_at`, key, n.used, n.expires)
		if err != nil {
			return err
		}
	}
	return nil
}

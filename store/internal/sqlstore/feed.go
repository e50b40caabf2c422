package sqlstore

import (
	"context"
	"fmt"

	"github.com/deeplinq/deeplinq/store"
)

// feedLength is how many topics Sweep keeps, and the most that Changes returns.
const feedLength = 10_000

// Changes implements [store.Store].
func (s *Store) Changes(ctx context.Context, after int64) (topics []string, next int64, err error) {
	err = s.read(ctx, s.lookups, func(c *conn) (err error) {
		topics = nil
		if next, err = feedEnd(c); err != nil || after < 0 || after >= next || next-after > feedLength {
			return err
		}
		var topic string
		return c.each(`SELECT topic FROM feed WHERE pos > $1 ORDER BY pos`, []any{after}, []any{&topic}, func() error {
			topics = append(topics, topic)
			return nil
		})
	})
	switch {
	case err != nil:
		return nil, 0, fmt.Errorf("store: read changes: %w", err)
	case after != store.FeedEnd && int64(len(topics)) != next-after:
		// Positions have no holes. One past the end is a gap too: a backup was restored.
		return nil, next, store.ErrFeedGap
	}
	return topics, next, nil
}

func feedEnd(c *conn) (pos int64, err error) {
	err = c.get(`SELECT COALESCE(MAX(pos), 0) FROM feed`, nil, &pos)
	return pos, err
}

func publish(c *conn, topics []string) error {
	for _, topic := range topics {
		if err := c.exec(`INSERT INTO feed (pos, topic) VALUES ((SELECT COALESCE(MAX(pos), 0) + 1 FROM feed), $1)`, topic); err != nil {
			return err
		}
	}
	return nil
}

package sqlstore

import (
	"context"
	"sync"
	"sync/atomic"
)

// An indexer turns each full block of the journal into index parts, in the background. Queries
// read the rest from the journal, so their results never depend on how far it has come.
type indexer struct {
	wake chan struct{}
	// countdown is how many more entries this process appends before the indexer looks again.
	// It starts at zero, so that short-lived processes also do their share.
	countdown atomic.Int64

	mu           sync.Mutex // held while indexing
	dictionaries []*dictionary
}

func (s *Store) startIndexer() (stop func()) {
	s.indexer.wake, s.indexer.dictionaries = make(chan struct{}, 1), newDictionaries()
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for {
			select {
			case <-s.indexer.wake:
				_ = s.index(ctx) // The next wake tries again, and Sweep reports a lasting fault.
			case <-ctx.Done():
				return
			}
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

func (ix *indexer) appended(entries int64) {
	if ix.countdown.Add(-entries) >= 0 {
		return
	}
	ix.countdown.Store(blockSize / 16)
	select {
	case ix.wake <- struct{}{}:
	default:
	}
}

// index indexes every block that is full now.
func (s *Store) index(ctx context.Context) error {
	s.indexer.mu.Lock()
	defer s.indexer.mu.Unlock()
	var blocks, end int64
	err := s.retry(ctx, s.lookups, "", func(c *conn) error {
		return c.get(`SELECT blocks, COALESCE((SELECT MAX(end_pos) FROM journal), 0) FROM index_state`, nil, &blocks, &end)
	})
	for ; err == nil && blocks < end/blockSize; blocks++ {
		err = s.indexBlock(ctx, blocks)
	}
	return err
}

// indexBlock builds a block on a reader, and takes the write lock only to store it. It does
// nothing if another process gets there first.
func (s *Store) indexBlock(ctx context.Context, block int64) error {
	var t *tail
	b, dictionaries := newBlockBuilder(), s.indexer.dictionaries
	err := s.read(ctx, s.audits, func(c *conn) (err error) {
		if t, err = openTail(c); err != nil || t.blocks != block {
			return err
		}
		for _, d := range dictionaries {
			if err := d.catchUp(c); err != nil {
				return err
			}
		}
		return t.replay(c, (block+1)*blockSize, b.add)
	})
	if err != nil || t.blocks != block {
		return err
	}

	parts, pending := b.parts(dictionaries), t.encodePending()
	var won bool
	err = s.write(ctx, func(c *conn) error {
		var blocks int64
		err := c.get(`UPDATE index_state SET blocks = blocks + 1, pending = $1 WHERE blocks = $2 RETURNING blocks`, []any{pending, block}, &blocks)
		if won = blocks != 0; err != nil || !won {
			return err
		}
		for _, d := range dictionaries {
			if err := d.insertFresh(c); err != nil {
				return err
			}
		}
		for part, data := range parts {
			if data == nil {
				continue
			}
			if err := c.exec(`INSERT INTO block_parts (part, block, data) VALUES ($1, $2, $3)`, part, block, data); err != nil {
				return err
			}
		}
		return c.exec(`INSERT INTO blocks (block, min_time, max_time) VALUES ($1, $2, $3)`, block, b.minTime, b.maxTime)
	})
	for _, d := range dictionaries {
		d.settle(won && err == nil)
	}
	return err
}

package store

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

const (
	pollInterval = 100 * time.Millisecond
	// maxViewAge leaves a margin under the promise that other processes see a change within 1 s.
	maxViewAge     = 900 * time.Millisecond
	catchUpTimeout = 500 * time.Millisecond
	sweepInterval  = time.Minute
)

// DBConfig configures a [DB].
type DBConfig struct {
	// Store is required. Closing the DB leaves it open.
	Store Store
	// Now is the clock for everything built on the DB. The default is time.Now.
	Now func() time.Time
	// Logger gets failures of background work. The default discards them.
	Logger *slog.Logger
}

// A DB is one process's view of a [Store]. It keeps each [Cache] true: its own commits
// invalidate at once, and other processes' commits as it follows the change feed.
type DB struct {
	store   Store
	now     func() time.Time
	logger  *slog.Logger
	watches watchSet

	opened   time.Time     // the origin of readAt on the monotonic clock
	readAt   atomic.Int64  // when the last complete feed read started
	reading  chan struct{} // held while reading the feed; guards position
	position int64

	closed     atomic.Bool
	stop       context.CancelFunc
	background sync.WaitGroup
}

// NewDB starts following cfg.Store's feed and sweeping its expired records.
func NewDB(ctx context.Context, cfg DBConfig) (*DB, error) {
	db := &DB{store: cfg.Store, now: cfg.Now, logger: cfg.Logger, opened: time.Now(), reading: make(chan struct{}, 1)}
	if db.now == nil {
		db.now = time.Now
	}
	if db.logger == nil {
		db.logger = slog.New(slog.DiscardHandler)
	}
	var err error
	if _, db.position, err = db.store.Changes(ctx, FeedEnd); err != nil {
		return nil, fmt.Errorf("reading the change feed: %w", err)
	}
	ctx, db.stop = context.WithCancel(context.WithoutCancel(ctx))
	db.every(ctx, pollInterval, "following the change feed", db.CatchUp)
	db.every(ctx, sweepInterval, "removing expired records", func(ctx context.Context) error {
		return db.store.Sweep(ctx, db.Now())
	})
	return db, nil
}

// every runs job until ctx ends, and logs only the first of a run of failures.
func (db *DB) every(ctx context.Context, interval time.Duration, what string, job func(context.Context) error) {
	db.background.Go(func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for failing := false; ; {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
			}
			err := job(ctx)
			if err != nil && !failing && ctx.Err() == nil {
				db.logger.Error(what+" failed", "error", err)
			}
			failing = err != nil
		}
	})
}

// Close stops the background work. From then on the view is never fresh.
func (db *DB) Close() {
	db.closed.Store(true)
	db.stop()
	db.background.Wait()
}

// Store returns the underlying store, for reads. Commit through the DB, or its caches lag.
func (db *DB) Store() Store { return db.store }

// Now returns the configured clock's time, in UTC and to the microsecond, as it is stored.
func (db *DB) Now() time.Time { return db.now().UTC().Truncate(time.Microsecond) }

// Logger returns the configured logger.
func (db *DB) Logger() *slog.Logger { return db.logger }

// Commit is [Store.Commit]. Cached values that depend on the published topics are invalid by the
// time it returns.
func (db *DB) Commit(ctx context.Context, txs []*Tx) ([]error, error) {
	results, err := db.store.Commit(ctx, txs)
	// Even after an error, since a commit whose answer was lost may have been applied.
	for _, tx := range txs {
		db.watches.invalidate(tx.Topics)
	}
	return results, err
}

// Fresh returns nil if the caches reflect every commit that is a second old. A stale view tries
// one bounded catch-up first. Callers that decide from a cache refuse when Fresh fails.
func (db *DB) Fresh(ctx context.Context) error {
	if db.closed.Load() {
		return errors.New("the view of the store is closed")
	}
	if db.age() < maxViewAge {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	if err := db.catchUp(ctx, maxViewAge); err != nil {
		return fmt.Errorf("the view of the store is stale: %w", err)
	}
	if db.age() >= maxViewAge {
		return errors.New("the view of the store is stale: the change feed is too slow")
	}
	return nil
}

// CatchUp makes the caches reflect every commit that returned before it was called. It costs a
// read, which suits requests that change something.
func (db *DB) CatchUp(ctx context.Context) error { return db.catchUp(ctx, 0) }

func (db *DB) age() time.Duration { return time.Since(db.opened) - time.Duration(db.readAt.Load()) }

// catchUp reads the feed, unless the view is younger than tolerated once it is this caller's turn.
func (db *DB) catchUp(ctx context.Context, tolerated time.Duration) error {
	select {
	case db.reading <- struct{}{}:
		defer func() { <-db.reading }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if db.age() < tolerated {
		return nil
	}
	started := time.Since(db.opened)
	topics, next, err := db.store.Changes(ctx, db.position)
	switch {
	case errors.Is(err, ErrFeedGap):
		db.watches.invalidateAll()
	case err != nil:
		return err
	}
	db.watches.invalidate(topics)
	db.position = next
	db.readAt.Store(int64(started))
	return nil
}

package sqlstore

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// sweepBatch is how many rows one transaction removes, so that commits wait only briefly.
const sweepBatch = 256

// Sweep implements [store.Store]. It also brings the audit index up to date, and so reports a
// fault that stops the background indexer.
func (s *Store) Sweep(ctx context.Context, now time.Time) error {
	err := errors.Join(
		s.sweepRecords(ctx, nanos(now)),
		s.sweepCounters(ctx, nanos(now)),
		s.write(ctx, func(c *conn) error {
			return c.exec(`DELETE FROM feed WHERE pos <= (SELECT MAX(pos) FROM feed) - $1`, feedLength)
		}),
		s.index(ctx),
		s.sweepPending(ctx, nanos(now)),
	)
	if err != nil {
		return fmt.Errorf("store: sweep: %w", err)
	}
	return nil
}

func (s *Store) sweepRecords(ctx context.Context, now int64) error {
	for {
		var seqs []int64
		err := s.write(ctx, func(c *conn) (err error) {
			seqs, err = column[int64](c, `SELECT seq FROM records WHERE expires_at <= $1 LIMIT $2`, now, sweepBatch)
			for i := 0; err == nil && i < len(seqs); i++ {
				err = deleteRecord(c, seqs[i])
			}
			return err
		})
		if err != nil || len(seqs) < sweepBatch {
			return err
		}
	}
}

// sweepCounters searches on a reader, because an index on the expiry would slow every spend.
func (s *Store) sweepCounters(ctx context.Context, now int64) error {
	for from := ""; ; {
		var names []string
		err := s.read(ctx, s.audits, func(c *conn) (err error) {
			names, err = column[string](c, `SELECT name FROM counters WHERE name >= $1 AND expires_at <= $2 ORDER BY name LIMIT $3`, from, now, sweepBatch)
			return err
		})
		if err != nil || len(names) == 0 {
			return err
		}
		err = s.write(ctx, func(c *conn) (err error) {
			for i := 0; err == nil && i < len(names); i++ {
				err = c.exec(`DELETE FROM counters WHERE name = $1 AND expires_at <= $2`, names[i], now)
			}
			return err
		})
		if err != nil || len(names) < sweepBatch {
			return err
		}
		from = names[len(names)-1]
	}
}

// sweepPending settles each overdue pending event with a copy of itself. It replays the journal
// on a reader, and as the writer only what was appended since.
func (s *Store) sweepPending(ctx context.Context, now int64) error {
	var t *tail
	err := s.read(ctx, s.audits, func(c *conn) (err error) {
		if t, err = openTail(c); err != nil {
			return err
		}
		return t.replay(c, journalEnd, nil)
	})
	if err != nil {
		return err
	}
	overdue := func(h *head) bool { return h.until <= now }
	for err == nil && len(t.pendingWhere(overdue)) > 0 {
		err = s.write(ctx, func(c *conn) error {
			if err := t.replay(c, journalEnd, nil); err != nil {
				return err
			}
			due := t.pendingWhere(overdue)
			events, err := loadEvents(c, due[:min(len(due), sweepBatch)])
			if err != nil {
				return err
			}
			var row journalRow
			for _, e := range events {
				e.PendingUntil, e.Settles = time.Time{}, true
				row.add(e)
			}
			return row.insert(c)
		})
	}
	return err
}

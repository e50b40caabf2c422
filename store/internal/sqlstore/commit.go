package sqlstore

import (
	"context"
	"errors"
	"fmt"

	"github.com/deeplinq/deeplinq/store"
)

// Commit implements [store.Store].
func (s *Store) Commit(ctx context.Context, txs []*store.Tx) ([]error, error) {
	begin := s.dialect.BeginWrite
	if s.dialect.LoneWrites && onlyEvents(txs) {
		begin = "" // The group is one INSERT.
	}
	results := make([]error, len(txs))
	var entries int64
	err := s.retry(ctx, s.writer, begin, func(c *conn) (err error) {
		g := group{conn: c, counters: counterSet{}}
		row := &s.row
		defer row.reset()
		for i, tx := range txs {
			if results[i], err = g.apply(tx); err != nil {
				return err
			}
			if results[i] == nil {
				row.add(tx.Events...)
			}
		}
		if err := g.counters.save(c); err != nil {
			return err
		}
		entries = row.entries
		return row.insert(c)
	})
	if err != nil {
		return nil, fmt.Errorf("store: commit: %w", err)
	}
	s.indexer.appended(entries)
	return results, nil
}

func onlyEvents(txs []*store.Tx) bool {
	for _, tx := range txs {
		if tx != nil && len(tx.Writes)+len(tx.Spends)+len(tx.Topics) > 0 {
			return false
		}
	}
	return true
}

// A group is one Commit in progress.
type group struct {
	conn     *conn
	counters counterSet
}

// apply does all of tx but its events. It tests every condition before it changes anything, so
// a refusal has nothing to undo and needs no savepoint.
func (g group) apply(tx *store.Tx) (refusal, err error) {
	if refusal = validate(tx); refusal != nil {
		return refusal, nil
	}
	found, refusal, err := checkWrites(g.conn, tx.Writes)
	if refusal != nil || err != nil {
		return refusal, err
	}
	if refusal, err = g.counters.spend(g.conn, tx.Spends); refusal != nil || err != nil {
		return refusal, err
	}
	if err := applyWrites(g.conn, tx.Writes, found); err != nil {
		return nil, err
	}
	return nil, publish(g.conn, tx.Topics)
}

// validate refuses a transaction that breaks the contract's rules, which thus fails alone too.
func validate(tx *store.Tx) error {
	if tx == nil {
		return errors.New("store: nil transaction")
	}
	records := map[kindKey]bool{}
	for _, w := range tx.Writes {
		if w.Op > store.OpCheck {
			return fmt.Errorf("store: unknown operation %d on %s %q", w.Op, w.Kind, w.ID)
		}
		if records[kindKey{w.Kind, w.ID}] {
			return fmt.Errorf("store: a transaction names %s %q twice", w.Kind, w.ID)
		}
		records[kindKey{w.Kind, w.ID}] = true
	}
	counters := map[string]bool{}
	for _, sp := range tx.Spends {
		if counters[sp.Key] {
			return fmt.Errorf("store: a transaction names counter %q twice", sp.Key)
		}
		counters[sp.Key] = true
	}
	return nil
}

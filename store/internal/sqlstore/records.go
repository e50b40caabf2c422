package sqlstore

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/deeplinq/deeplinq/store"
)

// Get implements [store.Store].
func (s *Store) Get(ctx context.Context, kind, id string) (store.Record, error) {
	r := store.Record{Kind: kind, ID: id}
	err := s.retry(ctx, s.lookups, "", func(c *conn) error {
		return c.get(`SELECT version, data FROM records WHERE kind = $1 AND id = $2`, []any{kind, id}, &r.Version, &r.Data)
	})
	switch {
	case err != nil:
		return store.Record{}, fmt.Errorf("store: get %s: %w", kind, err)
	case r.Version == 0:
		return store.Record{}, store.ErrNotFound
	}
	return r, nil
}

// List implements [store.Store].
func (s *Store) List(ctx context.Context, q store.Query) (records []store.Record, total int, err error) {
	limit, err := pageSize(q.Offset, q.Limit)
	if err != nil {
		return nil, 0, err
	}
	from, args, order := `records WHERE kind = $1`, []any{q.Kind}, `ASC`
	if q.Index != "" {
		from, args = `index_keys WHERE kind = $1 AND name = $2`, append(args, q.Index)
	}
	if q.Reverse {
		order = `DESC`
	}
	// The inner query skips the offset in an index, without reading records.
	page := fmt.Sprintf(`SELECT id, version, data FROM records WHERE seq IN
		(SELECT seq FROM %s ORDER BY seq %s LIMIT $%d OFFSET $%d) ORDER BY seq %[2]s`, from, order, len(args)+1, len(args)+2)

	err = s.read(ctx, s.lookups, func(c *conn) error {
		records = nil
		r := store.Record{Kind: q.Kind}
		err := c.each(page, append(args, limit, q.Offset), []any{&r.ID, &r.Version, &r.Data}, func() error {
			records = append(records, r)
			return nil
		})
		if total = len(records); err != nil || q.Offset == 0 && total < limit {
			return err
		}
		return c.get(`SELECT COUNT(*) FROM `+from, args, &total)
	})
	if err != nil {
		return nil, 0, fmt.Errorf("store: list %s: %w", q.Kind, err)
	}
	return records, total, nil
}

// A kindKey is a record's id, or a unique key, within its kind.
type kindKey struct{ kind, key string }

// checkWrites tests the writes' conditions. It returns each record's seq, or 0 if there is none.
func checkWrites(c *conn, writes []store.Write) (seqs []int64, conflict, err error) {
	seqs = make([]int64, len(writes))
	replaced := map[int64]bool{} // These records give up their unique keys.
	for i, w := range writes {
		var version int64
		if err := c.get(`SELECT seq, version FROM records WHERE kind = $1 AND id = $2`, []any{w.Kind, w.ID}, &seqs[i], &version); err != nil {
			return nil, nil, err
		}
		if w.IfVersion != store.AnyVersion && w.IfVersion != version {
			return nil, &store.ConflictError{Kind: w.Kind, ID: w.ID}, nil
		}
		replaced[seqs[i]] = w.Op != store.OpCheck
	}
	claims := map[kindKey]string{}
	for _, w := range writes {
		if w.Op != store.OpPut {
			continue
		}
		for _, key := range w.Unique {
			var holder int64
			if err := c.get(`SELECT seq FROM unique_keys WHERE kind = $1 AND name = $2`, []any{w.Kind, key}, &holder); err != nil {
				return nil, nil, err
			}
			rival, claimed := claims[kindKey{w.Kind, key}]
			if holder != 0 && !replaced[holder] || claimed && rival != w.ID {
				return nil, &store.ConflictError{Kind: w.Kind, ID: w.ID, Unique: key}, nil
			}
			claims[kindKey{w.Kind, key}] = w.ID
		}
	}
	return seqs, nil, nil
}

// applyWrites makes writes that checkWrites has passed. All old keys go before any new one
// comes, so that a transaction can move a unique key between records in either order.
func applyWrites(c *conn, writes []store.Write, seqs []int64) (err error) {
	for i, w := range writes {
		switch {
		case seqs[i] != 0 && w.Op == store.OpDelete:
			err = deleteRecord(c, seqs[i])
		case seqs[i] != 0 && w.Op == store.OpPut:
			err = deleteKeys(c, seqs[i])
		}
		if err != nil {
			return err
		}
	}
	for _, w := range writes {
		if w.Op == store.OpPut {
			if err := putRecord(c, w); err != nil {
				return err
			}
		}
	}
	return nil
}

func putRecord(c *conn, w store.Write) error {
	var seq int64
	expires := sql.NullInt64{Int64: nanos(w.ExpiresAt), Valid: !w.ExpiresAt.IsZero()}
	err := c.get(`INSERT INTO records (seq, kind, id, version, expires_at, data)
		VALUES ((SELECT COALESCE(MAX(seq), 0) + 1 FROM records), $1, $2, 1, $3, $4)
		ON CONFLICT (kind, id) DO UPDATE SET version = records.version + 1, expires_at = excluded.expires_at, data = excluded.data
		RETURNING seq`, []any{w.Kind, w.ID, expires, w.Data}, &seq)
	if err != nil {
		return err
	}
	for _, key := range w.Index {
		if err := c.exec(`INSERT INTO index_keys (kind, name, seq) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`, w.Kind, key, seq); err != nil {
			return err
		}
	}
	for _, key := range w.Unique {
		if err := c.exec(`INSERT INTO unique_keys (kind, name, seq) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`, w.Kind, key, seq); err != nil {
			return err
		}
	}
	return nil
}

func deleteRecord(c *conn, seq int64) error {
	if err := deleteKeys(c, seq); err != nil {
		return err
	}
	return c.exec(`DELETE FROM records WHERE seq = $1`, seq)
}

func deleteKeys(c *conn, seq int64) error {
	if err := c.exec(`DELETE FROM index_keys WHERE seq = $1`, seq); err != nil {
		return err
	}
	return c.exec(`DELETE FROM unique_keys WHERE seq = $1`, seq)
}

package store

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
)

// Key joins parts into an id or index key such that different parts give different keys.
func Key(parts ...string) string {
	var key []byte
	for _, part := range parts {
		key = strconv.AppendInt(key, int64(len(part)), 10)
		key = append(append(key, ':'), part...)
	}
	return string(key)
}

// A Schema says how values of T are stored. They are encoded as JSON.
type Schema[T any] struct {
	// Kind and ID are required.
	Kind string
	ID   func(*T) string

	Index     func(*T) []string
	Unique    func(*T) []string
	ExpiresAt func(*T) time.Time
	// Quiet keeps writes out of the change feed. A [Cache] must not be filled from such a table.
	Quiet bool
}

// A Table reads and writes the records of one kind as values of T.
type Table[T any] struct {
	db     *DB
	schema Schema[T]
}

// NewTable returns the table that schema describes.
func NewTable[T any](db *DB, schema Schema[T]) *Table[T] { return &Table[T]{db, schema} }

// Get returns one value, or [ErrNotFound].
func (t *Table[T]) Get(ctx context.Context, id string) (*T, error) {
	t.db.Depend(ctx, t.recordTopic(id))
	v, _, err := t.get(ctx, id)
	return v, err
}

// List is [Store.List]; it sets q.Kind itself.
func (t *Table[T]) List(ctx context.Context, q Query) (values []*T, total int, err error) {
	q.Kind = t.schema.Kind
	t.db.Depend(ctx, t.listTopic(q.Index))
	records, total, err := t.db.store.List(ctx, q)
	if err != nil {
		return nil, 0, err
	}
	values = make([]*T, len(records))
	for i, r := range records {
		if values[i], err = t.decode(r); err != nil {
			return nil, 0, err
		}
	}
	return values, total, nil
}

// All yields every value that q selects, reading a page at a time.
func (t *Table[T]) All(ctx context.Context, q Query) iter.Seq2[*T, error] {
	return func(yield func(*T, error) bool) {
		for q.Limit = 16; ; q.Offset, q.Limit = q.Offset+q.Limit, min(4*q.Limit, 4096) {
			values, _, err := t.List(ctx, q)
			if err != nil {
				yield(nil, err)
			}
			for _, v := range values {
				if !yield(v, nil) {
					return
				}
			}
			if len(values) < q.Limit {
				return
			}
		}
	}
}

// Read is Get within a transaction, which then commits only if the answer still holds.
func (t *Table[T]) Read(ctx context.Context, tx *Txn, id string) (*T, error) {
	v, version, err := t.get(ctx, id)
	if err != nil && !errors.Is(err, ErrNotFound) {
		return nil, err
	}
	seen := tx.record(t.schema.Kind, id, version)
	seen.read = true
	if v != nil {
		seen.topics = t.topics(v)
	}
	return v, err
}

// Put stores v: in place of the record that tx has read, or else as a new one.
func (t *Table[T]) Put(tx *Txn, v *T) {
	w := t.write(tx, v, OpPut)
	var err error
	if w.Data, err = json.Marshal(v, json.Deterministic(true)); err != nil {
		tx.err = fmt.Errorf("encoding %s: %w", t.schema.Kind, err)
	}
	if t.schema.Index != nil {
		w.Index = t.schema.Index(v)
	}
	if t.schema.Unique != nil {
		w.Unique = t.schema.Unique(v)
	}
	if t.schema.ExpiresAt != nil {
		w.ExpiresAt = t.schema.ExpiresAt(v)
	}
}

// Overwrite stores v whether or not it exists. It suits values whose index keys never change.
func (t *Table[T]) Overwrite(tx *Txn, v *T) {
	tx.record(t.schema.Kind, t.schema.ID(v), AnyVersion)
	t.Put(tx, v)
}

// Delete removes v: as tx has read it, or else whatever its version.
func (t *Table[T]) Delete(tx *Txn, v *T) {
	tx.record(t.schema.Kind, t.schema.ID(v), AnyVersion)
	t.write(tx, v, OpDelete)
}

func (t *Table[T]) write(tx *Txn, v *T, op Op) *Write {
	seen := tx.record(t.schema.Kind, t.schema.ID(v), 0)
	tx.Publish(seen.topics...)
	tx.Publish(t.topics(v)...)
	w := &tx.tx.Writes[seen.write]
	w.Op = op
	return w
}

// topics names the reads whose answer v is part of.
func (t *Table[T]) topics(v *T) []string {
	if t.schema.Quiet {
		return nil
	}
	topics := []string{t.recordTopic(t.schema.ID(v)), t.listTopic("")}
	if t.schema.Index != nil {
		for _, key := range t.schema.Index(v) {
			topics = append(topics, t.listTopic(key))
		}
	}
	return topics
}

func (t *Table[T]) recordTopic(id string) string { return t.schema.Kind + "/" + id }
func (t *Table[T]) listTopic(key string) string  { return t.schema.Kind + "?" + key }

func (t *Table[T]) get(ctx context.Context, id string) (*T, int64, error) {
	r, err := t.db.store.Get(ctx, t.schema.Kind, id)
	if err != nil {
		return nil, 0, err
	}
	v, err := t.decode(r)
	return v, r.Version, err
}

func (t *Table[T]) decode(r Record) (*T, error) {
	v := new(T)
	if err := json.Unmarshal(r.Data, v); err != nil {
		return nil, fmt.Errorf("decoding %s %q: %w", r.Kind, r.ID, err)
	}
	return v, nil
}

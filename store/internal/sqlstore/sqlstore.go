// Package sqlstore implements [store.Store] on database/sql, in SQL that SQLite and PostgreSQL
// share. docs/storage.md describes the format and the reasons for it.
package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/deeplinq/deeplinq/store"
)

// A Dialect holds everything that differs between databases.
type Dialect struct {
	// BeginWrite starts a transaction that excludes every other writer, in any process.
	BeginWrite string
	// BeginRead starts a transaction whose statements all see one snapshot.
	BeginRead string
	// LoneWrites says that a statement outside a transaction also excludes every other writer.
	LoneWrites bool
	// Busy reports that an error came from another connection's lock, so that trying again is right.
	Busy func(error) bool
	// IntegerKey is the type of a 64-bit primary key.
	IntegerKey string
	// Clustered ends the definition of a table that is best stored in its primary key's order.
	Clustered string
}

// Store is a [store.Store] in a SQL database.
type Store struct {
	db      *sql.DB
	dialect Dialect
	// Audit queries have their own connections, so that they delay neither commits nor lookups.
	writer, lookups, audits *pool
	// row is Commit's buffer. It belongs to whoever holds the writer.
	row journalRow

	indexer indexer
	close   func() error
}

// Open creates the tables if need be and returns the store. The store owns db, and closes it
// also when Open fails.
func Open(ctx context.Context, db *sql.DB, dialect Dialect) (*Store, error) {
	s := &Store{db: db, dialect: dialect, writer: newPool(db, 1), lookups: newPool(db, 4), audits: newPool(db, 2)}
	stopIndexer := s.startIndexer()
	s.close = sync.OnceValue(func() error {
		stopIndexer()
		s.audits.close()
		s.lookups.close()
		s.writer.close()
		return db.Close()
	})
	if err := s.checkFormat(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Close implements [store.Store]. It waits for the calls that are running.
func (s *Store) Close() error { return s.close() }

var _ store.Store = (*Store)(nil)

// never is the stored form of a deadline that does not come.
const never = math.MaxInt64

// nanos is the stored form of an instant. It saturates outside the years 1678 to 2262.
func nanos(t time.Time) int64 { return min(int64(t.Sub(time.Unix(0, 0))), never-1) }

// deadline is the stored form of a time whose zero value means never.
func deadline(t time.Time) int64 {
	if t.IsZero() {
		return never
	}
	return nanos(t)
}

// deadlineTime undoes deadline.
func deadlineTime(n int64) time.Time {
	if n == never {
		return time.Time{}
	}
	return time.Unix(0, n).UTC()
}

// pageSize checks a page's bounds and returns how many items it may hold.
func pageSize(offset, limit int) (int, error) {
	if offset < 0 || limit < 0 {
		return 0, errors.New("store: offset and limit must not be negative")
	}
	if limit == 0 {
		return math.MaxInt, nil
	}
	return limit, nil
}

// Package store is where Deeplinq keeps everything: the [Store] contract that a database
// implements, and the typed tables and caches that the other packages use over it.
//
// The contract knows nothing about agents or delegations, so it does not grow with features.
// Package sqlite implements it, and package storetest checks any implementation.
package store

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// A Store holds versioned records, a change feed, counters and the audit log.
//
// It is safe for concurrent use, also by several processes, and a read sees every commit that
// returned before the read began. It has no clock: callers pass the time in. Strings are
// compared byte for byte, and any bytes may appear in them.
type Store interface {
	// Get returns one record, or ErrNotFound.
	Get(ctx context.Context, kind, id string) (Record, error)

	// List returns the records that match q, and how many match before paging.
	List(ctx context.Context, q Query) (records []Record, total int, err error)

	// Commit durably applies the transactions in order. Each is all or nothing, sees the ones
	// before it, and fails alone: results[i] is nil, a *ConflictError, a *LimitError (only if
	// nothing conflicts), or another error for a transaction that is malformed.
	// A non-nil err means that the caller can rely on none of them.
	Commit(ctx context.Context, txs []*Tx) (results []error, err error)

	// Changes returns, in commit order, the topics that were published after the given feed
	// position, and the position to pass next. A new store's feed is at position 0. With
	// FeedEnd it returns only the current position. If entries after the position are no longer
	// kept, or are too many to return, the error is ErrFeedGap and next is the current position.
	Changes(ctx context.Context, after int64) (topics []string, next int64, err error)

	// Counters returns the state of each counter at the given time, in order. One that was
	// never spent, or whose window has ended, is the zero Counter.
	Counters(ctx context.Context, now time.Time, keys []string) ([]Counter, error)

	// Events returns a page of the audit events that match f, and how many match. Pending events
	// come first, then the log; each part is ordered from the last committed to the first.
	// A limit of 0 means all.
	Events(ctx context.Context, f EventFilter, offset, limit int) (events []Event, total int, err error)

	// Summarize counts the audit events that match f, pending ones included.
	Summarize(ctx context.Context, f EventFilter) (Summary, error)

	// Sweep removes the records and counters whose ExpiresAt is not after now, publishing
	// nothing; moves pending events whose time is up into the log; and trims the feed.
	// Until then an expired record is an ordinary one, so its owner checks its own deadlines.
	Sweep(ctx context.Context, now time.Time) error

	// Close releases the store. Later calls fail.
	Close() error
}

var (
	// ErrNotFound reports that there is no such record.
	ErrNotFound = errors.New("store: not found")
	// ErrFeedGap reports that a reader of the feed has missed changes.
	ErrFeedGap = errors.New("store: gap in the change feed")
)

// FeedEnd asks [Store.Changes] for the feed's current position.
const FeedEnd int64 = -1

// A Record is one stored value.
type Record struct {
	Kind, ID string
	// Version is 1 for a new record and grows by one with each write. A delete forgets it.
	Version int64
	Data    []byte
}

// A Query selects records of one kind, in the order in which they were created.
type Query struct {
	Kind string
	// Index, if not empty, keeps the records that were last written with this index key.
	Index string
	// Reverse puts the newest first.
	Reverse bool
	// Offset and Limit choose the page. A Limit of 0 means all.
	Offset, Limit int
}

// A Tx is one caller's part of a commit.
type Tx struct {
	// Writes names each record at most once.
	Writes []Write
	// Spends names each counter at most once.
	Spends []Spend
	Events []Event
	// Topics are published to the change feed. Nothing else enters it.
	Topics []string
}

// An Op is what a [Write] does once its condition holds.
type Op uint8

// The operations.
const (
	OpPut    Op = iota // create or replace the record
	OpDelete           // remove the record, if it exists
	OpCheck            // only test the condition
)

// AnyVersion makes a [Write] unconditional.
const AnyVersion int64 = -1

// A Write changes one record, on a condition.
type Write struct {
	Op       Op
	Kind, ID string
	// IfVersion is the version that the record must have: 0 if it must not exist, or AnyVersion.
	IfVersion int64

	Data []byte
	// Index holds the keys under which [Store.List] finds the record. A repeated key counts once.
	Index []string
	// Unique holds keys that no other record of the kind may hold once the transaction is applied.
	Unique []string
	// ExpiresAt, if not zero, lets [Store.Sweep] remove the record.
	ExpiresAt time.Time
}

// A ConflictError reports a write whose condition failed.
type ConflictError struct {
	Kind, ID string
	// Unique is the key that another record holds. It is empty if the version did not match.
	Unique string
}

func (e *ConflictError) Error() string {
	return fmt.Sprintf("store: conflicting write to %s %q", e.Kind, e.ID)
}

// A Spend adds one to a counter, unless the counter has reached Limit.
type Spend struct {
	Key   string
	Limit int64
	Now   time.Time
	// ExpiresAt ends the window that this spend opens, if the counter is new or its window ended
	// at or before Now. It does not move an open window. Zero means that the window never ends.
	ExpiresAt time.Time
}

// A Counter is what has been spent in the current window.
type Counter struct {
	Used      int64
	ExpiresAt time.Time
}

// A LimitError reports the first spend of a transaction that found its counter full.
type LimitError struct {
	Key string
	// ExpiresAt is when the counter's window ends, or zero for never.
	ExpiresAt time.Time
}

func (e *LimitError) Error() string {
	return fmt.Sprintf("store: counter %q is at its limit", e.Key)
}

package store

import (
	"context"
	"errors"
	"slices"
)

// maxAttempts bounds how often [DB.Update] starts again after losing a race.
const maxAttempts = 64

// A Txn builds one [Tx] through tables. Every record that it reads, present or absent, must be
// unchanged when it commits. A record that it writes without reading must not exist. Its reads
// do not see its own writes.
type Txn struct {
	tx   Tx
	seen map[recordName]*seenRecord
	err  error
}

type recordName struct{ kind, id string }

type seenRecord struct {
	write  int      // its position in tx.Writes
	read   bool     // false if it was written unread
	topics []string // what a change to it publishes, given what it held
}

// record returns the state of a record in the transaction, adding it at version if it is new.
func (t *Txn) record(kind, id string, version int64) *seenRecord {
	name := recordName{kind, id}
	if t.seen[name] == nil {
		if t.seen == nil {
			t.seen = make(map[recordName]*seenRecord)
		}
		t.seen[name] = &seenRecord{write: len(t.tx.Writes)}
		t.tx.Writes = append(t.tx.Writes, Write{Op: OpCheck, Kind: kind, ID: id, IfVersion: version})
	}
	return t.seen[name]
}

// Append adds an audit event.
func (t *Txn) Append(e Event) { t.tx.Events = append(t.tx.Events, e) }

// Spend adds counter spends.
func (t *Txn) Spend(spends ...Spend) { t.tx.Spends = append(t.tx.Spends, spends...) }

// Publish invalidates, in every process, the cached values that depend on the topics.
func (t *Txn) Publish(topics ...string) { t.tx.Topics = append(t.tx.Topics, topics...) }

// empty reports whether committing would change nothing.
func (t *Txn) empty() bool {
	return len(t.tx.Events)+len(t.tx.Spends)+len(t.tx.Topics) == 0 &&
		!slices.ContainsFunc(t.tx.Writes, func(w Write) bool { return w.Op != OpCheck })
}

// lostRace reports whether err says that something the transaction read has since changed.
func (t *Txn) lostRace(err error) bool {
	conflict, ok := errors.AsType[*ConflictError](err)
	if !ok || conflict.Unique != "" {
		return false
	}
	seen := t.seen[recordName{conflict.Kind, conflict.ID}]
	return seen != nil && seen.read
}

// Update runs build and commits what it wrote. If a record that build read changes meanwhile, it
// runs again, so it must have no other effects. A record or unique key that already exists gives
// a [*ConflictError], and a full counter a [*LimitError].
func (db *DB) Update(ctx context.Context, build func(*Txn) error) error {
	return Transact(ctx, func(ctx context.Context, tx *Tx) error {
		results, err := db.Commit(ctx, []*Tx{tx})
		if err != nil {
			return err
		}
		return results[0]
	}, build)
}

// Transact is [DB.Update] with another way to commit, such as a group-commit writer.
func Transact(ctx context.Context, commit func(context.Context, *Tx) error, build func(*Txn) error) error {
	for attempt := 1; ; attempt++ {
		var t Txn
		if err := build(&t); err != nil {
			return err
		}
		if t.err != nil || t.empty() {
			return t.err
		}
		slices.Sort(t.tx.Topics)
		t.tx.Topics = slices.Compact(t.tx.Topics)
		if err := commit(ctx, &t.tx); attempt == maxAttempts || !t.lostRace(err) {
			return err
		}
	}
}

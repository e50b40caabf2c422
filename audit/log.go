package audit

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/store"
)

const (
	maxGroup      = 512
	commitTimeout = 10 * time.Second
)

var errClosed = errors.New("the audit log is closed")

// A Log writes and reads the trail. Callers that commit at the same time share one disk sync,
// and a caller who is alone waits for no timer.
type Log struct {
	db     *store.DB
	failed atomic.Bool

	mu      sync.Mutex
	waiting []*waiter
	closed  bool
	wake    chan struct{}
	stopped chan struct{}
}

type waiter struct {
	tx   *store.Tx
	done chan error
}

var waiters = sync.Pool{New: func() any { return &waiter{done: make(chan error, 1)} }}

// New starts the writer.
func New(db *store.DB) *Log {
	l := &Log{db: db, wake: make(chan struct{}, 1), stopped: make(chan struct{})}
	go l.write()
	return l
}

// Close commits what is waiting and stops the writer.
func (l *Log) Close() {
	l.mu.Lock()
	if !l.closed {
		l.closed = true
		close(l.wake)
	}
	l.mu.Unlock()
	<-l.stopped
}

// Commit applies tx in the next group and returns when it is durable. It outlasts the caller's
// context, since a caller who has left still needs a record.
func (l *Log) Commit(_ context.Context, tx *store.Tx) error {
	w := waiters.Get().(*waiter)
	w.tx = tx
	defer func() {
		w.tx = nil
		waiters.Put(w)
	}()

	l.mu.Lock()
	if l.closed {
		l.mu.Unlock()
		return errClosed
	}
	l.waiting = append(l.waiting, w)
	select {
	case l.wake <- struct{}{}:
	default:
	}
	l.mu.Unlock()
	return <-w.done
}

func (l *Log) write() {
	defer close(l.stopped)
	var taken []*waiter
	for range l.wake {
		l.mu.Lock()
		taken, l.waiting = l.waiting, taken[:0]
		l.mu.Unlock()
		for start := 0; start < len(taken); start += maxGroup {
			l.commitGroup(taken[start:min(start+maxGroup, len(taken))])
		}
	}
}

func (l *Log) commitGroup(group []*waiter) {
	txs := make([]*store.Tx, len(group))
	for i, w := range group {
		txs[i] = w.tx
	}
	ctx, cancel := context.WithTimeout(context.Background(), commitTimeout)
	defer cancel()
	results, err := l.db.Commit(ctx, txs)
	if wasFailing := l.failed.Swap(err != nil); err != nil && !wasFailing {
		l.db.Logger().Error("the audit log cannot be written, so calls are refused", "error", err)
	}
	for i, w := range group {
		if err != nil {
			w.done <- fmt.Errorf("writing the audit log: %w", err)
		} else {
			w.done <- results[i]
		}
	}
}

// Ready returns nil unless the last commit failed and a trial commit fails too.
func (l *Log) Ready(ctx context.Context) error {
	if !l.failed.Load() {
		return nil
	}
	return l.Commit(ctx, &store.Tx{Writes: []store.Write{{Kind: "audit-probe", ID: "probe", IfVersion: store.AnyVersion, Data: []byte("{}")}}})
}

// Update is [store.DB.Update] through the group commit.
func (l *Log) Update(ctx context.Context, build func(*store.Txn) error) error {
	return store.Transact(ctx, l.Commit, build)
}

// A Change describes a change to the control plane.
type Change struct {
	// Type is a noun and a past participle, such as "agent_created".
	Type    string
	Summary string
	// Agent, Delegation, Task, Tool and Approval name what was changed, where they apply.
	Agent, Delegation, Task, Tool, Approval string
	// Details becomes the event's extra data. It must hold no secret.
	Details any
	// Failed marks an attempt that was refused, such as a login.
	Failed bool
}

// Change commits what build writes together with the event that it returns, or neither. If build
// returns the zero Change, no event is written. As with [store.DB.Update], build may run again.
func (l *Log) Change(ctx context.Context, by authz.Actor, build func(*store.Txn) (Change, error)) error {
	return l.Update(ctx, func(tx *store.Txn) error {
		change, err := build(tx)
		if err != nil || change.Type == "" {
			return err
		}
		return l.Describe(tx, by, change)
	})
}

// Describe adds a change's event to a transaction.
func (l *Log) Describe(tx *store.Txn, by authz.Actor, c Change) error {
	e := Event{
		Type: c.Type, Org: by.Org, User: by.User, Success: !c.Failed, ResultSummary: c.Summary,
		Agent: c.Agent, Delegation: c.Delegation, Task: c.Task, Tool: c.Tool, Approval: c.Approval,
	}
	if c.Details != nil {
		var err error
		if e.Extra, err = json.Marshal(c.Details, json.Deterministic(true)); err != nil {
			return fmt.Errorf("encoding the details of %s: %w", c.Type, err)
		}
	}
	return l.Append(tx, &e)
}

// Append gives e its id and time, and adds it to a transaction.
func (l *Log) Append(tx *store.Txn, e *Event) error {
	e.Timestamp = l.db.Now()
	e.ID = NewID(e.Timestamp)
	stored, err := e.Encode()
	if err != nil {
		return err
	}
	tx.Append(stored)
	return nil
}

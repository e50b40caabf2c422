package audit

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/store"
)

const (
	defaultLimit = 100
	maxLimit     = 1000
)

// A Query selects events. It only narrows what the reader may see: a member's own events, or an
// admin's whole organization.
type Query struct {
	Org, Agent, User, Type, Tool, Delegation string
	// From and To are inclusive.
	From, To time.Time
	// Limit is 100 by default, and at most 1000.
	Offset, Limit int
}

// filter returns false if q asks only for what the reader may not see.
func (q Query) filter(by authz.Actor) (f store.EventFilter, visible bool) {
	q.User = authz.UserID(q.User)
	f = store.EventFilter{Org: by.Org, Agent: q.Agent, User: q.User, Type: q.Type, Tool: q.Tool, Delegation: q.Delegation, From: q.From, To: q.To}
	if !by.IsAdmin() {
		f.User = cmp.Or(q.User, by.User)
	}
	return f, by.Manages(cmp.Or(q.Org, by.Org), f.User)
}

// Events returns a page of matching events, newest first, and how many match.
func (l *Log) Events(ctx context.Context, by authz.Actor, q Query) (events []Event, total int, err error) {
	if q.Offset < 0 || q.Limit < 0 || q.Limit > maxLimit {
		return nil, 0, authz.Errorf(authz.ErrInvalid, "limit must be between 1 and %d, and offset at least 0", maxLimit)
	}
	f, visible := q.filter(by)
	if !visible {
		return []Event{}, 0, nil
	}
	return l.read(ctx, f, q.Offset, cmp.Or(q.Limit, defaultLimit))
}

// Event returns one event. One that the reader may not see is [authz.ErrNotFound] too.
func (l *Log) Event(ctx context.Context, by authz.Actor, id string) (Event, error) {
	at, wellFormed := timeOfID(id)
	if f, visible := (Query{From: at, To: at}).filter(by); wellFormed && visible {
		f.ID = id
		events, _, err := l.read(ctx, f, 0, 1)
		if err != nil {
			return Event{}, err
		}
		if len(events) > 0 {
			return events[0], nil
		}
	}
	return Event{}, authz.Errorf(authz.ErrNotFound, "Audit event not found")
}

// Summary counts the matching events. It ignores q's paging.
func (l *Log) Summary(ctx context.Context, by authz.Actor, q Query) (store.Summary, error) {
	f, visible := q.filter(by)
	if !visible {
		return store.Summary{}, nil
	}
	return l.db.Store().Summarize(ctx, f)
}

func (l *Log) read(ctx context.Context, f store.EventFilter, offset, limit int) ([]Event, int, error) {
	stored, total, err := l.db.Store().Events(ctx, f, offset, limit)
	if err != nil {
		return nil, 0, err
	}
	events := make([]Event, len(stored))
	for i, e := range stored {
		if err := json.Unmarshal(e.Data, &events[i]); err != nil {
			return nil, 0, fmt.Errorf("decoding audit event %s: %w", e.ID, err)
		}
	}
	return events, total, nil
}

package client

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/jsonx"
	"github.com/deeplinq/deeplinq/internal/mcpwire"
)

const (
	smallPage = 100
	largePage = 1000
)

var errShrunk = errors.New("client: the audit trail has fewer events than before")

// A Trail reads audit events in the order in which they were recorded, each once, while more arrive.
// After an error it carries on from where it was. It is not safe for concurrent use.
//
// The API pages from the newest event, and an event's time is when its call began, so neither an
// offset nor a time is a cursor. But the log only grows, so a position from the oldest event is.
type Trail struct {
	user   *User
	filter url.Values
	// next is the position of the first unread event. It is set by the first read.
	next, last int
	begun      bool
}

// Trail starts at the last so many events, or with a negative number at the first. filter holds
// query parameters of GET /api/v1/audit/events, such as agent_id.
func (u *User) Trail(filter url.Values, last int) *Trail {
	return &Trail{user: u, filter: filter, last: last}
}

// Read visits the events that were recorded since the last Read. A call that is still running is
// left for a later one.
func (t *Trail) Read(ctx context.Context, visit func(event json.RawMessage) error) error {
	_, err := t.read(ctx, visit)
	return err
}

// Finish is a last [Trail.Read], which ends with the calls that are still running. Their reason is
// outcome_unknown.
func (t *Trail) Finish(ctx context.Context, visit func(event json.RawMessage) error) error {
	running, err := t.read(ctx, visit)
	for i := 0; err == nil && i < len(running); i++ {
		err = visit(running[i])
	}
	return err
}

// A trailPage holds events from the oldest, which is at the position first.
type trailPage struct {
	Events []json.RawMessage `json:"events"`
	Total  int               `json:"total"`
	first  int
}

func (p trailPage) end() int { return p.first + len(p.Events) }

func (t *Trail) read(ctx context.Context, visit func(json.RawMessage) error) (running []json.RawMessage, err error) {
	head, running, err := t.head(ctx)
	if err != nil {
		return nil, err
	}
	if !t.begun && t.last >= 0 {
		t.next = min(max(0, head.Total-t.last), head.end())
		running = running[max(0, len(running)-t.last):]
	}
	if t.begun = true; head.Total < t.next {
		return nil, errShrunk
	}
	// New events shift the pages, so each request aims past as many as came during the last one,
	// and leaves a margin. A page that misses anyway is dropped.
	for total, arrived := head.Total, 0; t.next < head.first; {
		p, err := t.page(ctx, max(0, total+arrived-t.next-largePage*3/4), largePage)
		if err != nil {
			return nil, err
		}
		if p.Total < head.first {
			return nil, errShrunk
		}
		total, arrived = p.Total, max(0, p.Total-total)
		if err := t.advance(p, min(p.end(), head.first), visit); err != nil {
			return nil, err
		}
	}
	return running, t.advance(head, head.end(), visit)
}

func (t *Trail) advance(p trailPage, end int, visit func(json.RawMessage) error) error {
	for ; p.first <= t.next && t.next < end; t.next++ {
		if err := visit(p.Events[t.next-p.first]); err != nil {
			return err
		}
	}
	return nil
}

// head returns the newest events that have their final position, and the start records after them.
func (t *Trail) head(ctx context.Context) (trailPage, []json.RawMessage, error) {
	for _, limit := range [...]int{smallPage, largePage} {
		p, err := t.page(ctx, 0, limit)
		if err != nil {
			return p, nil, err
		}
		settled := len(p.Events)
		for settled > 0 && isStartRecord(p.Events[settled-1]) {
			settled--
		}
		if settled > 0 || p.first == 0 {
			return trailPage{p.Events[:settled], p.Total, p.first}, p.Events[settled:], nil
		}
	}
	return trailPage{}, nil, authz.Errorf(authz.ErrUnavailable, "Over %d of the selected calls are running: try again, or narrow the filter", largePage)
}

// isStartRecord recognizes what the API lists, ahead of all else, until a call's own event replaces it.
func isStartRecord(event []byte) bool {
	return authz.Reason(jsonx.Unquote(jsonx.Get(event, "reason"))) == authz.OutcomeUnknown && string(jsonx.Unquote(jsonx.Get(event, "result_summary"))) == mcpwire.StartSummary
}

func (t *Trail) page(ctx context.Context, offset, limit int) (p trailPage, err error) {
	query := url.Values{}
	maps.Copy(query, t.filter)
	query.Set("offset", strconv.Itoa(offset))
	query.Set("limit", strconv.Itoa(limit))
	err = t.user.Do(ctx, http.MethodGet, "/api/v1/audit/events?"+query.Encode(), nil, &p)
	slices.Reverse(p.Events)
	p.first = p.Total - offset - len(p.Events)
	return p, err
}

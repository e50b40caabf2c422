package api

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
)

// EventFilter holds the filters that the audit routes share.
type EventFilter struct {
	Agent string `query:"agent_id"`
	User  string `query:"on_behalf_of"`
	Email string `query:"user_email" doc:"The same as on_behalf_of"`
	Org   string `query:"organization_id"`
	From  string `query:"start_time" doc:"ISO 8601 with a time zone; inclusive"`
	To    string `query:"end_time" doc:"ISO 8601 with a time zone; inclusive"`
}

type eventQuery struct {
	EventFilter
	Type       string `query:"event_type"`
	Tool       string `query:"tool"`
	Delegation string `query:"delegation_id"`
	Limit      int    `query:"limit" minimum:"1" maximum:"1000" default:"100"`
	Offset     int    `query:"offset" minimum:"0"`
}

type eventList struct {
	Events []audit.Event `json:"events"`
	Total  int           `json:"total"`
	Limit  int           `json:"limit"`
	Offset int           `json:"offset"`
}

type eventSummary struct {
	Total     int            `json:"total_events"`
	ByType    map[string]int `json:"by_event_type"`
	ByTool    map[string]int `json:"by_tool"`
	ByAgent   map[string]int `json:"by_agent"`
	TimeRange timeRange      `json:"time_range"`
}

type timeRange struct {
	Start time.Time `json:"start,omitzero"`
	End   time.Time `json:"end,omitzero"`
}

type reportedEvent struct {
	Type          string          `json:"event_type" minLength:"1" maxLength:"64"`
	Agent         string          `json:"agent_id,omitempty" maxLength:"255"`
	User          string          `json:"on_behalf_of,omitempty" maxLength:"255"`
	Tool          string          `json:"tool,omitempty" maxLength:"400"`
	Arguments     json.RawMessage `json:"arguments,omitzero"`
	ResultSummary string          `json:"result_summary,omitempty"`
	Session       string          `json:"session_id,omitempty" maxLength:"255"`
	Delegation    string          `json:"delegation_id,omitempty" maxLength:"255"`
	Success       *bool           `json:"success,omitempty" doc:"true by default"`
	Extra         json.RawMessage `json:"extra_data,omitzero"`
	DurationMS    int64           `json:"duration_ms,omitzero" minimum:"0"`
}

type eventReceipt struct {
	ID        string    `json:"event_id"`
	Timestamp time.Time `json:"timestamp"`
}

func (f EventFilter) query() (audit.Query, error) {
	from, badFrom := parseTime("start_time", f.From)
	to, badTo := parseTime("end_time", f.To)
	return audit.Query{Org: f.Org, Agent: f.Agent, User: cmp.Or(f.User, f.Email), From: from, To: to}, cmp.Or(badFrom, badTo)
}

func parseTime(name, text string) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	// The plus of "+00:00", pasted into a URL unescaped, arrives as a space.
	t, err := time.Parse(time.RFC3339, strings.Replace(text, " ", "+", 1))
	if err != nil {
		return t, authz.Errorf(authz.ErrInvalid, "%s must be a time with its zone, such as 2027-01-31T09:00:00Z", name)
	}
	return t, nil
}

func (s *server) listEvents(ctx context.Context, c *caller, in *eventQuery) (eventList, error) {
	q, err := in.query()
	if err != nil {
		return eventList{}, err
	}
	q.Type, q.Tool, q.Delegation, q.Limit, q.Offset = in.Type, in.Tool, in.Delegation, in.Limit, in.Offset
	events, total, err := s.Audit.Events(ctx, c.Actor, q)
	return eventList{events, total, in.Limit, in.Offset}, err
}

func (s *server) summarizeEvents(ctx context.Context, c *caller, in *EventFilter) (eventSummary, error) {
	q, err := in.query()
	if err != nil {
		return eventSummary{}, err
	}
	sum, err := s.Audit.Summary(ctx, c.Actor, q)
	return eventSummary{sum.Total, sum.ByType, sum.ByTool, sum.ByAgent, timeRange{q.From, q.To}}, err
}

func (s *server) auditRoutes() {
	route(s, op{"POST /api/v1/audit/events", internalToken, 0, "Write an audit event"},
		func(ctx context.Context, c *caller, in *body[reportedEvent]) (eventReceipt, error) {
			b := in.Body
			e, err := s.Control.Report(ctx, c.Actor, audit.Event{
				Type: b.Type, Agent: b.Agent, User: b.User, Tool: b.Tool, Arguments: b.Arguments, ResultSummary: b.ResultSummary,
				Session: b.Session, Delegation: b.Delegation, Success: b.Success == nil || *b.Success, Extra: b.Extra, DurationMS: b.DurationMS,
			})
			return eventReceipt{e.ID, e.Timestamp}, err
		})
	route(s, op{"GET /api/v1/audit/events", people, 0, "List your events, or as an admin the organization's, newest first"}, s.listEvents)
	route(s, op{"GET /api/v1/audit/events/{id}", people, 0, "Get an event"},
		func(ctx context.Context, c *caller, in *byID) (audit.Event, error) {
			return s.Audit.Event(ctx, c.Actor, in.ID)
		})
	route(s, op{"GET /api/v1/audit/summary", people, 0, "Count events by type, tool and agent"}, s.summarizeEvents)
}

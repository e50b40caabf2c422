package services

import (
	"cmp"
	"context"
	"strings"

	"github.com/deeplinq/deeplinq/mcpgw/rest"
)

func calendar(h *handles) rest.Config {
	events := googleScopes("calendar", "calendar.readonly", "calendar.events", "calendar.events.readonly",
		"calendar.events.owned", "calendar.events.owned.readonly")
	which := rest.Param{Name: "calendar_id", Description: "Calendar ID", Default: "primary", Max: 1024}
	cursor, inOrder := rest.Cursor("pageToken"), rest.Args{"singleEvents": true, "orderBy": "startTime"}
	return google(rest.Config{
		Name: "gcalendar", Title: "Google Calendar", BaseURL: "https://www.googleapis.com/calendar/v3",
		Tools: []rest.Tool{{
			Name: "list_calendars", Description: "List user's calendars",
			Permission: "gcalendar:calendars:list",
			Scopes:     googleScopes("calendar", "calendar.readonly", "calendar.calendarlist", "calendar.calendarlist.readonly"),
			Route:      "GET /users/me/calendarList", Finish: h.sealCalendars,
			Params: []rest.Param{size("limit", "maxResults", "Max calendars", 100, 250), cursor},
		}, {
			Name: "list_events", Description: "List events on a calendar",
			Permission: "gcalendar:events:list", Scopes: events,
			Route: "GET /calendars/{calendar_id}/events", Fixed: inOrder, Prepare: h.prepareEvents, Finish: dropEncodedAddresses,
			Params: []rest.Param{
				which, size("limit", "maxResults", "Max events", 10, 2500, "max_results", "maxResults"),
				{Name: "time_min", As: "timeMin", Description: "Start time (ISO 8601)", Max: 64}, cursor,
			},
		}, {
			Name: "read_event", Description: "Get single event details",
			Permission: "gcalendar:events:read", Scopes: events,
			Route: "GET /calendars/{calendar_id}/events/{event_id}", Prepare: h.prepareEvents, Finish: dropEncodedAddresses,
			Params: []rest.Param{which, id("event_id", "Event ID")},
		}, {
			Name: "search_events", Description: "Search events by free-text query",
			Permission: "gcalendar:events:search", Scopes: events,
			Route: "GET /calendars/{calendar_id}/events", Fixed: inOrder, Prepare: h.prepareEvents, Finish: dropEncodedAddresses,
			Params: []rest.Param{
				which, query("q", "Free-text search query"), size("max_results", "maxResults", "Max results", 10, 2500), cursor,
			},
		}},
	})
}

func (h *handles) prepareEvents(_ context.Context, c *rest.Call) (err error) {
	given := cmp.Or(strings.TrimSpace(c.Args.String("calendar_id")), "primary")
	if c.Args["calendar_id"], err = h.open(c.Principal, given); err != nil {
		return err
	}
	return normalizeTime(c.Args, "timeMin")
}

// sealCalendars replaces every id that has the form of an address, since masking would ruin it.
func (h *handles) sealCalendars(c *rest.Call, r *rest.Response) ([]byte, error) {
	body, err := dropEncodedAddresses(c, r)
	if err != nil {
		return nil, err
	}
	return editList(body, func(calendars []members) []members {
		for _, entry := range calendars {
			if id := stringAt(entry["id"]); strings.Contains(id, "@") {
				entry["id"] = []byte(`"` + h.seal(c.Principal, id) + `"`)
			}
		}
		return calendars
	}, "items")
}

// dropEncodedAddresses removes an event's link, which holds the calendar's address in base64 where
// no masker sees it, and the sync token, which no tool takes and which may hold it too.
func dropEncodedAddresses(_ *rest.Call, r *rest.Response) ([]byte, error) {
	return without(r.Body, func(name string) bool { return name == "htmlLink" || name == "nextSyncToken" })
}

package fakes

import (
	"encoding/base64"
	"fmt"
	"time"
)

// CalendarEvent is the first of three events, each a "Review", on the first calendar listed. That
// calendar is the primary one and its id is Email. The event's description holds Email and Phone.
const CalendarEvent = "7kq2m9d4hs0vp1c8n3r6"

// NewCalendar returns Google Calendar's API v3, with three calendars.
func NewCalendar(token string) *Server {
	const team, holidays = "c_9f2e7a41@group.calendar.google.com", "en.usa#holiday@group.v.calendar.google.com"
	calendars := []object{
		{"kind": "calendar#calendarListEntry", "id": Email, "summary": Email, "primary": true, "accessRole": "owner"},
		{"kind": "calendar#calendarListEntry", "id": team, "summary": "Team", "accessRole": "writer"},
		{"kind": "calendar#calendarListEntry", "id": holidays, "summary": "Holidays", "accessRole": "reader"},
	}
	event := func(calendar, id, summary string, day int) object {
		return object{
			"kind": "calendar#event", "id": id, "summary": summary, "description": contact, "organizer": object{"email": calendar},
			"htmlLink": "https://www.google.com/calendar/event?eid=" + base64.RawURLEncoding.EncodeToString([]byte(id+" "+calendar)),
			"start":    object{"dateTime": fmt.Sprintf("2027-01-%02dT09:00:00Z", day)},
			"end":      object{"dateTime": fmt.Sprintf("2027-01-%02dT10:00:00Z", day)},
		}
	}
	events := map[string][]object{
		Email: {
			event(Email, CalendarEvent, "Design Review", 11),
			event(Email, "b5t8e2_20270112T090000Z", "Budget Review", 12),
			event(Email, "c6u9f3a1", "Launch Review", 13),
		},
		team:     {event(team, "d7v0g4b2", "Offsite", 20)},
		holidays: {event(holidays, "e8a1h5c3", "New Year's Day", 1)},
	}
	events["primary"] = events[Email]

	s := &Server{token: token, refuse: googleError}
	s.handle("GET /calendar/v3/users/me/calendarList", "maxResults pageToken", func(r *request) reply {
		return ok(googleList(r, "items", calendars, r.number("maxResults", 100, 250)))
	})
	s.handle("GET /calendar/v3/calendars/{calendar}/events", "maxResults pageToken q timeMin singleEvents orderBy", func(r *request) reply {
		all, exists := events[r.PathValue("calendar")]
		if !exists {
			return googleNotFound()
		}
		r.require(r.choice("orderBy", "updated", "startTime") == "updated" || r.text("singleEvents") == "true",
			"The requested ordering is not available for the particular query.")
		after, err := time.Parse(time.RFC3339, r.text("timeMin"))
		r.require(err == nil || !r.form.Has("timeMin"), "Bad Request")
		return ok(googleList(r, "items", where(all, func(e object) bool {
			end, _ := e["end"].(object)
			return fmt.Sprint(end["dateTime"]) > after.UTC().Format(time.RFC3339) && mentions(e["summary"], r.text("q"))
		}), r.number("maxResults", 250, 2500)))
	})
	s.handle("GET /calendar/v3/calendars/{calendar}/events/{id}", "", func(r *request) reply {
		if found := find(events[r.PathValue("calendar")], "id", r.PathValue("id")); found != nil {
			return ok(found)
		}
		return googleNotFound()
	})
	return s
}

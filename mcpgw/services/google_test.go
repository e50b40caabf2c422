package services_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/fakes"
	"github.com/deeplinq/deeplinq/mcpgw/scan"
)

func TestGoogleThrottlesWith403(t *testing.T) {
	r := start(t, "gmail")
	r.Fail(fakes.Failure{Status: http.StatusForbidden, Body: fakes.GoogleThrottled})
	assert.Len(t, r.call("list_labels", nil).at("labels"), 3)
	r.Fail(fakes.Failure{Status: http.StatusForbidden, Body: fakes.GoogleThrottled, Header: http.Header{"Retry-After": {"60"}}})
	r.refuses("list_labels", nil, "Gmail: rate limited: HTTP 403: userRateLimitExceeded")
}

func TestDriveQueries(t *testing.T) {
	r := start(t, "gdrive")
	for query, found := range map[string]int{
		"budget": 3, "Dana's": 1, `C:\drafts`: 1, `x' or name contains 'b`: 0, `x\`: 0, "name tags": 0,
		"name contains 'Old'": 0, "name contains 'Old' and trashed = true": 1, ` (name contains 'Dana\'s') `: 1,
	} {
		assert.Len(t, r.call("search_files", args{"query": query}).at("files"), found, query)
	}
	for _, query := range []string{
		`mimeType != 'a' or not (starred = true and modifiedTime > '2027-01-01T00:00:00')`,
		`'id' in parents`, `sharedWithMe and name = "trashed)"`, `appProperties has { key='a' and value='b' }`,
	} {
		r.Fail(fakes.Failure{Status: http.StatusOK, Body: "{}"})
		r.call("search_files", args{"query": query})
		assert.Equal(t, "("+query+") and trashed = false", r.last().Query.Get("q"))
	}
	for _, query := range []string{"name contains budget", "name = 'a') or (name = 'b'", "(name = 'a'", "name = 'a' and"} {
		r.refuses("search_files", args{"query": query}, "does not parse")
	}
}

func TestDriveArguments(t *testing.T) {
	r := start(t, "gdrive")
	link := r.call("read_file", args{"file_id": fakes.DriveFile}).at("webViewLink")
	assert.Equal(t, fakes.DriveFile, r.call("get_file_metadata", args{"file_id": link}).at("id"))
	r.refuses("read_file", args{"file_id": "generateIds"}, "not a file ID")
	r.refuses("read_file", args{"file_id": "gone"}, "Google Drive: HTTP 404: notFound")
	r.refuses("list_files", args{"order_by": "size"}, "orderBy")
	assert.Len(t, r.call("list_files", nil).at("files"), 3, "the fourth is in the trash")
	assert.Equal(t, "modifiedTime desc", r.last().Query.Get("orderBy"))
}

func TestCalendarsThenEvents(t *testing.T) {
	dana := authz.Principal{Org: "acme", User: "dana", Agent: "one"}
	r, replica := start(t, "gcalendar"), start(t, "gcalendar")
	r.as, replica.as = dana, authz.Principal{Org: "acme", User: "dana", Agent: "two"}
	calendars := r.call("list_calendars", nil).masked(t)
	assert.NotContains(t, calendars.text, "dana")
	assert.Equal(t, calendars.text, replica.call("list_calendars", nil).masked(t).text)
	for i, summary := range []string{"Design Review", "Offsite", "New Year's Day"} {
		handle := calendars.at(fmt.Sprintf("items.%d.id", i))
		events := replica.call("list_events", args{"calendar_id": handle}).masked(t)
		assert.Equal(t, summary, events.at("items.0.summary"))
		event := replica.call("read_event", args{"calendar_id": handle, "event_id": events.at("items.0.id")})
		assert.Equal(t, summary, event.at("summary"))
		assert.NotContains(t, events.text+event.text, "eid=")
	}
	handle := calendars.at("items.0.id").(string)
	assert.Len(t, r.call("search_events", args{"calendar_id": handle, "query": "budget"}).at("items"), 1)
	assert.Len(t, r.call("list_events", args{"calendar_id": fakes.Email}).at("items"), 3)

	for _, damaged := range []string{"cal_", "cal_!", handle[:len(handle)-1], handle + "a", handle[:9] + "\n" + handle[9:], "cal_" + strings.Repeat("a", 96)} {
		r.refuses("list_events", args{"calendar_id": damaged}, "copy an id from list_calendars")
	}
	for _, r.as = range []authz.Principal{{Org: "acme", User: "lee"}, {Org: "acmed", User: "ana"}} {
		r.refuses("list_events", args{"calendar_id": handle}, "not one of this user's")
		assert.NotEqual(t, handle, r.call("list_calendars", nil).at("items.0.id"))
	}
}

func TestHandlesPassBothScanners(t *testing.T) {
	r := start(t, "gcalendar")
	var entries []string
	for i := range 2000 {
		entries = append(entries, fmt.Sprintf(`{"id":"%s%d@example.com"}`, strings.Repeat("p", i%40), i))
	}
	r.Fail(fakes.Failure{Status: http.StatusOK, Body: `{"items":[` + strings.Join(entries, ",") + `]}`})
	calendars := r.call("list_calendars", nil)
	require.NotContains(t, calendars.text, "@")
	assert.Equal(t, calendars.text, calendars.masked(t).text)
	assert.Nil(t, scan.Injection(calendars.text))
}

func TestCalendarTimes(t *testing.T) {
	r := start(t, "gcalendar")
	for _, text := range []string{
		"2027-01-12", "20270112", "2027-01-12T00:00", "2027-01-12 00:00:00", "2027-01-12t00:00:00.000z",
		"2027-01-12T01:00:00+01:00", "2027-01-11T19:00:00-0500", "20270112T000000Z",
	} {
		assert.Len(t, r.call("list_events", args{"time_min": text}).at("items"), 2, text)
		assert.Equal(t, "2027-01-12T00:00:00Z", r.last().Query.Get("timeMin"), text)
	}
	r.refuses("list_events", args{"time_min": "01/12/2027"}, "not an ISO 8601 time")
}

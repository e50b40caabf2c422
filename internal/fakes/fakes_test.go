package fakes_test

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/deeplinq/deeplinq/internal/fakes"
)

// The services' tests show what the fakes accept. This shows that they are strict.
func TestRefusals(t *testing.T) {
	notion := http.Header{"Notion-Version": {"2026-03-11"}, "Content-Type": {"application/json"}}
	form := http.Header{"Content-Type": {"application/x-www-form-urlencoded"}}
	github := http.Header{"User-Agent": {"x"}, "Accept": {"application/vnd.github+json"}, "X-Github-Api-Version": {"2022-11-28"}}
	const events = "GET /calendar/v3/calendars/primary/events"
	for _, c := range []struct {
		fake          func(string) *fakes.Server
		header        http.Header
		request, body string
		status        int
		want          string
	}{
		{fakes.NewNotion, nil, "POST /v1/search", `{}`, 400, "Notion-Version"},
		{fakes.NewNotion, notion, "GET /v1/search", ``, 404, "Not Found"},
		{fakes.NewNotion, notion, "POST /v1/search", `{"limit":1}`, 400, "unknown parameter limit"},
		{fakes.NewNotion, notion, "POST /v1/search", `{"page_size":101}`, 400, "1 to 100"},
		{fakes.NewNotion, notion, "POST /v1/search", `{"page_size":"1"}`, 400, "must be a number"},
		{fakes.NewNotion, notion, "POST /v1/search", `{"filter":{"property":"object","value":"database"}}`, 400, "data_source"},
		{fakes.NewNotion, notion, "PATCH /v1/pages/" + fakes.NotionPage, `{"archived":true}`, 400, "archived"},
		{fakes.NewNotion, notion, "POST /v1/data_sources/" + fakes.NotionDatabase + "/query", `{}`, 404, "object_not_found"},
		{fakes.NewSlack, nil, "POST /api/users.list", `limit=1`, 200, "invalid_post_type"},
		{fakes.NewSlack, form, "POST /api/users.list", ``, 200, "limit_required"},
		{fakes.NewSlack, form, "POST /api/search.messages", `query=a&channel=C1`, 200, "invalid_arguments"},
		{fakes.NewSlack, form, "POST /api/channels.list", ``, 200, "unknown_method"},
		{fakes.NewDrive, nil, "GET /drive/v3/files?q=budget", ``, 400, "Invalid Value"},
		{fakes.NewDrive, nil, "GET /drive/v3/files?q=fullText+contains+'a'&orderBy=name", ``, 400, "Sorting"},
		{fakes.NewDrive, nil, "GET /drive/v3/files?fields=files(title)", ``, 400, "Invalid field"},
		{fakes.NewCalendar, nil, events + "?orderBy=startTime", ``, 400, "ordering"},
		{fakes.NewCalendar, nil, events + "?timeMin=2027-01-01T00:00:00", ``, 400, "Bad Request"},
		{fakes.NewGmail, nil, "GET /gmail/v1/users/me/messages?maxResults=501", ``, 400, "1 to 500"},
		{fakes.NewGmail, nil, "GET /gmail/v1/users/me/messages?labelIds=INBOX,SENT", ``, 400, "Invalid label"},
		{fakes.NewGitHub, nil, "GET /user/repos", ``, 403, "User-Agent"},
		{fakes.NewGitHub, github, "GET /search/issues?q=crash", ``, 422, "Validation Failed"},
	} {
		method, target, _ := strings.Cut(c.request, " ")
		request, response := httptest.NewRequest(method, target, strings.NewReader(c.body)), httptest.NewRecorder()
		maps.Copy(request.Header, c.header)
		request.Header.Set("Authorization", "Bearer token")
		c.fake("token").ServeHTTP(response, request)
		assert.Equal(t, c.status, response.Code, c.request)
		assert.Contains(t, response.Body.String(), c.want, c.request)
	}
}

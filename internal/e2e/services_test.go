package e2e_test

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/deeplinqtest"
	"github.com/deeplinq/deeplinq/internal/fakes"
	"github.com/deeplinq/deeplinq/internal/oauthmock"
	"github.com/deeplinq/deeplinq/vault/connect"
)

// A workspace is an agent that holds all of the six services, each behind its fake.
type workspace struct {
	*world
	t     *testing.T
	token string
	fakes map[string]*fakes.Server
}

func startWorkspace(t *testing.T) *workspace {
	const google = "https://www.googleapis.com/auth/"
	providers := map[string]struct {
		fake   func(token string) *fakes.Server
		scopes string
	}{
		"notion":    {fakes.NewNotion, "read_content update_content insert_content"},
		"slack":     {fakes.NewSlack, "search:read,chat:write,channels:read,channels:history,channels:write,reactions:write,users:read"},
		"gdrive":    {fakes.NewDrive, google + "drive.readonly"},
		"gcalendar": {fakes.NewCalendar, google + "calendar.readonly"},
		"gmail":     {fakes.NewGmail, google + "gmail.readonly"},
		"github":    {fakes.NewGitHub, "repo"},
	}
	s, urls := &workspace{t: t, fakes: map[string]*fakes.Server{}}, map[string]string{}
	for name, p := range providers {
		s.fakes[name] = p.fake("token-for-" + name)
		urls[name] = serve(t, s.fakes[name])
	}
	s.world = start(t, deeplinq.Config{Services: &deeplinq.Services{URLs: urls}})
	var all []string
	for name, p := range providers {
		s.Connect(s.alice, name, "token-for-"+name, p.scopes)
		all = append(all, name+":*")
	}
	s.token = s.delegate(nil, all...)
	return s
}

// call returns the provider's JSON as the agent sees it.
func (s *workspace) call(tool string, arguments J) Reply {
	s.t.Helper()
	text := ran(s.t, s.Call(s.token, tool, arguments))
	assert.NotContains(s.t, text, fakes.Email, tool)
	assert.NotContains(s.t, text, fakes.Phone, tool)
	return Reply{Body: []byte(text)}
}

func TestEveryServiceToolIsListedAndRuns(t *testing.T) {
	s := startWorkspace(t)
	page, channel, file := J{"page_id": fakes.NotionPage}, J{"channel": fakes.SlackChannel}, J{"file_id": fakes.DriveFile}
	repo := func(name string, value any) J {
		return J{"owner": fakes.GitHubOwner, "repo": fakes.GitHubRepo, name: value}
	}
	calls := map[string]J{
		"notion.search_pages":     {"query": "report"},
		"notion.read_page":        page,
		"notion.get_page_content": page,
		"notion.create_page":      {"parent_id": fakes.NotionPage, "title": "Plan"},
		"notion.update_page":      {"page_id": fakes.NotionPage, "properties": J{"Owner": J{"email": "lee@example.com"}}},
		"notion.delete_page":      page,
		"notion.list_databases":   {},
		"notion.query_database":   {"database_id": fakes.NotionDatabase},

		"slack.search_messages":     {"query": "launch"},
		"slack.send_message":        {"channel": fakes.SlackChannel, "text": "hi"},
		"slack.list_channels":       {},
		"slack.get_channel_history": channel,
		"slack.join_channel":        {"channel": fakes.SlackOtherChannel},
		"slack.post_reaction":       {"channel": fakes.SlackChannel, "timestamp": fakes.SlackTimestamp, "name": "+1"},
		"slack.list_users":          {},

		"gdrive.search_files":      {"query": "budget"},
		"gdrive.read_file":         file,
		"gdrive.list_files":        {},
		"gdrive.get_file_metadata": file,

		"gcalendar.list_calendars": {},
		"gcalendar.list_events":    {},
		"gcalendar.read_event":     {"event_id": fakes.CalendarEvent},
		"gcalendar.search_events":  {"query": "review"},

		"gmail.list_messages":   {},
		"gmail.read_message":    {"message_id": fakes.GmailMessage},
		"gmail.search_messages": {"query": "invoice"},
		"gmail.list_labels":     {},

		"github.list_repos":         {},
		"github.read_file":          repo("path", fakes.GitHubFile),
		"github.list_issues":        repo("state", "open"),
		"github.read_issue":         repo("issue_number", 2),
		"github.search_issues":      {"query": "crash"},
		"github.create_issue":       repo("title", "New"),
		"github.list_pull_requests": repo("state", "open"),
	}
	listed := s.listed(s.token)
	require.Len(t, listed, 34)
	require.ElementsMatch(t, slices.Collect(maps.Keys(calls)), listed)
	for _, tool := range listed {
		s.call(tool, calls[tool])
	}
	assert.Equal(t, "34", events(&s.Client, "event_type=mcp_tool_call").Get("total"))
}

func TestRealChainsWorkWithMaskingOn(t *testing.T) {
	s := startWorkspace(t)
	const masks = `\[EMAIL REDACTED\].*\[PHONE REDACTED\]`

	history := s.call("slack.get_channel_history", J{"channel": fakes.SlackChannel})
	assert.Regexp(t, masks, history.Get("messages.0.text"))
	assert.Equal(t, "true", s.call("slack.post_reaction", J{"channel": fakes.SlackChannel, "timestamp": history.Get("messages.0.ts"), "name": "eyes"}).Get("ok"))

	calendar := s.call("gcalendar.list_calendars", J{}).Get("items.0.id")
	s.Restart()
	agenda := s.call("gcalendar.list_events", J{"calendar_id": calendar})
	assert.Equal(t, fakes.CalendarEvent, agenda.Get("items.0.id"))
	assert.Regexp(t, masks, agenda.Get("items.0.description"))

	found := s.call("gmail.search_messages", J{"query": "invoice"}).Get("messages.0.id")
	assert.Regexp(t, "^Café.*"+masks, s.call("gmail.read_message", J{"message_id": found}).Get("payload.parts.0.parts.0.body.text"))

	database := s.call("notion.list_databases", J{}).Get("results.0.id")
	first := s.call("notion.query_database", J{"database_id": database, "page_size": 2})
	assert.Equal(t, "Acme", first.Get("results.0.properties.title.title.0.plain_text"))
	assert.Equal(t, "null", s.call("notion.query_database", J{"database_id": database, "cursor": first.Get("next_cursor")}).Get("next_cursor"))

	refused(t, s.Call(s.token, "slack.send_message", J{"channel": fakes.SlackChannel, "text": history.Get("messages.0.text")}), "masked_argument")
}

func TestAliasesAreTheSameArgument(t *testing.T) {
	s := startWorkspace(t)
	for _, c := range []struct {
		tool, name, aliases string
		value               any
		rest                J
	}{
		{"gdrive.search_files", "query", "q", "budget", nil},
		{"gdrive.search_files", "limit", "max_results page_size pageSize", 2, J{"query": "budget"}},
		{"gdrive.read_file", "file_id", "fileId", fakes.DriveFile, nil},
		{"gdrive.list_files", "page_size", "pageSize max_results", 2, nil},
		{"gdrive.list_files", "order_by", "orderBy", "name", nil},
		{"gcalendar.list_events", "limit", "max_results maxResults", 2, nil},
		{"gmail.list_messages", "limit", "max_results maxResults", 2, nil},
		{"gmail.list_messages", "label_ids", "labelIds", []string{"UNREAD"}, nil},
		{"gmail.read_message", "message_id", "messageId id", fakes.GmailMessage, nil},
		{"gmail.search_messages", "query", "q", "invoice", nil},
		{"gmail.search_messages", "limit", "max_results maxResults", 2, J{"query": "invoice"}},
	} {
		service, _, _ := strings.Cut(c.tool, ".")
		sent := func(name string) fakes.Request {
			arguments := J{name: c.value}
			maps.Copy(arguments, c.rest)
			s.call(c.tool, arguments)
			requests := s.fakes[service].Requests()
			return requests[len(requests)-1]
		}
		for alias := range strings.FieldsSeq(c.aliases) {
			assert.Equal(t, sent(c.name), sent(alias), alias)
			refused(t, s.Call(s.token, c.tool, J{c.name: c.value, alias: c.value}), "invalid_arguments")
		}
	}

	const permission = "gmail:messages:search"
	few := s.delegate(J{"arguments": J{permission: J{"properties": J{"limit": J{"maximum": 5}}}}}, permission)
	ran(t, s.Call(few, "gmail.search_messages", J{"q": "invoice", "maxResults": 5}))
	refused(t, s.Call(few, "gmail.search_messages", J{"q": "invoice", "maxResults": 6}), "argument_refused")
	refused(t, s.Call(few, "gmail.search_messages", J{"q": "invoice"}), "argument_refused") // the default is 10
}

func TestAServiceTokenIsRefreshedWhenDueOrRejected(t *testing.T) {
	clock := deeplinqtest.NewClock()
	google, gmail := oauthmock.Google(t, oauthmock.Config{Now: clock.Now}), fakes.NewGmail("")
	api := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		if _, live := google.Check(token); !live {
			token = "another"
		}
		gmail.SetToken(token)
		gmail.ServeHTTP(w, r)
	}))
	w := start(t, deeplinq.Config{Now: clock.Now, Services: &deeplinq.Services{
		URLs: map[string]string{"gmail": api},
		Apps: map[string]connect.App{"gmail": {
			ClientID: google.ClientID, ClientSecret: google.ClientSecret, AuthURL: google.AuthURL, TokenURL: google.TokenURL, RevokeURL: google.RevokeURL,
		}},
	}})
	connectGmail := func() {
		consent(w, google, "alice", w.Do("GET", "/api/v1/oauth/gmail/authorize", w.alice, nil).Want(200))
	}
	connectGmail()
	token := w.delegate(nil, "gmail:*")

	// Google never repeats the refresh token, so the second refresh shows that it was kept.
	for i, end := range []func(){func() {}, google.DropAccessTokens, func() { clock.Advance(time.Hour) }} {
		end()
		ran(t, w.Call(token, "gmail.list_labels", J{}))
		assert.Equal(t, i, google.Counts().Refreshes)
	}
	assert.Len(t, gmail.Requests(), 4, "only the token that ended early was sent in vain")

	google.RevokeAll()
	assert.Contains(t, refusal(refused(t, w.Call(token, "gmail.list_labels", J{}).Want(200), "reconnect_required"), "url"), "gmail")
	connectGmail()
	ran(t, w.Call(token, "gmail.list_labels", J{}))
}

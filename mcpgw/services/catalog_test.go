package services_test

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/internal/fakes"
	"github.com/deeplinq/deeplinq/mcpgw"
)

// A toolCase is one good call of a tool. The tests below derive the others from it.
type toolCase struct {
	tool, permission string
	args             args
	request          string // the last one sent
	at               string // where the result holds want
	want             any
	size, items      string // for a list: its size argument, and where its items are
	write            bool
}

func catalog() []toolCase {
	page, repo := args{"page_id": fakes.NotionPage}, args{"owner": fakes.GitHubOwner, "repo": fakes.GitHubRepo}
	channel, file := args{"channel": fakes.SlackChannel}, args{"file_id": fakes.DriveFile}
	const events, mail, widgets = "GET /calendar/v3/calendars/primary/events", "GET /gmail/v1/users/me/", " /repos/acme/widgets/"
	return []toolCase{
		{"notion.search_pages", "pages:search", args{"query": "report"}, "POST /v1/search", "results.0.id", fakes.NotionPage, "limit", "results", false},
		{"notion.read_page", "pages:read", page, "GET /v1/pages/" + fakes.NotionPage, "properties.Owner.email", fakes.Email, "", "", false},
		{"notion.get_page_content", "blocks:read", page, "GET /v1/blocks/" + fakes.NotionPage + "/children", "results.0.paragraph.rich_text.0.plain_text", "Revenue grew.", "page_size", "results", false},
		{"notion.create_page", "pages:create", args{"parent_id": fakes.NotionPage, "title": "Plan"}, "POST /v1/pages", "parent.page_id", fakes.NotionPage, "", "", true},
		{"notion.update_page", "pages:update", with(page, "properties", args{"Owner": args{"email": "lee@example.com"}}), "PATCH /v1/pages/" + fakes.NotionPage, "properties.Owner.email", "lee@example.com", "", "", true},
		{"notion.delete_page", "pages:delete", page, "PATCH /v1/pages/" + fakes.NotionPage, "in_trash", true, "", "", true},
		{"notion.list_databases", "databases:list", nil, "POST /v1/search", "results.0.id", fakes.NotionDataSource, "page_size", "results", false},
		{"notion.query_database", "databases:query", args{"database_id": fakes.NotionDatabase}, "POST /v1/data_sources/" + fakes.NotionDataSource + "/query", "results.0.properties.title.title.0.plain_text", "Acme", "page_size", "results", false},

		{"slack.search_messages", "messages:search", args{"query": "launch"}, "POST /api/search.messages", "messages.matches.3.channel.id", fakes.SlackOtherChannel, "limit", "messages.matches", false},
		{"slack.send_message", "messages:send", with(channel, "text", "a&channel=b"), "POST /api/chat.postMessage", "message.text", "a&channel=b", "", "", true},
		{"slack.list_channels", "channels:list", nil, "POST /api/conversations.list", "channels.0.id", fakes.SlackChannel, "limit", "channels", false},
		{"slack.get_channel_history", "channels:history", channel, "POST /api/conversations.history", "messages.0.ts", fakes.SlackTimestamp, "limit", "messages", false},
		{"slack.join_channel", "channels:join", args{"channel": fakes.SlackOtherChannel}, "POST /api/conversations.join", "channel.is_member", true, "", "", true},
		{"slack.post_reaction", "reactions:write", with(with(channel, "timestamp", fakes.SlackTimestamp), "name", "+1"), "POST /api/reactions.add", "ok", true, "", "", true},
		{"slack.list_users", "users:list", nil, "POST /api/users.list", "members.0.name", "dana", "limit", "members", false},

		{"gdrive.search_files", "files:search", args{"query": "budget"}, "GET /drive/v3/files", "files.0.id", fakes.DriveFile, "limit", "files", false},
		{"gdrive.read_file", "files:read", file, "GET /drive/v3/files/" + fakes.DriveFile, "owners.0.emailAddress", fakes.Email, "", "", false},
		{"gdrive.list_files", "files:list", nil, "GET /drive/v3/files", "files.0.name", "Budget 2027", "page_size", "files", false},
		{"gdrive.get_file_metadata", "files:metadata", file, "GET /drive/v3/files/" + fakes.DriveFile, "starred", false, "", "", false},

		{"gcalendar.list_calendars", "calendars:list", nil, "GET /calendar/v3/users/me/calendarList", "items.1.summary", "Team", "limit", "items", false},
		{"gcalendar.list_events", "events:list", nil, events, "items.0.id", fakes.CalendarEvent, "limit", "items", false},
		{"gcalendar.read_event", "events:read", args{"event_id": fakes.CalendarEvent}, events + "/" + fakes.CalendarEvent, "summary", "Design Review", "", "", false},
		{"gcalendar.search_events", "events:search", args{"query": "review"}, events, "items.2.summary", "Launch Review", "max_results", "items", false},

		{"gmail.list_messages", "messages:list", nil, mail + "messages", "messages.0.id", fakes.GmailMessage, "limit", "messages", false},
		{"gmail.read_message", "messages:read", args{"message_id": fakes.GmailMessage}, mail + "messages/" + fakes.GmailMessage, "snippet", "Dana's invoice", "", "", false},
		{"gmail.search_messages", "messages:search", args{"query": "invoice"}, mail + "messages", "messages.0.id", fakes.GmailMessage, "limit", "messages", false},
		{"gmail.list_labels", "labels:list", nil, mail + "labels", "labels.0.id", "INBOX", "", "", false},

		{"github.list_repos", "repos:list", nil, "GET /user/repos", "items.0.full_name", "acme/widgets", "limit", "items", false},
		{"github.read_file", "contents:read", with(repo, "path", fakes.GitHubFile), "GET" + widgets + "contents/docs/read%20me.md", "path", fakes.GitHubFile, "", "", false},
		{"github.list_issues", "issues:list", repo, "GET" + widgets + "issues", "items.2.number", 3.0, "limit", "items", false},
		{"github.read_issue", "issues:read", with(repo, "issue_number", 2), "GET" + widgets + "issues/2", "title", "Fix crash 2", "", "", false},
		{"github.search_issues", "issues:search", args{"query": "crash"}, "GET /search/issues", "total_count", 3.0, "limit", "items", false},
		{"github.create_issue", "issues:create", with(with(repo, "title", "New"), "labels", []string{"idea"}), "POST" + widgets + "issues", "labels.0.name", "idea", "", "", true},
		{"github.list_pull_requests", "pulls:list", repo, "GET" + widgets + "pulls", "items.0.number", 4.0, "limit", "items", false},
	}
}

func with(base args, key string, value any) args {
	changed := args{}
	maps.Copy(changed, base)
	changed[key] = value
	return changed
}

func eachTool(t *testing.T, test func(t *testing.T, r *rig, tool string, c toolCase)) {
	t.Parallel()
	for _, c := range catalog() {
		t.Run(c.tool, func(t *testing.T) {
			t.Parallel()
			service, tool, _ := strings.Cut(c.tool, ".")
			test(t, start(t, service), tool, c)
		})
	}
}

// failLast lets the lookups of the two tools that make them through, and fails the request itself.
func (r *rig) failLast(tool string, failure fakes.Failure) (requests int) {
	lookups := map[string]int{"create_page": 2, "query_database": 1}[tool]
	r.Fail(append(make([]fakes.Failure, lookups), failure)...)
	return lookups + 1
}

func TestEachToolSucceeds(t *testing.T) {
	eachTool(t, func(t *testing.T, r *rig, tool string, c toolCase) {
		assert.Equal(t, c.want, r.call(tool, c.args).at(c.at))
		assert.Equal(t, c.request, r.last().Method+" "+r.last().Path)
		assert.EqualValues(t, r.backend.Name()+":"+c.permission, r.tool(tool).Permission)
		assert.Equal(t, !c.write, r.tool(tool).ReadOnly)
		r.refuses(tool, with(c.args, "alt", "media"), "additional properties 'alt'")
	})
}

func TestEachListPages(t *testing.T) {
	eachTool(t, func(t *testing.T, r *rig, tool string, c toolCase) {
		schema := parse(t, string(r.tool(tool).InputSchema))
		require.Equal(t, c.size != "", schema.at("properties.cursor") != nil)
		if c.size == "" {
			return
		}
		most := schema.at("properties." + c.size + ".maximum").(float64)
		r.refuses(tool, with(c.args, c.size, most+1), "maximum")
		r.refuses(tool, with(c.args, c.size, 0), "minimum")
		whole := r.call(tool, with(c.args, c.size, most))
		assert.Contains(t, whole.text, `"next_cursor":null`)

		var items []any
		for cursor := any(""); cursor != nil; {
			page := r.call(tool, with(with(c.args, c.size, 2), "cursor", cursor))
			require.LessOrEqual(t, len(page.at(c.items).([]any)), 2)
			items = append(items, page.at(c.items).([]any)...)
			require.Less(t, len(r.Requests()), 20)
			cursor = page.masked(t).at("next_cursor")
		}
		assert.Greater(t, len(items), 2)
		assert.Equal(t, whole.at(c.items), items)

		_, err := r.try(tool, with(c.args, "cursor", "stale"))
		assert.Error(t, err)
	})
}

func TestEachToolReportsRefusals(t *testing.T) {
	eachTool(t, func(t *testing.T, r *rig, tool string, c toolCase) {
		sent := r.failLast(tool, fakes.Failure{Status: http.StatusForbidden})
		_, err := r.try(tool, c.args)
		require.Error(t, err)
		assert.Regexp(t, `^\w[\w ]+: (HTTP 403: .*Scripted failure\.|missing_scope: .* groups:read)$`, err.Error())
		assert.NotErrorIs(t, err, mcpgw.ErrCredentialRejected)
		assert.Len(t, r.Requests(), sent)

		r.failLast(tool, fakes.Failure{Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"90"}}})
		_, err = r.try(tool, c.args)
		assert.Regexp(t, `rate limited: .*\(retry after 1m30s\)$`, err)

		r.SetToken("another")
		_, err = r.try(tool, c.args)
		assert.ErrorIs(t, err, mcpgw.ErrCredentialRejected)
		assert.NotErrorIs(t, err, mcpgw.ErrOutcomeUnknown)
	})
}

func TestEachReadIsRetriedAndNoWrite(t *testing.T) {
	var all sync.WaitGroup // t.Parallel would let only a few of the waits overlap
	defer all.Wait()
	for _, c := range catalog() {
		for name, failure := range map[string]fakes.Failure{"503": {Status: http.StatusServiceUnavailable}, "drop": {Drop: true}} {
			all.Go(func() {
				t.Run(c.tool+"/"+name, func(t *testing.T) {
					service, tool, _ := strings.Cut(c.tool, ".")
					r := start(t, service)
					sent := r.failLast(tool, failure)
					if _, err := r.try(tool, c.args); c.write {
						assert.ErrorIs(t, err, mcpgw.ErrOutcomeUnknown)
						assert.Len(t, r.Requests(), sent)
					} else {
						assert.NoError(t, err)
						assert.Len(t, r.Requests(), sent+1)
					}
				})
			})
		}
	}
}

func TestArgumentsCannotChangeTheRequest(t *testing.T) {
	// shape is a request without the values that arguments supply.
	shape := func(request fakes.Request) []any {
		keys := request.Query
		if strings.HasPrefix(request.Path, "/api/") {
			keys, _ = url.ParseQuery(request.Body)
		}
		return []any{request.Method, strings.Count(request.Path, "/"), slices.Sorted(maps.Keys(keys))}
	}
	eachTool(t, func(t *testing.T, r *rig, tool string, c toolCase) {
		for name, property := range parse(t, string(r.tool(tool).InputSchema)).at("properties").(args) {
			if property.(args)["type"] != "string" {
				continue
			}
			shapes := func(value string) (all [][]any) {
				before := len(r.Requests())
				_, _ = r.try(tool, with(c.args, name, value))
				for _, request := range r.Requests()[before:] {
					all = append(all, shape(request))
					assert.NotRegexp(t, `/\.\.?(/|$)|//|[:;]|%2[EF]|%5C`, request.Path)
				}
				return all
			}
			plain := shapes("x")
			for _, value := range []string{"..", " .. ", ".", "../../users", `..\x`, "x/..", "%2e%2e", "x?alt=media", "x&alt=media", "x#y", "x:watch", "x;y", "x\r\nHost: y"} {
				for _, got := range shapes(value) {
					assert.Contains(t, plain, got, "%s=%q", name, value)
				}
			}
		}
	})
}

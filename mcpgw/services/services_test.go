package services_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/mcpgw"
	"github.com/deeplinq/deeplinq/mcpgw/services"
)

func TestEveryToolIsTestedAndDocumented(t *testing.T) {
	manual, err := os.ReadFile("../../docs/services.md")
	require.NoError(t, err)
	backends, err := services.New(services.Config{HandleKey: handleKey})
	require.NoError(t, err)
	var listed, tested []string
	for _, backend := range backends {
		tools, err := backend.Tools(t.Context())
		require.NoError(t, err)
		for _, tool := range tools {
			listed = append(listed, backend.Name()+"."+tool.Name)
			assert.Contains(t, string(manual), "| `"+tool.Name+"` | `"+string(tool.Permission)+"` |")
		}
	}
	for _, c := range catalog() {
		tested = append(tested, c.tool)
	}
	assert.Len(t, listed, 34)
	assert.Equal(t, tested, listed)
}

func TestConfig(t *testing.T) {
	assert.Equal(t, []string{"notion", "slack", "gdrive", "gcalendar", "gmail", "github"}, services.Names())
	backends, err := services.New(services.Config{
		Disabled: []string{"gcalendar", "notion"}, URLs: map[string]string{"slack": " http://[::1]:8080/\n"},
	})
	require.NoError(t, err)
	assert.Len(t, backends, 4)
	assert.Equal(t, "Google Drive", backends[1].(mcpgw.Service).Title())

	_, err = services.New(services.Config{})
	assert.ErrorContains(t, err, "HandleKey of 32 bytes")
	_, err = services.New(services.Config{Disabled: []string{"jira"}})
	assert.ErrorContains(t, err, `no built-in service "jira"`)
	_, err = services.New(services.Config{URLs: map[string]string{"drive": "http://localhost"}})
	assert.ErrorContains(t, err, `no built-in service "drive"`)
	for _, bad := range []string{"", "localhost:80", "ftp://host", "http://", "http://:80", "http://host/v1", "http://host?a", "http://me:secret@host"} {
		_, err = services.New(services.Config{URLs: map[string]string{"notion": bad}, HandleKey: handleKey})
		require.ErrorContains(t, err, "notion", bad)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestScopes(t *testing.T) {
	const g = "https://www.googleapis.com/auth/"
	const githubReads = "contents:read issues:list issues:read issues:search pulls:list repos:list"
	backends, err := services.New(services.Config{HandleKey: handleKey})
	require.NoError(t, err)
	for _, c := range []struct{ service, eachScope, want string }{
		{"notion", "read_pages", "pages:read pages:search"},
		{"notion", "search_content", "pages:search"},
		{"notion", "insert_content", "pages:create pages:update"},
		{"notion", "update_content", "pages:delete pages:update"},
		{"notion", "read_content", "blocks:read databases:list databases:query pages:read pages:search"},
		{"notion", "chat:write * notion:pages:read", ""},
		{"slack", "channels:read groups:read im:read mpim:read", "channels:list"},
		{"slack", "channels:history groups:history im:history mpim:history", "channels:history"},
		{"slack", "channels:join channels:write", "channels:join"},
		{"slack", "chat:write", "messages:send"},
		{"slack", "search:read", "messages:search"},
		{"slack", "users:read", "users:list"},
		{"slack", "reactions:write", "reactions:write"},
		{"gdrive", g + "drive " + g + "drive.file drive.readonly drive.metadata drive.metadata.readonly", "files:list files:metadata files:read files:search"},
		{"gdrive", g + "drive.appdata https://example.com/auth/drive", ""},
		{"gcalendar", g + "calendar calendar.readonly", "calendars:list events:list events:read events:search"},
		{"gcalendar", "calendar.calendarlist calendar.calendarlist.readonly", "calendars:list"},
		{"gcalendar", "calendar.events calendar.events.readonly calendar.events.owned calendar.events.owned.readonly", "events:list events:read events:search"},
		{"gmail", "https://mail.google.com/ gmail.modify " + g + "gmail.readonly", "labels:list messages:list messages:read messages:search"},
		{"gmail", "gmail.messages gmail.messages.readonly", "messages:list messages:read messages:search"},
		{"gmail", "gmail.metadata", "labels:list messages:list"},
		{"gmail", "gmail.labels gmail.labels.readonly", "labels:list"},
		{"github", "gist", githubReads},
		{"github", "repo public_repo", "issues:create " + githubReads},
	} {
		service := backends[slices.Index(services.Names(), c.service)].(mcpgw.Service)
		for scope := range strings.FieldsSeq(c.eachScope) {
			var got []string
			for _, p := range service.Permissions([]string{scope}) {
				got = append(got, strings.TrimPrefix(string(p), c.service+":"))
			}
			assert.ElementsMatch(t, strings.Fields(c.want), got, "%s %s", c.service, scope)
		}
	}
}

func TestAliases(t *testing.T) {
	type aliases = map[string]string
	for name, want := range map[string]aliases{
		"gdrive.search_files":   {"q": "query", "max_results": "limit", "page_size": "limit", "pageSize": "limit"},
		"gdrive.read_file":      {"fileId": "file_id"},
		"gdrive.list_files":     {"pageSize": "page_size", "max_results": "page_size", "orderBy": "order_by"},
		"gcalendar.list_events": {"max_results": "limit", "maxResults": "limit"},
		"gmail.list_messages":   {"max_results": "limit", "maxResults": "limit", "labelIds": "label_ids"},
		"gmail.read_message":    {"messageId": "message_id", "id": "message_id"},
		"gmail.search_messages": {"q": "query", "max_results": "limit", "maxResults": "limit"},
	} {
		service, tool, _ := strings.Cut(name, ".")
		assert.Equal(t, want, start(t, service).tool(tool).Aliases, name)
	}
}

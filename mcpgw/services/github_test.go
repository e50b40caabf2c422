package services_test

import (
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/deeplinq/deeplinq/internal/fakes"
)

func inRepo(key string, value any) args {
	return args{"owner": fakes.GitHubOwner, "repo": fakes.GitHubRepo, key: value}
}

func TestGitHubFiles(t *testing.T) {
	r := start(t, "github")
	file := r.call("read_file", with(inRepo("path", "/"+fakes.GitHubFile), "ref", "main")).masked(t)
	assert.Equal(t, "# Widgets\nReach Dana at [EMAIL REDACTED] or call [PHONE REDACTED].\n", file.at("content"))
	root := r.call("read_file", inRepo("path", "/"))
	assert.Equal(t, "docs", root.at("0.path"))
	assert.NotContains(t, file.text+root.text, "download_url")
	assert.Equal(t, "[binary content omitted]", r.call("read_file", inRepo("path", "logo.png")).at("content"))
	assert.Contains(t, r.call("read_file", inRepo("path", "large.csv")).at("content"), "larger than 1 MB")
	r.refuses("read_file", inRepo("path", "docs/../../issues"), `".."`)
	r.refuses("read_file", with(inRepo("path", "logo.png"), "ref", "old"), "No commit found")
}

func TestGitHubIssueListsHoldNoPullRequests(t *testing.T) {
	r := start(t, "github")
	assert.Len(t, r.call("list_issues", inRepo("since", "2026-01-01")).at("items"), 3)
	assert.Len(t, r.call("search_issues", args{"query": "OR is:pull-request crash"}).at("items"), 3)
	assert.Empty(t, r.call("list_issues", inRepo("labels", "idea")).at("items"))
}

func TestGitHubRepliesKeepTheirDigits(t *testing.T) {
	repos := start(t, "github").call("list_repos", nil)
	assert.Contains(t, repos.text, `"id":9007199254740993`)
	assert.Contains(t, repos.text, "html_url")
	assert.NotContains(t, repos.text, "forks_url")
}

func TestGitHubErrors(t *testing.T) {
	r := start(t, "github")
	r.refuses("create_issue", with(inRepo("title", "New"), "assignees", []string{"nobody"}), "HTTP 422: Validation Failed; assignees: invalid")
	r.refuses("read_issue", inRepo("issue_number", 99), "GitHub: HTTP 404: Not Found")

	reset := strconv.FormatInt(time.Now().Add(150*time.Minute).Unix(), 10)
	for want, failure := range map[string]fakes.Failure{
		"2h":    {Header: http.Header{"X-Ratelimit-Remaining": {"0"}, "X-Ratelimit-Reset": {reset}}},
		"45s)":  {Header: http.Header{"Retry-After": {"45"}}},
		"1m0s)": {Body: `{"message":"You have exceeded a secondary rate limit."}`},
	} {
		failure.Status = http.StatusForbidden
		r.Fail(failure)
		_, err := r.try("list_repos", nil)
		assert.ErrorContains(t, err, "GitHub: rate limited: HTTP 403")
		assert.ErrorContains(t, err, "(retry after "+want)
	}
}

package services

import (
	"cmp"
	"context"
	"math"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/deeplinq/deeplinq/mcpgw/rest"
)

// GitHub lets a token with no scope read public data, so only the write needs one.
func github() rest.Config {
	owner, repo := id("owner", "Repository owner (a user or an organization)"), id("repo", "Repository name, without the owner")
	limit, cursor := size("limit", "per_page", "Max results", 30, 100, "per_page"), pageNumber()
	state := choice("state", "Filter by state", "open", "closed", "all")
	return rest.Config{
		Name: "github", Title: "GitHub", BaseURL: "https://api.github.com",
		Header:   http.Header{"Accept": {"application/vnd.github+json"}, "X-GitHub-Api-Version": {"2022-11-28"}},
		Diagnose: diagnoseGitHub, NextCursor: nextGitHubPage,
		Tools: []rest.Tool{{
			Name: "list_repos", Description: "List the repositories that the user can access",
			Permission: "github:repos:list", Unscoped: true,
			Route: "GET /user/repos", Finish: dropLinks,
			Params: []rest.Param{
				choice("visibility", "Filter by visibility", "all", "public", "private"),
				optional("affiliation", "Any of owner, collaborator and organization_member, separated by commas"),
				choice("sort", "Sort order", "full_name", "created", "updated", "pushed"), limit, cursor,
			},
		}, {
			Name: "read_file", Description: "Read a text file, or list a directory, in a repository",
			Permission: "github:contents:read", Unscoped: true,
			Route: "GET /repos/{owner}/{repo}/contents/{path...}", Finish: decodeFile,
			Params: []rest.Param{
				owner, repo, {Name: "path", Description: "Path of the file or directory; / is the root", Required: true, Max: 4096},
				optional("ref", "Branch, tag or commit; the default branch if left out"),
			},
		}, {
			Name: "list_issues", Description: "List a repository's issues",
			Permission: "github:issues:list", Unscoped: true,
			Route: "GET /repos/{owner}/{repo}/issues", Finish: onlyIssues(),
			Params: []rest.Param{
				owner, repo, state, optional("labels", "Labels that an issue must have, separated by commas"),
				optional("since", "Only issues updated since this time (ISO 8601)"), limit, cursor,
			},
			Prepare: func(_ context.Context, c *rest.Call) error { return normalizeTime(c.Args, "since") },
		}, {
			Name: "read_issue", Description: "Read an issue by number",
			Permission: "github:issues:read", Unscoped: true,
			Route: "GET /repos/{owner}/{repo}/issues/{issue_number}", Finish: dropLinks,
			Params: []rest.Param{owner, repo, {
				Name: "issue_number", Aliases: []string{"number"}, Description: "Issue number",
				Type: rest.Integer, Required: true, Min: 1, Max: math.MaxInt32,
			}},
		}, {
			Name: "search_issues", Description: "Search issues across repositories",
			Permission: "github:issues:search", Unscoped: true,
			Route: "GET /search/issues", Finish: onlyIssues("items"),
			Params: []rest.Param{query("q", "Search query (GitHub search syntax, such as repo:owner/name crash)", "q"), limit, cursor},
			Prepare: func(_ context.Context, c *rest.Call) error {
				c.Args["q"] = "is:issue " + c.Args.String("q")
				return nil
			},
		}, {
			Name: "create_issue", Description: "Create an issue in a repository",
			Permission: "github:issues:create", Scopes: []string{"repo", "public_repo"},
			Route: "POST /repos/{owner}/{repo}/issues", Finish: dropLinks,
			Params: []rest.Param{
				owner, repo,
				{Name: "title", Description: "Issue title", Required: true, Min: 1, Max: 256},
				{Name: "body", Description: "Issue text (markdown)", Max: 65_536},
				{Name: "labels", Description: "Label names", Type: rest.Strings, Max: 100},
				{Name: "assignees", Description: "Logins of the users to assign", Type: rest.Strings, Max: 10},
			},
		}, {
			Name: "list_pull_requests", Description: "List a repository's pull requests",
			Permission: "github:pulls:list", Unscoped: true,
			Route: "GET /repos/{owner}/{repo}/pulls", Finish: dropLinks,
			Params: []rest.Param{
				owner, repo, state, optional("head", "Filter by source branch, as owner:branch"),
				optional("base", "Filter by target branch"), limit, cursor,
			},
		}},
	}
}

// diagnoseGitHub recognizes throttling, which may come as a 403, and adds a 422's details.
func diagnoseGitHub(r *rest.Response) *rest.Error {
	e := rest.Diagnose(r)
	if e == nil {
		return nil
	}
	spent := r.Header.Get("X-RateLimit-Remaining") == "0"
	if e.Kind == rest.Throttled || r.Status == http.StatusForbidden && (spent || e.RetryAfter > 0 || strings.Contains(e.Message, "rate limit")) {
		wait := time.Minute
		if reset, err := strconv.ParseInt(r.Header.Get("X-RateLimit-Reset"), 10, 64); spent && err == nil {
			wait = max(time.Until(time.Unix(reset, 0)), time.Second)
		}
		e.Kind, e.RetryAfter = rest.Throttled, cmp.Or(e.RetryAfter, wait)
	}
	var reply struct {
		Errors []jsontext.Value `json:"errors"`
	}
	if r.Decode(&reply) == nil {
		for _, detail := range reply.Errors {
			e.Message += "; " + cmp.Or(stringAt(detail), stringAt(detail, "message"), stringAt(detail, "field")+": "+stringAt(detail, "code"))
		}
	}
	return e
}

// Only the page's number is taken from the Link header, so a cursor can name no other URL.
var nextLink = regexp.MustCompile(`[?&]page=(\d+)[^>]*>;\s*rel="next"`)

func nextGitHubPage(r *rest.Response) string {
	if match := nextLink.FindStringSubmatch(r.Header.Get("Link")); match != nil {
		return match[1]
	}
	return ""
}

// dropLinks removes the API's links to itself, which no tool can follow, and with them the members
// that give access without the gateway: a private file's download_url carries a token.
func dropLinks(_ *rest.Call, r *rest.Response) ([]byte, error) {
	return without(r.Body, func(name string) bool {
		return strings.HasSuffix(name, "_url") && name != "html_url" || name == "url" || name == "_links" || name == "temp_clone_token"
	})
}

// onlyIssues leaves out the pull requests that GitHub mixes in: they have their own permission.
func onlyIssues(path ...string) func(*rest.Call, *rest.Response) ([]byte, error) {
	return func(c *rest.Call, r *rest.Response) ([]byte, error) {
		body, err := dropLinks(c, r)
		if err != nil {
			return nil, err
		}
		return editList(body, func(items []members) []members {
			return slices.DeleteFunc(items, func(item members) bool { return item["pull_request"].Kind() == '{' })
		}, path...)
	}
}

// decodeFile replaces a file's base64 content with text.
func decodeFile(c *rest.Call, r *rest.Response) ([]byte, error) {
	body, err := dropLinks(c, r)
	if err != nil || jsontext.Value(body).Kind() != '{' {
		return body, err // a directory is an array
	}
	var file struct {
		Other    members `json:",embed"`
		Encoding string  `json:"encoding,omitzero"`
		Content  *string `json:"content,omitzero"`
	}
	if err := decode(body, &file); err != nil || file.Content == nil {
		return body, err
	}
	switch file.Encoding {
	case "base64":
		*file.Content, file.Encoding = toText(fromBase64([]byte(*file.Content)), ""), ""
	case "none":
		*file.Content, file.Encoding = "[content omitted: the file is larger than 1 MB]", ""
	}
	return encode(file)
}

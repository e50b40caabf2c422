package fakes

import (
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// The seeded GitHub repository, the first of three. Issues 1 to 3 and pull requests 4 to 6 are
// open and mention "crash". Their bodies and GitHubFile hold Email and Phone.
const (
	GitHubOwner = "acme"
	GitHubRepo  = "widgets"
	GitHubFile  = "docs/read me.md"
)

type github struct{ issues []object }

// NewGitHub returns GitHub's REST API at version 2022-11-28.
func NewGitHub(token string) *Server {
	g := &github{}
	for i := range 6 {
		if issue := g.add(fmt.Sprintf("Fix crash %d", i+1), contact, []any{"bug"}); i >= 3 {
			issue["pull_request"] = object{"html_url": issue["html_url"]}
		}
	}
	var repos []object
	for i, name := range []string{GitHubRepo, "gadgets", "website"} {
		repos = append(repos, object{
			"id": 9007199254740993 + int64(i), "name": name, "full_name": GitHubOwner + "/" + name, "visibility": "private",
			"html_url": "https://github.com/acme/" + name, "forks_url": "https://api.github.com/repos/acme/" + name + "/forks",
		})
	}

	s := &Server{token: token, refuse: githubError, check: func(r *http.Request) *reply {
		switch {
		case r.UserAgent() == "":
			return new(githubError(http.StatusForbidden, "A User-Agent header is required."))
		case r.Header.Get("X-GitHub-Api-Version") != "2022-11-28" || r.Header.Get("Accept") != "application/vnd.github+json":
			return new(githubError(http.StatusBadRequest, "Unsupported API version or media type."))
		case r.PathValue("owner") != "" && (r.PathValue("owner") != GitHubOwner || r.PathValue("repo") != GitHubRepo):
			return new(githubError(http.StatusNotFound, "Not Found"))
		}
		return nil
	}}
	const repo = " /repos/{owner}/{repo}"
	s.handle("GET /user/repos", "visibility affiliation sort direction per_page page", func(r *request) reply {
		r.choice("sort", "full_name", "created", "updated", "pushed")
		visibility := r.choice("visibility", "all", "public", "private")
		return githubList(r, where(repos, func(o object) bool { return visibility == "all" || o["visibility"] == visibility }))
	})
	s.handle("GET"+repo+"/contents", "ref", githubContents)
	s.handle("GET"+repo+"/contents/{path...}", "ref", githubContents)
	s.handle("GET"+repo+"/issues", "state labels since sort direction per_page page", func(r *request) reply {
		_, err := time.Parse("2006-01-02T15:04:05Z", r.text("since"))
		r.require(err == nil || !r.form.Has("since"), "The since parameter needs to be in ISO 8601 format")
		return g.list(r, func(o object) bool { return mentions(o["labels"], r.text("labels")) })
	})
	s.handle("GET"+repo+"/pulls", "state head base sort direction per_page page", func(r *request) reply {
		return g.list(r, func(o object) bool { return o["pull_request"] != nil })
	})
	s.handle("GET"+repo+"/issues/{number}", "", func(r *request) reply {
		number, _ := strconv.Atoi(r.PathValue("number"))
		if issue := find(g.issues, "number", number); issue != nil {
			return ok(issue)
		}
		return githubError(http.StatusNotFound, "Not Found")
	})
	s.handle("POST"+repo+"/issues", "title body labels assignees milestone", g.create)
	s.handle("GET /search/issues", "q sort order per_page page", g.search)
	return s
}

func githubError(status int, message string) reply {
	return reply{status: status, body: object{"message": message, "documentation_url": "https://docs.github.com/rest"}}
}

func githubInvalid(field, code string) reply {
	return reply{status: http.StatusUnprocessableEntity, body: object{
		"message": "Validation Failed", "errors": []object{{"resource": "Issue", "field": field, "code": code}},
	}}
}

func githubList(r *request, items []object) reply {
	page, size := r.number("page", 1, math.MaxInt32), r.number("per_page", 30, 100)
	var links []string
	link := func(rel string, to int) {
		links = append(links, fmt.Sprintf(`<https://api.github.com%s?per_page=%d&page=%d>; rel=%q`, r.URL.Path, size, to, rel))
	}
	if page > 1 {
		link("prev", page-1)
	}
	if page*size < len(items) {
		link("next", page+1)
		link("last", (len(items)+size-1)/size)
	}
	return reply{status: http.StatusOK, body: numbered(items, page, size), link: strings.Join(links, ", ")}
}

func (g *github) add(title, body string, labels []any) object {
	number := len(g.issues) + 1
	issue := object{
		"number": number, "title": title, "body": body, "state": "open",
		"html_url": fmt.Sprintf("https://github.com/acme/widgets/issues/%d", number), "created_at": "2026-04-14T07:14:06Z",
	}
	var named []object
	for _, label := range labels {
		named = append(named, object{"name": label})
	}
	issue["labels"] = named
	g.issues = append(g.issues, issue)
	return issue
}

func (g *github) list(r *request, keep func(object) bool) reply {
	state := r.choice("state", "open", "closed", "all")
	return githubList(r, where(g.issues, func(o object) bool { return (state == "all" || o["state"] == state) && keep(o) }))
}

func (g *github) create(r *request) reply {
	labels, isList := r.body["labels"].([]any)
	assignees, _ := r.body["assignees"].([]any)
	title, body := r.text("title"), r.text("body")
	switch {
	case !r.require(r.body != nil, "Problems parsing JSON") || strings.TrimSpace(title) == "":
		return githubInvalid("title", "missing_field")
	case r.body["labels"] != nil && !isList:
		return githubInvalid("labels", "invalid")
	case len(assignees) > 0 && assignees[0] != "dana":
		return githubInvalid("assignees", "invalid")
	}
	return reply{status: http.StatusCreated, body: g.add(title, body, labels)}
}

// search demands a type, as GitHub does of an app's user token. The last word is the text to find.
func (g *github) search(r *request) reply {
	q := r.text("q")
	if !strings.Contains(q, "is:issue") && !strings.Contains(q, "is:pull-request") {
		return githubInvalid("q", "invalid")
	}
	found := where(g.issues, func(o object) bool {
		kind := map[bool]string{false: "is:issue", true: "is:pull-request"}[o["pull_request"] != nil]
		return strings.Contains(q, kind) && mentions(o["title"], q[strings.LastIndex(q, " ")+1:])
	})
	answer := githubList(r, found)
	answer.body = object{"total_count": len(found), "incomplete_results": false, "items": answer.body}
	return answer
}

func githubContents(r *request) reply {
	path := r.PathValue("path")
	entry := func(kind, path string) object {
		return object{"type": kind, "path": path, "download_url": "https://raw.githubusercontent.com/acme/widgets/main/x?token=AABBCC"}
	}
	file := entry("file", path)
	file["encoding"] = "base64"
	switch {
	case r.form.Has("ref") && r.text("ref") != "main":
		return githubError(http.StatusNotFound, "No commit found for the ref "+r.text("ref"))
	case path == "":
		return ok([]object{entry("dir", "docs"), entry("file", "logo.png"), entry("file", "large.csv")})
	case path == GitHubFile:
		file["content"] = wrappedBase64("# Widgets\n" + contact + "\n")
	case path == "logo.png":
		file["content"] = wrappedBase64(png)
	case path == "large.csv":
		file["content"], file["encoding"] = "", "none"
	default:
		return githubError(http.StatusNotFound, "Not Found")
	}
	return ok(file)
}

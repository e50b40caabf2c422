package console

import (
	"bytes"
	"context"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/api"
	"github.com/deeplinq/deeplinq/internal/redirect"
	"github.com/deeplinq/deeplinq/mcpgw/approval"
)

const (
	maxForm  = 1 << 20
	pageSize = 50
	policy   = "default-src 'none'; style-src 'self'; img-src 'self'; base-uri 'none'; frame-ancestors 'none'"
)

var errNoPage = authz.Errorf(authz.ErrNotFound, "There is no such page.")

// A visit is one request. Templates get it as their data, with the page's own in Data.
type visit struct {
	*console
	// Actor is zero until the user has signed in.
	authz.Actor
	ctx    context.Context
	w      http.ResponseWriter
	r      *http.Request
	token  string
	status int

	pageSize   int
	agentNames map[string]string

	Title, CSRF string
	// Notice confirms the last action, and Problem says why this one was refused.
	Notice, Problem string
	// Bare shows the page alone, as a narrow card with no navigation.
	Bare    bool
	Waiting int
	Data    any
}

func (c *console) serve(w http.ResponseWriter, r *http.Request, h handler) {
	for name, value := range map[string]string{
		"Content-Security-Policy": policy + "; form-action 'self'", "X-Frame-Options": "DENY", "Cache-Control": "no-store",
		"X-Content-Type-Options": "nosniff", "Referrer-Policy": "same-origin",
	} {
		w.Header().Set(name, value)
	}
	v := &visit{console: c, ctx: r.Context(), w: w, r: r, status: http.StatusOK, pageSize: pageSize, agentNames: map[string]string{}}
	err := v.begin()
	if err == nil {
		err = h(v)
	}
	if err != nil {
		var message string
		v.status, message = c.explain(r, err)
		v.Problem = ""
		if err := v.render("error", http.StatusText(v.status), message); err != nil {
			http.Error(w, message, v.status)
		}
	}
}

func (v *visit) begin() error {
	if err := v.authenticate(); err != nil {
		return err
	}
	if v.origins.Check(v.r) != nil {
		return authz.Errorf(authz.ErrForbidden, "This form was sent from another site, so nothing was done.")
	}
	v.r.Body = http.MaxBytesReader(v.w, v.r.Body, maxForm)
	if v.r.ParseForm() != nil {
		return authz.Errorf(authz.ErrMalformed, "The request is malformed, or larger than 1 MiB.")
	}
	return nil
}

// explain returns what a person may be told of an error.
func (c *console) explain(r *http.Request, err error) (status int, message string) {
	if status, message, ok := api.Public(err); ok {
		return status, message
	}
	if r.Context().Err() == nil {
		c.DB.Logger().ErrorContext(r.Context(), "a console request failed", "route", r.Pattern, "error", err)
	}
	return http.StatusInternalServerError, "Something went wrong on the server. Its log has the cause."
}

// render answers with the template pages/<page>.html.
func (v *visit) render(page, title string, data any) error {
	v.Title, v.Data = title, data
	if v.takeCookie(noticeCookie, &v.Notice); v.User != "" && !v.Bare {
		// The badge is a convenience, and error pages need to render without it.
		_, v.Waiting, _ = v.Approvals.List(v.ctx, v.Actor, approval.Query{Status: approval.Pending, Limit: 1})
	}
	var out bytes.Buffer
	if err := v.templates[page].Execute(&out, v); err != nil {
		return err
	}
	v.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	v.w.WriteHeader(v.status)
	_, _ = out.WriteTo(v.w) // the client has gone
	return nil
}

// redirect sends the browser to a path of the console, such as "/agents".
func (v *visit) redirect(path string) error { return v.redirectAway(v.root + path) }

// done is redirect with a notice for the next page.
func (v *visit) done(path, notice string) error {
	v.setCookie(noticeCookie, notice, time.Minute)
	return v.redirect(path)
}

// redirectAway sends the browser to a URL that the caller has checked. After a POST, the page that
// held the form must have called letFormsLeave.
func (v *visit) redirectAway(url string) error {
	v.w.Header().Set("Location", url)
	v.w.WriteHeader(http.StatusSeeOther)
	return nil
}

// letFormsLeave lets this page's forms end at another origin or an app's own scheme. Browsers
// apply form-action to every redirect that follows a POST, also those that the other site makes,
// so no list of origins would do. Call it before render.
func (v *visit) letFormsLeave() { v.w.Header().Set("Content-Security-Policy", policy) }

// depart sends the browser to a provider's web page by way of a page of ours, so it can follow any form.
func (v *visit) depart(to string) error {
	u := redirect.WebURL(to)
	if u == nil {
		return authz.Errorf(authz.ErrUpstream, "The provider's address is not a web page.")
	}
	v.w.Header().Set("Refresh", "0; url="+u.String())
	v.Bare = true
	return v.render("depart", "Continuing to "+u.Host, u.String())
}

// here returns the request's path and query, relative to the console.
func (v *visit) here() string { return strings.TrimPrefix(v.r.URL.RequestURI(), Path) }

// Field returns a value of the form or the query, without the space that pasting leaves around it.
func (v *visit) Field(name string) string { return strings.TrimSpace(v.r.Form.Get(name)) }

// Ticked reports whether the form had a value among those of a field.
func (v *visit) Ticked(name, value string) bool { return slices.Contains(v.r.PostForm[name], value) }

// With lets a shared template have the visit as well as its items.
func (v *visit) With(items any) any {
	return struct {
		Visit *visit
		Items any
	}{v, items}
}

// In reports whether the page is in a section of the navigation.
func (v *visit) In(section string) bool {
	first, _, _ := strings.Cut(strings.TrimPrefix(v.r.URL.Path, Path+"/"), "/")
	return first == section
}

func (v *visit) offset() int {
	n, _ := strconv.ParseUint(v.Field("offset"), 10, 30) // anything else is the first page, or past the last
	return int(n)
}

// A pager places one page in its list.
type pager struct {
	First, Last, Total int
	Previous, Next     string
}

// Pager returns the links to the pages around this one, in a list of total items.
func (v *visit) Pager(total int) pager {
	link := func(offset int) string {
		query := v.r.URL.Query()
		query.Set("offset", strconv.Itoa(offset))
		return (&url.URL{RawQuery: query.Encode()}).String()
	}
	offset := min(v.offset(), total)
	p := pager{First: min(offset+1, total), Last: min(offset+v.pageSize, total), Total: total}
	if offset > 0 {
		p.Previous = link(max(offset-v.pageSize, 0))
	}
	if p.Last < total {
		p.Next = link(p.Last)
	}
	return p
}

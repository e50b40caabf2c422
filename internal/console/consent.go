package console

import (
	"errors"
	"html/template"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation"
	"github.com/deeplinq/deeplinq/delegation/oauth"
)

// A consent is the page on which a user delegates to an MCP client, or revises that.
type consent struct {
	// Request is nil for a revision.
	Request *oauth.Request
	Name    string
	delegation.Standing
	picker
	Lifetimes []lifetime
	Lifetime  string
	// Here is where connecting a service comes back to.
	Here string
}

type lifetime struct {
	Value, Label string
	span         time.Duration
}

const keepLifetime = "keep"

func lifetimes() []lifetime {
	const day = 24 * time.Hour
	return []lifetime{
		{"1h", "1 hour", time.Hour}, {"8h", "8 hours", 8 * time.Hour}, {"7d", "7 days", 7 * day}, {"30d", "30 days", 30 * day}, {"90d", "90 days", 90 * day},
		{"revoked", "Until I revoke it", 0},
	}
}

func (c *console) consentRoutes() {
	if c.OAuth == nil {
		return
	}
	for _, method := range []string{"GET ", "POST "} {
		c.page(method+strings.TrimPrefix(oauth.AuthorizePath, Path), authorizeClient)
		c.page(method+"/clients/{id}", reviseClient)
	}
}

// authorizeClient is the authorization endpoint. The request stays in the query and the user's answer
// comes in the body, so that a client's link can fill in no choice.
func authorizeClient(v *visit) error {
	v.Bare = true
	request, err := v.OAuth.Authorization(v.ctx, v.r.URL.Query())
	if refusal, ok := errors.AsType[*oauth.Error](err); ok {
		v.status = http.StatusBadRequest
		return v.render("consent-refused", "This client cannot sign in", struct {
			*oauth.Error
			Link template.URL
		}{refusal, template.URL(refusal.Return)}) //nolint:gosec // a validated redirect URI, whose scheme may be an app's own
	} else if err != nil {
		return err
	}
	if v.r.PostForm.Get("decision") == "deny" {
		return v.redirectAway(request.Deny())
	}
	page := &consent{Request: request, Name: request.Client.Name}
	if clients := v.Grants.Clients(); request.Gateway {
		if page.Standing, err = clients.Standing(v.ctx, v.Actor, clients.AgentID(v.Actor, request.Client.ID)); err != nil && !errors.Is(err, authz.ErrNotFound) {
			return err
		}
	}
	return page.serve(v, func(terms delegation.Terms) error {
		to, err := v.OAuth.Approve(v.ctx, v.Actor, request, terms)
		if err != nil {
			return err
		}
		return v.redirectAway(to)
	})
}

func reviseClient(v *visit) error {
	standing, err := v.Grants.Clients().Standing(v.ctx, v.Actor, v.r.PathValue("id"))
	if err != nil {
		return err
	}
	if !standing.Live {
		return authz.Errorf(authz.ErrConflict, "This client has no access to tools now. Sign in from the client to give it some.")
	}
	page := &consent{Name: standing.Agent.Name, Standing: standing}
	return page.serve(v, func(terms delegation.Terms) error {
		if err := v.Grants.Clients().Revise(v.ctx, v.Actor, standing.Agent.ID, terms); err != nil {
			return err
		}
		return v.done(v.here(), "Saved. It holds from the client's next call. Reconnect the client if it still lists the old tools.")
	})
}

// serve carries out what the form asks, and shows the page unless that has sent the browser on.
func (p *consent) serve(v *visit, allow func(delegation.Terms) error) error {
	form := v.r.PostForm
	if err := p.load(v, form); err != nil {
		return err
	}
	if form.Get("decision") == "allow" {
		err := p.submit(allow)
		if err == nil {
			return nil
		}
		v.status, v.Problem = v.explain(v.r, err)
	}
	p.Here = v.root + v.here()
	v.letFormsLeave()
	return v.render("consent", "Access for "+p.Name, p)
}

func (p *consent) load(v *visit, form url.Values) error {
	if p.Lifetimes, p.Lifetime = lifetimes(), "30d"; p.Live {
		p.Lifetime = "revoked"
	}
	if !p.ExpiresAt.IsZero() {
		left := p.ExpiresAt.Sub(v.DB.Now())
		p.Lifetimes, p.Lifetime = append([]lifetime{{keepLifetime, "As it is: it ends " + relative(left), max(left, time.Second)}}, p.Lifetimes...), keepLifetime
	}
	if form.Has("lifetime") {
		p.Lifetime = form.Get("lifetime")
	}
	if p.Request != nil && !p.Request.Gateway {
		return nil
	}
	menu, err := v.Catalog.Menu(v.ctx, v.Actor)
	p.picker = newPicker(menu, p.Standing, form)
	return err
}

func (p *consent) submit(allow func(delegation.Terms) error) error {
	i := slices.IndexFunc(p.Lifetimes, func(l lifetime) bool { return l.Value == p.Lifetime })
	if i < 0 {
		return authz.Errorf(authz.ErrInvalid, "Choose how long the access lasts.")
	}
	return allow(delegation.Terms{Tools: p.grants(), Lifetime: p.Lifetimes[i].span, KeepExpiry: p.Lifetime == keepLifetime})
}

// Package console is the control plane for people: server-rendered pages with no script. Each
// handler decodes, calls the services and renders; no rule lives here.
//
// To add a page, put a template that defines "main" in pages/, register a handler in [New] with
// page, public or form, and end the handler with visit.render or visit.redirect. Every POST form
// includes {{template "csrf" $}}, and text from elsewhere goes through show.
package console

import (
	"embed"
	"html/template"
	"io/fs"
	"net/http"
	"net/url"
	"path"
	"strings"

	"github.com/deeplinq/deeplinq/internal/api"
	"github.com/deeplinq/deeplinq/vault"
)

// Path is where the console is served.
const Path = "/console"

//go:embed layout.html parts.html style.css icon.svg pages
var files embed.FS

// Config holds the parts of an engine, and the console's own settings.
type Config struct {
	api.Config
	// GatewayURL is the gateway's MCP endpoint.
	GatewayURL string
	// Cookies seals what the browser keeps, so that no cookie is a token for the REST API.
	Cookies vault.Box
	// PasswordLogin shows the password form.
	PasswordLogin bool
}

type console struct {
	Config
	mux       *http.ServeMux
	templates map[string]*template.Template
	origins   http.CrossOriginProtection
	// root is the console's path as browsers see it, which a proxy may have given a prefix.
	root   string
	secure bool
}

// New returns the control plane's handler: the console, and the REST API for every other path.
func New(cfg Config) http.Handler {
	c := &console{Config: cfg, mux: http.NewServeMux(), templates: map[string]*template.Template{}, root: Path}
	if u, err := url.Parse(cfg.PublicURL); err == nil && u.Host != "" {
		c.root, c.secure = u.EscapedPath()+Path, u.Scheme == "https"
		_ = c.origins.AddTrustedOrigin(u.Scheme + "://" + u.Host) // it has the form that is asked for
	}
	layout := template.Must(template.New("layout.html").Funcs(c.functions()).ParseFS(files, "layout.html", "parts.html"))
	pages, _ := fs.Glob(files, "pages/*.html") // the pattern is well formed
	for _, page := range pages {
		c.templates[strings.TrimSuffix(path.Base(page), ".html")] = template.Must(template.Must(layout.Clone()).ParseFS(files, page))
	}

	c.frameRoutes()
	c.sessionRoutes()
	c.consentRoutes()
	c.homeRoutes()
	c.approvalRoutes()
	c.agentRoutes()
	c.connectionRoutes()
	c.auditRoutes()
	c.serverRoutes()
	c.adminRoutes()

	cfg.SignedIn = c.signedIn
	rest := api.New(cfg.Config)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch p := r.URL.Path; {
		case (p == "/" || p == Path) && (r.Method == http.MethodGet || r.Method == http.MethodHead):
			http.Redirect(w, r, c.root+"/", http.StatusFound)
		case strings.HasPrefix(p, Path+"/"):
			c.mux.ServeHTTP(w, r)
		case !c.finishFlow(w, r):
			rest.ServeHTTP(w, r)
		}
	})
}

func (c *console) frameRoutes() {
	for _, name := range []string{"style.css", "icon.svg"} {
		c.public("GET /"+name, func(v *visit) error {
			http.ServeFileFS(v.w, v.r, files, name)
			return nil
		})
	}
	c.public("/", func(v *visit) error {
		if trimmed, ok := strings.CutSuffix(v.here(), "/"); ok && v.r.Method == http.MethodGet {
			return v.redirect(trimmed)
		}
		return errNoPage
	})
}

// A handler answers a visit. An error that it returns before writing becomes an error page.
type handler func(*visit) error

// public serves a pattern such as "GET /sign-in", which is relative to [Path], to anyone.
func (c *console) public(pattern string, h handler) {
	c.mux.HandleFunc(strings.Replace(pattern, "/", Path+"/", 1), func(w http.ResponseWriter, r *http.Request) { c.serve(w, r, h) })
}

// page serves a pattern to signed-in users, and sends others to sign in first. A POST needs the
// session's CSRF token.
func (c *console) page(pattern string, h handler) {
	c.public(pattern, func(v *visit) error {
		if v.User == "" {
			return v.askToSignIn()
		}
		if err := v.checkCSRF(); err != nil {
			return err
		}
		return h(v)
	})
}

// form is page for an action. If the action is refused, again is shown with the reason and with
// what the user typed.
func (c *console) form(pattern string, action, again handler) {
	c.page(pattern, orAgain(action, again))
}

func orAgain(action, again handler) handler {
	return func(v *visit) error {
		err := action(v)
		if err == nil {
			return nil
		}
		v.status, v.Problem = v.explain(v.r, err)
		return again(v)
	}
}

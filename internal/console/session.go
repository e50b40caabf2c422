package console

import (
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation/account"
	"github.com/deeplinq/deeplinq/delegation/sso"
	"github.com/deeplinq/deeplinq/internal/httpx"
)

// A session is what the browser keeps of a sign-in. Its token decides how long it holds.
type session struct{ Token, CSRF string }

func (c *console) sessionRoutes() {
	c.public("GET /sign-in", func(v *visit) error {
		if v.User != "" {
			return v.redirect(v.Next())
		}
		return signInPage(v)
	})
	c.public("POST /sign-in", orAgain(signIn, signInPage))
	c.public("GET /sign-in/{provider}", orAgain(beginSSO, signInPage))
	c.page("POST /sign-out", signOut)
}

// authenticate leaves the visit anonymous if its session is missing or has ended.
func (v *visit) authenticate() error {
	var s session
	if !v.readCookie(v.r, sessionCookie, &s) {
		return nil
	}
	actor, err := v.Accounts.Authenticate(v.ctx, s.Token)
	if err == nil {
		v.Actor, v.token, v.CSRF = actor, s.Token, s.CSRF
	} else if !errors.Is(err, authz.ErrUnauthenticated) {
		return err
	}
	return nil
}

func (c *console) signedIn(r *http.Request) *authz.Actor {
	v := &visit{console: c, ctx: r.Context(), r: r}
	if v.authenticate() != nil || v.User == "" {
		return nil
	}
	return &v.Actor
}

func (v *visit) checkCSRF() error {
	if v.r.Method == http.MethodPost && subtle.ConstantTimeCompare([]byte(v.r.PostForm.Get("csrf")), []byte(v.CSRF)) != 1 {
		return authz.Errorf(authz.ErrForbidden, "This form is not from your present session, so nothing was done. Reload its page and try again.")
	}
	return nil
}

// askToSignIn comes back to the page that was asked for, or to the one that held the form.
func (v *visit) askToSignIn() error {
	next := v.root + v.here()
	if v.r.Method == http.MethodPost {
		next = ""
		if from, err := url.Parse(v.r.Referer()); err == nil {
			next = from.RequestURI()
		}
	}
	return v.redirect("/sign-in?" + url.Values{"next": {next}}.Encode())
}

// Next returns the page of the console that the field "next" names, or else the first page.
func (v *visit) Next() string {
	u, err := url.Parse(v.Field("next"))
	if err != nil || u.Scheme+u.Host != "" || strings.Contains(u.Path, `\`) || path.Clean(u.Path) != strings.TrimSuffix(u.Path, "/") {
		return "/"
	}
	if page, ok := strings.CutPrefix(u.RequestURI(), v.root+"/"); ok {
		return "/" + page
	}
	return "/"
}

func signInPage(v *visit) error {
	v.Bare = true
	v.letFormsLeave() // the page that was asked for may send the browser on to an OAuth client
	return v.render("sign-in", "Sign in", v.SSO.Providers())
}

func signIn(v *visit) error {
	credentials := account.Credentials{Email: v.Field("email"), Password: v.r.PostForm.Get("password")}
	token, _, err := v.Accounts.Login(v.ctx, credentials, httpx.Address(v.r))
	if err != nil {
		return err
	}
	return v.beginSession(token, account.SessionLifetime, v.Next())
}

func (v *visit) beginSession(token string, lifetime time.Duration, next string) error {
	v.setCookie(sessionCookie, session{token, rand.Text()}, lifetime)
	return v.redirect(next)
}

func beginSSO(v *visit) error {
	started, err := v.SSO.Begin(v.ctx, sso.Request{Provider: v.r.PathValue("provider"), Client: httpx.Address(v.r)})
	if err != nil {
		return err
	}
	v.keepFlow(started.State, started.Cookie, v.Next())
	return v.redirectAway(started.URL)
}

func signOut(v *visit) error {
	providerPage, err := v.SSO.Logout(v.ctx, v.token, "")
	if err != nil {
		return err
	}
	if v.dropCookie(sessionCookie); providerPage != "" {
		return v.depart(providerPage)
	}
	return v.done("/sign-in", "You have signed out.")
}

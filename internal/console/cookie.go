package console

import (
	"encoding/base64"
	"net/http"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const (
	sessionCookie = "deeplinq_session"
	noticeCookie  = "deeplinq_notice"
)

// cookie is Lax, so that a link from a chat or a provider's callback arrives signed in. Under
// https its prefix keeps a sibling domain from planting one.
func (c *console) cookie(name string) *http.Cookie {
	if c.secure {
		name = "__Host-" + name
	}
	return &http.Cookie{Name: name, Path: "/", HttpOnly: true, Secure: c.secure, SameSite: http.SameSiteLaxMode} //nolint:gosec // Secure under https
}

// setCookie keeps a value in the browser, sealed and bound to the cookie's name.
func (v *visit) setCookie(name string, value any, lifetime time.Duration) {
	plain, _ := json.Marshal(value, jsontext.AllowInvalidUTF8(true)) // values are strings, or structs of them
	cookie := v.cookie(name)
	cookie.Value, cookie.MaxAge = base64.RawURLEncoding.EncodeToString(v.Cookies.Seal(plain, name)), int(lifetime.Seconds())
	v.send(cookie)
}

// send keeps the session to the paths that read it. Browsers share a host's cookies among its ports,
// so at the path "/" a console on loopback would hand its session to every MCP client's callback.
// Under https the name has a prefix, which allows no other path.
func (v *visit) send(cookie *http.Cookie) {
	paths := []string{cookie.Path}
	if cookie.Name == sessionCookie {
		paths = []string{v.root, strings.TrimSuffix(v.root, Path) + "/api/v1/oauth"}
	}
	for _, cookie.Path = range paths {
		http.SetCookie(v.w, cookie)
	}
}

func (c *console) readCookie(r *http.Request, name string, into any) bool {
	cookie, err := r.Cookie(c.cookie(name).Name)
	if err != nil {
		return false
	}
	sealed, err := base64.RawURLEncoding.DecodeString(cookie.Value)
	if err != nil {
		return false
	}
	plain, err := c.Cookies.Open(sealed, name)
	return err == nil && json.Unmarshal(plain, into) == nil
}

func (v *visit) takeCookie(name string, into any) {
	if v.readCookie(v.r, name, into) {
		v.dropCookie(name)
	}
}

func (v *visit) dropCookie(name string) {
	cookie := v.cookie(name)
	cookie.MaxAge = -1
	v.send(cookie)
}

package oauth

import (
	"errors"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// parseRedirect accepts the redirect URIs of web and native apps (RFC 8252). A private scheme needs
// no dot, since editors' have none. The error completes a sentence about the URI.
func parseRedirect(raw string) (*url.URL, error) {
	u, err := url.Parse(raw)
	switch {
	case err != nil || u.Scheme == "" || len(raw) > maxRegistered || !isPlain(raw):
		return nil, errors.New("must be an absolute URI in ASCII, with no fragment, space or backslash")
	case isBrowserScheme(u.Scheme):
		return nil, errors.New("has a scheme that runs a script, or opens data or a file")
	case u.Opaque != "" || u.User != nil || isWeb(u) && u.Hostname() == "":
		return nil, errors.New("must look like https://host/path or app://path, with no user")
	case u.Scheme == "http" && !isLoopback(u):
		return nil, errors.New("must use https, unless its host is localhost or a loopback address")
	}
	return u, nil
}

// isPlain reports whether browsers and this package read a URI alike, and it has no fragment.
func isPlain(uri string) bool {
	return !strings.ContainsFunc(uri, func(r rune) bool { return r <= ' ' || r > '~' || r == '\\' || r == '#' })
}

// isBrowserScheme reports whether a browser or the system acts on a scheme itself, so that it cannot
// be an app's own.
func isBrowserScheme(scheme string) bool {
	return strings.HasSuffix(scheme, "script") || slices.Contains([]string{
		"about", "blob", "chrome", "content", "data", "file", "filesystem", "ftp", "intent", "jar", "resource", "smb", "view-source", "ws", "wss",
	}, scheme)
}

func isWeb(u *url.URL) bool { return u.Scheme == "http" || u.Scheme == "https" }

func isLoopback(u *url.URL) bool {
	address, _ := netip.ParseAddr(u.Hostname())
	return isWeb(u) && (address.IsLoopback() || u.Hostname() == "localhost")
}

// redirect returns where the answer to a request goes: exactly a URI of the client's, except that a
// native app gets its loopback port only when it runs.
func (c Client) redirect(given string) (string, *url.URL, *Error) {
	if given == "" && len(c.redirects) == 1 {
		given = c.redirects[0]
	}
	u, err := parseRedirect(given)
	if err != nil {
		return "", nil, refuse("invalid_request", "The redirect_uri %v", err)
	}
	matches := func(own string) bool {
		o, err := parseRedirect(own)
		return own == given || err == nil && isLoopback(o) && withoutPort(*o) == withoutPort(*u)
	}
	if !slices.ContainsFunc(c.redirects, matches) {
		return "", nil, refuse("invalid_request", "The redirect_uri is not one that the client registered")
	}
	return given, u, nil
}

func withoutPort(u url.URL) string {
	u.Host = u.Hostname()
	return u.String()
}

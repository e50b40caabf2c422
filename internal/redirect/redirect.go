// Package redirect decides where a flow may send a browser.
package redirect

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"
)

const maxLength = 2048

// A List holds the places that a flow may end at, the server's own origin first.
type List struct{ places []*url.URL }

// NewList allows the origin of publicURL, and each origin or path prefix in allowed. Without a
// public URL it allows nothing.
func NewList(publicURL string, allowed []string) (List, error) {
	if publicURL == "" {
		return List{}, nil
	}
	own := WebURL(publicURL)
	if own == nil {
		return List{}, fmt.Errorf("the public URL %q is not an http or https URL", publicURL)
	}
	places := []*url.URL{{Scheme: own.Scheme, Host: own.Host, Path: "/"}}
	for _, entry := range allowed {
		u := WebURL(strings.TrimSpace(entry))
		if u == nil || u.RawQuery != "" {
			return List{}, fmt.Errorf("the allowed redirect %q must look like https://host or https://host/path", entry)
		}
		places = append(places, u)
	}
	return List{places}, nil
}

// Check returns raw as an absolute URL, or "" if it is empty. The error, which the caller may
// see, names the parameter that raw came in.
func (l List) Check(parameter, raw string) (string, error) {
	if raw = strings.TrimSpace(raw); raw == "" {
		return "", nil
	}
	u, err := url.Parse(raw)
	// Browsers read a backslash as a slash, and resolve encoded dot segments too.
	if err == nil && len(l.places) > 0 && len(raw) <= maxLength && utf8.ValidString(raw) && (u.IsAbs() || strings.HasPrefix(raw, "/")) &&
		u.User == nil && !strings.Contains(u.Path, `\`) && !slices.Contains(strings.Split(u.Path, "/"), "..") {
		u = l.places[0].ResolveReference(u)
		for _, place := range l.places {
			if Origin(u) == Origin(place) && strings.HasPrefix(u.EscapedPath()+"/", strings.TrimSuffix(place.EscapedPath(), "/")+"/") {
				return u.String(), nil
			}
		}
	}
	return "", fmt.Errorf("%s must be on this server's own origin, or on the operator's list of allowed redirects", parameter)
}

// Origin returns a web URL's origin, in one spelling.
func Origin(u *url.URL) string {
	defaultPort := ":443"
	if u.Scheme == "http" {
		defaultPort = ":80"
	}
	if strings.ContainsFunc(u.Host, func(r rune) bool { return r > '~' }) { // case folding could turn it into an allowed name
		return u.Scheme + "://" + u.Host
	}
	return u.Scheme + "://" + strings.TrimSuffix(strings.ToLower(u.Host), defaultPort)
}

// WebURL parses an absolute http or https URL that has no user or fragment, or returns nil.
func WebURL(raw string) *url.URL {
	u, err := url.Parse(raw)
	if err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Hostname() == "" || u.User != nil || u.Fragment != "" {
		return nil
	}
	return u
}

// With returns a URL that is known to parse, with these query parameters replaced. An empty value
// removes its parameter.
func With(raw string, parameters map[string]string) string {
	u, err := url.Parse(raw)
	if err != nil || raw == "" {
		return ""
	}
	query := u.Query()
	for name, value := range parameters {
		if query.Del(name); value != "" {
			query.Set(name, value)
		}
	}
	u.RawQuery = query.Encode()
	return u.String()
}

package connect

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/deeplinq/deeplinq/authz"
)

const maxRedirect = 2048

// parseRedirects returns the places that a flow may end at, the server's own origin first.
func parseRedirects(publicURL string, allowed []string) ([]*url.URL, error) {
	if publicURL == "" {
		return nil, nil // no flow can start
	}
	own := webURL(publicURL)
	if own == nil {
		return nil, fmt.Errorf("the public URL %q is not an http or https URL", publicURL)
	}
	places := []*url.URL{{Scheme: own.Scheme, Host: own.Host, Path: "/"}}
	for _, entry := range allowed {
		u := webURL(strings.TrimSpace(entry))
		if u == nil || u.RawQuery != "" {
			return nil, fmt.Errorf("the allowed redirect %q must look like https://host or https://host/path", entry)
		}
		places = append(places, u)
	}
	return places, nil
}

// checkRedirect returns raw as an absolute URL, if it is allowed.
func (s *Service) checkRedirect(raw string) (string, error) {
	if raw = strings.TrimSpace(raw); raw == "" {
		return "", nil
	}
	u, err := url.Parse(raw)
	// Browsers read a backslash as a slash, and resolve encoded dot segments too.
	if err == nil && len(raw) <= maxRedirect && utf8.ValidString(raw) && (u.IsAbs() || strings.HasPrefix(raw, "/")) &&
		u.User == nil && !strings.Contains(u.Path, `\`) && !slices.Contains(strings.Split(u.Path, "/"), "..") {
		u = s.redirects[0].ResolveReference(u)
		for _, place := range s.redirects {
			if origin(u) == origin(place) && strings.HasPrefix(u.EscapedPath()+"/", strings.TrimSuffix(place.EscapedPath(), "/")+"/") {
				return u.String(), nil
			}
		}
	}
	return "", authz.Errorf(authz.ErrMalformed, "post_connect_redirect must be on this server's own origin, or on the operator's list of allowed redirects")
}

func origin(u *url.URL) string {
	defaultPort := ":443"
	if u.Scheme == "http" {
		defaultPort = ":80"
	}
	if !isVisibleASCII(u.Host) { // case folding could turn it into an allowed name
		return u.Scheme + "://" + u.Host
	}
	return u.Scheme + "://" + strings.TrimSuffix(strings.ToLower(u.Host), defaultPort)
}

package authz

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

const maxLocation = 8 << 10

// A Location is an HTTP URL without its query, in the one form that rules match and the proxy sends.
type Location struct {
	scheme, host, port string
	// escaped is the path as it is sent, and segments what a server that follows the standard reads.
	escaped  string
	segments []string
	// loose is what the laxest server could read: fully unescaped, in one case, with backslashes
	// as slashes, and each segment cut at a ; ? or #.
	loose []string
}

// ErrDotSegment reports a path that could climb out of the place it seems to name.
var ErrDotSegment = errors.New("the path has a dot segment")

// ParseLocation reads an http or https URL that has no credentials, query or fragment. It drops
// empty path segments, and refuses dot segments however they are encoded.
func ParseLocation(raw string) (Location, error) {
	raw = strings.TrimSpace(raw)
	u, err := url.Parse(raw)
	if err != nil || len(raw) > maxLocation || u.Scheme != "http" && u.Scheme != "https" || u.User != nil || strings.ContainsAny(raw, "?#") {
		return Location{}, errors.New("expected an http or https URL with no credentials, query or fragment, such as https://api.example.com/v1")
	}
	l := Location{scheme: u.Scheme, host: strings.TrimSuffix(strings.ToLower(u.Hostname()), ".")}
	if ip := net.ParseIP(l.host); ip != nil {
		l.host = ip.String()
	} else if !isSegment(l.host) || slices.Contains(strings.Split(l.host, "."), "") {
		return Location{}, errors.New("the host must be one address or ASCII name, with no wildcard")
	}
	port, err := strconv.ParseUint(cmp.Or(u.Port(), l.defaultPort()), 10, 16)
	if err != nil {
		return Location{}, errors.New("the port is out of range")
	}
	l.port = strconv.FormatUint(port, 10)
	return l, l.setPath(u.EscapedPath())
}

func (l *Location) defaultPort() string {
	if l.scheme == "https" {
		return "443"
	}
	return "80"
}

func (l *Location) setPath(escaped string) error {
	isSlash := func(r rune) bool { return r == '/' || r == '\\' }
	parts := strings.FieldsFunc(escaped, isSlash)
	if l.escaped = "/" + strings.Join(parts, "/"); len(parts) > 0 && strings.HasSuffix(escaped, "/") {
		l.escaped += "/"
	}
	for _, part := range parts {
		segment, err := url.PathUnescape(part)
		if err != nil {
			return errors.New("the path has a malformed escape")
		}
		l.segments = append(l.segments, segment)
		decoded, ok := unescapeFully(segment)
		if !ok || !isPrintable(decoded) {
			return errors.New("the path has control characters, invalid UTF-8 or too many layers of escapes")
		}
		// Servers that drop parameters before they unescape, and after, would see different segments.
		if _, parameters, _ := strings.Cut(decoded, ";"); strings.ContainsFunc(parameters, isSlash) {
			return errors.New("the path has an escaped slash after a semicolon, which servers read in different ways")
		}
		for _, piece := range strings.FieldsFunc(strings.ToLower(strings.ToUpper(decoded)), isSlash) {
			if end := strings.IndexAny(piece, ";?#"); end >= 0 {
				piece = piece[:end]
			}
			if piece = strings.TrimSpace(piece); piece == "." || piece == ".." {
				return ErrDotSegment
			} else if piece != "" {
				l.loose = append(l.loose, piece)
			}
		}
	}
	return nil
}

// unescapeFully undoes every layer of percent escapes, and leaves a stray percent sign as it is.
func unescapeFully(s string) (decoded string, ok bool) {
	for range 4 {
		pieces := strings.Split(s, "%")
		for i, piece := range pieces[1:] {
			if b, err := strconv.ParseUint(piece[:min(2, len(piece))], 16, 8); err == nil && len(piece) >= 2 {
				pieces[i+1] = string([]byte{byte(b)}) + piece[2:]
			} else {
				pieces[i+1] = "%" + piece
			}
		}
		if decoded = strings.Join(pieces, ""); decoded == s {
			return decoded, true
		}
		s = decoded
	}
	return "", false
}

// String returns the URL.
func (l Location) String() string {
	return l.scheme + "://" + strings.TrimSuffix(net.JoinHostPort(l.host, l.port), ":"+l.defaultPort()) + l.escaped
}

// Contains reports whether other is l or is below it, by scheme, host, port and whole segments.
func (l Location) Contains(other Location) bool {
	return l.sameOrigin(other) && hasPrefix(other.segments, l.segments)
}

// mayContain is Contains as any server might read the path. It is the test for a deny.
func (l Location) mayContain(other Location) bool {
	return l.sameOrigin(other) && hasPrefix(other.loose, l.loose)
}

func (l Location) sameOrigin(other Location) bool {
	return l.scheme == other.scheme && l.host == other.host && l.port == other.port
}

func hasPrefix(path, prefix []string) bool {
	return len(path) >= len(prefix) && slices.Equal(path[:len(prefix)], prefix)
}

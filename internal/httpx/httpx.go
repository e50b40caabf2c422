// Package httpx holds what the gateway and the REST API do alike over HTTP.
package httpx

import (
	"bytes"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/deeplinq/deeplinq/internal/jsonx"
)

// Bearer returns the request's bearer token, or "".
func Bearer(h http.Header) string {
	scheme, token, _ := strings.Cut(h.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}

// Error writes {"detail": message}.
func Error(w http.ResponseWriter, status int, message string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(append(jsonx.AppendString([]byte(`{"detail":`), message), '}')) // the client has gone
}

// Challenge returns the WWW-Authenticate header for a request whose token was missing or refused.
func Challenge(h http.Header) string {
	if Bearer(h) == "" {
		return "Bearer"
	}
	return `Bearer error="invalid_token"`
}

// SignInChallenge is Challenge for an MCP endpoint. It names the endpoint's metadata (RFC 9728), if
// there is any, from which a client learns where to sign in.
func SignInChallenge(h http.Header, metadataURL string) string {
	switch {
	case metadataURL == "":
		return Challenge(h)
	case Bearer(h) == "":
		return `Bearer resource_metadata="` + metadataURL + `"`
	}
	return Challenge(h) + `, resource_metadata="` + metadataURL + `"`
}

// Unauthorized writes a 401.
func Unauthorized(w http.ResponseWriter, r *http.Request, cause error) {
	w.Header().Set("WWW-Authenticate", Challenge(r.Header))
	Error(w, http.StatusUnauthorized, cause.Error())
}

// ReadBody reads the body into scratch. Past limit the error is an *http.MaxBytesError.
func ReadBody(w http.ResponseWriter, r *http.Request, scratch []byte, limit int64) ([]byte, error) {
	if r.ContentLength > limit {
		return scratch[:0], &http.MaxBytesError{Limit: limit}
	}
	body := bytes.NewBuffer(scratch[:0])
	_, err := body.ReadFrom(http.MaxBytesReader(w, r.Body, limit))
	return body.Bytes(), err
}

// TrimJSON removes the byte order mark and the space that editors leave around a JSON text.
func TrimJSON(text []byte) []byte {
	return bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\uFEFF")))
}

// RefuseOrigin answers 403, and returns true, if the request is from a web page that is neither on
// loopback nor allowed. That keeps out a site whose name has been pointed at this host.
func RefuseOrigin(w http.ResponseWriter, r *http.Request, allowed []string) bool {
	origin := r.Header.Get("Origin")
	if origin == "" || slices.ContainsFunc(allowed, func(a string) bool { return strings.EqualFold(strings.TrimSuffix(a, "/"), origin) }) {
		return false
	}
	if u, err := url.Parse(origin); err == nil {
		if address, _ := netip.ParseAddr(u.Hostname()); address.IsLoopback() || u.Hostname() == "localhost" {
			return false
		}
	}
	Error(w, http.StatusForbidden, "Requests from this Origin are not allowed")
	return true
}

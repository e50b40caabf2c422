package mcpgw

import (
	"errors"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"strings"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/httpx"
)

// Guard returns a handler that lets a request through to next only if its bearer token holds the
// permission; see [Gateway.Admit]. Rules and approvals see the arguments {"method", "path",
// "query"}, where query maps each name to its list of values. They do not see the body, so
// next should read what a rule limits from r.URL, and not with FormValue, which prefers the body.
//
// next finds the caller with [authz.PrincipalFrom]. It does not get the Authorization header, and
// its response is not masked.
func (g *Gateway) Guard(p authz.Permission, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// next must not be able to read the request in another way than a rule does.
		query, err := url.ParseQuery(r.URL.RawQuery)
		if err != nil || isAmbiguous(r.URL) {
			httpx.Error(w, http.StatusBadRequest, "The path has dot or empty segments or an encoded slash, or the query is malformed")
			return
		}
		token := httpx.Bearer(r.Header)
		principal, err := g.Admit(r.Context(), token, p, mustJSON(struct {
			Method string     `json:"method"`
			Path   string     `json:"path"`
			Query  url.Values `json:"query"`
		}{r.Method, r.URL.Path, query}))
		if err != nil {
			refuseHTTP(w, r, err)
			return
		}
		r = r.Clone(authz.WithPrincipal(authz.WithToken(r.Context(), token), principal))
		r.Header.Del("Authorization")
		next.ServeHTTP(w, r)
	})
}

// isAmbiguous reports whether routers could split u's path in different ways.
func isAmbiguous(u *url.URL) bool {
	rooted := "/" + strings.TrimPrefix(u.Path, "/")
	return strings.TrimSuffix(path.Clean(rooted), "/") != strings.TrimSuffix(rooted, "/") || strings.Contains(strings.ToLower(u.EscapedPath()), "%2f")
}

func refuseHTTP(w http.ResponseWriter, r *http.Request, err error) {
	refusal, ok := errors.AsType[*authz.Refusal](err)
	failure, failed := errors.AsType[*backendFailure](err)
	switch {
	case errors.Is(err, authz.ErrUnauthenticated), errors.Is(err, authz.TokenEnded):
		httpx.Unauthorized(w, r, err)
		return
	case errors.Is(err, authz.ErrMalformed):
		httpx.Error(w, http.StatusBadRequest, err.Error())
		return
	case failed:
		refusal = authz.Refuse(failure.reason, "%s", failure.text)
	case !ok:
		httpx.Error(w, http.StatusInternalServerError, "Internal error")
		return
	}
	e := refusal.Explain()
	if e.RetryAfter > 0 {
		w.Header().Set("Retry-After", strconv.FormatInt(e.RetryAfter, 10))
	}
	w.Header()["Content-Type"] = jsonContentType
	w.WriteHeader(StatusOf(e.Reason))
	_, _ = w.Write(mustJSON(map[string]authz.Explanation{"detail": e})) // the client has gone
}

// StatusOf returns the HTTP status for a refusal outside MCP.
func StatusOf(reason authz.Reason) int {
	switch reason {
	case authz.TokenEnded:
		return http.StatusUnauthorized
	case authz.EgressRefused:
		return http.StatusBadRequest
	case reasonTimeout:
		return http.StatusGatewayTimeout
	case authz.OutcomeUnknown, reasonCancelled, reasonWithheld:
		return http.StatusBadGateway
	case authz.RateLimited, authz.TooManyApprovals:
		return http.StatusTooManyRequests
	case authz.Unavailable, authz.CredentialFailed:
		return http.StatusServiceUnavailable
	}
	return http.StatusForbidden
}

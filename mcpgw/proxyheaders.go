package mcpgw

import (
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/deeplinq/deeplinq/mcpgw/scan"
)

// stripRequest removes what is meant for the gateway, and what would let a request mean something
// other than the method and path that were checked. Hop-by-hop headers are gone already.
func stripRequest(h http.Header, token string) {
	for _, name := range [...]string{
		"Authorization", "Cookie", "X-Internal-API-Token", HeaderTarget, HeaderSecret, "Connection", "Upgrade", "Te",
		"X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override", "X-Original-URL", "X-Rewrite-URL",
	} {
		h.Del(name)
	}
	// An SDK that is given the token as its API key may send it in a header of its own.
	for name, values := range h {
		if slices.ContainsFunc(values, func(v string) bool { return strings.Contains(v, token) }) {
			delete(h, name)
		}
	}
}

// cleanReply makes the reply fit for the agent to see: with no echo of secret, if there is one.
func cleanReply(reply *http.Response, secret string, masker scan.Masker) error {
	encoded := slices.ContainsFunc(reply.Header.Values("Content-Encoding"), func(v string) bool { return !strings.EqualFold(v, "identity") })
	if reply.StatusCode == http.StatusSwitchingProtocols || secret != "" && (encoded || reply.StatusCode == http.StatusPartialContent) {
		return &backendFailure{reasonWithheld, "The target's reply is withheld: it is compressed, partial or in another protocol, so it cannot be checked for the secret"}
	}
	reply.Trailer = nil
	// A cookie would be set on the gateway's own host, and may be a credential of its own.
	reply.Header.Del("Set-Cookie")
	if secret == "" {
		return nil
	}
	for name, values := range reply.Header {
		if strings.Contains(strings.ToLower(name), strings.ToLower(secret)) {
			delete(reply.Header, name)
		}
		for i, value := range values {
			values[i] = masker.Text(value)
		}
	}
	if reply.Body != http.NoBody {
		reply.Header.Del("Content-Length")
		reply.Body = struct {
			io.Reader
			io.Closer
		}{scan.WithoutSecret(reply.Body, secret), reply.Body}
	}
	return nil
}

package console

import (
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"net/url"
	"strings"

	"github.com/deeplinq/deeplinq/delegation/account"
	"github.com/deeplinq/deeplinq/delegation/sso"
	"github.com/deeplinq/deeplinq/internal/httpx"
	"github.com/deeplinq/deeplinq/vault/connect"
)

// A flow is a trip to a provider that began in the console. Providers know only the REST API's
// callbacks, so the console answers those for the browser that holds the flow's cookie.
type flow struct{ Secret, Next string }

func flowCookie(state string) string {
	sum := sha256.Sum256([]byte(state))
	return "deeplinq_trip_" + hex.EncodeToString(sum[:8])
}

// keepFlow has the callback for state end at next, a path of the console.
func (v *visit) keepFlow(state, secret, next string) {
	v.setCookie(flowCookie(state), flow{secret, next}, connect.FlowLifetime)
}

// finishFlow reports whether it has answered the request.
func (c *console) finishFlow(w http.ResponseWriter, r *http.Request) bool {
	route, isCallback := strings.CutSuffix(r.URL.Path, "/callback")
	if !isCallback || r.Method != http.MethodGet {
		return false
	}
	provider, isSignIn := strings.CutPrefix(route, "/api/v1/auth/sso/")
	service, isService := strings.CutPrefix(route, "/api/v1/oauth/")
	name := flowCookie(r.URL.Query().Get("state"))
	var f flow
	if !isSignIn && !isService || !c.readCookie(r, name, &f) {
		return false
	}
	c.serve(w, r, func(v *visit) error {
		if v.dropCookie(name); isService {
			return finishConnecting(v, service, f)
		}
		v.r.Form.Set("next", v.root+f.Next) // for another try
		return orAgain(func(v *visit) error { return finishSSO(v, provider, f) }, signInPage)(v)
	})
	return true
}

func finishSSO(v *visit, provider string, f flow) error {
	q := v.r.Form
	login, err := v.SSO.Finish(v.ctx, sso.Callback{
		Provider: provider, Code: q.Get("code"), State: q.Get("state"), Issuer: q.Get("iss"), Error: q.Get("error"), ErrorDescription: q.Get("error_description"),
		Navigation: true, Cookie: f.Secret, Client: httpx.Address(v.r),
	})
	if err != nil {
		return err
	}
	return v.beginSession(login.Token, account.FederatedLifetime, f.Next)
}

func finishConnecting(v *visit, service string, f flow) error {
	q := v.r.Form
	_, err := v.Connections.Finish(v.ctx, connect.Callback{
		Service: service, Code: q.Get("code"), State: q.Get("state"), Issuer: q.Get("iss"), Error: q.Get("error"), ErrorDescription: q.Get("error_description"),
		Navigation: true, Cookie: f.Secret,
	})
	if err != nil {
		v.r.Form = url.Values{"next": {v.root + f.Next}} // where the error page leads back to
		return err
	}
	return v.done(f.Next, "Connected.")
}

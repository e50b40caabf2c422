package mcpgw

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/egress"
	"github.com/deeplinq/deeplinq/internal/httpx"
	"github.com/deeplinq/deeplinq/mcpgw/scan"
)

// The headers by which an agent addresses the proxy.
const (
	HeaderTarget = "X-Target-Base-URL"
	HeaderSecret = "X-Deeptrail-Secret-Name"
)

const (
	methodProxy = "proxy"
	// ProxyPath is where [Gateway.Proxy] expects to be mounted. What follows it goes to the target.
	ProxyPath = "/proxy"
)

// Proxy returns the HTTP proxy. It passes an agent's request to the target that the request names,
// if a policy allows that, with a secret injected. The request is recorded before the first byte of
// the reply, which then streams, neither capped nor masked but with any echo of the secret removed.
func (g *Gateway) Proxy() http.Handler {
	template := httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			stripRequest(r.Out.Header, httpx.Bearer(r.In.Header))
			// Out has lost any parameter with a semicolon or a stray percent sign, which may be a filter.
			r.Out.URL.RawQuery = r.In.URL.RawQuery
		},
		ErrorHandler: refuseHTTP,
		ErrorLog:     slog.NewLogLogger(g.cfg.Logger.Handler(), slog.LevelDebug),
		BufferPool:   &copyBuffers{sync.Pool{New: func() any { return new([copyBufferSize]byte) }}},
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		who, err := g.resolve(r.Context(), httpx.Bearer(r.Header))
		if err != nil {
			refuseHTTP(w, r, err)
			return
		}
		// Without this, HTTP/1 closes the request's body once the reply starts, and cuts replies short.
		connection := http.NewResponseController(w)
		_ = connection.EnableFullDuplex() // other protocols need no such thing
		if r.ContentLength != 0 {
			// An upload may outlast a server's usual limit. The end of the body lifts the deadline.
			_ = connection.SetReadDeadline(time.Now().Add(g.cfg.Timeout)) // without support, that limit stays
		}
		ctx, cancel := context.WithCancelCause(r.Context())
		defer cancel(nil)
		proxy := template
		proxy.Transport = &proxyCall{Gateway: g, who: who, in: r, ctx: ctx, cancel: cancel}
		proxy.ServeHTTP(w, r)
	})
}

// A proxyCall is the transport of one proxied request, and takes it through the pipeline.
type proxyCall struct {
	*Gateway
	who caller
	in  *http.Request
	// ctx is the request's own. The reverse proxy's would forward 1xx replies before the record.
	ctx    context.Context
	cancel context.CancelCauseFunc

	to     authz.Location
	secret string
	reply  *http.Response
}

func (p *proxyCall) RoundTrip(out *http.Request) (*http.Response, error) {
	base, path := strings.TrimSpace(p.in.Header.Get(HeaderTarget)), strings.TrimPrefix(p.in.URL.EscapedPath(), ProxyPath)
	target := strings.TrimSuffix(base, "/") + path
	var malformed error
	p.to, malformed = authz.ParseLocation(target)
	if _, err := authz.ParseLocation(base); err != nil && !errors.Is(err, authz.ErrDotSegment) {
		return nil, authz.Errorf(authz.ErrMalformed, "%s: %v", HeaderTarget, err)
	}
	if strings.Contains(target+"?"+out.URL.RawQuery, p.who.token) {
		return nil, authz.Errorf(authz.ErrMalformed, "The URL holds your own token, which must not reach the target. Send it only in Authorization")
	}
	if malformed == nil {
		target = p.to.String()
	}
	p.secret = strings.TrimSpace(p.in.Header.Get(HeaderSecret))

	tool := &Tool{ReadOnly: out.Method == http.MethodGet || out.Method == http.MethodHead}
	c := &call{caller: p.who, method: methodProxy, entry: newEntry(&Source{}, tool, methodProxy), arguments: mustJSON(struct {
		Method string `json:"method"`
		URL    string `json:"url"`
		Query  string `json:"query,omitempty"`
		Secret string `json:"secret,omitempty"`
	}{out.Method, target, out.URL.RawQuery, p.secret})}
	c.perform = func() (string, error) { return p.send(out) }
	d := authz.Decision{Reason: authz.PolicyDenied, Permission: "proxy:http:" + authz.Permission(strings.ToLower(out.Method))}
	if malformed != nil {
		d.Detail = malformed.Error()
	} else {
		d = p.check(c, out.Method)
	}
	if _, err := p.carryOut(p.ctx, c, d); err != nil {
		if p.reply != nil {
			p.reply.Body.Close()
		}
		return nil, err
	}
	return p.reply, nil
}

// check decides the request, and from then on has the call stand under the admin who allowed it.
func (p *proxyCall) check(c *call, method string) authz.Decision {
	d, grantor := p.who.authority.Route(method, p.to, p.secret)
	if !d.Allowed {
		return d
	}
	a := p.who.authority
	c.authority = &authz.Authority{Principal: authz.Principal{Org: a.Org, User: grantor, Agent: a.Agent, Session: a.Session}}
	if p.cfg.Policy != nil {
		req := authz.Request{Principal: c.authority.Principal, Permission: d.Permission, Tool: methodProxy, Arguments: c.arguments}
		d = p.guarded(p.ctx, d.Permission, func() (authz.Decision, error) { return d.Consult(p.ctx, p.cfg.Policy, req) })
	}
	if d.Reason == authz.ApprovalRequired {
		d.Reason, d.Detail = authz.PolicyDenied, "it needs approval, which cannot be bound to a streamed request"
	}
	return d
}

// send injects the secret and sends the request. It returns a summary for the audit trail.
func (p *proxyCall) send(out *http.Request) (summary string, err error) {
	query := out.URL.RawQuery
	out = out.WithContext(p.ctx)
	if out.URL, err = url.Parse(p.to.String()); err != nil {
		return "", err
	}
	out.URL.RawQuery, out.Host = query, ""
	credential, err := p.inject(out.Header)
	if err != nil {
		return "", err
	}
	masker := scan.Masker{Exempt: scan.All, Secrets: []string{credential}}

	// The timeout is on the start of the reply, which may then stream for as long as it likes.
	timer := time.AfterFunc(p.cfg.Timeout, func() { p.cancel(context.DeadlineExceeded) })
	reply, err := p.cfg.Egress.RoundTrip(out) //nolint:bodyclose // the reverse proxy or RoundTrip closes it
	timer.Stop()
	switch {
	case errors.Is(err, egress.ErrRefused):
		return "", authz.Refuse(authz.EgressRefused, "%v", err)
	case errors.Is(context.Cause(p.ctx), context.DeadlineExceeded) && err != nil:
		return "", &backendFailure{reasonTimeout, "The target did not answer in time"}
	case p.ctx.Err() != nil && err != nil:
		return "", &backendFailure{reasonCancelled, "The caller cancelled the request"}
	case err != nil:
		return "", &backendFailure{authz.OutcomeUnknown, "The target did not answer: " + masker.Text(err.Error())}
	}
	// A copy, since trailers arrive on the original, too late to be checked.
	p.reply = new(*reply)
	return "HTTP " + strconv.Itoa(reply.StatusCode), cleanReply(p.reply, credential, masker)
}

// inject puts the named secret in the request, if the request is going where the secret belongs.
// It returns what the reply must not echo.
func (p *proxyCall) inject(h http.Header) (credential string, err error) {
	if p.secret == "" {
		return "", nil
	}
	secret, err := p.cfg.Control.Secret(p.ctx, p.who.authority.Org, p.secret)
	if err != nil && !errors.Is(err, authz.ErrNotFound) {
		p.cfg.Logger.ErrorContext(p.ctx, "a secret could not be fetched", "error", err)
		return "", authz.Refuse(authz.CredentialFailed, "The secret could not be retrieved")
	}
	// A missing secret answers like one that belongs elsewhere.
	if home, err := authz.ParseLocation(secret.TargetBaseURL); err != nil || !home.Contains(p.to) {
		return "", authz.Refuse(authz.SecretNotBound, "There is no secret of this name whose target_base_url covers this URL")
	}
	value := strings.TrimSpace(secret.Value)
	if secret.Header == "" {
		h.Set("Authorization", "Bearer "+value)
	} else {
		h.Set(secret.Header, value)
	}
	// An echo could not be found in a reply that is compressed, in UTF-16 or fetched in pieces.
	h.Del("Accept-Charset")
	h.Del("Range")
	h.Del("If-Range")
	h.Set("Accept-Encoding", "identity")
	// A value such as "Token abc" has its own scheme, and a target would quote only what follows.
	if words := strings.Fields(value); len(words) == 2 && strings.EqualFold(cmp.Or(secret.Header, "Authorization"), "Authorization") {
		return words[1], nil
	}
	return cmp.Or(value, secret.Value), nil
}

const copyBufferSize = 32 << 10

type copyBuffers struct{ pool sync.Pool }

func (b *copyBuffers) Get() []byte    { return b.pool.Get().(*[copyBufferSize]byte)[:] }
func (b *copyBuffers) Put(buf []byte) { b.pool.Put((*[copyBufferSize]byte)(buf)) }

package upstream

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/mark3labs/mcp-go/mcp"

	"github.com/deeplinq/deeplinq/internal/egress"
)

// HTTPConfig describes a server that is reached over HTTP.
type HTTPConfig struct {
	// URL is the Streamable HTTP endpoint, or a 2024-11-05 server's SSE endpoint.
	URL string
	// Header is added to every request. An [Identity]'s bearer replaces its
	// Authorization.
	Header http.Header
	// Client supplies the transport. Nothing else of it is used: no redirect is
	// followed, no cookie is kept, and each call's context sets its time limit.
	// The default reaches only public addresses, over HTTPS.
	Client *http.Client
	// MaxReply caps each message that Do reads, in bytes. The default is 4 MiB.
	MaxReply int
	// MaxSessions caps the open sessions. The default is 1024.
	MaxSessions int
	// IdleTimeout ends an unused session. The default is 30 minutes.
	IdleTimeout time.Duration
}

// NewHTTP returns a client for an HTTP server. It connects on first use.
func NewHTTP(cfg HTTPConfig) (*Server, error) {
	u, err := url.Parse(strings.TrimSpace(cfg.URL))
	if err != nil || (u.Scheme != "https" && u.Scheme != "http") || u.Hostname() == "" || u.User != nil {
		return nil, errors.New("the MCP server's URL must look like https://host/path, with no user name or password")
	}
	header, err := staticHeader(cfg.Header)
	if err != nil {
		return nil, err
	}
	if cfg.Client == nil {
		guard, err := egress.New(nil)
		if err != nil {
			return nil, err
		}
		cfg.Client = guard.Client()
	}
	e := &endpoint{url: u, header: header, transport: cfg.Client.Transport, maxReply: positiveOr(cfg.MaxReply, defaultMaxReply)}
	if e.transport == nil {
		e.transport = http.DefaultTransport
	}
	return newServer(&pool{
		connect:        e.connect,
		connectTimeout: 30 * time.Second,
		maxSessions:    positiveOr(cfg.MaxSessions, 1024),
		idleTimeout:    cfg.IdleTimeout,
	}, cfg.MaxReply), nil
}

func staticHeader(in http.Header) (http.Header, error) {
	out := http.Header{"User-Agent": {"deeplinq"}}
	for name, values := range in {
		name = http.CanonicalHeaderKey(strings.TrimSpace(name))
		const tokenChars = "!#$%&'*+-.^_`|~0123456789abcdefghijklmnopqrstuvwxyz"
		if name == "" || strings.Trim(strings.ToLower(name), tokenChars) != "" {
			return nil, errors.New("a header name is empty or has a character that HTTP does not allow")
		}
		switch name {
		case "Accept", "Content-Type", mcp.HeaderProtocolVersion:
			continue // often pasted along; the client writes its own
		case "Idempotency-Key", "X-Idempotency-Key", // these make net/http replay a POST
			"Accept-Encoding", "Connection", "Content-Length", "Host", "Last-Event-Id", "Transfer-Encoding", "Upgrade",
			mcp.HeaderSessionID, mcp.HeaderMethod, mcp.HeaderName:
			return nil, fmt.Errorf("the header %s cannot be configured", name)
		}
		out[name] = make([]string, len(values))
		for i, v := range values {
			if out[name][i] = strings.TrimSpace(v); hasControl(out[name][i]) {
				return nil, fmt.Errorf("the value of the header %s has a control character", name)
			}
		}
	}
	return out, nil
}

func hasControl(s string) bool {
	return strings.ContainsFunc(s, func(r rune) bool { return r < ' ' && r != '\t' || r == 0x7f })
}

// endpoint is what all of an HTTP server's sessions share.
type endpoint struct {
	url       *url.URL
	header    http.Header
	transport http.RoundTripper
	maxReply  int

	legacy   atomic.Bool  // the server is known to need initialize
	http1    atomic.Bool  // its last reply came over HTTP/1
	lingered atomic.Int64 // replies in a row whose stream stayed open
}

// connect tries each transport and era, newest first.
func (e *endpoint) connect(ctx context.Context, id Identity, fresh bool) (*session, error) {
	if fresh || !e.legacy.Load() {
		c := &httpConn{endpoint: e, target: e.url}
		c.setProtocol(mcp.ProtocolVersion20260728)
		s, err := discover(ctx, c, id)
		if err == nil {
			s.stateless = true
			e.legacy.Store(false)
			return s, nil
		}
		// Older servers turn the probe away in every way imaginable, so any
		// answer but a challenge leads to initialize.
		if is[*AuthError](err) || ctx.Err() != nil || errors.Is(err, ErrUnreachable) && !is[statusError](err) {
			return nil, err
		}
	}
	s, err := e.connectLegacy(ctx, id)
	if !is[*AuthError](err) && ctx.Err() == nil {
		e.legacy.Store(err == nil)
	}
	return s, err
}

func (e *endpoint) connectLegacy(ctx context.Context, id Identity) (*session, error) {
	c := &httpConn{endpoint: e, target: e.url}
	s, err := initialize(ctx, c, id, c.setProtocol)
	if err == nil {
		s.stateless = c.session == nil
		return s, nil
	}
	go c.close()
	if !is[*staleError](err) || c.protocol != nil {
		return nil, err
	}
	// The URL takes no POST, so it may be the stream of the 2024-11-05 transport.
	m, streamErr := e.openStream(ctx, id)
	if is[*AuthError](streamErr) || errors.Is(streamErr, errForeignEndpoint) {
		return nil, streamErr
	} else if streamErr != nil {
		return nil, err
	}
	if s, err = initialize(ctx, m, id, nil); err != nil {
		m.close()
	}
	return s, err
}

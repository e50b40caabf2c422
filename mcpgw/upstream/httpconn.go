package upstream

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/mark3labs/mcp-go/mcp"
)

// httpConn is the Streamable HTTP transport: each message is one POST.
type httpConn struct {
	*endpoint
	target *url.URL

	// Header values, fixed once the handshake is over.
	protocol, session []string
	modern            bool

	gone   atomic.Bool
	bearer atomic.Pointer[string] // the latest, for messages outside a call
}

func (c *httpConn) setProtocol(protocol string) {
	c.protocol, c.modern = []string{protocol}, protocol == mcp.ProtocolVersion20260728
}

func (c *httpConn) setBearer(bearer string) {
	if c.lastBearer() != bearer {
		c.bearer.Store(new(bearer))
	}
}

func (c *httpConn) lastBearer() string {
	if b := c.bearer.Load(); b != nil {
		return *b
	}
	return ""
}

func (c *httpConn) alive() bool { return !c.gone.Load() }

func (c *httpConn) close() {
	if c.session == nil || c.gone.Swap(true) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), courtesyTimeout)
	defer cancel()
	if resp, err := c.newExchange(http.MethodDelete, c.lastBearer(), nil).do(ctx); err == nil {
		c.drain(resp)
		resp.Body.Close()
	}
}

func (c *httpConn) send(ctx context.Context, msg []byte) error {
	resp, err := c.newExchange(http.MethodPost, c.lastBearer(), msg).do(ctx)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		return c.refusal(resp, nil)
	}
	c.drain(resp)
	return nil
}

func (c *httpConn) roundTrip(ctx context.Context, call *call) ([]byte, error) {
	req := call.req
	x := c.newExchange(http.MethodPost, req.Identity.Bearer, call.body)
	if c.modern {
		x.set(mcp.HeaderMethod, req.Method)
		if mcp.MethodRequiresNameHeader(mcp.MCPMethod(req.Method)) {
			name, _ := mcp.EncodeHeaderValue(req.Name)
			x.set(mcp.HeaderName, name)
		}
		req.Headers.mirror(req.Arguments, x)
	} else {
		c.setBearer(req.Identity.Bearer)
	}
	resp, err := x.do(ctx)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		return nil, c.refusal(resp, call.id)
	}
	if c.protocol == nil { // the reply to initialize
		if id := resp.Header.Get(mcp.HeaderSessionID); id != "" {
			c.session = []string{id}
		}
	}
	if isEventStream(resp) {
		return c.readStream(ctx, resp, call)
	}
	body, err := readAll(resp.Body, resp.ContentLength, call.dst, call.maxReply)
	if err != nil {
		return nil, interrupted(ctx, err)
	}
	// An error counts whatever its id: a server that could not read ours sends none.
	m := parseMessage(body)
	if !m.answers(call.id) && isNull(m.failure) {
		return nil, unknown(errMalformed)
	}
	return m.outcome()
}

// challenge returns an AuthError if the reply asks for another credential.
func (e *endpoint) challenge(resp *http.Response) error {
	status, challenge := resp.StatusCode, strings.Join(resp.Header.Values("Www-Authenticate"), ", ")
	if status == http.StatusUnauthorized || status == http.StatusForbidden && challenge != "" {
		e.drain(resp)
		return &AuthError{Status: status, Challenge: challenge}
	}
	return nil
}

// refusal turns a reply whose status is not 2xx into an error.
func (c *httpConn) refusal(resp *http.Response, id []byte) error {
	if err := c.challenge(resp); err != nil {
		return err
	}
	status := resp.StatusCode
	// The status stands on its own if the body cannot be read.
	body, _ := readAll(resp.Body, resp.ContentLength, nil, c.maxReply)
	m := parseMessage(body)
	rpc := m.rpcError()
	// A proxy's error page may have a code and a message too, but it has no id.
	answered := rpc != nil && id != nil && m.answers(id)

	var err error
	switch mayHaveRun := status >= 500 || status == http.StatusSeeOther; {
	case answered, rpc != nil && !mayHaveRun && m.id != nil:
		err = rpc
	case mayHaveRun:
		return unknown(statusError(status))
	default:
		err = unreachable(statusError(status))
	}
	if !c.outdated(status, body, rpc, answered) {
		return err
	}
	c.gone.Store(true)
	c.legacy.Store(false) // a server that restarted may have been upgraded
	return &staleError{err}
}

// outdated reports whether a refusal is aimed at the session or the revision,
// and not at the request.
func (c *httpConn) outdated(status int, body []byte, rpc *RPCError, answered bool) bool {
	switch {
	case status != http.StatusBadRequest && status != http.StatusNotFound && status != http.StatusMethodNotAllowed:
		return false
	case rpc != nil && rpc.Code == mcp.UNSUPPORTED_PROTOCOL_VERSION:
		return true
	case c.session == nil:
		return !answered
	case status == http.StatusNotFound && !answered:
		return true
	}
	// Many servers answer a forgotten session with 400 and a sentence.
	body = bytes.ToLower(body)
	return (!answered || rpc.Code == -32000) && (bytes.Contains(body, []byte("session")) || bytes.Contains(body, []byte("not initialized")))
}

// drain reads what follows a reply, so that its connection can be used again.
// Once a server has shown that it keeps streams open, that is seldom tried.
func (e *endpoint) drain(resp *http.Response) {
	const grace, patience, retryEvery = 100 * time.Millisecond, 2, 64
	if resp.ProtoMajor > 1 || resp.ContentLength == 0 {
		return
	}
	if n := e.lingered.Load(); n >= patience && n%retryEvery != 0 {
		e.lingered.Add(1)
		return
	}
	timer := time.AfterFunc(grace, func() { resp.Body.Close() })
	_, _ = io.CopyN(io.Discard, resp.Body, 64<<10)
	if timer.Stop() {
		e.lingered.Store(0)
	} else {
		e.lingered.Add(1)
	}
}

func isEventStream(resp *http.Response) bool {
	kind, _, _ := strings.Cut(resp.Header.Get("Content-Type"), ";")
	return strings.EqualFold(strings.TrimSpace(kind), "text/event-stream")
}

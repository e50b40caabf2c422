package upstream

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"

	"github.com/mark3labs/mcp-go/mcp"
)

// exchange is one HTTP request, with its small parts in one allocation.
type exchange struct {
	conn   *httpConn
	method string
	header http.Header
	body   []byte
	values [6]string
	used   int
	trace  httptrace.ClientTrace
	// dialling is true while the transport looks for a connection. A failure
	// then is certain to have sent nothing.
	dialling atomic.Bool
}

func (c *httpConn) newExchange(method, bearer string, body []byte) *exchange {
	x := &exchange{conn: c, method: method, header: make(http.Header, 8), body: body}
	maps.Copy(x.header, c.header)
	x.set("Accept", "application/json, text/event-stream")
	if body != nil {
		x.set("Content-Type", "application/json")
	}
	if bearer = strings.TrimSpace(bearer); bearer != "" {
		x.set("Authorization", "Bearer "+bearer)
	}
	if c.protocol != nil {
		x.header[mcp.HeaderProtocolVersion] = c.protocol
	}
	if c.session != nil {
		x.header[mcp.HeaderSessionID] = c.session
	}
	return x
}

// set sets a header, whose name must be in canonical form.
func (x *exchange) set(name, value string) {
	if x.used == len(x.values) {
		x.header[name] = []string{value}
		return
	}
	x.values[x.used] = value
	x.used++
	x.header[name] = x.values[x.used-1 : x.used : x.used]
}

func (x *exchange) newBody() (io.ReadCloser, error) {
	return io.NopCloser(bytes.NewReader(x.body)), nil
}

// do sends the request, and sends it again only where the server cannot have
// processed it.
func (x *exchange) do(ctx context.Context) (*http.Response, error) {
	x.trace.GetConn = func(string) { x.dialling.Store(true) }
	x.trace.GotConn = func(httptrace.GotConnInfo) { x.dialling.Store(false) }
	for tries := 1; ; tries++ {
		resp, err := x.conn.transport.RoundTrip(x.request(ctx))
		switch {
		case err == nil:
			if http1 := resp.ProtoMajor == 1; http1 != x.conn.http1.Load() {
				x.conn.http1.Store(http1)
			}
			return resp, nil
		case x.dialling.Load():
			return nil, unreachable(cmp.Or(ctx.Err(), err))
		case hasControl(x.header.Get("Authorization")):
			return nil, unreachable(errors.New("the bearer token has a control character"))
		case !streamRefused(err):
			return nil, interrupted(ctx, err)
		case tries == 3:
			return nil, unreachable(errors.New("it keeps refusing HTTP/2 streams"))
		}
	}
}

func (x *exchange) request(ctx context.Context) *http.Request {
	req := http.Request{Method: x.method, URL: x.conn.target, Header: x.header}
	if x.body != nil {
		req.ContentLength = int64(len(x.body))
		req.Body, _ = x.newBody()
		// With GetBody, HTTP/1 repeats a POST only if none of it was written.
		// HTTP/2 would also repeat one that was reset after it had run.
		if x.conn.http1.Load() {
			req.GetBody = x.newBody
		}
	}
	return req.WithContext(httptrace.WithClientTrace(ctx, &x.trace))
}

// streamRefused reports whether an HTTP/2 server said that it did not process
// the request, as it does whenever it recycles a connection. Only the error's
// text tells; if that changes, the outcome is merely reported as unknown.
func streamRefused(err error) bool {
	cause, ok := strings.CutPrefix(err.Error(), "http2: Transport: cannot retry err [")
	return ok && (strings.Contains(cause, "graceful shutdown GOAWAY") || strings.Contains(cause, "REFUSED_STREAM"))
}

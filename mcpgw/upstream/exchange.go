package upstream

import (
	"bytes"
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

func (x *exchange) do(ctx context.Context) (*http.Response, error) {
	req := http.Request{Method: x.method, URL: x.conn.target, Header: x.header}
	if x.body != nil {
		// With GetBody, net/http moves a POST to another connection only if the
		// server cannot have processed it.
		req.ContentLength, req.GetBody = int64(len(x.body)), x.newBody
		req.Body, _ = x.newBody()
	}
	x.trace.GetConn = func(string) { x.dialling.Store(true) }
	x.trace.GotConn = func(httptrace.GotConnInfo) { x.dialling.Store(false) }
	resp, err := x.conn.transport.RoundTrip(req.WithContext(httptrace.WithClientTrace(ctx, &x.trace)))
	switch {
	case err == nil:
		return resp, nil
	case x.dialling.Load() && ctx.Err() != nil:
		return nil, unreachable(ctx.Err())
	case x.dialling.Load():
		return nil, unreachable(err)
	case hasControl(x.header.Get("Authorization")):
		return nil, unreachable(errors.New("the bearer token has a control character"))
	}
	return nil, interrupted(ctx, err)
}

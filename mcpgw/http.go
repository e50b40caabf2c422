package mcpgw

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"

	"github.com/mark3labs/mcp-go/mcp"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/httpx"
	"github.com/deeplinq/deeplinq/internal/jsonx"
)

const maxBatch = 100

// An exchange is one HTTP request to the MCP endpoint.
type exchange struct {
	*Gateway
	r   *http.Request
	who caller
	// version is the MCP-Protocol-Version header, whose presence picks the dialect.
	version string
	dialect dialect
	modern  bool
	buffers *buffers
	out     replyWriter
}

// ServeHTTP is the MCP endpoint, for every revision from 2024-11-05 to 2026-07-28. It keeps no
// state per connection, and answers on whatever path it is mounted at.
func (g *Gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if httpx.RefuseOrigin(w, r, g.cfg.Origins) || shareWithOrigin(w, r) {
		return
	}
	who, err := g.resolveAtEndpoint(r.Context(), httpx.Bearer(r.Header))
	if errors.Is(err, authz.ErrUnauthenticated) {
		w.Header().Set("WWW-Authenticate", httpx.SignInChallenge(r.Header, g.cfg.ResourceMetadata))
		httpx.Error(w, http.StatusUnauthorized, err.Error())
		return
	}
	if r.Method != http.MethodPost {
		w.Header().Set("Allow", http.MethodPost)
		httpx.Error(w, http.StatusMethodNotAllowed, "The MCP endpoint takes POST only; it opens no stream of its own")
		return
	}
	x := exchange{Gateway: g, r: r, who: who, version: r.Header.Get(mcp.HeaderProtocolVersion), buffers: newBuffers(), out: newReplyWriter(w, r, g.cfg.ResourceMetadata)}
	defer x.buffers.release()
	if x.version != "" {
		x.dialect, x.modern = portable, x.version == mcp.ProtocolVersion20260728
	}

	body, status, failure := x.readBody(w)
	switch {
	case failure != nil:
		x.out.send(status, x.encodeError(nil, nil, failure))
	case bytes.HasPrefix(body, []byte("[")):
		x.serveBatch(body)
	default:
		x.out.send(x.answer(body))
	}
}

// shareWithOrigin lets a page from an allowed origin read the reply, and answers its browser's
// preflight. The endpoint takes no cookies, so the page still needs a token of its own.
func shareWithOrigin(w http.ResponseWriter, r *http.Request) (answered bool) {
	origin := r.Header.Get("Origin")
	if origin == "" {
		return false
	}
	h := w.Header()
	h.Set("Access-Control-Allow-Origin", origin)
	h.Set("Access-Control-Expose-Headers", "WWW-Authenticate")
	h.Add("Vary", "Origin")
	if r.Method != http.MethodOptions {
		return false
	}
	h.Set("Access-Control-Allow-Methods", http.MethodPost)
	// The Mcp-Param headers are named by the tools, so there is no fixed list.
	h.Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
	w.WriteHeader(http.StatusNoContent)
	return true
}

func (x *exchange) readBody(w http.ResponseWriter) (body []byte, status int, failure *RPCError) {
	body, err := httpx.ReadBody(w, x.r, x.buffers.request, maxRequest)
	x.buffers.request = body
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, http.StatusRequestEntityTooLarge, rpcErrorf(mcp.INVALID_REQUEST, "Invalid request: the body is larger than 1 MB (%d bytes)", maxRequest)
	}
	body = httpx.TrimJSON(body)
	if err == nil && jsonx.MayBeTooDeep(body) {
		err = jsonx.Check(body)
	}
	if err != nil {
		return nil, http.StatusBadRequest, rpcErrorf(mcp.PARSE_ERROR, "Parse error: %v", err)
	}
	return body, 0, nil
}

// serveBatch answers the items in order, and writes each answer out before it runs the next.
func (x *exchange) serveBatch(body []byte) {
	items, failure := x.splitBatch(body)
	if failure != nil {
		x.out.send(http.StatusBadRequest, x.encodeError(nil, nil, failure))
		return
	}
	x.out.batch = true
	for _, item := range items {
		if x.r.Context().Err() != nil {
			return
		}
		if status, reply := x.answer(item); status == http.StatusUnauthorized && !x.out.started {
			x.out.batch = false
			x.out.send(status, reply)
			return
		} else if reply != nil {
			x.out.sendItem(reply)
		}
	}
	x.out.endBatch()
}

func (x *exchange) splitBatch(body []byte) (items [][]byte, failure *RPCError) {
	if x.version != "" && x.version != mcp.ProtocolVersion20250326 {
		return nil, rpcErrorf(mcp.INVALID_REQUEST, "Invalid request: MCP %.32s has no batches", x.version)
	}
	errSize := fmt.Errorf("a batch holds 1 to %d messages", maxBatch)
	err := jsonx.Items(body, func(item []byte) error {
		if items = append(items, item); len(items) > maxBatch {
			return errSize
		}
		return nil
	})
	switch {
	case errors.Is(err, errSize), err == nil && len(items) == 0:
		return nil, rpcErrorf(mcp.INVALID_REQUEST, "Invalid request: %v", errSize)
	case err != nil:
		return nil, rpcErrorf(mcp.PARSE_ERROR, "Parse error: %v", err)
	}
	return items, nil
}

// answer handles one message. It returns no reply for a notification.
func (x *exchange) answer(raw []byte) (status int, reply []byte) {
	var m message
	failure := m.parse(raw)
	if failure == nil {
		failure = x.checkRevision(&m)
	}
	if failure != nil {
		if status = http.StatusBadRequest; failure.Code == mcp.INVALID_PARAMS && !x.modern && m.id != nil {
			status = http.StatusOK
		}
		return status, x.encodeError(m.id, &m, failure)
	}
	// The token is judged as of now: a body can arrive long after its headers, and a batch's item
	// long after the one before.
	var err error
	x.who, err = x.resolveAtEndpoint(x.r.Context(), x.who.token)
	if m.id == nil {
		if m.method == "notifications/cancelled" && err == nil {
			x.inFlight.cancel(x.who.authority.Session, jsonx.Get(m.rest, "requestId"))
		}
		return http.StatusAccepted, nil
	}
	var res result
	if err == nil {
		res, err = x.dispatch(x.r.Context(), &m)
	}
	if err != nil {
		return x.statusOf(err), x.encodeError(m.id, &m, err)
	}
	return http.StatusOK, x.encodeResult(&m, res)
}

// checkRevision applies the rules by which a request declares its revision.
func (x *exchange) checkRevision(m *message) *RPCError {
	mismatch := func(cause any) *RPCError { return rpcErrorf(mcp.HEADER_MISMATCH, "Header mismatch: %v", cause) }
	switch {
	case m.version != "" && m.version != x.version && (x.modern || m.version >= mcp.ProtocolVersion20260728):
		return mismatch("the MCP-Protocol-Version header must equal the version in _meta")
	case x.version != "" && !mcp.IsValidProtocolVersion(x.version):
		failure := rpcErrorf(mcp.UNSUPPORTED_PROTOCOL_VERSION, "Unsupported protocol version")
		failure.Data = mustJSON(struct {
			Supported []string `json:"supported"`
			Requested string   `json:"requested"`
		}{mcp.ValidProtocolVersions, clip(x.version, 64)})
		return failure
	case !x.modern || m.id == nil:
		return nil
	case m.version == "" || m.capabilities == nil:
		return rpcErrorf(mcp.INVALID_PARAMS, "Invalid params: _meta needs %s and %s", mcp.MetaKeyProtocolVersion, mcp.MetaKeyClientCapabilities)
	}
	if err := mcp.ValidateStandardHeadersFunc(x.r.Header.Get, x.version, mcp.MCPMethod(m.method), func() (string, bool) { return m.name, m.hasName }); err != nil {
		return mismatch(err)
	}
	return nil
}

func (x *exchange) statusOf(err error) int {
	if errors.Is(err, authz.TokenEnded) || errors.Is(err, authz.ErrUnauthenticated) {
		return http.StatusUnauthorized
	}
	if failure, ok := errors.AsType[*RPCError](err); ok && x.modern {
		switch failure.Code {
		case mcp.METHOD_NOT_FOUND:
			return http.StatusNotFound
		case mcp.HEADER_MISMATCH, mcp.MISSING_REQUIRED_CLIENT_CAPABILITY:
			return http.StatusBadRequest
		}
	}
	return http.StatusOK
}

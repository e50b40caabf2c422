package mcpmock

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/mark3labs/mcp-go/mcp"
)

type session struct {
	initialized bool
	requests    map[string]context.CancelFunc // every id so far
}

// rejection is an HTTP status and the JSON-RPC error, if any, that goes with it.
type rejection struct {
	status int
	err    *Error
}

func badRequest(code int, message string) *rejection {
	return &rejection{http.StatusBadRequest, &Error{Code: code, Message: message}}
}

func (s *Server) modern() bool { return mcp.IsModernProtocol(s.cfg.Protocol) }

// ServeHTTP serves the MCP endpoint.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := &Call{Header: r.Header.Clone(), Session: r.Header.Get(mcp.HeaderSessionID), server: s, w: w}
	if bearer, ok := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer "); ok {
		c.Bearer = bearer
	}
	var err error
	if r.Method != http.MethodPost {
		c.Method = r.Method
	} else if c.Body, err = io.ReadAll(r.Body); err == nil {
		err = c.parse()
	}
	s.mu.Lock()
	s.calls = append(s.calls, c)
	s.mu.Unlock()

	ctx := r.Context()
	if s.cfg.Sessions && !s.modern() {
		ctx = context.WithoutCancel(ctx)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	var no *rejection
	switch accept := r.Header.Get("Accept"); {
	case s.cfg.Authorize != nil && !s.cfg.Authorize(c.Bearer):
		w.Header().Set("WWW-Authenticate", cmp.Or(s.cfg.Challenge, "Bearer"))
		no = &rejection{status: http.StatusUnauthorized}
	case r.Method == http.MethodDelete && s.cfg.Sessions && !s.modern():
		no = s.admitLegacy(c, cancel)
	case r.Method != http.MethodPost:
		no = &rejection{status: http.StatusMethodNotAllowed}
	case !strings.Contains(accept, "application/json") || !strings.Contains(accept, "text/event-stream"):
		no = &rejection{status: http.StatusNotAcceptable}
	case !strings.HasPrefix(r.Header.Get("Content-Type"), "application/json"):
		no = &rejection{status: http.StatusUnsupportedMediaType}
	case err != nil:
		no = badRequest(mcp.PARSE_ERROR, err.Error())
	case s.modern():
		no = s.admitModern(c)
	default:
		no = s.admitLegacy(c, cancel)
	}
	switch {
	case no != nil && no.err != nil:
		c.fail(no.status, no.err)
	case no != nil:
		http.Error(w, http.StatusText(no.status), no.status)
	case c.ID == nil || c.Method == "":
		w.WriteHeader(http.StatusAccepted)
	default:
		s.respond(ctx, c)
	}
}

func (s *Server) admitModern(c *Call) *rejection {
	version := c.Header.Get(mcp.HeaderProtocolVersion)
	switch {
	case version != s.cfg.Protocol:
		no := badRequest(mcp.UNSUPPORTED_PROTOCOL_VERSION, "Unsupported protocol version")
		no.err.Data = fmt.Appendf(nil, `{"supported":[%q],"requested":%s}`, s.cfg.Protocol, quote(version))
		return no
	case c.ID == nil:
		return nil
	case string(c.Meta[mcp.MetaKeyProtocolVersion]) != quote(version) || c.Meta[mcp.MetaKeyClientCapabilities] == nil:
		return badRequest(mcp.INVALID_PARAMS, "_meta lacks the protocol version or the client's capabilities")
	}
	err := mcp.ValidateStandardHeaders(c.Header.Get, version, mcp.MCPMethod(c.Method), c.Params)
	if err == nil && c.Method == string(mcp.MethodToolsCall) {
		if _, schema, ok := find(s.currentTools(), c.Name); ok {
			err = mcp.ValidateParamHeadersLookup(func(name string) (string, bool) {
				return c.Header.Get(name), c.Header.Values(name) != nil
			}, &mcp.Tool{RawInputSchema: schema}, c.Params)
		}
	}
	if err != nil {
		return badRequest(mcp.HEADER_MISMATCH, err.Error())
	}
	return nil
}

func (s *Server) admitLegacy(c *Call, cancel context.CancelFunc) *rejection {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.Method == string(mcp.MethodInitialize) {
		if s.cfg.Sessions {
			id := rand.Text()
			s.sessions[id] = &session{requests: map[string]context.CancelFunc{string(c.ID): cancel}}
			c.w.Header().Set(mcp.HeaderSessionID, id)
		}
		return nil
	}
	version := c.Header.Get(mcp.HeaderProtocolVersion)
	if version != s.cfg.Protocol && (version != "" || s.cfg.Protocol >= mcp.ProtocolVersion20250618) {
		return &rejection{status: http.StatusBadRequest}
	}
	if answer := s.asked[string(c.ID)]; answer != nil && c.Method == "" {
		delete(s.asked, string(c.ID))
		answer <- c
	}
	if !s.cfg.Sessions {
		return nil
	}
	switch sess := s.sessions[c.Session]; {
	case c.Session == "":
		return &rejection{status: http.StatusBadRequest}
	case sess == nil:
		return &rejection{status: http.StatusNotFound}
	case c.Method == http.MethodDelete:
		s.endSession(c.Session)
	case c.Method == string(mcp.MethodNotificationInitialized):
		sess.initialized = true
	case c.Method == string(mcp.MethodNotificationCancelled) && sess.requests[string(c.requestID)] != nil:
		sess.requests[string(c.requestID)]()
	case c.ID == nil || c.Method == "":
	case !sess.initialized:
		return badRequest(mcp.INVALID_REQUEST, "notifications/initialized must come first")
	case sess.requests[string(c.ID)] != nil:
		return badRequest(mcp.INVALID_REQUEST, "the request id was used before")
	default:
		sess.requests[string(c.ID)] = cancel
	}
	return nil
}

// endSession needs s.mu.
func (s *Server) endSession(id string) {
	for _, cancel := range s.sessions[id].requests {
		cancel()
	}
	delete(s.sessions, id)
}

func (s *Server) respond(ctx context.Context, c *Call) {
	handler := s.cfg.Methods[c.Method]
	if handler == nil {
		handler = s.builtIn
	}
	result, err := handler(ctx, c)
	if err == nil {
		c.reply(http.StatusOK, "result", result)
		return
	}
	e, ok := errors.AsType[*Error](err)
	if !ok {
		e = &Error{Code: mcp.INTERNAL_ERROR, Message: err.Error()}
	}
	status := http.StatusOK
	if s.modern() && e.Code == mcp.METHOD_NOT_FOUND {
		status = http.StatusNotFound
	}
	c.fail(status, e)
}

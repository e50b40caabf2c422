// Package upstream is the gateway's client for external MCP servers.
//
// Make a [Server] with [NewHTTP] or [NewStdio], read what it offers with
// [Server.Snapshot], and call it with [Server.Do]. The client finds out which
// protocol revision a server speaks, from 2024-11-05 to 2026-07-28, and keeps a
// separate session for each [Identity] where the revision has sessions.
//
// Messages stay raw JSON, so unknown fields, content types and the digits of
// numbers pass unchanged. There is one exception: in a reply that is not valid
// Unicode, such as text cut in the middle of an emoji, each broken sequence
// becomes U+FFFD. A reply with a duplicate member name is refused.
package upstream

import (
	"context"
	"encoding/json"
	"errors"
	"sync/atomic"
)

// IdempotencyKey is the _meta member that carries [Request.Key].
const IdempotencyKey = "dev.deeplinq/idempotency-key"

const defaultMaxReply = 4 << 20

// Identity says on whose behalf a request is made.
type Identity struct {
	// Key selects the session or process. Different keys never share one.
	Key string
	// Bearer, if set, is the HTTP bearer token. It may change between calls.
	Bearer string
}

// Request is one call to a server.
type Request struct {
	Identity Identity
	// Method is a JSON-RPC method, such as tools/call or resources/read.
	Method string
	// Name is the tool's or prompt's name, or the resource's URI.
	Name string
	// Arguments is sent byte for byte as params.arguments, except that on
	// stdio a line break between tokens becomes a space.
	Arguments json.RawMessage
	// Params is an object of further params members, or nil. Members named
	// name, uri, arguments or _meta, in any letter case, are left out.
	Params json.RawMessage
	// Meta is the caller's _meta object, or nil. Members that the protocol
	// reserves, progressToken and [IdempotencyKey] are left out.
	Meta json.RawMessage
	// Capabilities is the object of client capabilities to declare to a
	// 2026-07-28 server. Nil declares none.
	Capabilities json.RawMessage
	// Headers mirrors arguments into HTTP headers. It may be nil.
	Headers *ParamHeaders
	// Key is the idempotency key. It is sent in _meta and as the JSON-RPC id,
	// which alone takes a suffix on a retry or where it would repeat an id.
	// Empty means a fresh id and no key.
	Key string
	// Attempt counts the attempts that earlier calls made under Key.
	Attempt int
	// Idempotent allows one more attempt after an ambiguous failure.
	Idempotent bool
	// Progress, if set, receives the params of each progress notification, on
	// the goroutine that called Do. The bytes are valid until it returns.
	Progress func(params json.RawMessage)
}

// Server is one external MCP server. It is safe for concurrent use.
type Server struct {
	pool     *pool
	maxReply int
	lastID   atomic.Int64
}

// Close ends every session and process, and waits for that. Later calls fail
// with [ErrUnreachable].
func (s *Server) Close() error {
	s.pool.close()
	return nil
}

// Do sends req and returns the reply's result, a valid JSON object. The reply
// is read into dst, which may be nil, and the result may alias it.
//
// The error is an [*RPCError] or an [*AuthError], or it wraps [ErrUnreachable],
// [ErrOutcomeUnknown] or [ErrTooLarge]. If ctx ends first, the request is
// cancelled upstream, and the error wraps ctx's too.
func (s *Server) Do(ctx context.Context, req *Request, dst []byte) (result []byte, err error) {
	err = s.run(ctx, req.Identity, false, req.Idempotent, func(sess *session, retries int) (err error) {
		c := call{req: req, attempt: req.Attempt + retries, dst: dst, maxReply: s.maxReply}
		result, err = sess.do(ctx, &c, &s.lastID)
		return err
	})
	return result, err
}

// run gives op the identity's session, and holds the rules for a second try:
// on a new session if the server turned the old one away unheard, and, for an
// idempotent op alone, after an ambiguous failure.
func (s *Server) run(ctx context.Context, id Identity, fresh, idempotent bool, op func(sess *session, retries int) error) error {
	try := func(retries int) error {
		sess, slot, err := s.pool.acquire(ctx, id, fresh)
		if err != nil {
			return err
		}
		defer s.pool.release(slot)
		return op(sess, retries)
	}
	err := try(0)
	if err == nil {
		return nil
	}
	if is[*staleError](err) {
		err = unwrapStale(try(0))
	}
	if !idempotent || !errors.Is(err, ErrOutcomeUnknown) || ctx.Err() != nil {
		return err
	}
	again := try(1)
	if notExecuted(again) {
		return err // the first attempt may still have run
	}
	return again
}

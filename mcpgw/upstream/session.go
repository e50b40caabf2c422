package upstream

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/mark3labs/mcp-go/mcp"
)

// courtesyTimeout bounds a message that no caller waits for: a cancellation,
// the answer to a server's request, the end of a session.
const courtesyTimeout = 5 * time.Second

// conn carries messages to a server.
type conn interface {
	// roundTrip sends a request and returns its result.
	roundTrip(ctx context.Context, c *call) ([]byte, error)
	// send delivers a message that has no reply.
	send(ctx context.Context, msg []byte) error
	alive() bool
	close()
}

// call is one attempt at a request.
type call struct {
	req      *Request
	attempt  int
	dst      []byte
	maxReply int
	id, body []byte
}

// session is a conn and what was agreed on it.
type session struct {
	conn         conn
	protocol     string
	capabilities jsontext.Value
	stateless    bool // the server holds nothing for it
	ids          idSet
}

func (s *session) modern() bool { return s.protocol == mcp.ProtocolVersion20260728 }

// shared reports whether every identity can use the session. Closing a
// request's stream then cancels it, and its id is free once it has ended.
func (s *session) shared() bool { return s.stateless && s.modern() }

func (s *session) do(ctx context.Context, c *call, lastID *atomic.Int64) (result []byte, err error) {
	if c.req.Key == "" {
		c.id = strconv.AppendInt(nil, lastID.Add(1), 10)
	} else {
		c.id = s.ids.claim(c.req.Key, c.attempt)
		if s.shared() {
			defer s.ids.free(c.id)
		}
	}
	if c.body, err = encode(c.req, c.id, s.modern()); err != nil {
		return nil, unreachable(err)
	}
	result, err = s.conn.roundTrip(ctx, c)
	if err != nil && !s.shared() && ctx.Err() != nil && errors.Is(err, ErrOutcomeUnknown) {
		go courtesy(context.Background(), s.conn,
			fmt.Appendf(nil, `{"jsonrpc":"2.0","method":%q,"params":{"requestId":%s}}`, mcp.MethodNotificationCancelled, c.id))
	}
	return result, err
}

// courtesy sends a message whose loss the client can do nothing about.
func courtesy(ctx context.Context, c conn, msg []byte) {
	ctx, cancel := context.WithTimeout(ctx, courtesyTimeout)
	defer cancel()
	_ = c.send(ctx, msg)
}

// greeting is the result of server/discover or initialize.
type greeting struct {
	Supported    []string       `json:"supportedVersions"`
	Protocol     string         `json:"protocolVersion"`
	Capabilities jsontext.Value `json:"capabilities"`
}

// greet sends a handshake request. Its id is negative, apart from all others.
func greet(ctx context.Context, c conn, req *Request, modern bool) (g greeting, err error) {
	id := []byte("-2")
	if modern {
		id = []byte("-1")
	}
	body, err := encode(req, id, modern)
	if err != nil {
		return g, err
	}
	result, err := c.roundTrip(ctx, &call{req: req, maxReply: defaultMaxReply, id: id, body: body})
	if rpc, ok := errors.AsType[*RPCError](err); ok && rpc.Code == mcp.UNSUPPORTED_PROTOCOL_VERSION {
		return g, fmt.Errorf("%w: %w", errRevision, rpc)
	} else if err != nil {
		return g, err
	}
	if json.Unmarshal(result, &g) != nil {
		return g, errMalformed
	}
	if !isObject(g.Capabilities) {
		g.Capabilities = jsontext.Value("{}")
	}
	return g, nil
}

var errRevision = errors.New("it supports no protocol revision from 2024-11-05 to 2026-07-28")

// discover opens a 2026-07-28 session.
func discover(ctx context.Context, c conn, id Identity) (*session, error) {
	g, err := greet(ctx, c, &Request{Identity: id, Method: string(mcp.MethodServerDiscover)}, true)
	if err != nil {
		return nil, err
	}
	if !slices.Contains(g.Supported, mcp.ProtocolVersion20260728) {
		return nil, errRevision
	}
	return &session{conn: c, protocol: mcp.ProtocolVersion20260728, capabilities: g.Capabilities}, nil
}

// initialize opens a session of an earlier revision. If agreed is not nil, it
// learns the revision before anything else is sent.
func initialize(ctx context.Context, c conn, id Identity, agreed func(protocol string)) (*session, error) {
	const params = `{"protocolVersion":"` + mcp.LATEST_LEGACY_PROTOCOL_VERSION + `","capabilities":{},"clientInfo":` + clientInfo + `}`
	g, err := greet(ctx, c, &Request{Identity: id, Method: string(mcp.MethodInitialize), Params: []byte(params)}, false)
	if err != nil {
		return nil, err
	}
	if !slices.Contains(mcp.LegacyProtocolVersions(), g.Protocol) {
		return nil, errRevision
	}
	if agreed != nil {
		agreed(g.Protocol)
	}
	if err := c.send(ctx, fmt.Appendf(nil, `{"jsonrpc":"2.0","method":%q}`, mcp.MethodNotificationInitialized)); err != nil {
		return nil, err
	}
	return &session{conn: c, protocol: g.Protocol, capabilities: g.Capabilities}, nil
}

// maxIDs bounds the ids that one session remembers. Past it, every id gets a
// serial number, which keeps it unique without ending the session.
const maxIDs = 1 << 15

// idSet hands out request ids that derive from keys and never repeat.
type idSet struct {
	mu     sync.Mutex
	seed   maphash.Seed
	used   map[uint64]struct{}
	serial int64
}

func (s *idSet) claim(key string, attempt int) []byte {
	if attempt > 0 {
		key += "." + strconv.Itoa(attempt)
	}
	id := appendQuoted(make([]byte, 0, len(key)+16), key)
	stem := len(id) - 1

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.used == nil {
		s.seed, s.used = maphash.MakeSeed(), map[uint64]struct{}{}
	}
	full := len(s.used) >= maxIDs
	for skip := full; ; skip = false {
		hash := maphash.Bytes(s.seed, id)
		if _, taken := s.used[hash]; !taken && !skip {
			if !full {
				s.used[hash] = struct{}{}
			}
			return id
		}
		s.serial++
		id = append(strconv.AppendInt(append(id[:stem], '~'), s.serial, 10), '"')
	}
}

func (s *idSet) free(id []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.used, maphash.Bytes(s.seed, id))
}

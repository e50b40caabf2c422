package upstream

import (
	"context"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/mark3labs/mcp-go/mcp"
)

// Limits on one list, of tools or of prompts.
const (
	maxListing     = 32 << 20
	maxDefinitions = 20_000
	maxPages       = 10_000
)

// Snapshot is what a server offers to one identity.
type Snapshot struct {
	// Protocol is the revision in use.
	Protocol string
	// Capabilities is the server's capabilities object.
	Capabilities stdjson.RawMessage
	// Tools and Prompts are sorted by name.
	Tools, Prompts []Definition
}

// Definition is a tool or a prompt, exactly as the server listed it.
type Definition struct {
	Name string
	JSON stdjson.RawMessage
}

// Snapshot reads every page of the server's tools and, if it declares them, its
// prompts. Each list may hold 20,000 entries in 10,000 pages and 32 MiB. A
// repeated cursor or name is an error; other errors are those of [Server.Do].
func (s *Server) Snapshot(ctx context.Context, id Identity) (Snapshot, error) {
	var snap Snapshot
	err := s.run(ctx, id, true, true, func(sess *session, _ int) (err error) {
		snap = Snapshot{Protocol: sess.protocol, Capabilities: slices.Clone([]byte(sess.capabilities))}
		fetch := func(method string, params []byte, limit int) ([]byte, error) {
			return sess.do(ctx, &call{req: &Request{Identity: id, Method: method, Params: params}, maxReply: limit}, &s.lastID)
		}
		declares := func(kind string) bool { return !isNull(member(sess.capabilities, kind)) }
		// Some servers have tools that they forget to declare.
		if snap.Tools, err = list(fetch, "tools", !declares("tools")); err == nil && declares("prompts") {
			snap.Prompts, err = list(fetch, "prompts", true)
		}
		return err
	})
	if err != nil {
		return Snapshot{}, err
	}
	return snap, nil
}

// list reads all pages of one kind. If optional, the server may lack the method.
func list(fetch func(method string, params []byte, limit int) ([]byte, error), kind string, optional bool) ([]Definition, error) {
	var (
		method  = kind + "/list"
		byName  = map[string]jsontext.Value{}
		cursors = map[string]bool{}
		budget  = maxListing
		params  []byte
		// An empty cursor is valid, yet many servers mean "no more" by it. They
		// show that by rejecting it, or by starting over.
		emptyCursor bool
	)
pages:
	for {
		result, err := fetch(method, params, budget)
		if rpc, ok := errors.AsType[*RPCError](err); ok &&
			(emptyCursor && rpc.Code == mcp.INVALID_PARAMS || optional && params == nil && rpc.Code == mcp.METHOD_NOT_FOUND) {
			break
		} else if errors.Is(err, ErrTooLarge) {
			return nil, fmt.Errorf("%s: %w", method, tooLarge(maxListing))
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", method, err)
		}
		budget -= len(result)

		items, next, err := parsePage(result, kind)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", method, err)
		}
		for i, item := range items {
			name := string(unquote(member(item, "name")))
			switch _, seen := byName[name]; {
			case name == "":
				return nil, fmt.Errorf("%s: entry %d has no name", method, len(byName)+1)
			case seen && emptyCursor && i == 0:
				break pages
			case seen:
				return nil, fmt.Errorf("%s: entry %d repeats the name of an earlier one", method, len(byName)+1)
			case len(byName) == maxDefinitions:
				return nil, fmt.Errorf("%s: %w: the limit is %d entries", method, ErrTooLarge, maxDefinitions)
			}
			byName[name] = item
		}

		switch {
		case next == nil, emptyCursor && *next == "" && len(items) == 0:
			break pages
		case cursors[*next]:
			return nil, fmt.Errorf("%s: the server repeated a cursor", method)
		case len(cursors)+1 == maxPages:
			return nil, fmt.Errorf("%s: %w: the limit is %d pages", method, ErrTooLarge, maxPages)
		}
		cursors[*next], emptyCursor = true, *next == ""
		params = append(appendQuoted([]byte(`{"cursor":`), *next), '}')
	}

	var defs []Definition
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		defs = append(defs, Definition{Name: name, JSON: stdjson.RawMessage(byName[name])})
	}
	return defs, nil
}

func parsePage(result []byte, kind string) (items []jsontext.Value, next *string, err error) {
	var rawItems, rawNext []byte = nil, []byte("null")
	err = eachMember(result, func(name, value []byte) {
		switch string(name) {
		case kind:
			rawItems = value
		case "nextCursor":
			rawNext = value
		}
	})
	if err != nil || json.Unmarshal(rawItems, &items) != nil || json.Unmarshal(rawNext, &next) != nil {
		return nil, nil, fmt.Errorf("the result is not a page of %s", kind)
	}
	return items, next, nil
}

package mcpgw

import (
	"context"
	"encoding/base64"
	stdjson "encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/mark3labs/mcp-go/mcp"

	"github.com/deeplinq/deeplinq/internal/jsonx"
)

// listTimeout keeps one slow server from holding up the list of every server's resources.
const listTimeout = 10 * time.Second

func (x *exchange) getPrompt(ctx context.Context, m *message) (result, error) {
	c := x.newCall(m, x.who.tools.prompts.byName[m.name])
	res, err := x.run(ctx, c)
	return x.routeLinks(ctx, c, res), err
}

func (x *exchange) readResource(ctx context.Context, m *message) (res result, err error) {
	e, uri := x.route(ctx, m.name)
	c := x.newCall(m, e)
	// Rules, approvals and the audit trail see the URI as the call's one argument.
	c.relay.Name, c.arguments = uri, append(jsonx.AppendMember([]byte("{"), "uri", jsonx.String(uri)), '}')
	if res, err = x.run(ctx, c); err != nil || res.NeedsInput {
		return res, err
	}
	if uri != m.name {
		res.json = editItems(res.json, "contents", func(item []byte) []byte { return prefixMember(item, "uri", uriPrefix(e)) })
	}
	if !x.modern {
		return res, nil
	}
	// The grant can end at any moment, whatever the upstream says about caching.
	res.json, err = jsonx.Set(res.json, jsonx.Member{Name: "ttlMs", Value: []byte("0")}, jsonx.Member{Name: "cacheScope", Value: []byte(`"private"`)})
	return res, err
}

// complete follows its target: it needs the permission of the prompt or of the resources.
func (x *exchange) complete(ctx context.Context, m *message) (result, error) {
	kind := string(jsonx.Unquote(jsonx.Get(m.rest, "ref", "type")))
	var e *entry
	var key, target string
	switch kind {
	case "ref/prompt":
		key, m.name = "name", string(jsonx.Unquote(jsonx.Get(m.rest, "ref", "name")))
		if e = x.who.tools.prompts.byName[m.name]; e != nil {
			target = e.tool.Name
		}
	case "ref/resource":
		key, m.name = "uri", string(jsonx.Unquote(jsonx.Get(m.rest, "ref", "uri")))
		e, target = x.route(ctx, m.name)
	default:
		return result{}, rpcErrorf(mcp.INVALID_PARAMS, "Invalid params: ref.type must be ref/prompt or ref/resource")
	}
	ref := mustJSON(map[string]string{"type": kind, key: target})
	c := x.newCall(m, e)
	var err error
	if c.relay.Params, err = jsonx.Set(m.rest, jsonx.Member{Name: "ref", Value: ref}); err != nil {
		return result{}, err
	}
	c.arguments = c.relay.Params
	return x.run(ctx, c)
}

// A resourcePage is one server's part of a list.
type resourcePage struct {
	items []stdjson.RawMessage
	next  *string
	err   error
}

// listResources asks every server at once and joins their pages. The cursor holds the next cursor
// of each server that has more. A server that fails is left out, unless all do.
func (x *exchange) listResources(ctx context.Context, m *message) (result, error) {
	member, uriKey := "resources", "uri"
	if m.method == string(mcp.MethodResourcesTemplatesList) {
		member, uriKey = "resourceTemplates", "uriTemplate"
	}
	servers, plain := x.resourceServers(ctx)
	var cursors map[string]*string
	if cursor := jsonx.Unquote(jsonx.Get(m.rest, "cursor")); len(cursor) > 0 {
		decoded, err := base64.RawURLEncoding.DecodeString(string(cursor))
		if err != nil || json.Unmarshal(decoded, &cursors) != nil {
			return result{}, rpcErrorf(mcp.INVALID_PARAMS, "Invalid params: unknown cursor")
		}
		servers = slices.DeleteFunc(servers, func(e *entry) bool { return cursors[e.source.Name] == nil })
	}
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	pages := make([]resourcePage, len(servers))
	var asked sync.WaitGroup
	for i, e := range servers {
		asked.Go(func() {
			if pages[i] = x.resourcePage(ctx, m, e, member, cursors[e.source.Name]); e != plain {
				for j, item := range pages[i].items {
					pages[i].items[j] = prefixMember(item, uriKey, uriPrefix(e))
				}
			}
		})
	}
	asked.Wait()
	if len(pages) > 0 && !slices.ContainsFunc(pages, func(p resourcePage) bool { return p.err == nil }) {
		return result{}, pages[0].err
	}
	var items []stdjson.RawMessage
	next := map[string]string{}
	for i, page := range pages {
		if items = append(items, page.items...); page.next != nil {
			next[servers[i].source.Name] = *page.next
		}
	}
	list := jsonx.AppendMember([]byte("{"), member, mustJSON(items))
	if len(next) > 0 {
		list = jsonx.AppendMember(list, "nextCursor", jsonx.String(base64.RawURLEncoding.EncodeToString(mustJSON(next))))
	}
	return x.endList(list), nil
}

func (x *exchange) resourcePage(ctx context.Context, m *message, e *entry, member string, cursor *string) (page resourcePage) {
	c := &call{caller: x.who, method: m.method, name: e.name, entry: e, relay: Relay{Meta: m.meta}, buffers: newBuffers()}
	defer c.buffers.release()
	if cursor != nil {
		c.relay.Params = mustJSON(map[string]string{"cursor": *cursor})
	}
	res, err := x.run(ctx, c)
	if err != nil {
		return resourcePage{err: err}
	}
	if json.Unmarshal(jsonx.Get(res.json, member), &page.items) != nil {
		return resourcePage{err: &backendFailure{reasonBackend, e.source.Name + " answered with a malformed list"}}
	}
	if next := jsonx.Unquote(jsonx.Get(res.json, "nextCursor")); next != nil {
		page.next = new(string(next))
	}
	return page
}

package mcpgw

import (
	"bytes"
	"context"
	"slices"
	"strings"

	"github.com/deeplinq/deeplinq/internal/jsonx"
)

// uriPrefix is put in front of a server's URIs when the caller has several servers' resources.
// The result is still a URI, such as "mcp-crm+file:///notes". A scheme cannot have an underscore,
// and a slug cannot have a dot.
func uriPrefix(e *entry) string { return "mcp-" + strings.ReplaceAll(e.source.Name, "_", ".") + "+" }

// resourceServers returns the servers whose resources the caller may read, and the one among them,
// if any, whose URIs are used as they are: the unprefixed server, or else the only one.
func (x *exchange) resourceServers(ctx context.Context) (servers []*entry, plain *entry) {
	servers = slices.Collect(x.who.visible(ctx, x.who.tools.resources))
	for _, e := range servers {
		if len(servers) == 1 || e.source.External.Unprefixed {
			plain = e
		}
	}
	return servers, plain
}

// route returns the server that a URI belongs to, or nil, and the URI as that server knows it.
func (x *exchange) route(ctx context.Context, uri string) (*entry, string) {
	servers, plain := x.resourceServers(ctx)
	for _, e := range servers {
		if own, ok := strings.CutPrefix(uri, uriPrefix(e)); ok {
			return e, own
		}
	}
	return plain, uri
}

// routeLinks prefixes the resource links in a tool's or prompt's result as the server's resources
// are listed, so that following one leads back to that server. A web link, which a client can open
// for itself, is left alone.
func (x *exchange) routeLinks(ctx context.Context, c *call, res result) result {
	if len(x.who.tools.resources) < 2 || c.entry == nil || !bytes.Contains(res.json, []byte(`"resource_link"`)) {
		return res
	}
	servers, plain := x.resourceServers(ctx)
	i := slices.IndexFunc(servers, func(e *entry) bool { return e.source.Name == c.entry.source.Name })
	if i < 0 || servers[i] == plain {
		return res
	}
	link := func(block []byte) []byte {
		scheme, _, _ := strings.Cut(strings.ToLower(string(jsonx.Unquote(jsonx.Get(block, "uri")))), ":")
		if string(jsonx.Get(block, "type")) != `"resource_link"` || scheme == "http" || scheme == "https" {
			return block
		}
		return prefixMember(block, "uri", uriPrefix(servers[i]))
	}
	if c.method == methodCall {
		res.json = editItems(res.json, "content", link)
	} else {
		res.json = editItems(res.json, "messages", func(message []byte) []byte { return editMember(message, "content", link) })
	}
	return res
}

// editMember returns object with one member's value edited. These edits leave whatever does not
// have the expected shape as the upstream sent it.
func editMember(object []byte, name string, edit func(value []byte) []byte) []byte {
	if value := jsonx.Get(object, name); value != nil {
		if edited, err := jsonx.Set(object, jsonx.Member{Name: name, Value: edit(value)}); err == nil {
			return edited
		}
	}
	return object
}

// editItems edits each item of a member that is an array.
func editItems(object []byte, name string, edit func(item []byte) []byte) []byte {
	return editMember(object, name, func(array []byte) []byte {
		var items [][]byte
		err := jsonx.Items(array, func(item []byte) error {
			items = append(items, edit(item))
			return nil
		})
		if err != nil {
			return array
		}
		return slices.Concat([]byte("["), bytes.Join(items, []byte(",")), []byte("]"))
	})
}

// prefixMember prefixes a member that is a string.
func prefixMember(object []byte, name, prefix string) []byte {
	return editMember(object, name, func(value []byte) []byte {
		if value[0] != '"' {
			return value
		}
		return jsonx.String(prefix + string(jsonx.Unquote(value)))
	})
}

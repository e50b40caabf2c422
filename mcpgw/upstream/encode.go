package upstream

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/mark3labs/mcp-go/mcp"
)

const (
	clientInfo = `{"name":"deeplinq","version":"1"}`
	modernMeta = `"` + mcp.MetaKeyProtocolVersion + `":"` + mcp.ProtocolVersion20260728 + `","` +
		mcp.MetaKeyClientInfo + `":` + clientInfo + `,"` + mcp.MetaKeyClientCapabilities + `":`
)

// encode writes a request. Every raw part is validated, so that none can add
// to or override the members around it.
func encode(r *Request, id []byte, modern bool) ([]byte, error) {
	size := 160 + len(r.Method) + len(r.Name) + len(r.Arguments) + len(r.Params) + len(r.Meta) + 3*len(id)
	if modern {
		size += len(modernMeta) + len(r.Capabilities)
	}
	b := append(make([]byte, 0, size), `{"jsonrpc":"2.0","id":`...)
	b = append(b, id...)
	b = appendQuoted(append(b, `,"method":`...), r.Method)
	b = append(b, `,"params":{`...)
	if r.Name != "" {
		field := "name"
		if r.Method == string(mcp.MethodResourcesRead) {
			field = "uri"
		}
		b = appendQuoted(appendName(b, field), r.Name)
	}
	if len(r.Arguments) > 0 {
		if !jsontext.Value(r.Arguments).IsValid() {
			return nil, errors.New("the arguments are not valid JSON")
		}
		b = append(appendName(b, "arguments"), r.Arguments...)
	}
	b, err := appendMembers(b, r.Params, ownParam)
	if err != nil {
		return nil, fmt.Errorf("params: %w", err)
	}
	if b, err = appendMeta(b, r, id, modern); err != nil {
		return nil, err
	}
	return append(b, "}}"...), nil
}

func appendMeta(b []byte, r *Request, id []byte, modern bool) ([]byte, error) {
	without := len(b)
	b = append(appendName(b, "_meta"), '{')
	empty := len(b)
	if modern {
		b = append(append(b, modernMeta...), '{')
		var err error
		if b, err = appendMembers(b, r.Capabilities, func([]byte) bool { return false }); err != nil {
			return nil, fmt.Errorf("capabilities: %w", err)
		}
		b = append(b, '}')
	}
	if r.Key != "" {
		b = appendQuoted(appendName(b, IdempotencyKey), r.Key)
	}
	if r.Progress != nil {
		b = append(appendName(b, "progressToken"), id...)
	}
	b, err := appendMembers(b, r.Meta, ownMeta)
	switch {
	case err != nil:
		return nil, fmt.Errorf("_meta: %w", err)
	case len(b) == empty:
		return b[:without], nil
	}
	return append(b, '}'), nil
}

// appendName starts a member of the object that b leaves open.
func appendName[T ~string | ~[]byte](b []byte, name T) []byte {
	if b[len(b)-1] != '{' {
		b = append(b, ',')
	}
	return append(appendQuoted(b, name), ':')
}

func appendMembers(b, obj []byte, skip func(name []byte) bool) ([]byte, error) {
	if isNull(obj) {
		return b, nil
	}
	err := eachMember(obj, func(name, value []byte) {
		if !skip(name) {
			b = append(appendName(b, name), value...)
		}
	})
	return b, err
}

// ownParam ignores case because some servers do: "Name" could pick their tool.
func ownParam(name []byte) bool { return oneOf(name, "name", "uri", "arguments", "_meta") }

func ownMeta(name []byte) bool {
	// The protocol reserves every prefix whose second label is one of its own.
	prefix, _, prefixed := bytes.Cut(name, []byte("/"))
	_, labels, _ := bytes.Cut(prefix, []byte("."))
	second, _, _ := bytes.Cut(labels, []byte("."))
	return prefixed && oneOf(second, "modelcontextprotocol", "mcp") || oneOf(name, "progressToken", IdempotencyKey)
}

func oneOf(name []byte, names ...string) bool {
	return slices.ContainsFunc(names, func(n string) bool { return strings.EqualFold(string(name), n) })
}

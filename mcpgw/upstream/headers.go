package upstream

import (
	"net/http"
	"strconv"

	"github.com/mark3labs/mcp-go/mcp"
)

// ParamHeaders lists the arguments that a tool wants repeated in HTTP headers.
type ParamHeaders struct {
	header   string // for this property; empty if it only leads to others
	children map[string]*ParamHeaders
}

// CompileParamHeaders reads the x-mcp-header annotations of a tool's input
// schema. It returns nil if there are none. On an error the protocol says to
// leave the tool out.
func CompileParamHeaders(inputSchema []byte) (*ParamHeaders, error) {
	tool := &mcp.Tool{RawInputSchema: inputSchema}
	if err := mcp.ValidateParamHeaderAnnotations(tool); err != nil {
		return nil, err
	}
	bindings := mcp.ExtractParamHeaderBindings(tool)
	if len(bindings) == 0 {
		return nil, nil
	}
	root := new(ParamHeaders)
	for _, b := range bindings {
		node := root
		for _, name := range b.Path {
			if node.children == nil {
				node.children = map[string]*ParamHeaders{}
			}
			if node.children[name] == nil {
				node.children[name] = new(ParamHeaders)
			}
			node = node.children[name]
		}
		node.header = http.CanonicalHeaderKey(b.HeaderName())
	}
	return root, nil
}

// mirror sets the headers for value, which is valid JSON or empty.
func (p *ParamHeaders) mirror(value []byte, x *exchange) {
	if p == nil || isNull(value) {
		return
	}
	if text, ok := headerText(value); ok && p.header != "" {
		encoded, _ := mcp.EncodeHeaderValue(text)
		x.set(p.header, encoded)
	} else if p.children != nil {
		_ = eachMember(value, func(name, v []byte) { p.children[string(name)].mirror(v, x) })
	}
}

func headerText(value []byte) (string, bool) {
	switch value[0] {
	case '{', '[':
		return "", false
	case '"':
		return string(unquote(value)), true
	}
	// An integer may be written 1.0 or 1e3. Any other literal stands as it is.
	if f, err := strconv.ParseFloat(string(value), 64); err == nil && f > -1<<53 && f < 1<<53 && f == float64(int64(f)) {
		return strconv.FormatInt(int64(f), 10), true
	}
	return string(value), true
}

package mcpgw

import (
	"errors"
	"fmt"
	"strings"

	"github.com/mark3labs/mcp-go/mcp"

	"github.com/deeplinq/deeplinq/internal/jsonx"
	"github.com/deeplinq/deeplinq/internal/mcpwire"
)

const (
	extensionTasks = "io.modelcontextprotocol/tasks"
)

// A message is one JSON-RPC request or notification. Its byte slices are raw JSON from the body.
type message struct {
	// id is nil for a notification. method is empty for a response, which is ignored.
	id     []byte
	method string
	params []byte

	// name is params.name, or params.uri in a request about a resource.
	name      string
	hasName   bool
	arguments []byte
	state     string
	// rest is an object of the other parameters, or nil.
	rest []byte

	meta          []byte
	version       string
	capabilities  []byte
	progressToken []byte
	step          string
}

func rpcErrorf(code int, format string, args ...any) *RPCError {
	return &RPCError{Code: code, Message: fmt.Sprintf(format, args...)}
}

// parse reads one message strictly. On an error, m.id is set if it could be read.
func (m *message) parse(raw []byte) *RPCError {
	var version, method []byte
	var response bool
	err := jsonx.Members(raw, func(name, value []byte) error {
		switch string(name) {
		case "jsonrpc":
			version = value
		case "id":
			m.id = value
		case "method":
			method = value
		case "params":
			m.params = value
		case "result", "error":
			response = true
		}
		return nil
	})
	if err != nil {
		m.id = nil
		if err := jsonx.Check(raw); err != nil {
			return rpcErrorf(mcp.PARSE_ERROR, "Parse error: %v", err)
		}
		return rpcErrorf(mcp.INVALID_REQUEST, "Invalid request: a message must be a JSON object")
	}
	if response && method == nil {
		m.id = nil
		return nil
	}
	if m.id != nil && m.id[0] != '"' && m.id[0] != '-' && (m.id[0] < '0' || m.id[0] > '9') {
		m.id = nil
		return rpcErrorf(mcp.INVALID_REQUEST, "Invalid request: id must be a string or a number")
	}
	if m.method = string(jsonx.Unquote(method)); m.method == "" || string(jsonx.Unquote(version)) != mcp.JSONRPC_VERSION {
		return rpcErrorf(mcp.INVALID_REQUEST, `Invalid request: a message needs "jsonrpc": "2.0" and a method`)
	}
	if m.params != nil && string(m.params) != "null" {
		if err := m.parseParams(); err != nil {
			return rpcErrorf(mcp.INVALID_PARAMS, "Invalid params: %v", err)
		}
	}
	return nil
}

func (m *message) parseParams() error {
	nameKey := "name"
	if strings.HasPrefix(m.method, "resources/") {
		nameKey = "uri"
	}
	err := jsonx.Members(m.params, func(name, value []byte) (err error) {
		switch string(name) {
		case nameKey:
			m.name, err = stringMember(name, value)
			m.hasName = value[0] == '"'
		case "arguments":
			m.arguments = value
		case "requestState":
			m.state, err = stringMember(name, value)
		case "_meta":
			if string(value) != "null" {
				m.meta, err = value, jsonx.Members(value, m.readMeta)
			}
		case "task":
			// Tasks are not advertised, and a receiver without them runs the call as usual.
		default:
			err = m.keep(string(name), value)
		}
		return err
	})
	if m.rest != nil {
		m.rest = append(m.rest, '}')
	}
	return err
}

// keep sets a parameter aside for the upstream, unless one that ignores case could take it for
// something that was checked.
func (m *message) keep(name string, value []byte) error {
	switch folded := jsonx.Fold(name); folded {
	case "name", "uri", "arguments", "requeststate", "_meta", "task", "ref", "cursor", "argument":
		if folded != name || folded == "name" || folded == "uri" {
			return fmt.Errorf("unexpected parameter %q", name)
		}
	}
	if m.rest == nil {
		m.rest = []byte("{")
	}
	m.rest = jsonx.AppendMember(m.rest, name, value)
	return nil
}

func (m *message) readMeta(name, value []byte) (err error) {
	switch string(name) {
	case mcp.MetaKeyProtocolVersion:
		m.version, err = stringMember(name, value)
	case mcp.MetaKeyClientCapabilities:
		if value[0] != '{' {
			return errors.New(mcp.MetaKeyClientCapabilities + " must be an object")
		}
		m.capabilities, err = withoutTasks(value)
	case "progressToken":
		if string(value) != "null" {
			m.progressToken = value
		}
	case mcpwire.MetaStep:
		m.step, err = stringMember(name, value)
	}
	return err
}

// withoutTasks removes the tasks extension from a client's capabilities. An upstream that saw it
// could answer with a task, which the client could not then follow through the gateway.
func withoutTasks(capabilities []byte) ([]byte, error) {
	extensions := jsonx.Get(capabilities, "extensions")
	if extensions == nil || jsonx.Get(extensions, extensionTasks) == nil {
		return capabilities, nil
	}
	extensions, err := jsonx.Set(extensions, jsonx.Member{Name: extensionTasks})
	if err != nil {
		return nil, err
	}
	return jsonx.Set(capabilities, jsonx.Member{Name: "extensions", Value: extensions})
}

// stringMember reads null, which many clients write for a member that they do not use, as "".
func stringMember(name, value []byte) (string, error) {
	if value[0] != '"' && string(value) != "null" {
		return "", fmt.Errorf("%s must be a string", name)
	}
	return string(jsonx.Unquote(value)), nil
}

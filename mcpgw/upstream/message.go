package upstream

import (
	"bytes"
	"errors"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/mark3labs/mcp-go/mcp"
)

// decoder reads a byte slice in place, which jsontext does for a bytes.Buffer.
type decoder struct {
	jsontext.Decoder
	src bytes.Buffer
}

var decoders = sync.Pool{New: func() any {
	d := new(decoder)
	d.Reset(&d.src)
	return d
}}

var errNotObject = errors.New("not a valid JSON object")

// eachMember validates a JSON object in one pass, and gives visit each member's
// unquoted name and raw value. The values alias obj.
func eachMember(obj []byte, visit func(name, value []byte)) error {
	d := decoders.Get().(*decoder)
	d.src = *bytes.NewBuffer(obj)
	defer func() {
		d.src = bytes.Buffer{}
		d.Reset(&d.src)
		decoders.Put(d)
	}()
	next := func() ([]byte, error) {
		v, err := d.ReadValue()
		end := int(d.InputOffset())
		return obj[end-len(v) : end], err
	}
	if tok, err := d.ReadToken(); err != nil || tok.Kind() != '{' {
		return errNotObject
	}
	for d.PeekKind() == '"' {
		name, err := next()
		if err != nil {
			return errNotObject
		}
		value, err := next()
		if err != nil {
			return errNotObject
		}
		visit(unquote(name), value)
	}
	if _, err := d.ReadToken(); err != nil || len(trimSpace(obj[d.InputOffset():])) > 0 {
		return errNotObject
	}
	return nil
}

// member returns one member's value, or nil if obj is not an object that has it.
func member(obj []byte, name string) (value []byte) {
	err := eachMember(obj, func(n, v []byte) {
		if string(n) == name {
			value = v
		}
	})
	if err != nil {
		return nil
	}
	return value
}

// unquote returns the text of a validated JSON string, or nil for other values.
func unquote(v []byte) []byte {
	if len(v) < 2 || v[0] != '"' {
		return nil
	}
	if bytes.IndexByte(v, '\\') < 0 {
		return v[1 : len(v)-1]
	}
	text, _ := jsontext.AppendUnquote(nil, v)
	return text
}

// appendQuoted appends s as a JSON string, with U+FFFD for invalid UTF-8.
func appendQuoted[T ~string | ~[]byte](b []byte, s T) []byte {
	b, _ = jsontext.AppendQuote(b, s)
	return b
}

// normalID spells an id as this client does, whatever the server escaped in it.
func normalID(id []byte) []byte {
	if bytes.IndexByte(id, '\\') < 0 {
		return id
	}
	return appendQuoted(nil, unquote(id))
}

func trimSpace(b []byte) []byte { return bytes.TrimLeft(b, " \t\r\n") }
func isObject(v []byte) bool    { return len(v) > 0 && v[0] == '{' }
func isNull(v []byte) bool      { return len(v) == 0 || string(v) == "null" }

// message is a JSON-RPC message from a server. Its fields alias the input.
type message struct {
	id, method, params, result, failure []byte
}

// parseMessage splits one message. Of invalid JSON it keeps only the id, if it
// can be found, so that the call it belongs to fails instead of waiting.
func parseMessage(data []byte) message {
	m, err := splitMessage(data)
	if err == nil || !isObject(trimSpace(data)) {
		return m
	}
	repaired := jsontext.Value(bytes.Clone(data))
	if repaired.Format(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true)) == nil {
		if m, err = splitMessage(repaired); err == nil {
			return m
		}
		var loose struct {
			ID     jsontext.Value `json:"id"`
			Method string         `json:"method"`
		}
		if json.Unmarshal(repaired, &loose, jsontext.AllowDuplicateNames(true)) == nil {
			m.id, m.method = normalID(loose.ID), []byte(loose.Method)
		}
	}
	return message{id: m.id, method: m.method}
}

func splitMessage(data []byte) (m message, err error) {
	err = eachMember(data, func(name, value []byte) {
		switch string(name) {
		case "id":
			m.id = normalID(value)
		case "method":
			m.method = unquote(value)
		case "params":
			m.params = value
		case "result":
			m.result = value
		case "error":
			m.failure = value
		}
	})
	return m, err
}

// eachMessage visits the messages of one event or line: 2025-03-26 lets a
// server batch them.
func eachMessage(data []byte, visit func(message)) {
	if !bytes.HasPrefix(trimSpace(data), []byte("[")) {
		visit(parseMessage(data))
		return
	}
	var batch []jsontext.Value
	if json.Unmarshal(data, &batch, jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true)) == nil {
		for _, item := range batch {
			visit(parseMessage(item))
		}
	}
}

func (m *message) isRequest() bool { return len(m.method) > 0 && !isNull(m.id) }

func (m *message) answers(id []byte) bool { return len(m.method) == 0 && bytes.Equal(m.id, id) }

// progressToken returns the token of a progress notification, or nil.
func (m *message) progressToken() []byte {
	if string(m.method) != string(mcp.MethodNotificationProgress) {
		return nil
	}
	return normalID(member(m.params, "progressToken"))
}

// rpcError returns the message's error, or nil if it has no well-formed one.
func (m *message) rpcError() *RPCError {
	if isNull(m.failure) || isNull(member(m.failure, "code")) {
		return nil
	}
	if e := new(RPCError); json.Unmarshal(m.failure, e) == nil {
		return e
	}
	return nil
}

// outcome reads the message as a response.
func (m *message) outcome() ([]byte, error) {
	if isNull(m.failure) && isObject(m.result) {
		return m.result, nil
	}
	if e := m.rpcError(); e != nil {
		return nil, e
	}
	return nil, unknown(errMalformed)
}

// answer is the reply to a server's own request. The client declares no
// capabilities in initialize, so ping is all that it serves.
func (m *message) answer() []byte {
	b := append([]byte(`{"jsonrpc":"2.0","id":`), m.id...)
	if string(m.method) == string(mcp.MethodPing) {
		return append(b, `,"result":{}}`...)
	}
	return append(b, `,"error":{"code":-32601,"message":"Method not found"}}`...)
}

package mcpgw

import (
	"cmp"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/jsonx"
)

// A Result is what a tool returned, after masking.
type Result struct {
	// JSON is the whole MCP CallToolResult.
	JSON stdjson.RawMessage
	// IsError means that the tool reported a failure, which the text explains.
	IsError bool
}

// Text returns the result's text blocks, one to a line, with a short note in place of each other
// block. A result that has only structured content gives that as JSON.
func (r Result) Text() string {
	var blocks []struct {
		Type     string `json:"type"`
		Text     string `json:"text"`
		URI      string `json:"uri"`
		MIMEType string `json:"mimeType"`
		Resource struct {
			Text string `json:"text"`
			URI  string `json:"uri"`
		} `json:"resource"`
	}
	if json.Unmarshal(jsonx.Get(r.JSON, "content"), &blocks) != nil || len(blocks) == 0 {
		return string(jsonx.Get(r.JSON, "structuredContent"))
	}
	lines := make([]string, len(blocks))
	for i, b := range blocks {
		if lines[i] = cmp.Or(b.Text, b.Resource.Text); lines[i] == "" && b.Type != "text" {
			lines[i] = fmt.Sprintf("[%s %s]", b.Type, cmp.Or(b.URI, b.Resource.URI, b.MIMEType))
		}
	}
	return strings.Join(lines, "\n")
}

// Decode unmarshals the structured content into v, or else the text as JSON. A result with
// IsError set gives its text as the error.
func (r Result) Decode(v any) error {
	if r.IsError {
		return errors.New(r.Text())
	}
	data := jsonx.Get(r.JSON, "structuredContent")
	if data == nil {
		data = []byte(r.Text())
	}
	return stdjson.Unmarshal(data, v)
}

// ModelText turns whatever a call returned into text for a model. It explains refusals, and says
// nothing of an internal fault's cause.
func ModelText(r Result, err error) string {
	if refusal, ok := errors.AsType[*authz.Refusal](err); ok {
		return "Refused: " + refusal.Error()
	}
	if public, ok := errors.AsType[*authz.Error](err); ok {
		return "Error: " + public.Message
	}
	if upstream, ok := errors.AsType[*RPCError](err); ok {
		return "Error: " + upstream.Message
	}
	switch {
	case err != nil:
		return "Error: the call failed because of an internal fault."
	case r.IsError:
		return "Error: " + r.Text()
	}
	return r.Text()
}

// An RPCError is a JSON-RPC error. A backend returns one to pass on an upstream's error, which
// then reaches the caller unchanged but for masking.
type RPCError struct {
	Code    int                `json:"code"`
	Message string             `json:"message"`
	Data    stdjson.RawMessage `json:"data,omitzero"`
}

func (e *RPCError) Error() string { return fmt.Sprintf("%s (JSON-RPC error %d)", e.Message, e.Code) }

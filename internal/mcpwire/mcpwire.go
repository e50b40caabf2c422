// Package mcpwire holds what a tool call returns. The gateway and the client share it, so that an
// agent links neither the pipeline nor the store.
package mcpwire

import (
	"bytes"
	"cmp"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/jsonx"
)

// StartSummary marks the audit event that stands for a call until it finishes. Readers of the trail
// know by it that the event may yet be replaced.
const StartSummary = "Started, and not known to have finished"

// Deeplinq's members of _meta.
const (
	// MetaStep names a step, in a call.
	MetaStep = "dev.deeplinq/idempotency-key"
	// MetaRefusal holds an [authz.Explanation], in a result that has isError set.
	MetaRefusal = "dev.deeplinq/refusal"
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

// Decode unmarshals the structured content into v, or else the text as JSON. A *string takes the
// text as it is, and a number in an interface value is a json.Number. A result with IsError set
// gives its text as the error.
func (r Result) Decode(v any) error {
	if r.IsError {
		return errors.New(r.Text())
	}
	if text, ok := v.(*string); ok && text != nil {
		*text = r.Text()
		return nil
	}
	data := jsonx.Get(r.JSON, "structuredContent")
	if data == nil || string(data) == "null" {
		data = []byte(r.Text())
	}
	// A decoder alone would read the text "3 tickets" as the number 3.
	if !stdjson.Valid(data) {
		return errors.New("the tool's result is not JSON")
	}
	return Unmarshal(data, v)
}

// Unmarshal decodes one JSON value into a caller's own type by encoding/json's rules, except that
// numbers keep their digits.
func Unmarshal(data []byte, v any) error {
	decoder := stdjson.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return decoder.Decode(v)
}

// Arguments returns a call's arguments as JSON: see [jsonx.Encode].
func Arguments(args any) (stdjson.RawMessage, error) {
	arguments, err := jsonx.Encode(args)
	if err != nil {
		return nil, authz.Errorf(authz.ErrInvalid, "The arguments cannot be written as JSON: %v", err)
	}
	return arguments, nil
}

// ModelText turns whatever a call returned into text for a model. It explains refusals, and says
// nothing of an internal fault's cause.
func ModelText(r Result, err error) string {
	if refusal, ok := errors.AsType[*authz.Refusal](err); ok {
		return "Refused: " + refusal.Error()
	}
	if excess, ok := errors.AsType[*authz.ExcessError](err); ok {
		return "Refused: " + excess.Error()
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

// An RPCError is a JSON-RPC error.
type RPCError struct {
	Code    int                `json:"code"`
	Message string             `json:"message"`
	Data    stdjson.RawMessage `json:"data,omitzero"`
}

func (e *RPCError) Error() string { return fmt.Sprintf("%s (JSON-RPC error %d)", e.Message, e.Code) }

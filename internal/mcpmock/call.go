package mcpmock

import (
	"context"
	"crypto/rand"
	stdjson "encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/mark3labs/mcp-go/mcp"
)

// Call is a message that the mock received. Raw fields hold the bytes as sent.
type Call struct {
	Header  http.Header
	Bearer  string
	Session string
	Body    []byte

	ID     stdjson.RawMessage // nil for a notification
	Method string             // empty for a response
	Params stdjson.RawMessage

	Name      string // params.name or params.uri
	Arguments stdjson.RawMessage
	Meta      map[string]stdjson.RawMessage // params._meta

	cursor    *string
	requestID stdjson.RawMessage
	server    *Server
	w         http.ResponseWriter
	streaming bool
}

func (c *Call) parse() error {
	var envelope struct {
		Version string             `json:"jsonrpc"`
		ID      stdjson.RawMessage `json:"id"`
		Method  string             `json:"method"`
		Params  stdjson.RawMessage `json:"params"`
	}
	if err := json.Unmarshal(c.Body, &envelope); err != nil {
		return err
	}
	c.ID, c.Method, c.Params = envelope.ID, envelope.Method, envelope.Params
	if envelope.Version != mcp.JSONRPC_VERSION {
		return fmt.Errorf("jsonrpc is %q", envelope.Version)
	}
	if c.Params == nil {
		return nil
	}
	var params struct {
		Name      string                        `json:"name"`
		URI       string                        `json:"uri"`
		Arguments stdjson.RawMessage            `json:"arguments"`
		Meta      map[string]stdjson.RawMessage `json:"_meta"`
		Cursor    *string                       `json:"cursor"`
		RequestID stdjson.RawMessage            `json:"requestId"`
	}
	err := json.Unmarshal(c.Params, &params)
	c.Name, c.Arguments, c.Meta = params.Name+params.URI, params.Arguments, params.Meta
	c.cursor, c.requestID = params.Cursor, params.RequestID
	return err
}

// Progress sends a progress notification, if the request asked for them. Like
// Send and Ask, it is for the handler's own goroutine.
func (c *Call) Progress(progress, total float64, message string) {
	if token := c.Meta["progressToken"]; token != nil {
		c.Send(fmt.Sprintf(`{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":%s,"progress":%v,"total":%v,"message":%s}}`,
			token, progress, total, quote(message)))
	}
}

// Send writes any raw message to the reply, which becomes an event stream.
func (c *Call) Send(message string) {
	if !c.streaming {
		c.streaming = true
		c.w.Header().Set("Content-Type", "text/event-stream")
	}
	fmt.Fprintf(c.w, "event: message\ndata: %s\n\n", strings.ReplaceAll(message, "\n", "\ndata: "))
	_ = http.NewResponseController(c.w).Flush() // the client may have left
}

// Ask sends the client a request, as servers could before 2026-07-28, and
// returns its whole response.
func (c *Call) Ask(ctx context.Context, method, params string) ([]byte, error) {
	id, answer := quote(rand.Text()), make(chan *Call, 1)
	c.server.mu.Lock()
	c.server.asked[id] = answer
	c.server.mu.Unlock()
	c.Send(fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"method":%s,"params":%s}`, id, quote(method), params))
	select {
	case response := <-answer:
		return response.Body, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// reply writes the response, whose result or error member is given.
func (c *Call) reply(status int, member string, value []byte) {
	id := c.ID
	if id == nil {
		id = []byte("null")
	}
	message := fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,%q:%s}`, id, member, value)
	if c.streaming || c.server.cfg.SSE && status == http.StatusOK {
		c.Send(message)
		return
	}
	c.w.Header().Set("Content-Type", "application/json")
	c.w.WriteHeader(status)
	fmt.Fprint(c.w, message)
}

func (c *Call) fail(status int, e *Error) {
	value := fmt.Sprintf(`{"code":%d,"message":%s`, e.Code, quote(e.Message))
	if e.Data != nil {
		value += `,"data":` + string(e.Data)
	}
	c.reply(status, "error", []byte(value+"}"))
}

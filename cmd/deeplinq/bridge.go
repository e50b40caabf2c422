package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync"
	"sync/atomic"

	"github.com/mark3labs/mcp-go/mcp"

	"github.com/deeplinq/deeplinq/internal/jsonx"
)

// maxMessage bounds a message in either direction, far above what the gateway takes or sends.
const maxMessage = 64 << 20

type mcpCommand struct{ asAgent }

func (mcpCommand) Help() string {
	return `For clients that can only start a command. In their settings:

  {"mcpServers": {"deeplinq": {"command": "deeplinq", "args": ["mcp", "--agent", "demo"]}}}`
}

func (c mcpCommand) Run(a *app) error {
	agent, err := c.connect(a)
	if err != nil {
		return err
	}
	b := &bridge{url: agent.MCPURL(), http: agent.HTTPClient(), out: os.Stdout}
	_, err = await(a.ctx, func() (struct{}, error) { return struct{}{}, b.serve(a.ctx, os.Stdin) })
	if a.ctx.Err() != nil {
		return nil //nolint:nilerr // a signal is how a client stops its server
	}
	return err
}

// A bridge passes MCP messages between stdio and the gateway. It reads them only to route them.
type bridge struct {
	url  string
	http *http.Client

	writing sync.Mutex
	out     io.Writer

	// revision is what initialize agreed on. From 2026-07-28, each request names its own.
	revision atomic.Pointer[string]
	// schemas has the tools by name, once a call has needed its Mcp-Param headers.
	schemas atomic.Pointer[map[string]*mcp.Tool]
	// running has the *context.CancelFunc of each request in flight, by idKey.
	running sync.Map
}

// A message is one line from the client, and its members as raw JSON.
type message struct {
	raw, id, params []byte
	method          mcp.MCPMethod
}

func parseMessage(raw []byte) message {
	m := message{raw: raw, params: jsonx.Get(raw, "params"), method: mcp.MCPMethod(jsonx.Unquote(jsonx.Get(raw, "method")))}
	if m.method != "" { // a response's id waits for nothing
		m.id = jsonx.Get(raw, "id")
	}
	return m
}

// idKey is the same for every spelling of a string.
func idKey(id []byte) string {
	if text := jsonx.Unquote(id); text != nil {
		return `"` + string(text)
	}
	return string(id)
}

// serve returns when the input has ended and every request has its answer.
func (b *bridge) serve(ctx context.Context, in io.Reader) error {
	var relays sync.WaitGroup
	defer relays.Wait()
	lines := bufio.NewScanner(in)
	lines.Buffer(nil, maxMessage)
	for lines.Scan() {
		m := parseMessage(bytes.Clone(bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte(byteOrderMark)))))
		switch {
		case len(m.raw) == 0:
		case m.method == mcp.MethodInitialize: // what follows needs its outcome
			b.relay(ctx, m)
		case m.method == mcp.MethodNotificationCancelled && b.cancel(jsonx.Get(m.params, "requestId")):
		default:
			ctx, cancel := context.WithCancel(ctx)
			if m.id != nil {
				b.running.Store(idKey(m.id), &cancel)
			}
			relays.Go(func() {
				defer cancel()
				defer b.running.CompareAndDelete(idKey(m.id), &cancel)
				b.relay(ctx, m)
			})
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("a message is larger than %d MiB", maxMessage>>20)
	}
	return lines.Err()
}

// cancel closes a request, which cancels it in every revision, on any replica and under any token.
func (b *bridge) cancel(id []byte) bool {
	cancel, ok := b.running.Load(idKey(id))
	if ok {
		(*cancel.(*context.CancelFunc))()
	}
	return ok
}

// relay sends a message and passes on what comes back. A request that is not cancelled always gets
// an answer, or its client would wait for ever.
func (b *bridge) relay(ctx context.Context, m message) {
	answer, err := b.exchange(ctx, m)
	if ctx.Err() != nil {
		return
	}
	if err == nil && answer == nil && m.id != nil {
		err = errors.New("the gateway's reply ended without an answer")
	}
	if err != nil {
		notef("deeplinq: %v", err)
		for _, id := range m.requestIDs() {
			b.write(fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%s,"error":{"code":%d,"message":%s}}`, id, mcp.INTERNAL_ERROR,
				jsonx.String("No answer from Deeplinq, so the request may or may not have run: "+err.Error())))
		}
		return
	}
	if revision := jsonx.Unquote(jsonx.Get(answer, "result", "protocolVersion")); m.method == mcp.MethodInitialize && revision != nil {
		b.revision.Store(new(string(revision)))
	}
	// A request that was refused unread, such as for its size, comes back without its id.
	if id := jsonx.Get(answer, "id"); m.id != nil && (id == nil || string(id) == "null") {
		if named, err := jsonx.Set(answer, jsonx.Member{Name: "id", Value: m.id}); err == nil {
			answer = named
		}
	}
	if answer != nil {
		b.write(answer)
	}
}

// requestIDs returns the id of a request, or those in a batch.
func (m message) requestIDs() (ids [][]byte) {
	if m.id != nil {
		return [][]byte{m.id}
	}
	_ = jsonx.Items(m.raw, func(item []byte) error { // anything but a batch has no items
		if id := parseMessage(item).id; id != nil {
			ids = append(ids, id)
		}
		return nil
	})
	return ids
}

// write sends a message as one line. In JSON, a line break can only be spacing.
func (b *bridge) write(message []byte) {
	line := bytes.ReplaceAll(bytes.ReplaceAll(message, []byte("\n"), nil), []byte("\r"), nil)
	b.writing.Lock()
	defer b.writing.Unlock()
	if _, err := b.out.Write(append(line, '\n')); err != nil {
		notef("deeplinq: %v", err)
	}
}

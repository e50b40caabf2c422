package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strconv"
	"strings"

	"github.com/mark3labs/mcp-go/mcp"

	"github.com/deeplinq/deeplinq/internal/jsonx"
)

// exchange returns the gateway's answer to a message, or nil if it has none.
func (b *bridge) exchange(ctx context.Context, m message) ([]byte, error) {
	headers := b.headers(m)
	answer, err := b.post(ctx, m, headers)
	if m.method != mcp.MethodToolsCall || string(jsonx.Get(answer, "error", "code")) != strconv.Itoa(mcp.HEADER_MISMATCH) {
		return answer, err
	}
	// The tool wants arguments repeated in headers, which stdio does not have. Nothing has run.
	if err := b.learnSchemas(ctx, jsonx.Get(m.params, "_meta")); err != nil {
		return nil, err
	}
	if better := b.headers(m); !maps.Equal(better, headers) {
		return b.post(ctx, m, better)
	}
	return answer, nil
}

// headers returns what Streamable HTTP repeats of a message.
func (b *bridge) headers(m message) map[string]string {
	revision := string(jsonx.Unquote(jsonx.Get(m.params, "_meta", mcp.MetaKeyProtocolVersion)))
	if agreed := b.revision.Load(); revision == "" && agreed != nil && m.method != mcp.MethodInitialize {
		revision = *agreed
	}
	if revision == "" {
		return nil
	}
	headers := map[string]string{mcp.HeaderProtocolVersion: revision}
	maps.Copy(headers, mcp.StandardHeaders(revision, m.method, m.params))
	if tools := b.schemas.Load(); tools != nil && m.method == mcp.MethodToolsCall && mcp.RequiresStandardHeaders(revision) {
		maps.Copy(headers, mcp.GenerateParamHeaders((*tools)[string(jsonx.Unquote(jsonx.Get(m.params, "name")))], m.params))
	}
	return headers
}

func (b *bridge) learnSchemas(ctx context.Context, meta []byte) error {
	m := parseMessage(fmt.Appendf(nil, `{"jsonrpc":"2.0","id":"schemas","method":%q,"params":{"_meta":%s}}`, mcp.MethodToolsList, meta))
	answer, err := b.post(ctx, m, b.headers(m))
	if err != nil {
		return err
	}
	tools := map[string]*mcp.Tool{}
	defer b.schemas.Store(&tools)
	return jsonx.Items(jsonx.Get(answer, "result", "tools"), func(t []byte) error {
		tools[string(jsonx.Unquote(jsonx.Get(t, "name")))] = &mcp.Tool{RawInputSchema: jsonx.Get(t, "inputSchema")}
		return nil
	})
}

func (b *bridge) post(ctx context.Context, m message, headers map[string]string) ([]byte, error) {
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, b.url, bytes.NewReader(m.raw))
	if err != nil {
		return nil, err
	}
	r.Header.Set("Content-Type", "application/json")
	r.Header.Set("Accept", "application/json, text/event-stream")
	for name, value := range headers {
		r.Header.Set(name, value)
	}
	resp, err := b.http.Do(r)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if strings.HasPrefix(resp.Header.Get("Content-Type"), "text/event-stream") {
		return b.stream(resp.Body)
	}
	answer, err := io.ReadAll(http.MaxBytesReader(nil, resp.Body, maxMessage))
	switch {
	case err != nil, resp.StatusCode == http.StatusAccepted:
		return nil, err
	case jsonx.Get(answer, "jsonrpc") != nil, resp.StatusCode == http.StatusOK && bytes.HasPrefix(answer, []byte("[")):
		return answer, nil
	}
	return nil, errors.New("the gateway answered " + resp.Status)
}

// stream passes on an event stream's notifications as they come, and returns its answer.
func (b *bridge) stream(body io.Reader) ([]byte, error) {
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, maxMessage)
	var data []byte
	for lines.Scan() {
		if part, ok := bytes.CutPrefix(lines.Bytes(), []byte("data:")); ok {
			data = append(data, bytes.TrimPrefix(part, []byte(" "))...)
		} else if len(lines.Bytes()) == 0 && len(data) > 0 {
			if jsonx.Get(data, "method") == nil {
				return data, nil
			}
			b.write(data)
			data = nil
		}
	}
	return nil, lines.Err()
}

package mcpmock

import (
	"context"
	stdjson "encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/mark3labs/mcp-go/mcp"
)

const (
	serverInfo = `{"name":"mcpmock","version":"1"}`
	cacheable  = `"resultType":"complete","ttlMs":0,"cacheScope":"private",`
)

func (s *Server) builtIn(ctx context.Context, c *Call) (stdjson.RawMessage, error) {
	switch method := mcp.MCPMethod(c.Method); {
	case method == mcp.MethodServerDiscover && s.modern():
		return fmt.Appendf(nil, `{%s"supportedVersions":[%q],"capabilities":%s,"_meta":{%q:%s}}`,
			cacheable, s.cfg.Protocol, s.capabilities(), mcp.MetaKeyServerInfo, serverInfo), nil
	case method == mcp.MethodInitialize && !s.modern():
		return fmt.Appendf(nil, `{"protocolVersion":%q,"capabilities":%s,"serverInfo":%s}`, s.cfg.Protocol, s.capabilities(), serverInfo), nil
	case method == mcp.MethodPing && !s.modern():
		return stdjson.RawMessage("{}"), nil
	case method == mcp.MethodToolsList:
		return s.page("tools", s.currentTools(), c.cursor)
	case method == mcp.MethodToolsCall:
		return invoke(ctx, s.currentTools(), c)
	case method == mcp.MethodPromptsList && s.cfg.Prompts != nil:
		return s.page("prompts", s.cfg.Prompts, c.cursor)
	case method == mcp.MethodPromptsGet && s.cfg.Prompts != nil:
		return invoke(ctx, s.cfg.Prompts, c)
	}
	return nil, &Error{Code: mcp.METHOD_NOT_FOUND, Message: "Method not found"}
}

func (s *Server) currentTools() []Tool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tools
}

func (s *Server) capabilities() string {
	if s.cfg.Capabilities != "" {
		return s.cfg.Capabilities
	}
	declared := `{"tools":{}`
	if s.cfg.Prompts != nil {
		declared += `,"prompts":{}`
	}
	if s.cfg.Methods["resources/list"] != nil || s.cfg.Methods["resources/read"] != nil {
		declared += `,"resources":{}`
	}
	if s.cfg.Methods["completion/complete"] != nil {
		declared += `,"completions":{}`
	}
	return declared + "}"
}

func (s *Server) page(kind string, all []Tool, cursor *string) (stdjson.RawMessage, error) {
	start, end, extra := 0, len(all), ""
	if cursor != nil {
		var err error
		if start, err = strconv.Atoi(*cursor); err != nil || start < 0 || start > end {
			return nil, &Error{Code: mcp.INVALID_PARAMS, Message: "Invalid cursor"}
		}
	}
	if s.modern() {
		extra = cacheable
	}
	if size := s.cfg.PageSize; size > 0 && start+size < end {
		end = start + size
		extra += fmt.Sprintf(`"nextCursor":"%d",`, end)
	}
	var definitions []string
	for _, t := range all[start:end] {
		definitions = append(definitions, t.JSON)
	}
	return fmt.Appendf(nil, `{%s%q:[%s]}`, extra, kind, strings.Join(definitions, ",")), nil
}

func invoke(ctx context.Context, all []Tool, c *Call) (stdjson.RawMessage, error) {
	switch t, _, ok := find(all, c.Name); {
	case !ok:
		return nil, &Error{Code: mcp.INVALID_PARAMS, Message: "Unknown name: " + c.Name}
	case t.Handler != nil:
		return t.Handler(ctx, c)
	}
	return Echo(ctx, c)
}

func find(all []Tool, name string) (_ Tool, inputSchema []byte, ok bool) {
	for _, t := range all {
		var definition struct {
			Name        string             `json:"name"`
			InputSchema stdjson.RawMessage `json:"inputSchema"`
		}
		if json.Unmarshal([]byte(t.JSON), &definition) == nil && definition.Name == name {
			return t, definition.InputSchema, true
		}
	}
	return Tool{}, nil, false
}

package mcpgw

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/mark3labs/mcp-go/mcp"

	"github.com/deeplinq/deeplinq/internal/jsonx"
)

// cacheHints keep 2026-07-28 clients from sharing or keeping a list that depends on the token.
const cacheHints = `,"ttlMs":0,"cacheScope":"private"`

func (x *exchange) dispatch(ctx context.Context, m *message) (result, error) {
	method := mcp.MCPMethod(m.method)
	if method == mcp.MethodToolsCall {
		// Even a call that is bound to be refused goes through the pipeline, for the record.
		return x.callTool(ctx, m)
	}
	if ended := x.who.authority.Ended; ended != nil && method != mcp.MethodPromptsGet && method != mcp.MethodResourcesRead {
		return result{}, ended.Err()
	}
	switch {
	case method == mcp.MethodInitialize && !x.modern:
		return x.initialize(ctx, m)
	case method == mcp.MethodPing && !x.modern:
		return result{json: []byte("{}")}, nil
	case method == mcp.MethodServerDiscover && x.modern:
		return x.discover(ctx)
	}
	handle := x.handler(method)
	if handle == nil {
		return result{}, rpcErrorf(mcp.METHOD_NOT_FOUND, "Method not found: %.100s", m.method)
	}
	if missing, err := x.lacksHandshake(ctx); err != nil {
		return result{}, err
	} else if missing {
		return result{}, errUninitialized
	}
	return handle(ctx, m)
}

func (x *exchange) handler(method mcp.MCPMethod) func(context.Context, *message) (result, error) {
	switch method {
	case mcp.MethodToolsList:
		return x.listTools
	case mcp.MethodPromptsList:
		return x.listPrompts
	case mcp.MethodPromptsGet:
		return x.getPrompt
	case mcp.MethodResourcesList, mcp.MethodResourcesTemplatesList:
		return x.listResources
	case mcp.MethodResourcesRead:
		return x.readResource
	case mcp.MethodCompletionComplete:
		return x.complete
	}
	return nil
}

// lacksHandshake reports whether the reference's dialect is in use without an initialize.
func (x *exchange) lacksHandshake(ctx context.Context) (bool, error) {
	if x.dialect != reference {
		return false, nil
	}
	h, err := x.cfg.Control.Handshake(ctx, x.who.authority)
	return h == nil, x.failClosed(ctx, err)
}

func (x *exchange) initialize(ctx context.Context, m *message) (result, error) {
	if len(jsonx.Unquote(jsonx.Get(m.params, "clientInfo", "name"))) == 0 {
		return result{}, rpcErrorf(mcp.INVALID_PARAMS, "Invalid params: clientInfo.name is required")
	}
	h := Handshake{URLElicitation: takesURLs(jsonx.Get(m.params, "capabilities"))}
	if err := x.cfg.Control.SaveHandshake(ctx, x.who.authority, h); err != nil {
		return result{}, x.failClosed(ctx, err)
	}
	version := mcp.NegotiateLegacyVersion(string(jsonx.Unquote(jsonx.Get(m.params, "protocolVersion"))))
	data, err := json.Marshal(mcp.NewInitializeResult(version, x.capabilities(ctx), x.serverInfo(), ""))
	return result{json: data}, err
}

func (x *exchange) discover(ctx context.Context) (result, error) {
	data, err := json.Marshal(struct {
		Versions     []string                      `json:"supportedVersions"`
		Capabilities mcp.ServerCapabilities        `json:"capabilities"`
		Meta         map[string]mcp.Implementation `json:"_meta"`
	}{mcp.ValidProtocolVersions, x.capabilities(ctx), map[string]mcp.Implementation{mcp.MetaKeyServerInfo: x.serverInfo()}})
	if err != nil {
		return result{}, err
	}
	return x.endList(data[:len(data)-1]), nil
}

func (x *exchange) serverInfo() mcp.Implementation {
	return mcp.Implementation{Name: "Deeplinq", Version: x.cfg.Version}
}

// capabilities holds only what this caller can have relayed. No change notifications are sent.
func (x *exchange) capabilities(ctx context.Context) (c mcp.ServerCapabilities) {
	enable(&c.Tools)
	completions := func(e *entry) {
		if e.source.External.Completions {
			enable(&c.Completions)
		}
	}
	for e := range x.who.visible(ctx, x.who.tools.prompts.entries) {
		enable(&c.Prompts)
		completions(e)
	}
	for e := range x.who.visible(ctx, x.who.tools.resources) {
		enable(&c.Resources)
		completions(e)
	}
	return c
}

// enable declares a capability, whose type has no name, with none of its options.
func enable[T any](capability **T) { *capability = new(T) }

func (x *exchange) listTools(ctx context.Context, m *message) (result, error) {
	list, err := x.startList(ctx, m, `{"tools":[`, x.who.tools.tools.entries)
	if err != nil {
		return result{}, err
	}
	if x.who.canResume(ctx) {
		list = fmt.Appendf(list, `,{"name":%q,"description":%q,"inputSchema":%s}`, resumeTool[x.dialect], resumeDescription, resumeSchema)
	}
	x.buffers.masked = list
	return x.endList(append(list, ']')), nil
}

func (x *exchange) listPrompts(ctx context.Context, m *message) (result, error) {
	list, err := x.startList(ctx, m, `{"prompts":[`, x.who.tools.prompts.entries)
	if err != nil {
		return result{}, err
	}
	return x.endList(append(list, ']')), nil
}

func (x *exchange) startList(ctx context.Context, m *message, opening string, entries []*entry) ([]byte, error) {
	if len(jsonx.Unquote(jsonx.Get(m.rest, "cursor"))) > 0 {
		return nil, rpcErrorf(mcp.INVALID_PARAMS, "Invalid params: unknown cursor; this list has one page")
	}
	return x.who.appendListing(ctx, append(x.buffers.masked[:0], opening...), entries, x.dialect), nil
}

// endList closes a result object that has at least one member.
func (x *exchange) endList(open []byte) result {
	if x.modern {
		open = append(open, cacheHints...)
	}
	return result{json: append(open, '}')}
}

// newCall returns the pipeline's form of a message.
func (x *exchange) newCall(m *message, e *entry) *call {
	c := &call{
		caller: x.who, method: m.method, name: m.name, entry: e, dialect: x.dialect, arguments: m.arguments,
		relay: Relay{Params: m.rest, Meta: m.meta}, step: m.step, state: m.state, canContinue: x.modern, buffers: x.buffers,
	}
	if x.modern {
		c.relay.Capabilities = m.capabilities
	} else {
		c.requestID = m.id
	}
	if m.progressToken != nil && x.out.canStream && !x.out.batch {
		c.progress = x.progressTo(m.progressToken)
	}
	return c
}

func (x *exchange) callTool(ctx context.Context, m *message) (result, error) {
	if !m.hasName {
		return result{}, rpcErrorf(mcp.INVALID_PARAMS, "Invalid params: name is required")
	}
	answered, accepted, err := m.takeApprovalAnswer()
	if err != nil {
		return result{}, err
	}
	c, err := x.newToolCall(ctx, m)
	if err != nil {
		return result{}, err
	}
	res, err := x.run(ctx, c)
	if held := heldFor(err); held != nil && (accepted || !answered) {
		res, err = x.elicitApproval(ctx, m, held, accepted)
	}
	return x.routeLinks(ctx, c, res), err
}

func (x *exchange) newToolCall(ctx context.Context, m *message) (c *call, err error) {
	c = x.newCall(m, x.who.tools.tools.byName[m.name])
	if c.uninitialized, err = x.lacksHandshake(ctx); err != nil {
		return nil, err
	}
	if isResumeTool(m.name) && x.who.canResume(ctx) {
		held, err := x.heldCall(ctx, x.who, string(jsonx.Unquote(jsonx.Get(m.arguments, "approval_id"))))
		if err != nil {
			return nil, err
		}
		c.name, c.entry, c.arguments, c.step, c.approval = held.name, held.entry, held.arguments, held.step, held.approval
		return c, nil
	}
	// A hidden tool's headers are not checked, since a mismatch would show that it exists.
	if e := c.entry; x.modern && e != nil && len(e.compiled().headers) > 0 && x.who.authority.Permits(ctx, e.tool.Permission).Possible() {
		if err := mcp.ValidateParamHeadersWithBindings(x.header, e.compiled().headers, m.params); err != nil {
			return nil, rpcErrorf(mcp.HEADER_MISMATCH, "Header mismatch: %v", err)
		}
	}
	return c, nil
}

func (x *exchange) header(name string) (string, bool) {
	return x.r.Header.Get(name), x.r.Header.Values(name) != nil
}

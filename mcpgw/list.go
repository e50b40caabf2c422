package mcpgw

import (
	"context"
	"encoding/json"
	"iter"
	"slices"

	"github.com/deeplinq/deeplinq/authz"
)

// The gateway's own tool, in each dialect.
var resumeTool = [2]string{reference: "deeplinq.resume_approval", portable: "deeplinq__resume_approval"}

const (
	resumeDescription = "Run a call that was held for approval, once a person has approved it."
	resumeSchema      = `{"type":"object","properties":{"approval_id":{"type":"string","description":"The id that the held call returned"}},"required":["approval_id"]}`
)

func isResumeTool(name string) bool { return slices.Contains(resumeTool[:], name) }

// visible yields the entries that the caller could call, by the matcher that calls use.
func (who caller) visible(ctx context.Context, entries []*entry) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for _, e := range entries {
			if who.authority.Permits(ctx, e.tool.Permission).Possible() && !yield(e) {
				return
			}
		}
	}
}

// canResume reports whether the caller has a tool that can need approval.
func (who caller) canResume(ctx context.Context) bool {
	return slices.ContainsFunc(who.tools.tools.entries, func(e *entry) bool { return who.authority.MayNeedApproval(ctx, e.tool.Permission) })
}

// appendListing appends the visible entries' definitions, separated by commas, in one page.
func (who caller) appendListing(ctx context.Context, dst []byte, entries []*entry, d dialect) []byte {
	start := len(dst)
	for e := range who.visible(ctx, entries) {
		listing := e.listings()[d]
		if len(dst) > start && listing != nil {
			dst = append(dst, ',')
		}
		dst = append(dst, listing...)
	}
	return dst
}

// A ToolInfo describes a tool to offer a model.
type ToolInfo struct {
	// Name is the spelling that model APIs accept, such as "crm__create_note", and FullName the
	// one that audit events use, such as "crm.create_note". A call takes either.
	Name, FullName string
	Description    string
	// InputSchema is shared, so callers do not modify it.
	InputSchema json.RawMessage
	Permission  authz.Permission
	ReadOnly    bool
	// MayNeedApproval is true if the grants or stored policies hold some calls for a person.
	MayNeedApproval bool
}

// Tools returns the tools that a token can call, in a fixed order.
func (g *Gateway) Tools(ctx context.Context, token string) ([]ToolInfo, error) {
	who, err := g.resolve(ctx, token)
	if err != nil {
		return nil, err
	}
	if ended := who.authority.Ended; ended != nil {
		return nil, ended.Err()
	}
	var tools []ToolInfo
	for e := range who.visible(ctx, who.tools.tools.entries) {
		t := e.tool
		tools = append(tools, ToolInfo{
			Name: e.listedAs[portable], FullName: e.name, Description: t.Description, InputSchema: e.inputSchema(),
			Permission: t.Permission, ReadOnly: t.ReadOnly, MayNeedApproval: who.authority.MayNeedApproval(ctx, t.Permission),
		})
	}
	return tools, nil
}

package api

import (
	"context"
	"encoding/json"

	"github.com/deeplinq/deeplinq/mcpgw/approval"
)

type approvalQuery struct {
	Status approval.Status `query:"status" enum:"pending,approved,denied,used,expired,void"`
	Limit  int             `query:"limit" minimum:"1" maximum:"100" default:"100"`
	Offset int             `query:"offset" minimum:"0"`
}

type approvalList struct {
	Approvals []approval.Approval `json:"approvals"`
	Total     int                 `json:"total"`
}

func (s *server) listApprovals(ctx context.Context, c *caller, in *approvalQuery) (approvalList, error) {
	approvals, total, err := s.Approvals.List(ctx, c.Actor, approval.Query{Status: in.Status, Offset: in.Offset, Limit: in.Limit})
	return approvalList{approvals, total}, err
}

func (s *server) approvalRoutes() {
	route(s, op{"GET /v1/approvals", people, 0, "List the calls held for you, or as an admin for anyone"}, s.listApprovals)
	route(s, op{"GET /v1/approvals/{id}", people | agentToken, 0, "Get an approval, also as the agent that asked"},
		func(ctx context.Context, c *caller, in *byID) (approval.Approval, error) {
			if c.session == nil {
				return s.Approvals.Get(ctx, c.Actor, in.ID)
			}
			if err := c.session.Usable(); err != nil {
				return approval.Approval{}, err
			}
			return s.Approvals.Status(ctx, c.session.Principal, in.ID)
		})
	route(s, op{"POST /v1/approvals/{id}/approve", userToken, 0, "Approve a held call"},
		func(ctx context.Context, c *caller, in *byID) (approval.Approval, error) {
			return s.Approvals.Decide(ctx, c.Actor, in.ID, true)
		})
	route(s, op{"POST /v1/approvals/{id}/deny", userToken, 0, "Deny a held call"},
		func(ctx context.Context, c *caller, in *byID) (approval.Approval, error) {
			return s.Approvals.Decide(ctx, c.Actor, in.ID, false)
		})
	route(s, op{"POST /v1/approvals/{id}/resume", agentToken, 0, "Run an approved call, and get its MCP result"},
		func(ctx context.Context, c *caller, in *byID) (json.RawMessage, error) {
			result, err := s.Gateway.Resume(ctx, c.token, in.ID)
			return result.JSON, err
		})
}

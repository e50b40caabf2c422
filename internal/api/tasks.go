package api

import (
	"context"
	"net/http"
	"time"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation"
)

type taskID struct {
	ID string `path:"task_id"`
}

type taskQuery struct {
	Status delegation.Status `query:"status" enum:"pending,active,completed,revoked,expired"`
	Limit  int               `query:"limit" minimum:"1" maximum:"100" default:"50"`
	Offset int               `query:"offset" minimum:"0"`
}

type taskList struct {
	Tasks  []delegation.Task `json:"tasks"`
	Total  int               `json:"total"`
	Limit  int               `json:"limit"`
	Offset int               `json:"offset"`
}

type taskToken struct {
	Task        string             `json:"task_id"`
	Token       string             `json:"task_token"`
	ExpiresAt   time.Time          `json:"expires_at"`
	Permissions []authz.Permission `json:"scoped_permissions"`
}

func (s *server) taskRoutes() {
	route(s, op{"POST /api/v1/tasks/", agentToken, http.StatusCreated, "Create a task within the agent's authority"},
		func(ctx context.Context, c *caller, in *body[delegation.TaskRequest]) (delegation.Task, error) {
			return s.Grants.CreateTask(ctx, c.session, in.Body)
		})
	route(s, op{"GET /api/v1/tasks/", agentToken, 0, "List the agent's tasks"},
		func(ctx context.Context, c *caller, in *taskQuery) (taskList, error) {
			tasks, total, err := s.Grants.Tasks(ctx, c.session, in.Status, delegation.Page{Offset: in.Offset, Limit: in.Limit})
			return taskList{tasks, total, in.Limit, in.Offset}, err
		})
	for _, r := range []struct {
		pattern, summary string
		method           func(context.Context, *delegation.Session, string) (delegation.Task, error)
	}{
		{"GET /api/v1/tasks/{task_id}", "Get a task", s.Grants.Task},
		{"POST /api/v1/tasks/{task_id}/activate", "Start a pending task", s.Grants.ActivateTask},
		{"POST /api/v1/tasks/{task_id}/complete", "Finish an active task", s.Grants.CompleteTask},
		{"POST /api/v1/tasks/{task_id}/revoke", "Cancel a task and end its tokens", s.Grants.RevokeTask},
	} {
		route(s, op{r.pattern, agentToken, 0, r.summary}, func(ctx context.Context, c *caller, in *taskID) (delegation.Task, error) {
			return r.method(ctx, c.session, in.ID)
		})
	}
	route(s, op{"POST /api/v1/tasks/{task_id}/token", agentToken, 0, "Get a token for an active task"},
		func(ctx context.Context, c *caller, in *taskID) (taskToken, error) {
			token, err := s.Grants.TaskToken(ctx, c.session, in.ID)
			return taskToken{in.ID, token.Value, token.ExpiresAt, token.Permissions}, err
		})
}

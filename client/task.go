package client

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/deeplinq/deeplinq/authz"
)

// endTimeout bounds ending a task, which must happen even if its context is done.
const endTimeout = 10 * time.Second

// A TaskRequest describes one piece of work and the least authority that it needs.
type TaskRequest struct {
	Name        string           `json:"name"`
	Description string           `json:"description,omitempty"`
	Permissions []TaskPermission `json:"requested_permissions"`
	// DeadlineMinutes is 60 by default. The task ends sooner if its delegation does.
	DeadlineMinutes int `json:"deadline_minutes,omitzero"`
}

// A TaskPermission is one permission or pattern of a task, with its limits.
type TaskPermission struct {
	Permission authz.Permission `json:"permission_urn"`
	// MaxUsage, if not zero, is the calls allowed.
	MaxUsage    int64           `json:"max_usage,omitzero"`
	Constraints TaskConstraints `json:"constraints,omitzero"`
}

// TaskConstraints holds JSON Schemas for a call's arguments, as in [authz.Constraints].
type TaskConstraints struct {
	Arguments     json.RawMessage `json:"arguments,omitzero"`
	ApproveUnless json.RawMessage `json:"approve_unless,omitzero"`
}

// A Task is a [Session] that has only the task's authority, until the task ends.
type Task struct {
	*Session
	ID string

	agent *Client
}

// RunTask starts a task and runs work under it. The task is completed if work returns nil, and
// revoked if it fails or panics.
func (c *Client) RunTask(ctx context.Context, req TaskRequest, work func(context.Context, *Task) error) (err error) {
	task, err := c.StartTask(ctx, req)
	if err != nil {
		return err
	}
	end := task.Revoke
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), endTimeout)
		defer cancel()
		err = errors.Join(err, end(ctx))
	}()
	if err = work(ctx, task); err == nil {
		end = task.Complete
	}
	return err
}

// StartTask creates and activates a task, which lasts until it is completed or revoked, or its
// deadline passes.
func (c *Client) StartTask(ctx context.Context, req TaskRequest) (*Task, error) {
	var created struct {
		ID string `json:"task_id"`
	}
	if err := c.rest(ctx, http.MethodPost, "/api/v1/tasks/", req, &created); err != nil {
		return nil, err
	}
	task := c.Task(created.ID)
	if err := task.post(ctx, "activate", nil); err != nil {
		return nil, err
	}
	// With its token in hand, the task's calls are refused and recorded even once it has ended.
	if err := task.Renew(ctx); err != nil {
		return nil, err
	}
	return task, nil
}

// Task returns a task that the agent started earlier, perhaps in a process that has since died.
// Its finished steps replay; see [Session.CallStep].
func (c *Client) Task(id string) *Task {
	t := &Task{ID: id, agent: c}
	t.Session = c.newSession(func(ctx context.Context) (string, time.Duration, error) {
		var reply struct {
			Token     string    `json:"task_token"`
			ExpiresAt time.Time `json:"expires_at"`
		}
		err := t.post(ctx, "token", &reply)
		return reply.Token, reply.ExpiresAt.Sub(c.now()), err
	})
	return t
}

// Complete finishes the task, and ends its tokens.
func (t *Task) Complete(ctx context.Context) error { return t.post(ctx, "complete", nil) }

// Revoke abandons the task, and ends its tokens.
func (t *Task) Revoke(ctx context.Context) error { return t.post(ctx, "revoke", nil) }

func (t *Task) post(ctx context.Context, action string, out any) error {
	return t.agent.rest(ctx, http.MethodPost, "/api/v1/tasks/"+segment(t.ID)+"/"+action, nil, out)
}

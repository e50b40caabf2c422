package delegation

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/ident"
	"github.com/deeplinq/deeplinq/store"
)

const (
	defaultDeadlineMinutes = 60
	maxDeadlineMinutes     = 1440
)

// A TaskRequest describes one piece of work and the least authority that it needs.
type TaskRequest struct {
	Name        string           `json:"name"`
	Description string           `json:"description,omitempty"`
	Permissions []TaskPermission `json:"requested_permissions" minItems:"1"`
	// DeadlineMinutes is 60 by default. The task ends sooner if its delegation does.
	DeadlineMinutes int `json:"deadline_minutes,omitzero" required:"false" minimum:"1" maximum:"1440"`
	// AutoRevoke ends the task's tokens when it completes. It is true by default.
	AutoRevoke *bool `json:"auto_revoke_on_complete,omitempty"`
}

// A TaskPermission is one permission of a task. In a request it may be a pattern, whose limits
// then apply to each permission that it matches.
type TaskPermission struct {
	Permission  authz.Permission `json:"permission_urn"`
	MaxUsage    *int64           `json:"max_usage" required:"false" minimum:"1"`
	Constraints TaskConstraints  `json:"constraints" required:"false"`
}

// TaskConstraints limit one permission of a task.
type TaskConstraints struct {
	// Arguments and ApproveUnless are JSON Schemas, as in [authz.Constraints].
	Arguments     json.RawMessage `json:"arguments,omitzero"`
	ApproveUnless json.RawMessage `json:"approve_unless,omitzero"`
}

// A Task goes from pending to active to completed. Until it completes it can be revoked, and it
// expires at its deadline.
type Task struct {
	ID          string           `json:"task_id"`
	Name        string           `json:"name"`
	Description string           `json:"description,omitempty"`
	Status      Status           `json:"status"`
	Agent       string           `json:"agent_id"`
	Permissions []TaskPermission `json:"scoped_permissions"`
	Deadline    time.Time        `json:"deadline"`
	AutoRevoke  bool             `json:"auto_revoke_on_complete"`
	CreatedAt   time.Time        `json:"created_at"`
	StartedAt   *time.Time       `json:"started_at"`
	CompletedAt *time.Time       `json:"completed_at"`
}

type taskState struct {
	Name        string     `json:"name"`
	Description string     `json:"description,omitempty"`
	Status      Status     `json:"status"`
	AutoRevoke  bool       `json:"auto_revoke"`
	StartedAt   *time.Time `json:"started_at,omitempty"`
	CompletedAt *time.Time `json:"completed_at,omitempty"`
}

func (g *grantRecord) task(now time.Time) Task {
	t := Task{
		ID: g.ID, Name: g.Task.Name, Description: g.Task.Description, Status: g.Task.Status, Agent: g.Agent, Deadline: g.ExpiresAt,
		AutoRevoke: g.Task.AutoRevoke, CreatedAt: g.CreatedAt, StartedAt: g.Task.StartedAt, CompletedAt: g.Task.CompletedAt,
	}
	if (t.Status == Pending || t.Status == Active) && passed(g.ExpiresAt, now) {
		t.Status = Expired
	}
	for _, p := range g.Permissions {
		scoped := TaskPermission{Permission: p, Constraints: TaskConstraints{g.Constraints.Arguments[p], g.Constraints.ApproveUnless[p]}}
		if limit, ok := g.Usage[p]; ok {
			scoped.MaxUsage = &limit
		}
		t.Permissions = append(t.Permissions, scoped)
	}
	return t
}

// CreateTask makes a pending task within the agent's authority.
func (s *Service) CreateTask(ctx context.Context, from *Session, req TaskRequest) (Task, error) {
	if err := cmp.Or(from.canGrant(), checkLabels(req.Name, req.Description)); err != nil {
		return Task{}, err
	}
	if req.DeadlineMinutes < 0 || req.DeadlineMinutes > maxDeadlineMinutes {
		return Task{}, authz.Errorf(authz.ErrInvalid, "deadline_minutes must be between 1 and %d", maxDeadlineMinutes)
	}
	now := s.cfg.DB.Now()
	deadline := now.Add(time.Duration(cmp.Or(req.DeadlineMinutes, defaultDeadlineMinutes)) * time.Minute)
	g := &grantRecord{
		Grant: authz.Grant{ID: ident.New("task"), Kind: authz.KindTask, Agent: from.Agent, ExpiresAt: deadline},
		Org:   from.Org, User: from.User, CreatedAt: now,
		Task: &taskState{Name: req.Name, Description: req.Description, Status: Pending, AutoRevoke: req.AutoRevoke == nil || *req.AutoRevoke},
	}
	requested := make([]authz.Permission, len(req.Permissions))
	for i, p := range req.Permissions {
		requested[i] = p.Permission
	}
	err := s.create(ctx, from.actor(), g, func(g *grantRecord, _ *Agent) error {
		if err := s.derive(ctx, from, g, requested); err != nil {
			return err
		}
		return g.setLimits(req.Permissions)
	})
	if err != nil {
		return Task{}, err
	}
	return g.task(now), nil
}

func (g *grantRecord) setLimits(entries []TaskPermission) error {
	g.Usage = map[authz.Permission]int64{}
	g.Constraints = authz.Constraints{Arguments: map[authz.Permission]json.RawMessage{}, ApproveUnless: map[authz.Permission]json.RawMessage{}}
	var all []authz.Permission
	for _, entry := range entries {
		if entry.MaxUsage != nil && *entry.MaxUsage < 1 {
			return authz.Errorf(authz.ErrInvalid, "max_usage must be at least 1")
		}
		matched, _ := authz.Expand([]authz.Permission{entry.Permission}, g.Permissions)
		for _, p := range matched {
			if entry.MaxUsage != nil {
				g.Usage[p] = *entry.MaxUsage
			}
			if rule := entry.Constraints.Arguments; rule != nil {
				g.Constraints.Arguments[p] = rule
			}
			if rule := entry.Constraints.ApproveUnless; rule != nil {
				g.Constraints.ApproveUnless[p] = rule
			}
		}
		if all = append(all, matched...); len(all) > len(g.Permissions) {
			break // some permission is named twice
		}
	}
	slices.Sort(all)
	return checkDistinct(all)
}

func (s *Session) ownsTask(g *grantRecord) bool { return g.Kind == authz.KindTask && s.made(g) }

// Task returns one of the tasks that the agent made for its user.
func (s *Service) Task(ctx context.Context, from *Session, id string) (Task, error) {
	if err := from.canGrant(); err != nil {
		return Task{}, err
	}
	g, err := s.grants.Get(ctx, id)
	if g, err = found("Task", g, err, from.ownsTask); err != nil {
		return Task{}, err
	}
	return g.task(s.cfg.DB.Now()), nil
}

// Tasks lists, newest first, the tasks that the agent made for its user, all or of one status.
func (s *Service) Tasks(ctx context.Context, from *Session, status Status, page Page) (tasks []Task, total int, err error) {
	if err := from.canGrant(); err != nil {
		return nil, 0, err
	}
	if !slices.Contains([]Status{"", Pending, Active, Completed, Revoked, Expired}, status) {
		return nil, 0, authz.Errorf(authz.ErrInvalid, "status must be pending, active, completed, revoked or expired")
	}
	q, err := page.Query(taskIndex(from.Agent, from.User, status), true)
	if err != nil {
		return nil, 0, err
	}
	if err := s.expireTasks(ctx, from); err != nil {
		return nil, 0, err
	}
	grants, total, err := s.grants.List(ctx, q)
	tasks = make([]Task, len(grants))
	for i, g := range grants {
		tasks[i] = g.task(s.cfg.DB.Now())
	}
	return tasks, total, err
}

// expireTasks stores the status of open tasks that are past their deadline, so that the index by
// status is right.
func (s *Service) expireTasks(ctx context.Context, from *Session) error {
	return s.cfg.Audit.Update(ctx, func(tx *store.Txn) error {
		for _, status := range []Status{Pending, Active} {
			for g, err := range s.grants.All(ctx, store.Query{Index: taskIndex(from.Agent, from.User, status)}) {
				if err == nil && passed(g.ExpiresAt, s.cfg.DB.Now()) {
					if g, err = s.grants.Read(ctx, tx, g.ID); err == nil {
						g.Task.Status = g.task(s.cfg.DB.Now()).Status
						s.grants.Put(tx, g)
					}
				}
				if err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// ActivateTask starts a pending task.
func (s *Service) ActivateTask(ctx context.Context, from *Session, id string) (Task, error) {
	return s.moveTask(ctx, from, id, "activated", []Status{Pending}, func(g *grantRecord, now time.Time) {
		g.Task.Status, g.Task.StartedAt = Active, &now
	})
}

// CompleteTask finishes an active task.
func (s *Service) CompleteTask(ctx context.Context, from *Session, id string) (Task, error) {
	return s.moveTask(ctx, from, id, "completed", []Status{Active}, func(g *grantRecord, now time.Time) {
		g.Task.Status, g.Task.CompletedAt = Completed, &now
		if g.Task.AutoRevoke {
			g.RevokedAt = now
		}
	})
}

// RevokeTask ends a task's tokens, unless they have ended already.
func (s *Service) RevokeTask(ctx context.Context, from *Session, id string) (Task, error) {
	return s.moveTask(ctx, from, id, "revoked", []Status{Pending, Active, Completed}, func(g *grantRecord, now time.Time) {
		g.Task.Status, g.RevokedAt = Revoked, now
	})
}

func (s *Service) moveTask(ctx context.Context, from *Session, id, verb string, states []Status, move func(*grantRecord, time.Time)) (task Task, err error) {
	if err := from.canGrant(); err != nil {
		return Task{}, err
	}
	err = s.cfg.Audit.Change(ctx, from.actor(), func(tx *store.Txn) (audit.Change, error) {
		now := s.cfg.DB.Now()
		g, err := s.readTask(ctx, tx, from, id, "be "+verb, states)
		if err != nil {
			return audit.Change{}, err
		}
		move(g, now)
		s.grants.Put(tx, g)
		task = g.task(now)
		return g.change(verb), nil
	})
	return task, err
}

// readTask returns a task that is in one of the given states and not over.
func (s *Service) readTask(ctx context.Context, tx *store.Txn, from *Session, id, action string, states []Status) (*grantRecord, error) {
	g, err := s.grants.Read(ctx, tx, id)
	if g, err = found("Task", g, err, from.ownsTask); err != nil {
		return nil, err
	}
	if status := g.task(s.cfg.DB.Now()).Status; !slices.Contains(states, status) || !g.RevokedAt.IsZero() {
		return nil, authz.Errorf(authz.ErrConflict, "A task that is %s cannot %s", status, action)
	}
	return g, nil
}

// TaskToken issues a token for an active task, good until its deadline.
func (s *Service) TaskToken(ctx context.Context, from *Session, id string) (token Token, err error) {
	if err := from.canGrant(); err != nil {
		return Token{}, err
	}
	err = s.cfg.Audit.Change(ctx, from.actor(), func(tx *store.Txn) (audit.Change, error) {
		g, err := s.readTask(ctx, tx, from, id, "have a token", []Status{Active})
		if err != nil {
			return audit.Change{}, err
		}
		if !from.covers(*g.From) {
			return audit.Change{}, authz.Errorf(authz.ErrForbidden, "The task was made under another delegation than this token's")
		}
		session, err := s.assemble(ctx, g.Org, g.User, lineage{Agent: g.Agent, Stamp: from.lineage.Stamp, Grant: g.ID, KeyExpiresAt: from.lineage.KeyExpiresAt})
		if err != nil {
			return audit.Change{}, err
		}
		token, err = s.issue(ctx, session, g.ExpiresAt, g.task(s.cfg.DB.Now()).describe)
		return g.change("token_issued"), err
	})
	if err != nil {
		return Token{}, err
	}
	return token, nil
}

// covers reports whether the session holds all the authority that l names. Otherwise a narrow
// token could take up a task that a wider token of the same agent made.
func (s *Session) covers(l lineage) bool {
	return (l.Grant == "" || l.Grant == s.lineage.Grant && slices.Equal(l.Caveats, s.lineage.Caveats)) &&
		(l.Standing == "" || s.lineage.Standing != "")
}

func (t Task) describe(c *tokenClaims, _ []authz.Permission) {
	c.Type, c.Task, c.Agent, c.Deadline, c.AutoRevoke = taskToken, t.ID, t.Agent, t.Deadline, &t.AutoRevoke
	scoped := make([]scopedPermission, len(t.Permissions))
	for i, p := range t.Permissions {
		scoped[i] = scopedPermission{p.Permission, p.Constraints}
	}
	c.Scoped, c.Truncated = fitting(scoped, func(p scopedPermission) int {
		return len(`{"urn":"","constraints":{}},`) + len(p.URN) + len(p.Constraints.Arguments) + len(p.Constraints.ApproveUnless)
	})
}

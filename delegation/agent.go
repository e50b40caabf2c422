package delegation

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"errors"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/ident"
	"github.com/deeplinq/deeplinq/store"
)

const (
	maxNameLength        = 255
	maxDescriptionLength = 4000
)

// A Status is the state of an agent, a grant or a task.
type Status string

// The statuses.
const (
	Active    Status = "active"
	Inactive  Status = "inactive"  // agents
	Revoked   Status = "revoked"   // grants and tasks
	Expired   Status = "expired"   // grants and tasks
	Pending   Status = "pending"   // tasks
	Completed Status = "completed" // tasks
)

// An Agent is a program that acts for users. Its id is unique across the deployment.
type Agent struct {
	ID  string `json:"id"`
	Org string `json:"org"`
	// Owner is empty for an agent of the organization itself, which any user may grant to.
	Owner       string `json:"owner"`
	Name        string `json:"name"`
	Description string `json:"description"`
	// Client is the OAuth client id of an agent that stands for a signed-in MCP client.
	Client string `json:"client,omitempty"`
	// PublicKey is nil for an agent whose tokens an embedding program issues.
	PublicKey ed25519.PublicKey `json:"public_key,omitempty"`
	Status    Status            `json:"status"`
	CreatedAt time.Time         `json:"created_at"`
	UpdatedAt time.Time         `json:"updated_at"`

	// Generation grows whenever the agent's earlier tokens must end.
	Generation int64 `json:"generation"`
	// KeyVersion counts key rotations. All those after RotatorSince were by RotatedBy.
	KeyVersion   int64  `json:"key_version"`
	RotatedBy    string `json:"rotated_by"`
	RotatorSince int64  `json:"rotator_since"`
}

var agentSchema = store.Schema[Agent]{
	Kind:  "agent",
	ID:    func(a *Agent) string { return a.ID },
	Index: func(a *Agent) []string { return []string{a.Org} },
	Unique: func(a *Agent) []string {
		if a.PublicKey == nil {
			return nil
		}
		return []string{store.Key(a.Org, string(a.PublicKey))}
	},
}

// A sighting is kept apart from its agent, so that signing in does not disturb caches.
type sighting struct {
	Agent string    `json:"agent"`
	At    time.Time `json:"at"`
}

var sightingSchema = store.Schema[sighting]{Kind: "agent-seen", Quiet: true, ID: func(s *sighting) string { return s.Agent }}

// NewAgent describes an agent to register.
type NewAgent struct {
	// ID is generated if it is empty.
	ID                string
	Name, Description string
	// PublicKey is an Ed25519 key in base64, PEM or OpenSSH form.
	PublicKey string
}

// CreateAgent registers an agent that by owns.
func (s *Service) CreateAgent(ctx context.Context, by authz.Actor, n NewAgent) (*Agent, error) {
	key, err := parseKey("public_key", n.PublicKey)
	if err != nil {
		return nil, err
	}
	return s.createAgent(ctx, by, &Agent{ID: cmp.Or(n.ID, ident.New("agent")), Owner: by.User, Name: n.Name, Description: n.Description, PublicKey: key})
}

// EnsureAgent registers a keyless agent of the organization, unless the id is already one of its
// agents. It is for a program that embeds Deeplinq and issues its agents' tokens itself.
func (s *Service) EnsureAgent(ctx context.Context, org, id string) error {
	by := authz.Actor{Org: org, Role: authz.Operator}
	_, err := s.Agent(ctx, by, id)
	if !errors.Is(err, authz.ErrNotFound) {
		return err
	}
	if _, err = s.createAgent(ctx, by, &Agent{ID: id, Name: id}); errors.Is(err, authz.ErrConflict) {
		if _, missing := s.Agent(ctx, by, id); missing == nil {
			return nil // a concurrent call made it
		}
	}
	return err
}

func (s *Service) createAgent(ctx context.Context, by authz.Actor, a *Agent) (*Agent, error) {
	a.Org, a.Status, a.CreatedAt = by.Org, Active, s.cfg.DB.Now()
	a.UpdatedAt = a.CreatedAt
	if err := a.validate(); err != nil {
		return nil, err
	}
	err := s.cfg.Audit.Change(ctx, by, func(tx *store.Txn) (audit.Change, error) {
		s.agents.Put(tx, a)
		return audit.Change{Type: "agent_created", Agent: a.ID}, nil
	})
	if err != nil {
		return nil, agentConflict(err)
	}
	return a, nil
}

func (a *Agent) validate() error {
	unfit := func(r rune) bool {
		return !unicode.IsGraphic(r) || unicode.IsSpace(r) || r == '/' || r == unicode.ReplacementChar
	}
	if strings.Trim(a.ID, ".") == "" || len(a.ID) > maxNameLength || strings.ContainsFunc(a.ID, unfit) {
		return authz.Errorf(authz.ErrInvalid, "agent_id must be 1 to %d bytes, with no spaces or slashes", maxNameLength)
	}
	if a.Status != Active && a.Status != Inactive {
		return authz.Errorf(authz.ErrInvalid, "status must be active or inactive")
	}
	return checkLabels(a.Name, a.Description)
}

func checkLabels(name, description string) error {
	if strings.TrimSpace(name) == "" || len(name) > maxNameLength || len(description) > maxDescriptionLength {
		return authz.Errorf(authz.ErrInvalid, "name must be 1 to %d bytes, and description at most %d", maxNameLength, maxDescriptionLength)
	}
	if !utf8.ValidString(name) || !utf8.ValidString(description) {
		return authz.Errorf(authz.ErrInvalid, "name and description must be valid UTF-8")
	}
	return nil
}

func parseKey(field, text string) (ed25519.PublicKey, error) {
	key, err := ident.ParsePublicKey(text)
	if err != nil {
		return nil, authz.Errorf(authz.ErrInvalid, "%s is %v", field, err)
	}
	return key, nil
}

func agentConflict(err error) error {
	conflict, ok := errors.AsType[*store.ConflictError](err)
	switch {
	case !ok:
		return err
	case conflict.Unique != "":
		return authz.Errorf(authz.ErrConflict, "Another agent has this public key")
	}
	return authz.Errorf(authz.ErrConflict, "The agent id %q is taken", conflict.ID)
}

// Agent returns one of the organization's agents.
func (s *Service) Agent(ctx context.Context, by authz.Actor, id string) (*Agent, error) {
	a, err := s.agents.Get(ctx, id)
	return found("Agent", a, err, func(a *Agent) bool { return a.Org == by.Org })
}

// Agents lists the organization's agents, oldest first.
func (s *Service) Agents(ctx context.Context, by authz.Actor, page Page) (agents []*Agent, total int, err error) {
	q, err := page.Query(by.Org, false)
	if err != nil {
		return nil, 0, err
	}
	return s.agents.List(ctx, q)
}

// LastSeen returns when an agent last proved its identity, or zero.
func (s *Service) LastSeen(ctx context.Context, a *Agent) (time.Time, error) {
	seen, err := s.sightings.Get(ctx, a.ID)
	if err != nil {
		if errors.Is(err, store.ErrNotFound) {
			err = nil
		}
		return time.Time{}, err
	}
	return seen.At, nil
}

// An AgentPatch changes the fields that are not nil.
type AgentPatch struct {
	Name        *string `json:"name,omitempty"`
	Description *string `json:"description,omitempty"`
	// Status inactive ends the agent's tokens, and what it delegated, for good.
	Status *Status `json:"status,omitempty" enum:"active,inactive"`
	// Owner hands the agent to another user, and ends its tokens. Only an admin may set it.
	Owner *string `json:"owner,omitempty"`
}

// UpdateAgent changes an agent that by manages.
func (s *Service) UpdateAgent(ctx context.Context, by authz.Actor, id string, patch AgentPatch) (*Agent, error) {
	return s.changeAgent(ctx, by, id, audit.Change{Type: "agent_updated", Details: patch}, func(a *Agent) error {
		if patch.Name != nil {
			a.Name = *patch.Name
		}
		if patch.Description != nil {
			a.Description = *patch.Description
		}
		if patch.Status != nil && *patch.Status != a.Status {
			a.Status = *patch.Status
			a.Generation++
		}
		if patch.Owner != nil && authz.UserID(*patch.Owner) != a.Owner {
			if a.Client != "" {
				return errClientAgent
			}
			a.Owner = authz.UserID(*patch.Owner)
			a.Generation++
			return by.RequireAdmin()
		}
		return nil
	})
}

// RotateKey replaces an agent's key. It ends the agent's tokens and what it delegated. It also
// revokes every grant to the agent that by did not make, since by could now act as the agent.
func (s *Service) RotateKey(ctx context.Context, by authz.Actor, id, publicKey string) error {
	key, err := parseKey("new_public_key", publicKey)
	if err != nil {
		return err
	}
	_, err = s.changeAgent(ctx, by, id, audit.Change{Type: "agent_key_rotated"}, func(a *Agent) error {
		if a.Client != "" {
			return errClientAgent
		}
		if key.Equal(a.PublicKey) {
			return authz.Errorf(authz.ErrConflict, "This is already the agent's key")
		}
		if a.RotatedBy != by.User {
			a.RotatedBy, a.RotatorSince = by.User, a.KeyVersion
		}
		a.PublicKey = key
		a.KeyVersion++
		a.Generation++
		return nil
	})
	return err
}

func (s *Service) changeAgent(ctx context.Context, by authz.Actor, id string, change audit.Change, edit func(*Agent) error) (a *Agent, err error) {
	change.Agent = id
	err = s.cfg.Audit.Change(ctx, by, func(tx *store.Txn) (audit.Change, error) {
		if a, err = s.readAgent(ctx, tx, by.Org, id); err != nil {
			return change, err
		}
		if !by.Manages(a.Org, a.Owner) {
			return change, authz.Errorf(authz.ErrForbidden, "Only the agent's owner or an admin can change it")
		}
		if err := edit(a); err != nil {
			return change, err
		}
		a.UpdatedAt = s.cfg.DB.Now()
		s.agents.Put(tx, a)
		return change, a.validate()
	})
	if err != nil {
		return nil, agentConflict(err)
	}
	return a, nil
}

func (s *Service) readAgent(ctx context.Context, tx *store.Txn, org, id string) (*Agent, error) {
	a, err := s.agents.Read(ctx, tx, id)
	return found("Agent", a, err, func(a *Agent) bool { return a.Org == org })
}

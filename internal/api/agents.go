package api

import (
	"context"
	"net/http"
	"time"

	"github.com/deeplinq/deeplinq/delegation"
)

type newAgent struct {
	ID          string `json:"agent_id,omitempty"`
	Name        string `json:"name"`
	Description string `json:"description,omitempty"`
	PublicKey   string `json:"public_key" doc:"An Ed25519 key in base64, PEM or OpenSSH form"`
}

// AgentSummary is an agent as lists show it.
type AgentSummary struct {
	ID        string            `json:"agent_id"`
	Name      string            `json:"name"`
	Owner     string            `json:"owner"`
	Status    delegation.Status `json:"status" enum:"active,inactive"`
	CreatedAt time.Time         `json:"created_at"`
	UpdatedAt time.Time         `json:"updated_at"`
}

type agentView struct {
	AgentSummary
	Description string     `json:"description"`
	PublicKey   []byte     `json:"publicKey"`
	LastSeenAt  *time.Time `json:"last_seen_at"`
}

type agentList struct {
	Agents []AgentSummary `json:"agents"`
	Total  int            `json:"total"`
}

type newKey struct {
	PublicKey string `json:"new_public_key"`
}

type challengeRequest struct {
	Agent string `json:"agent_id"`
}

type challenge struct {
	Challenge string `json:"challenge"`
	ExpiresIn int64  `json:"expires_in"`
}

type agentSession struct {
	AccessToken string `json:"access_token"`
	TokenType   string `json:"token_type"`
	ExpiresIn   int64  `json:"expires_in"`
	Session     string `json:"session_id"`
}

type toolGrants struct {
	Tools []delegation.ToolGrant `json:"tools" nullable:"false"`
}

// AgentID is the path parameter of an agent's routes.
type AgentID struct {
	ID string `path:"agent_id"`
}

func summarizeAgent(a *delegation.Agent) AgentSummary {
	return AgentSummary{a.ID, a.Name, a.Owner, a.Status, a.CreatedAt, a.UpdatedAt}
}

// viewAgent returns a function that completes what a method of Grants returned.
func (s *server) viewAgent(ctx context.Context) func(*delegation.Agent, error) (agentView, error) {
	return func(a *delegation.Agent, err error) (agentView, error) {
		if err != nil {
			return agentView{}, err
		}
		seen, err := s.Grants.LastSeen(ctx, a)
		return agentView{summarizeAgent(a), a.Description, a.PublicKey, orNull(seen)}, err
	}
}

func (s *server) listAgents(ctx context.Context, c *caller, in *Page) (agentList, error) {
	agents, total, err := s.Grants.Agents(ctx, c.Actor, in.page())
	return agentList{mapAll(agents, summarizeAgent), total}, err
}

func (s *server) agentRoutes() {
	route(s, op{"POST /api/v1/agents/", people, http.StatusCreated, "Register an agent"},
		func(ctx context.Context, c *caller, in *body[newAgent]) (agentView, error) {
			return s.viewAgent(ctx)(s.Grants.CreateAgent(ctx, c.Actor, delegation.NewAgent(in.Body)))
		})
	route(s, op{"GET /api/v1/agents/", people, 0, "List the organization's agents"}, s.listAgents)
	route(s, op{"GET /api/v1/agents/{agent_id}", people, 0, "Get an agent"},
		func(ctx context.Context, c *caller, in *AgentID) (agentView, error) {
			return s.viewAgent(ctx)(s.Grants.Agent(ctx, c.Actor, in.ID))
		})
	route(s, op{"PATCH /api/v1/agents/{agent_id}", people, 0, "Change an agent"},
		func(ctx context.Context, c *caller, in *struct {
			AgentID
			Body delegation.AgentPatch
		}) (agentView, error) {
			return s.viewAgent(ctx)(s.Grants.UpdateAgent(ctx, c.Actor, in.ID, in.Body))
		})
	route(s, op{"DELETE /api/v1/agents/{agent_id}", people, 0, "Deactivate an agent"},
		func(ctx context.Context, c *caller, in *AgentID) (agentView, error) {
			return s.viewAgent(ctx)(s.Grants.UpdateAgent(ctx, c.Actor, in.ID, delegation.AgentPatch{Status: new(delegation.Inactive)}))
		})
	route(s, op{"POST /api/v1/vault/agents/{agent_id}/rotate-identity", people, http.StatusNoContent, "Replace an agent's key"},
		func(ctx context.Context, c *caller, in *struct {
			AgentID
			Body newKey
		}) (none, error) {
			return none{}, s.Grants.RotateKey(ctx, c.Actor, in.ID, in.Body.PublicKey)
		})

	route(s, op{"POST /api/v1/auth/agent/challenge", public, 0, "Get a nonce for an agent to sign"},
		func(ctx context.Context, _ *caller, in *body[challengeRequest]) (challenge, error) {
			nonce, err := s.Grants.Challenge(ctx, in.Body.Agent)
			return challenge{nonce, int64(delegation.ChallengeLifetime.Seconds())}, err
		})
	route(s, op{"POST /api/v1/auth/agent/verify", public, 0, "Exchange a signed challenge for an agent's token"},
		func(ctx context.Context, _ *caller, in *body[delegation.Proof]) (agentSession, error) {
			token, err := s.Grants.Verify(ctx, in.Body)
			return agentSession{token.Value, "Bearer", s.secondsUntil(token.ExpiresAt), token.Session}, err
		})

	route(s, op{"PUT /v1/agents/{agent_id}/tools", userToken, 0, "Replace your standing grant to an agent"},
		func(ctx context.Context, c *caller, in *struct {
			AgentID
			Body toolGrants
		}) (toolGrants, error) {
			tools, err := s.Grants.SetTools(ctx, c.Actor, in.ID, in.Body.Tools)
			return toolGrants{tools}, err
		})
	route(s, op{"GET /v1/agents/{agent_id}/tools", userToken, 0, "Get your standing grant to an agent"},
		func(ctx context.Context, c *caller, in *AgentID) (toolGrants, error) {
			tools, err := s.Grants.Tools(ctx, c.Actor, in.ID)
			return toolGrants{tools}, err
		})
}

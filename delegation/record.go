package delegation

import (
	"context"
	"fmt"
	"time"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/store"
)

// keepExpired is how long an expired grant stays listed. The audit trail outlives it.
const keepExpired = 30 * 24 * time.Hour

// A grantRecord is a stored delegation, standing grant or task.
type grantRecord struct {
	authz.Grant
	Org  string `json:"org"`
	User string `json:"user"`
	// From is the authority that made it, or nil if the user did.
	From *lineage `json:"from,omitempty"`
	// KeyVersion is the receiving agent's, when the grant was made.
	KeyVersion int64     `json:"key_version"`
	TokenOnly  bool      `json:"token_only,omitzero"`
	Resource   string    `json:"resource,omitempty"`
	CreatedAt  time.Time `json:"created_at"`
	RevokedAt  time.Time `json:"revoked_at,omitzero"`

	Tools []ToolGrant `json:"tools,omitempty"` // of a standing grant
	Task  *taskState  `json:"task,omitempty"`
}

// A lineage names the authority of one token.
type lineage struct {
	Agent string `json:"agent"`
	// Stamp holds the generations of the agent, its owner and the user. It must still match.
	Stamp string `json:"stamp"`
	// Grant is the last stored grant in the chain, and Caveats narrow it.
	Grant   string   `json:"grant,omitempty"`
	Caveats []string `json:"caveats,omitempty"`
	// Standing is the id of a standing grant that is drawn on too, or anyStanding.
	Standing string `json:"standing,omitempty"`
	// KeyExpiresAt bounds the tokens that an expiring key proved, and their tasks' tokens.
	KeyExpiresAt time.Time `json:"key_expires_at,omitzero"`
}

// anyStanding lets a token use whichever standing grant the user has made to its agent.
const anyStanding = "*"

// The index keys of grants. An empty part stands for any.
func listedIndex(org, user, agent string) string { return store.Key("listed", org, user, agent) }
func fromUserIndex(agent, user string) string    { return store.Key("from-user", agent, user) }
func standingIndex(agent, user string) string    { return store.Key("standing", agent, user) }

func taskIndex(agent, user string, status Status) string {
	return store.Key("task", agent, user, string(status))
}

func (g *grantRecord) standingKey() []string {
	if g.Kind == authz.KindStanding && g.RevokedAt.IsZero() {
		return []string{standingIndex(g.Agent, g.User)}
	}
	return nil
}

var grantSchema = store.Schema[grantRecord]{
	Kind:   "grant",
	ID:     func(g *grantRecord) string { return g.ID },
	Unique: (*grantRecord).standingKey,
	Index: func(g *grantRecord) []string {
		if g.Kind == authz.KindTask {
			return []string{taskIndex(g.Agent, g.User, ""), taskIndex(g.Agent, g.User, g.Task.Status)}
		}
		keys := append(g.standingKey(),
			listedIndex(g.Org, "", ""), listedIndex(g.Org, g.User, ""), listedIndex(g.Org, "", g.Agent), listedIndex(g.Org, g.User, g.Agent))
		if g.From == nil && g.RevokedAt.IsZero() && !g.TokenOnly {
			keys = append(keys, fromUserIndex(g.Agent, ""), fromUserIndex(g.Agent, g.User))
		}
		return keys
	},
	ExpiresAt: func(g *grantRecord) time.Time {
		if end := earliest(g.ExpiresAt, g.RevokedAt); !end.IsZero() {
			return end.Add(keepExpired)
		}
		return time.Time{}
	},
}

// ended says why the grant itself no longer holds for its agent, or is empty. Revocation by a
// key rotation is worked out here, so that rotating writes only the agent's record.
func (g *grantRecord) ended(a *Agent, now time.Time) authz.Reason {
	onlyMakerRotated := g.From == nil && a.RotatedBy == g.User && g.KeyVersion >= a.RotatorSince
	switch {
	case !g.RevokedAt.IsZero(), g.KeyVersion != a.KeyVersion && !onlyMakerRotated:
		return authz.Revoked
	case passed(g.ExpiresAt, now):
		return authz.Expired
	}
	return ""
}

type compiledGrant struct {
	*grantRecord
	hop *authz.Hop
}

// hopFor returns the hop as it stands for its agent.
func (g *compiledGrant) hopFor(a *Agent, now time.Time) *authz.Hop {
	reason := g.ended(a, now)
	if reason == "" {
		return g.hop
	}
	hop := *g.hop
	hop.Ended = reason
	return &hop
}

func compile(g *grantRecord) (*compiledGrant, error) {
	hop, err := authz.Compile(g.Grant)
	if err != nil {
		// It compiled when it was saved, so this is no fault of the caller's.
		return nil, fmt.Errorf("compiling stored grant %s: %s", g.ID, err.Error())
	}
	return &compiledGrant{g, hop}, nil
}

func (s *Service) loadGrant(ctx context.Context, id string) (*compiledGrant, error) {
	g, err := s.grants.Get(ctx, id)
	if err != nil {
		return nil, err
	}
	return compile(g)
}

// loadStanding returns nil if there is no standing grant under the index key.
func (s *Service) loadStanding(ctx context.Context, index string) (*compiledGrant, error) {
	grants, _, err := s.grants.List(ctx, store.Query{Index: index, Limit: 1})
	if err != nil || len(grants) == 0 {
		return nil, err
	}
	return compile(grants[0])
}

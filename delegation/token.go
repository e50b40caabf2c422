package delegation

import (
	"context"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/ident"
)

const (
	agentToken = "agent_session"
	taskToken  = "task_token"

	sessionLifetime = 8 * time.Hour
	// maxPermissionClaims keeps a token within the header sizes that proxies accept.
	maxPermissionClaims = 2048
)

// tokenClaims are those of an agent's or a task's token. Only Type, Org, Owner, Session and
// Lineage are read back; the rest inform the holder.
type tokenClaims struct {
	jwt.RegisteredClaims
	Type    string  `json:"token_type"`
	Org     string  `json:"organization_id"`
	Owner   string  `json:"owner"`
	Session string  `json:"session_id"`
	Lineage lineage `json:"lineage"`

	Delegation  string             `json:"delegation_id,omitempty"`
	Permissions []authz.Permission `json:"delegated_permissions,omitzero"`
	Truncated   bool               `json:"permissions_truncated,omitempty"`

	Task       string             `json:"task_id,omitempty"`
	Agent      string             `json:"agent_id,omitempty"`
	Scoped     []scopedPermission `json:"scoped_permissions,omitzero"`
	Deadline   time.Time          `json:"deadline,omitzero"`
	AutoRevoke *bool              `json:"auto_revoke_on_complete,omitempty"`
}

type scopedPermission struct {
	URN         authz.Permission `json:"urn"`
	Constraints TaskConstraints  `json:"constraints"`
}

// A Token is a bearer token for the gateway.
type Token struct {
	Value     string
	Session   string
	ExpiresAt time.Time
	// Permissions is what it could use when it was issued.
	Permissions []authz.Permission
}

// issue signs a token for a session, to last until its grants end or limit, whichever is sooner.
// describe adds the claims that are particular to its type.
func (s *Service) issue(ctx context.Context, session *Session, limit time.Time, describe func(*tokenClaims, []authz.Permission)) (Token, error) {
	if err := session.Usable(); err != nil {
		return Token{}, err
	}
	now, limit := s.cfg.DB.Now(), earliest(limit, session.lineage.KeyExpiresAt)
	token := Token{Session: ident.New("asess"), ExpiresAt: earliest(session.ExpiresAt, limit), Permissions: session.Permissions(ctx)}
	if passed(token.ExpiresAt, now) {
		return Token{}, authz.Errorf(authz.ErrForbidden, "The delegation has expired")
	}
	claims := tokenClaims{
		RegisteredClaims: jwt.RegisteredClaims{
			Issuer: Issuer, Subject: session.Agent, Audience: jwt.ClaimStrings{gatewayAudience},
			IssuedAt: jwt.NewNumericDate(now), ExpiresAt: jwt.NewNumericDate(token.ExpiresAt),
		},
		Org: session.Org, Owner: session.User, Session: token.Session, Lineage: session.lineage, Delegation: session.Delegation,
	}
	if s.cfg.GatewayURL != "" {
		claims.Audience = append(claims.Audience, s.cfg.GatewayURL)
	}
	describe(&claims, token.Permissions)
	var err error
	token.Value, err = s.cfg.Keys.Sign(ctx, claims)
	return token, err
}

func describeAgent(c *tokenClaims, permissions []authz.Permission) {
	c.Type = agentToken
	c.Permissions, c.Truncated = fitting(permissions, func(p authz.Permission) int { return len(p) + len(`"",`) })
}

// fitting returns as many items as fit in the permission claims, and whether that is not all.
func fitting[T any](items []T, size func(T) int) (kept []T, truncated bool) {
	kept, total := []T{}, len("[]")
	for _, item := range items {
		if total += size(item); total > maxPermissionClaims {
			return kept, true
		}
		kept = append(kept, item)
	}
	return kept, false
}

// LooksLikeAgentToken reports whether a token claims to be an agent's or a task's. It verifies
// nothing: it only tells a route that takes several kinds which check to make.
func LooksLikeAgentToken(token string) bool {
	kind := unverified(token).Type
	return kind == agentToken || kind == taskToken
}

// unverified returns what a token claims, or nothing if it is malformed.
func unverified(token string) (claims tokenClaims) {
	if _, _, err := jwt.NewParser().ParseUnverified(token[:min(len(token), maxTokenSize)], &claims); err != nil {
		return tokenClaims{}
	}
	return claims
}

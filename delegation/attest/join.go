package attest

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"time"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/store"
)

const (
	usualJoinLifetime = 10 * 60
	maxJoinLifetime   = 60 * 60
)

// A JoinToken lets one container bootstrap, once. Docker gives containers no identity, so holding
// the token is the whole proof.
type JoinToken struct {
	Token     string    `json:"runtime_token"`
	Agent     string    `json:"agent_id"`
	ExpiresAt time.Time `json:"expires_at"`
}

type joinRecord struct {
	Hash      string    `json:"hash"`
	Policy    string    `json:"policy"`
	Agent     string    `json:"agent"`
	ExpiresAt time.Time `json:"expires_at"`
}

var joinSchema = store.Schema[joinRecord]{
	Kind: "join-token", Quiet: true,
	ID:        func(j *joinRecord) string { return j.Hash },
	ExpiresAt: func(j *joinRecord) time.Time { return j.ExpiresAt },
}

func digest(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

// IssueJoinToken returns a token for the agent of a Docker policy. Only its hash is kept. It lasts
// the given number of seconds: 600 if that is zero, and at most 3600.
func (s *Service) IssueJoinToken(ctx context.Context, by authz.Actor, policyID string, seconds int64) (JoinToken, error) {
	token := JoinToken{Token: "dlj_" + rand.Text()}
	err := s.cfg.Audit.Change(ctx, by, func(tx *store.Txn) (audit.Change, error) {
		p, err := s.readPolicy(ctx, tx, by, policyID)
		if err != nil {
			return audit.Change{}, err
		}
		if p.Platform != Docker {
			return audit.Change{}, authz.Errorf(authz.ErrInvalid, "Only a docker policy has join tokens")
		}
		if _, err := s.issuerNamed(p.Org, Docker, p.Issuer); err != nil {
			return audit.Change{}, err
		}
		if seconds < 0 || seconds > maxJoinLifetime {
			return audit.Change{}, authz.Errorf(authz.ErrInvalid, "expires_in must be between 1 and %d seconds", maxJoinLifetime)
		}
		token.Agent, token.ExpiresAt = p.Agent, s.cfg.DB.Now().Add(time.Duration(cmp.Or(seconds, usualJoinLifetime))*time.Second)
		s.joinTokens.Put(tx, &joinRecord{Hash: digest(token.Token), Policy: p.ID, Agent: p.Agent, ExpiresAt: token.ExpiresAt})
		return audit.Change{Type: "join_token_issued", Agent: p.Agent, Summary: p.Selector}, nil
	})
	if err != nil {
		return JoinToken{}, err
	}
	return token, nil
}

// redeem uses up a join token, and returns its policy.
func (s *Service) redeem(ctx context.Context, tx *store.Txn, r Request) (*policyRecord, error) {
	j, err := s.joinTokens.Read(ctx, tx, digest(r.Token))
	if errors.Is(err, store.ErrNotFound) || err == nil && !s.cfg.DB.Now().Before(j.ExpiresAt) {
		return nil, refuse("it is not a join token, has expired or was already used")
	} else if err != nil {
		return nil, err
	}
	s.joinTokens.Delete(tx, j)
	p, err := s.policies.Read(ctx, tx, j.Policy)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return nil, err
	}
	if p != nil && p.Agent == j.Agent && cmp.Or(r.Agent, p.Agent) == p.Agent {
		if _, err := s.issuerNamed(p.Org, Docker, p.Issuer); err == nil {
			return p, nil
		}
	}
	return nil, authz.Errorf(authz.ErrForbidden, "The join token is for another agent, or its policy no longer holds")
}

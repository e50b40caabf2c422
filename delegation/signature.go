package delegation

import (
	"context"
	"crypto/ed25519"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/ident"
)

// CheckSignature checks that one of the organization's active agents signed a message, and returns
// the agent's [Service.Stamp] as of then. The signature is in base64.
func (s *Service) CheckSignature(ctx context.Context, by authz.Actor, agentID string, message []byte, signature string) (stamp string, err error) {
	a, err := s.Agent(ctx, by, agentID)
	if err != nil {
		return "", err
	}
	raw, err := ident.DecodeBase64(signature)
	if err != nil || len(a.PublicKey) != ed25519.PublicKeySize || !ed25519.Verify(a.PublicKey, message, raw) {
		return "", authz.Errorf(authz.ErrMalformed, "The signature is not this agent's Ed25519 signature of the key's raw bytes")
	}
	if stamp, err = s.ownStamp(ctx, a); err == nil && stamp == "" {
		err = errInactive
	}
	return stamp, err
}

// Stamp returns a value that changes for good whenever an agent's tokens are ended.
func (s *Service) Stamp(ctx context.Context, agentID string) (string, error) {
	a, err := s.anyAgent(ctx, agentID)
	if err != nil {
		return "", err
	}
	return s.ownStamp(ctx, a)
}

func (s *Service) ownStamp(ctx context.Context, a *Agent) (string, error) {
	if err := s.cfg.DB.Fresh(ctx); err != nil {
		return "", err
	}
	return s.stamp(ctx, a, a.Owner)
}

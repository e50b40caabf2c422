package delegation

import (
	"context"
	"time"

	"github.com/deeplinq/deeplinq/authz"
)

var errBadSignature = authz.Errorf(authz.ErrMalformed, "The signature is not this agent's Ed25519 signature of the key's raw bytes")

// CheckSignature checks that one of the organization's active agents signed a message. It returns
// the agent's [Service.Stamp] as of then, and when the key that signed expires, which is zero for
// the agent's own. The signature is in base64.
func (s *Service) CheckSignature(ctx context.Context, by authz.Actor, agentID string, message []byte, signature string) (stamp string, keyExpiresAt time.Time, err error) {
	a, err := s.Agent(ctx, by, agentID)
	if err == nil {
		keyExpiresAt, err = s.signedBy(ctx, a, message, signature, errBadSignature)
	}
	if err != nil {
		return "", time.Time{}, err
	}
	if stamp, err = s.ownStamp(ctx, a); err == nil && stamp == "" {
		err = errInactive
	}
	return stamp, keyExpiresAt, err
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

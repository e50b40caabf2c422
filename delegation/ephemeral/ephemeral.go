// Package ephemeral issues short-lived credentials: a record, which anyone may check, that an agent
// vouched for a temporary public key. A credential grants nothing within Deeplinq.
package ephemeral

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation"
	"github.com/deeplinq/deeplinq/internal/ident"
	"github.com/deeplinq/deeplinq/store"
)

const (
	keySize    = 32
	defaultTTL = 3600
	maxTTL     = 24 * 3600
	maxScope   = 1000
)

// A Service issues, checks and revokes credentials.
type Service struct {
	db      *store.DB
	audit   *audit.Log
	agents  *delegation.Service
	records *store.Table[record]
}

// A Credential is one as it stands.
type Credential struct {
	ID    string `json:"credential_id"`
	Valid bool   `json:"is_valid"`
	// Status is active, expired or revoked. Ending the agent's tokens revokes it too.
	Status    delegation.Status `json:"status" enum:"active,expired,revoked"`
	Scope     string            `json:"scope"`
	Agent     string            `json:"agent_id"`
	PublicKey []byte            `json:"ephemeral_public_key"`
	IssuedAt  time.Time         `json:"issued_at"`
	ExpiresAt time.Time         `json:"expires_at"`
}

// A record is never swept, since it is what keeps its key from being accepted again.
type record struct {
	Credential
	Org   string `json:"org"`
	Stamp string `json:"stamp"`
}

// New returns the service.
func New(db *store.DB, log *audit.Log, agents *delegation.Service) *Service {
	return &Service{db, log, agents, store.NewTable(db, store.Schema[record]{
		Kind: "credential", Quiet: true,
		ID:     func(r *record) string { return r.ID },
		Unique: func(r *record) []string { return []string{store.Key(r.Org, string(r.PublicKey))} },
	})}
}

// A Request asks for a credential.
type Request struct {
	Agent string `json:"agent_id"`
	// Scope is only a label.
	Scope string `json:"scope,omitempty"`
	// PublicKey is 32 bytes in base64, Ed25519 or X25519. Signature is the agent's, of those bytes.
	PublicKey string `json:"ephemeral_public_key"`
	Signature string `json:"signature"`
	// TTL is in seconds: 3600 by default, and at most a day.
	TTL int64 `json:"ttl,omitzero" minimum:"1" maximum:"86400"`
}

// Issue records a credential, for an admin or the operator. Each key is accepted once. If an
// expiring key signed for it, it lasts no longer than that key.
func (s *Service) Issue(ctx context.Context, by authz.Actor, req Request) (Credential, error) {
	if err := by.RequireAdmin(); err != nil {
		return Credential{}, err
	}
	key, err := ident.DecodeBase64(req.PublicKey)
	if err != nil || len(key) != keySize || req.TTL < 0 || req.TTL > maxTTL || len(req.Scope) > maxScope {
		return Credential{}, authz.Errorf(authz.ErrInvalid, "ephemeral_public_key must be %d bytes in base64, ttl at most %d, and scope at most %d bytes", keySize, maxTTL, maxScope)
	}
	stamp, keyExpiresAt, err := s.agents.CheckSignature(ctx, by, req.Agent, key, req.Signature)
	if err != nil {
		return Credential{}, err
	}
	now := s.db.Now()
	r := &record{Org: by.Org, Stamp: stamp, Credential: Credential{
		ID: ident.New("cred"), Valid: true, Status: delegation.Active, Scope: req.Scope, Agent: req.Agent, PublicKey: key,
		IssuedAt: now, ExpiresAt: now.Add(time.Duration(cmp.Or(req.TTL, defaultTTL)) * time.Second),
	}}
	if !keyExpiresAt.IsZero() && keyExpiresAt.Before(r.ExpiresAt) {
		r.ExpiresAt = keyExpiresAt
	}
	err = s.audit.Change(ctx, by, func(tx *store.Txn) (audit.Change, error) {
		s.records.Put(tx, r)
		return audit.Change{Type: "credential_issued", Agent: r.Agent, Summary: r.ID}, nil
	})
	if _, used := errors.AsType[*store.ConflictError](err); used {
		err = authz.Errorf(authz.ErrConflict, "This ephemeral key has been used before")
	}
	if err != nil {
		return Credential{}, err
	}
	return r.Credential, nil
}

var errNotFound = authz.Errorf(authz.ErrNotFound, "Credential not found")

// Verify returns a credential to anyone who knows its id.
func (s *Service) Verify(ctx context.Context, id string) (Credential, error) {
	r, err := s.records.Get(ctx, id)
	if errors.Is(err, store.ErrNotFound) {
		return Credential{}, errNotFound
	} else if err != nil {
		return Credential{}, err
	}
	stamp, err := s.agents.Stamp(ctx, r.Agent)
	switch {
	case err != nil:
		return Credential{}, err
	case !r.Valid:
	case !s.db.Now().Before(r.ExpiresAt):
		r.Valid, r.Status = false, delegation.Expired
	case stamp != r.Stamp:
		r.Valid, r.Status = false, delegation.Revoked
	}
	return r.Credential, nil
}

// Revoke ends a credential, for an admin or the operator. Revoking it again changes nothing.
func (s *Service) Revoke(ctx context.Context, by authz.Actor, id string) (c Credential, err error) {
	if err := by.RequireAdmin(); err != nil {
		return c, err
	}
	err = s.audit.Change(ctx, by, func(tx *store.Txn) (audit.Change, error) {
		r, err := s.records.Read(ctx, tx, id)
		if errors.Is(err, store.ErrNotFound) || err == nil && r.Org != by.Org {
			return audit.Change{}, errNotFound
		} else if err != nil {
			return audit.Change{}, err
		}
		if c = r.Credential; !r.Valid {
			return audit.Change{}, nil
		}
		r.Valid, r.Status = false, delegation.Revoked
		s.records.Put(tx, r)
		c = r.Credential
		return audit.Change{Type: "credential_revoked", Agent: r.Agent, Summary: r.ID}, nil
	})
	return c, err
}

package attest

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/ident"
	"github.com/deeplinq/deeplinq/store"
)

// refusalsPerMinute bounds an issuer's refusals in the audit trail, since any customer of a shared
// issuer can get a genuine token.
const refusalsPerMinute = 20

var containerName = regexp.MustCompile(`^[\w.-]{0,128}$`)

// A Request asks for a key to a workload's agent.
type Request struct {
	Platform Platform
	// Token is the platform's JWT, or for Docker a join token.
	Token string
	// PublicKey is an Ed25519 key in base64, PEM or OpenSSH form. Without it, a pair is generated.
	PublicKey string
	// Agent, if set, is the agent that the workload expects. It chooses among policies that overlap.
	Agent string
	// Container is a Docker container's id. It is recorded, and proves nothing.
	Container string
}

// A Key proves an agent's identity until it expires.
type Key struct {
	Agent  string
	Public ed25519.PublicKey
	// Seed is the private key's 32 bytes if it was generated, and is kept nowhere.
	Seed      []byte
	ExpiresAt time.Time
}

type usedToken struct {
	Hash      string    `json:"hash"`
	ExpiresAt time.Time `json:"expires_at"`
}

var usedSchema = store.Schema[usedToken]{
	Kind: "used-workload-token", Quiet: true,
	ID:        func(u *usedToken) string { return u.Hash },
	ExpiresAt: func(u *usedToken) time.Time { return u.ExpiresAt },
}

type bootstrapDetails struct {
	Platform  Platform  `json:"platform"`
	Issuer    string    `json:"issuer"`
	Policy    string    `json:"policy_id,omitempty"`
	Container string    `json:"container_id,omitempty"`
	PublicKey []byte    `json:"public_key,omitempty"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
}

// Bootstrap adds an expiring key to the agent of the one policy that a token matches. A token that
// proves nothing is [authz.ErrUnauthenticated], and a genuine one that no policy matches
// [authz.ErrForbidden]. A refusal does not use up a token that works once.
func (s *Service) Bootstrap(ctx context.Context, r Request) (key Key, err error) {
	r.Token, r.Agent, r.Container = strings.TrimSpace(r.Token), strings.TrimSpace(r.Agent), strings.TrimSpace(r.Container)
	if r.Platform, _, err = rulesFor(r.Platform); err != nil {
		return Key{}, err
	}
	if !slices.ContainsFunc(s.issuers, func(i *issuer) bool { return i.Platform == r.Platform }) {
		return Key{}, authz.Errorf(authz.ErrForbidden, "Bootstrap is off for %s: no trusted issuer is configured", r.Platform)
	}
	if !containerName.MatchString(r.Container) {
		return Key{}, authz.Errorf(authz.ErrInvalid, "container_id must be at most 128 letters, digits, dots, dashes and underscores")
	}
	if key, err = keyFor(r.PublicKey); err != nil {
		return Key{}, err
	}
	var id *identity
	if r.Platform != Docker {
		if id, err = s.identify(ctx, r.Platform, r.Token); err != nil {
			return Key{}, err
		}
	}
	err = s.cfg.Audit.Update(ctx, func(tx *store.Txn) (err error) {
		var p *policyRecord
		if id == nil {
			p, err = s.redeem(ctx, tx, r)
		} else {
			p, err = s.match(ctx, tx, id, r.Agent)
		}
		if err != nil {
			return err
		}
		// Tokens expire on whole seconds, and so does the key that bounds them.
		key.Agent, key.ExpiresAt = p.Agent, s.cfg.DB.Now().Add(time.Duration(p.KeyLifetime)*time.Second).Truncate(time.Second)
		if err := s.cfg.Agents.AddKey(ctx, tx, p.Org, p.Agent, key.Public, key.ExpiresAt); err != nil {
			return err
		}
		details := bootstrapDetails{p.Platform, p.Issuer, p.ID, r.Container, key.Public, key.ExpiresAt}
		return s.cfg.Audit.Describe(tx, authz.Actor{Org: p.Org}, audit.Change{Type: "agent_bootstrapped", Agent: p.Agent, Summary: p.Selector, Details: details})
	})
	if err != nil {
		return Key{}, s.recordRefusal(ctx, id, err)
	}
	return key, nil
}

func keyFor(publicKey string) (Key, error) {
	if publicKey == "" {
		public, private, err := ed25519.GenerateKey(nil)
		if err != nil {
			return Key{}, err
		}
		return Key{Public: public, Seed: private.Seed()}, nil
	}
	public, err := ident.ParsePublicKey(publicKey)
	if err != nil {
		return Key{}, authz.Errorf(authz.ErrInvalid, "public_key is %v", err)
	}
	return Key{Public: public}, nil
}

// match returns the one policy for an identity, and uses up a token that works once.
func (s *Service) match(ctx context.Context, tx *store.Txn, id *identity, agent string) (*policyRecord, error) {
	subject := id.facts.subject(id.issuer.rules)
	candidates, _, err := s.policies.List(ctx, store.Query{Index: subject.key(id.issuer)})
	if err != nil {
		return nil, err
	}
	candidates = slices.DeleteFunc(candidates, func(p *policyRecord) bool {
		return !p.Terms.satisfiedBy(id.facts) || cmp.Or(agent, p.Agent) != p.Agent
	})
	switch {
	case len(candidates) == 0:
		return nil, authz.Errorf(authz.ErrForbidden, "No attestation policy matches this workload (%.500s)", strings.Join(subject.pairs(), ","))
	case len(candidates) > 1:
		return nil, authz.Errorf(authz.ErrConflict, "Several attestation policies match this workload: choose with agent_id")
	}
	// If the policy stops matching before this commits, its agent is retired, and AddKey sees that.
	if !id.issuer.rules.singleUse {
		return candidates[0], nil
	}
	used := &usedToken{Hash: digest(store.Key(id.issuer.URL, id.claims.ID)), ExpiresAt: id.claims.ExpiresAt.Add(clockSkew)}
	if _, err := s.usedTokens.Read(ctx, tx, used.Hash); !errors.Is(err, store.ErrNotFound) {
		return nil, cmp.Or(err, refuse("it was already used"))
	}
	s.usedTokens.Put(tx, used)
	return candidates[0], nil
}

// recordRefusal tells the issuer's organization why a genuine token got no key, and returns cause.
func (s *Service) recordRefusal(ctx context.Context, id *identity, cause error) error {
	refusal, ok := errors.AsType[*authz.Error](cause)
	if id == nil || !ok {
		return cause
	}
	i, now := id.issuer, s.cfg.DB.Now()
	err := s.cfg.Audit.Change(ctx, authz.Actor{Org: i.Org}, func(tx *store.Txn) (audit.Change, error) {
		tx.Spend(store.Spend{Key: store.Key("bootstrap-refusals", i.Org, i.Name), Limit: refusalsPerMinute, Now: now, ExpiresAt: now.Add(time.Minute)})
		return audit.Change{Type: "bootstrap_refused", Failed: true, Summary: refusal.Message, Details: bootstrapDetails{Platform: i.Platform, Issuer: i.Name}}, nil
	})
	if _, full := errors.AsType[*store.LimitError](err); err != nil && !full {
		return fmt.Errorf("recording a refused bootstrap: %w", err)
	}
	return cause
}

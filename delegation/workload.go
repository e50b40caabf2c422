package delegation

import (
	"context"
	"crypto/ed25519"
	"errors"
	"time"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/ident"
	"github.com/deeplinq/deeplinq/store"
)

// maxExpiringKeys bounds an agent's expiring keys, since a proof does not say which one signed it.
const maxExpiringKeys = 100

// An expiringKey is one replica's key to an agent. Each is a record of its own, outside the change
// feed, so that replicas which start together neither contend nor disturb cached tokens.
type expiringKey struct {
	ID        string            `json:"id"`
	Agent     string            `json:"agent"`
	Public    ed25519.PublicKey `json:"public"`
	ExpiresAt time.Time         `json:"expires_at"`
	// Generation is the agent's, so whatever ends the agent's tokens ends the key too.
	Generation int64 `json:"generation"`
}

var expiringKeySchema = store.Schema[expiringKey]{
	Kind: "agent-key", Quiet: true,
	ID:        func(k *expiringKey) string { return k.ID },
	Index:     func(k *expiringKey) []string { return []string{k.Agent} },
	ExpiresAt: func(k *expiringKey) time.Time { return k.ExpiresAt },
}

func (k *expiringKey) live(a *Agent, now time.Time) bool {
	return k.Generation == a.Generation && !passed(k.ExpiresAt, now)
}

// Workloads changes the agents of attested workloads within a caller's transaction. It asks for no
// role: package attest decides who may do what.
type Workloads struct{ s *Service }

// Workloads returns what package attest needs.
func (s *Service) Workloads() Workloads { return Workloads{s} }

// Put creates a keyless agent of by's organization, or renames it.
func (w Workloads) Put(ctx context.Context, tx *store.Txn, by authz.Actor, id, name string) error {
	event, now := "agent_updated", w.s.cfg.DB.Now()
	a, err := w.s.readAgent(ctx, tx, by.Org, id)
	if errors.Is(err, authz.ErrNotFound) {
		if _, err := w.s.anyAgent(ctx, id); !errors.Is(err, authz.ErrNotFound) {
			return errors.Join(err, authz.Errorf(authz.ErrConflict, "The agent id %q is taken", id))
		}
		event, a = "agent_created", &Agent{ID: id, Org: by.Org, Status: Active, CreatedAt: now}
	} else if err != nil {
		return err
	}
	a.Name, a.UpdatedAt = name, now
	if err := a.validate(); err != nil {
		return err
	}
	w.s.agents.Put(tx, a)
	return w.s.cfg.Audit.Describe(tx, by, audit.Change{Type: event, Agent: id, Details: AgentPatch{Name: &name}})
}

// Retire deactivates an agent, which ends its keys, its tokens and what it delegated.
func (w Workloads) Retire(ctx context.Context, tx *store.Txn, by authz.Actor, id string) error {
	a, err := w.s.readAgent(ctx, tx, by.Org, id)
	if err != nil {
		return err
	}
	a.Status, a.UpdatedAt = Inactive, w.s.cfg.DB.Now()
	a.Generation++
	w.s.agents.Put(tx, a)
	return w.s.cfg.Audit.Describe(tx, by, audit.Change{Type: "agent_updated", Agent: id, Details: AgentPatch{Status: &a.Status}})
}

// AddKey lets a key prove an active agent's identity until expiresAt. Past 100 keys the oldest
// makes room; the tokens that it proved stay valid.
func (w Workloads) AddKey(ctx context.Context, tx *store.Txn, org, id string, public ed25519.PublicKey, expiresAt time.Time) error {
	if len(public) != ed25519.PublicKeySize || expiresAt.IsZero() {
		return authz.Errorf(authz.ErrInvalid, "An expiring key needs an Ed25519 public key and an expiry")
	}
	a, err := w.s.readAgent(ctx, tx, org, id)
	if err != nil {
		return err
	}
	if a.Status != Active {
		return errInactive
	}
	keys, _, err := w.s.expiringKeys.List(ctx, store.Query{Index: id, Reverse: true})
	if err != nil {
		return err
	}
	kept := 1
	for _, k := range keys {
		if kept < maxExpiringKeys && k.live(a, w.s.cfg.DB.Now()) && !k.Public.Equal(public) {
			kept++
		} else {
			w.s.expiringKeys.Delete(tx, k)
		}
	}
	w.s.expiringKeys.Put(tx, &expiringKey{ID: ident.New("key"), Agent: id, Public: public, ExpiresAt: expiresAt, Generation: a.Generation})
	return nil
}

// checkSignature is [Service.signedBy] for a proof.
func (s *Service) checkSignature(ctx context.Context, a *Agent, p Proof) (time.Time, error) {
	refused := authz.Errorf(authz.ErrUnauthenticated, "The signature is not this agent's Ed25519 signature of the challenge string")
	return s.signedBy(ctx, a, []byte(p.Challenge), p.Signature, refused)
}

// signedBy finds the key of a that signed a message, and returns when it expires: zero for the
// agent's own key. If none did, the error is refused.
func (s *Service) signedBy(ctx context.Context, a *Agent, message []byte, encoded string, refused error) (time.Time, error) {
	signature, err := ident.DecodeBase64(encoded)
	if err != nil {
		return time.Time{}, refused
	}
	if len(a.PublicKey) == ed25519.PublicKeySize && ed25519.Verify(a.PublicKey, message, signature) {
		return time.Time{}, nil
	}
	// Each key would hash the whole of an overlong message again.
	if len(message) > maxNameLength {
		return time.Time{}, refused
	}
	keys, _, err := s.expiringKeys.List(ctx, store.Query{Index: a.ID, Reverse: true, Limit: maxExpiringKeys})
	if err != nil {
		return time.Time{}, err
	}
	for _, k := range keys {
		if k.live(a, s.cfg.DB.Now()) && ed25519.Verify(k.Public, message, signature) {
			return k.ExpiresAt, nil
		}
	}
	return time.Time{}, refused
}

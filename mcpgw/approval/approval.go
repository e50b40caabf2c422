// Package approval holds calls until a person decides them. An approval is durable, is bound to
// the agent, the grant, the tool's definition and the exact arguments, and is used once.
package approval

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/store"
	"github.com/deeplinq/deeplinq/vault"
)

const (
	// Lifetime is how long an approval can be decided and used, from when it was asked for.
	Lifetime = 24 * time.Hour
	// keepEnded is how long it stays listed afterwards. The audit trail outlives it.
	keepEnded = 30 * 24 * time.Hour
)

// A Status is where an approval stands.
type Status string

// The statuses.
const (
	Pending  Status = "pending"
	Approved Status = "approved"
	Denied   Status = "denied"
	Used     Status = "used"
	Expired  Status = "expired"
	// Void means that the tool changed or went away before the approval was used.
	Void Status = "void"
)

// An Approval is one held call.
type Approval struct {
	ID     string `json:"id"`
	Status Status `json:"status" enum:"pending,approved,denied,used,expired,void"`
	Org    string `json:"organization_id"`
	Agent  string `json:"agent_id"`
	User   string `json:"on_behalf_of"`
	// Grant is the task or delegation that the call is under.
	Grant      string           `json:"grant_id"`
	Tool       string           `json:"tool"`
	Permission authz.Permission `json:"permission"`
	// Arguments are exact and unmasked. They are sealed at rest, and left out of webhooks.
	Arguments json.RawMessage `json:"arguments,omitzero"`
	// Reason says which rule asked for a person.
	Reason string `json:"reason"`
	// AdminOnly means that an admin other than User must approve.
	AdminOnly bool `json:"admin_only"`

	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at"`
	DecidedBy string    `json:"decided_by,omitempty"`
	DecidedAt time.Time `json:"decided_at,omitzero"`
	URL       string    `json:"url,omitempty"`
}

type record struct {
	Approval
	Fingerprint string `json:"fingerprint"`
	Version     string `json:"version"`
	Step        string `json:"step,omitempty"`
	Sealed      []byte `json:"sealed"`
}

// A claim points from a call's fingerprint to its latest approval.
type claim struct {
	Fingerprint string    `json:"fingerprint"`
	Approval    string    `json:"approval"`
	ExpiresAt   time.Time `json:"expires_at"`
}

// The index keys of approvals. An empty user or status stands for any.
func listedIndex(org, user string, status Status) string {
	return store.Key("listed", org, user, string(status))
}
func waitingIndex(agent, user string) string { return store.Key("waiting", agent, user) }

func (r *record) index() []string {
	keys := []string{listedIndex(r.Org, "", ""), listedIndex(r.Org, r.User, ""), listedIndex(r.Org, "", r.Status), listedIndex(r.Org, r.User, r.Status)}
	if r.Status == Pending {
		keys = append(keys, waitingIndex(r.Agent, r.User))
	}
	return keys
}

// Config configures a [Service]. URL and Webhook are optional.
type Config struct {
	DB    *store.DB
	Audit *audit.Log
	Root  vault.Secret
	// Version returns what identifies a tool's present definition, or "" if it is gone.
	Version func(ctx context.Context, org, tool string) (string, error)
	// URL, followed by an approval's id, is where a person can decide it.
	URL     string
	Webhook Webhook
}

// A Service keeps approvals. Another organization's or user's approval looks like a missing one.
type Service struct {
	cfg     Config
	records *store.Table[record]
	claims  *store.Table[claim]
	box     vault.Box
	key     []byte

	announcements chan Approval
	stop          context.CancelFunc
	senders       sync.WaitGroup
}

// New returns the service.
func New(cfg Config) (*Service, error) {
	s := &Service{
		cfg: cfg, box: cfg.Root.Box("approval"), key: cfg.Root.Derive("approval-fingerprint"),
		records: store.NewTable(cfg.DB, store.Schema[record]{
			Kind: "approval", Quiet: true, Index: (*record).index,
			ID:        func(r *record) string { return r.ID },
			ExpiresAt: func(r *record) time.Time { return r.ExpiresAt.Add(keepEnded) },
		}),
		claims: store.NewTable(cfg.DB, store.Schema[claim]{
			Kind: "approval-claim", Quiet: true,
			ID:        func(c *claim) string { return c.Fingerprint },
			ExpiresAt: func(c *claim) time.Time { return c.ExpiresAt },
		}),
	}
	return s, s.startWebhook()
}

// settle brings a record's status up to date with the clock and with the tool's definition.
func (s *Service) settle(ctx context.Context, r *record) error {
	if r.Status != Pending && r.Status != Approved {
		return nil
	}
	if !s.cfg.DB.Now().Before(r.ExpiresAt) {
		r.Status = Expired
		return nil
	}
	version, err := s.cfg.Version(ctx, r.Org, r.Tool)
	if err == nil && version != r.Version {
		r.Status = Void
	}
	return err
}

// view returns the approval as it stands, with its arguments.
func (s *Service) view(ctx context.Context, r *record) (a Approval, err error) {
	if err := s.settle(ctx, r); err != nil {
		return a, err
	}
	a = r.Approval
	a.URL = s.url(a.ID)
	a.Arguments, err = s.box.Open(r.Sealed, r.ID)
	return a, err
}

func (s *Service) url(id string) string {
	if s.cfg.URL == "" {
		return ""
	}
	return s.cfg.URL + id
}

// found passes on a record that the caller may see, and reports any other as missing.
func found(r *record, err error, visible func(*record) bool) (*record, error) {
	if errors.Is(err, store.ErrNotFound) || err == nil && !visible(r) {
		return nil, authz.Errorf(authz.ErrNotFound, "Approval not found")
	}
	return r, err
}

func managedBy(by authz.Actor) func(*record) bool {
	return func(r *record) bool { return by.Manages(r.Org, r.User) }
}

func askedBy(p authz.Principal) func(*record) bool {
	return func(r *record) bool { return r.Org == p.Org && r.User == p.User && r.Agent == p.Agent }
}

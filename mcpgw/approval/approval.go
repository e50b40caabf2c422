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
}

// sealedArguments are stored apart from their approval, which is read far more often.
type sealedArguments struct {
	Approval  string    `json:"approval"`
	Sealed    []byte    `json:"sealed"`
	ExpiresAt time.Time `json:"expires_at"`
}

// A claim points to the latest approval that took its key: a call's fingerprint, or a seat.
type claim struct {
	Key       string    `json:"key"`
	Approval  string    `json:"approval"`
	ExpiresAt time.Time `json:"expires_at"`
}

// listedIndex is the index key of approvals. An empty user or status stands for any.
func listedIndex(org, user string, status Status) string {
	return store.Key("listed", org, user, string(status))
}

func (r *record) index() []string {
	return []string{listedIndex(r.Org, "", ""), listedIndex(r.Org, r.User, ""), listedIndex(r.Org, "", r.Status), listedIndex(r.Org, r.User, r.Status)}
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
	cfg       Config
	records   *store.Table[record]
	claims    *store.Table[claim]
	arguments *store.Table[sealedArguments]
	box       vault.Box
	key       []byte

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
			ID:        func(c *claim) string { return c.Key },
			ExpiresAt: func(c *claim) time.Time { return c.ExpiresAt },
		}),
		arguments: store.NewTable(cfg.DB, store.Schema[sealedArguments]{
			Kind: "approval-arguments", Quiet: true,
			ID:        func(a *sealedArguments) string { return a.Approval },
			ExpiresAt: func(a *sealedArguments) time.Time { return a.ExpiresAt },
		}),
	}
	return s, s.startWebhook()
}

// view returns an approval with its arguments.
func (s *Service) view(ctx context.Context, r *record) (Approval, error) {
	stored, err := s.arguments.Get(ctx, r.ID)
	if err != nil {
		return Approval{}, err
	}
	a := r.Approval
	a.URL = s.url(a.ID)
	a.Arguments, err = s.box.Open(stored.Sealed, r.ID)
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

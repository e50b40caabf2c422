package attest

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation"
	"github.com/deeplinq/deeplinq/internal/ident"
	"github.com/deeplinq/deeplinq/store"
)

const maxDescription = 4000

// A Policy makes one workload one agent.
type Policy struct {
	ID       string   `json:"id"`
	Org      string   `json:"organization_id"`
	Platform Platform `json:"platform"`
	// Issuer is the name of an [Issuer].
	Issuer    string `json:"issuer"`
	Selector  string `json:"selector"`
	AgentName string `json:"agent_name_to_bootstrap"`
	// Agent is the id of the agent that the policy created. Users may grant to it at once.
	Agent string `json:"agent_id"`
	// KeyLifetime is in seconds.
	KeyLifetime int64     `json:"key_lifetime_seconds"`
	Description string    `json:"description"`
	CreatedBy   string    `json:"created_by"`
	CreatedAt   time.Time `json:"created_at"`
	UpdatedAt   time.Time `json:"updated_at"`
}

type policyRecord struct {
	Policy
	Terms terms `json:"terms"`
	// Workload is the key of Terms, and Subject that of the part by which a token finds the policy.
	Workload string `json:"workload"`
	Subject  string `json:"subject"`
}

var policySchema = store.Schema[policyRecord]{
	Kind: "attestation-policy", Quiet: true,
	ID:     func(p *policyRecord) string { return p.ID },
	Index:  func(p *policyRecord) []string { return []string{store.Key(p.Org), p.Subject} },
	Unique: func(p *policyRecord) []string { return []string{p.Workload} },
}

// PolicyFields are what an admin writes. Zero fields stay as they are; a new policy needs Platform,
// Selector and AgentName.
type PolicyFields struct {
	Platform Platform `json:"platform,omitempty"`
	// Issuer may be left out if the organization has only one for the platform.
	Issuer    string `json:"issuer,omitempty"`
	Selector  string `json:"selector,omitempty"`
	AgentName string `json:"agent_name_to_bootstrap,omitempty"`
	// KeyLifetime is in seconds: an hour by default and at most a day, or for Docker, whose token
	// works once, a day by default and at most 30.
	KeyLifetime int64   `json:"key_lifetime_seconds,omitempty"`
	Description *string `json:"description,omitempty"`
}

// CreatePolicy stores a policy, and creates its agent. Like the other methods on policies, it is
// for admins.
func (s *Service) CreatePolicy(ctx context.Context, by authz.Actor, fields PolicyFields) (*Policy, error) {
	return s.changePolicy(ctx, by, "attestation_policy_created", func(tx *store.Txn) (*policyRecord, error) {
		p := &policyRecord{Policy: Policy{ID: uuid.NewString(), Org: by.Org, CreatedBy: by.User, CreatedAt: s.cfg.DB.Now()}}
		return p, s.putPolicy(ctx, tx, by, p, fields)
	})
}

// UpdatePolicy changes a policy. If it then names another workload, its agent is deactivated and a
// new one created: what users granted to one workload never passes to another.
func (s *Service) UpdatePolicy(ctx context.Context, by authz.Actor, id string, fields PolicyFields) (*Policy, error) {
	return s.changePolicy(ctx, by, "attestation_policy_updated", func(tx *store.Txn) (*policyRecord, error) {
		p, err := s.readPolicy(ctx, tx, by, id)
		if err != nil {
			return nil, err
		}
		return p, s.putPolicy(ctx, tx, by, p, fields)
	})
}

// DeletePolicy removes a policy, deactivates its agent, and returns it.
func (s *Service) DeletePolicy(ctx context.Context, by authz.Actor, id string) (*Policy, error) {
	return s.changePolicy(ctx, by, "attestation_policy_deleted", func(tx *store.Txn) (*policyRecord, error) {
		p, err := s.readPolicy(ctx, tx, by, id)
		if err != nil {
			return nil, err
		}
		s.policies.Delete(tx, p)
		return p, s.cfg.Agents.Retire(ctx, tx, by, p.Agent)
	})
}

// Policy returns one of the organization's policies.
func (s *Service) Policy(ctx context.Context, by authz.Actor, id string) (*Policy, error) {
	p, err := s.readPolicy(ctx, new(store.Txn), by, id)
	if err != nil {
		return nil, err
	}
	return &p.Policy, nil
}

// Policies lists the organization's policies, oldest first.
func (s *Service) Policies(ctx context.Context, by authz.Actor, page delegation.Page) ([]*Policy, error) {
	q, err := page.Query(store.Key(by.Org), false)
	if err := cmp.Or(by.RequireAdmin(), err); err != nil {
		return nil, err
	}
	records, _, err := s.policies.List(ctx, q)
	policies := make([]*Policy, len(records))
	for i, p := range records {
		policies[i] = &p.Policy
	}
	return policies, err
}

func (s *Service) changePolicy(ctx context.Context, by authz.Actor, event string, change func(*store.Txn) (*policyRecord, error)) (*Policy, error) {
	if err := by.RequireAdmin(); err != nil {
		return nil, err
	}
	var p *policyRecord
	err := s.cfg.Audit.Change(ctx, by, func(tx *store.Txn) (_ audit.Change, err error) {
		if p, err = change(tx); err != nil {
			return audit.Change{}, err
		}
		return audit.Change{Type: event, Agent: p.Agent, Summary: p.Selector, Details: p.Policy}, nil
	})
	if conflict, ok := errors.AsType[*store.ConflictError](err); ok && conflict.Unique != "" {
		return nil, authz.Errorf(authz.ErrConflict, "Another attestation policy has this issuer and selector")
	} else if err != nil {
		return nil, err
	}
	return &p.Policy, nil
}

func (s *Service) readPolicy(ctx context.Context, tx *store.Txn, by authz.Actor, id string) (*policyRecord, error) {
	if err := by.RequireAdmin(); err != nil {
		return nil, err
	}
	p, err := s.policies.Read(ctx, tx, id)
	if errors.Is(err, store.ErrNotFound) || err == nil && p.Org != by.Org {
		return nil, authz.Errorf(authz.ErrNotFound, "Attestation policy not found")
	}
	return p, err
}

func (s *Service) putPolicy(ctx context.Context, tx *store.Txn, by authz.Actor, p *policyRecord, f PolicyFields) error {
	before := *p
	if err := s.apply(p, f); err != nil {
		return err
	}
	if before.Agent != "" && p.Agent != before.Agent {
		if err := s.cfg.Agents.Retire(ctx, tx, by, before.Agent); err != nil {
			return err
		}
	}
	s.policies.Put(tx, p)
	if p.Agent == before.Agent && p.AgentName == before.AgentName {
		return nil
	}
	return s.cfg.Agents.Put(ctx, tx, by, p.Agent, p.AgentName)
}

// apply writes fields into p and checks the result.
func (s *Service) apply(p *policyRecord, f PolicyFields) error {
	platform, _, err := rulesFor(cmp.Or(f.Platform, p.Platform))
	if err != nil {
		return err
	}
	if platform != p.Platform {
		p.Issuer, p.KeyLifetime = "", 0
	}
	i, err := s.issuerNamed(p.Org, platform, cmp.Or(strings.TrimSpace(f.Issuer), p.Issuer))
	if err != nil {
		return err
	}
	p.Platform, p.Issuer, p.UpdatedAt = platform, i.Name, s.cfg.DB.Now()
	p.Selector, p.AgentName = strings.TrimSpace(cmp.Or(f.Selector, p.Selector)), strings.TrimSpace(cmp.Or(f.AgentName, p.AgentName))
	p.Description = *cmp.Or(f.Description, &p.Description)
	if p.AgentName == "" || len(p.Description) > maxDescription || !utf8.ValidString(p.Description) {
		return authz.Errorf(authz.ErrInvalid, "agent_name_to_bootstrap is required, and description is at most %d bytes of UTF-8", maxDescription)
	}
	const minute, hour, day int64 = 60, 60 * 60, 24 * 60 * 60
	usual, most := hour, day
	if platform == Docker {
		usual, most = day, 30*day
	}
	if p.KeyLifetime = cmp.Or(f.KeyLifetime, p.KeyLifetime, usual); p.KeyLifetime < minute || p.KeyLifetime > most {
		return authz.Errorf(authz.ErrInvalid, "key_lifetime_seconds must be between %d and %d", minute, most)
	}
	if p.Terms, err = parseSelector(platform, i.rules, p.Selector); err != nil {
		return err
	}
	if workload := p.Terms.key(i); workload != p.Workload {
		p.Workload, p.Subject, p.Agent = workload, p.Terms.subject(i.rules).key(i), ident.New(i.rules.prefix+"-agent")
	}
	return nil
}

// issuerNamed returns one of an organization's issuers: without a name, its only one for the platform.
func (s *Service) issuerNamed(org string, platform Platform, name string) (*issuer, error) {
	var names []string
	var last *issuer
	for _, i := range s.issuers {
		if i.Org != org || i.Platform != platform {
			continue
		}
		if i.Name == name {
			return i, nil
		}
		names, last = append(names, i.Name), i
	}
	switch {
	case last == nil:
		return nil, authz.Errorf(authz.ErrInvalid, "This organization has no trusted issuer for %s; the operator adds one to trusted_issuers", platform)
	case name != "" || len(names) > 1:
		return nil, authz.Errorf(authz.ErrInvalid, "issuer must be one of: %s", strings.Join(names, ", "))
	}
	return last, nil
}

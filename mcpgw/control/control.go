// Package control is the gateway's [mcpgw.ControlPlane] in the same process: it joins the
// pipeline to grants, connections, approvals, budgets and the audit trail.
package control

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation"
	"github.com/deeplinq/deeplinq/mcpgw"
	"github.com/deeplinq/deeplinq/mcpgw/approval"
	"github.com/deeplinq/deeplinq/store"
	"github.com/deeplinq/deeplinq/vault"
	"github.com/deeplinq/deeplinq/vault/connect"
	"github.com/deeplinq/deeplinq/vault/secrets"
)

const maxCachedHandshakes = 20_000

// Config configures a [Plane]. Every field but ReconnectURL is required.
type Config struct {
	DB    *store.DB
	Audit *audit.Log
	Root  vault.Secret
	// Grants must have a [Catalog] as its catalog.
	Grants      *delegation.Service
	Connections *connect.Service
	Approvals   *approval.Service
	Secrets     *secrets.Service
	// ReconnectURL returns where a user renews a dead connection, or "".
	ReconnectURL func(connection string) string
}

// A Plane implements [mcpgw.ControlPlane].
type Plane struct {
	cfg Config

	handshakes     *store.Table[handshake]
	handshakeCache *store.Cache[*handshake]
	steps          *store.Table[step]
	stepBox        vault.Box
	stepKey        []byte
}

// A handshake is stored so that an initialize holds across restarts and replicas.
type handshake struct {
	mcpgw.Handshake
	Session   string    `json:"session"`
	ExpiresAt time.Time `json:"expires_at"`
}

// New returns the control plane.
func New(cfg Config) *Plane {
	p := &Plane{
		cfg: cfg, steps: store.NewTable(cfg.DB, stepSchema), stepBox: cfg.Root.Box("step"), stepKey: cfg.Root.Derive("step-key"),
		handshakes: store.NewTable(cfg.DB, store.Schema[handshake]{
			Kind:      "handshake",
			ID:        func(h *handshake) string { return h.Session },
			ExpiresAt: func(h *handshake) time.Time { return h.ExpiresAt },
		}),
	}
	p.handshakeCache = store.NewCache(maxCachedHandshakes, p.handshakes.Get)
	return p
}

// Ready implements [mcpgw.ControlPlane].
func (p *Plane) Ready(ctx context.Context) error {
	if err := p.cfg.DB.Fresh(ctx); err != nil {
		return err
	}
	return p.cfg.Audit.Ready(ctx)
}

// Resolve implements [mcpgw.ControlPlane].
func (p *Plane) Resolve(ctx context.Context, token string) (*authz.Authority, *mcpgw.Toolset, error) {
	session, err := p.cfg.Grants.ResolveForGateway(ctx, token)
	if err != nil {
		return nil, nil, err
	}
	// Looking the tools up apart could pair a new definition with the trust in the old one.
	tools, ok := session.Offers.Tools().(*mcpgw.Toolset)
	if !ok {
		return nil, nil, errors.New("the grants were resolved against another catalog than the gateway's")
	}
	return &session.Authority, tools, nil
}

// Handshake implements [mcpgw.ControlPlane].
func (p *Plane) Handshake(ctx context.Context, a *authz.Authority) (*mcpgw.Handshake, error) {
	h, err := p.handshakeCache.Get(ctx, a.Session)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return &h.Handshake, nil
}

// SaveHandshake implements [mcpgw.ControlPlane].
func (p *Plane) SaveHandshake(ctx context.Context, a *authz.Authority, h mcpgw.Handshake) error {
	if known, err := p.Handshake(ctx, a); err != nil || known != nil && *known == h {
		return err
	}
	until := a.ExpiresAt
	if a.Resource != "" {
		until = until.AddDate(1, 0, 0) // a client's session goes on when it refreshes its token
	}
	return p.cfg.Audit.Update(ctx, func(tx *store.Txn) error {
		p.handshakes.Overwrite(tx, &handshake{Handshake: h, Session: a.Session, ExpiresAt: until})
		return nil
	})
}

// Credential implements [mcpgw.ControlPlane].
func (p *Plane) Credential(ctx context.Context, who authz.Principal, connection, rejected string) (string, error) {
	credential, err := p.cfg.Connections.Credential(ctx, who.Org, who.User, connection, rejected)
	if errors.Is(err, connect.ErrReconnect) || errors.Is(err, connect.ErrNotConnected) {
		refusal := authz.Refuse(authz.ReconnectRequired, "reconnect_required: the user's credential for this tool no longer works, and they must connect it again")
		if p.cfg.ReconnectURL != nil {
			refusal.URL = p.cfg.ReconnectURL(connection)
		}
		return "", refusal
	}
	return credential.AccessToken, err
}

// Secret implements [mcpgw.ControlPlane].
func (p *Plane) Secret(ctx context.Context, org, name string) (mcpgw.Secret, error) {
	s, err := p.cfg.Secrets.ForProxy(ctx, org, name)
	if err != nil {
		return mcpgw.Secret{}, err
	}
	return mcpgw.Secret{Value: s.Value, TargetBaseURL: s.TargetBaseURL, Header: s.Header}, nil
}

// Held implements [mcpgw.ControlPlane].
func (p *Plane) Held(ctx context.Context, a *authz.Authority, approvalID string, wait time.Duration) (mcpgw.Request, error) {
	held, step, err := p.cfg.Approvals.Held(ctx, a.Principal, approvalID, wait)
	return mcpgw.Request{Tool: held.Tool, Arguments: held.Arguments, Step: step}, err
}

// Report records an event that something other than the pipeline describes, masked and capped as
// the pipeline's are. Only the operator may.
func (p *Plane) Report(ctx context.Context, by authz.Actor, e audit.Event) (audit.Event, error) {
	if by.Role != authz.Operator {
		return e, authz.Errorf(authz.ErrForbidden, "Only the operator can write audit events")
	}
	e.Org, e.User, e.ResultSummary = by.Org, authz.UserID(e.User), mcpgw.RecordedText(e.ResultSummary)
	e.Arguments, e.Extra = mcpgw.RecordedJSON(e.Arguments), mcpgw.RecordedJSON(e.Extra)
	err := p.cfg.Audit.Update(ctx, func(tx *store.Txn) error { return p.cfg.Audit.Append(tx, &e) })
	return e, err
}

// Reveal returns the raw credential behind one of an agent's services, to the operator, who
// presents the agent's token. The agent must hold a permission of that service.
func (p *Plane) Reveal(ctx context.Context, session *delegation.Session, service string) (connect.Credential, error) {
	if err := session.Usable(); err != nil {
		return connect.Credential{}, err
	}
	connections, err := p.cfg.Connections.Connections(ctx, session.Org, session.User)
	if err != nil {
		return connect.Credential{}, err
	}
	// Permissions lapse with the connection, and then the answer is that there is none.
	connected := slices.ContainsFunc(connections, func(c *connect.Connection) bool { return c.Service == service })
	held := func(permission authz.Permission) bool {
		d := session.Permits(ctx, permission)
		return permission.Service() == service && (d.Possible() || d.Reason == authz.NotAvailable && !connected)
	}
	if !slices.ContainsFunc(session.Named(), held) {
		return connect.Credential{}, authz.Errorf(authz.ErrForbidden, "The agent has no permission for %.64s", service)
	}
	return p.cfg.Connections.Reveal(ctx, authz.Actor{Org: session.Org, Role: authz.Operator}, session.User, service, session.Agent)
}

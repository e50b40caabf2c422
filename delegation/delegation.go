// Package delegation records who may act for whom: agents and their keys, the grants that users
// and agents make, tasks, stored policies and the tokens that name them.
//
// A token only names a grant. [Service.Resolve] turns it into the authority that holds right now,
// so revoking one record ends everything below it.
package delegation

import (
	"context"
	"errors"
	"time"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/store"
	"github.com/deeplinq/deeplinq/vault"
)

// cacheSize bounds each of the caches of tokens, grants, agents and policies.
const cacheSize = 20_000

// Config configures a [Service]. Every field but GatewayURL is required.
type Config struct {
	DB    *store.DB
	Audit *audit.Log
	Keys  *Keys
	// Root is what delegation tokens' keys derive from.
	Root      vault.Secret
	Catalog   authz.Catalog
	Directory Directory
	// GatewayURL is the MCP endpoint's URL, which tokens name as a second audience.
	GatewayURL string
}

// A Directory says how a user stands. It reads through store tables, so that cached tokens notice
// a change.
type Directory interface {
	// Member returns the zero Member for a user who has no account, such as an embedder's own.
	Member(ctx context.Context, org, user string) (Member, error)
}

// A Member is a user's standing in an organization.
type Member struct {
	Disabled, Admin bool
	// Generation grows whenever the tokens of agents that act for the user must end.
	Generation int64
}

// A Service manages agents, grants, tasks and policies. Errors that callers cause are of the
// kinds in package authz, and another organization's object looks like a missing one.
type Service struct {
	cfg Config

	agents     *store.Table[Agent]
	sightings  *store.Table[sighting]
	challenges *store.Table[challenge]
	grants     *store.Table[grantRecord]
	policies   *store.Table[Policy]

	expiringKeys *store.Table[expiringKey]
	signOuts     *store.Table[signOut]

	agentCache    *store.Cache[*Agent]
	grantCache    *store.Cache[*compiledGrant]
	standingCache *store.Cache[*compiledGrant]
	rulesCache    *store.Cache[*authz.Rules]
	sessionCache  *store.Cache[*Session]
}

// New returns the service.
func New(cfg Config) *Service {
	s := &Service{
		cfg:        cfg,
		agents:     store.NewTable(cfg.DB, agentSchema),
		sightings:  store.NewTable(cfg.DB, sightingSchema),
		challenges: store.NewTable(cfg.DB, challengeSchema),
		grants:     store.NewTable(cfg.DB, grantSchema),
		policies:   store.NewTable(cfg.DB, policySchema),

		expiringKeys: store.NewTable(cfg.DB, expiringKeySchema),
		signOuts:     store.NewTable(cfg.DB, signOutSchema),
	}
	s.agentCache = store.NewCache(cacheSize, s.agents.Get)
	s.grantCache = store.NewCache(cacheSize, s.loadGrant)
	s.standingCache = store.NewCache(cacheSize, s.loadStanding)
	s.rulesCache = store.NewCache(cacheSize, s.loadRules)
	s.sessionCache = store.NewCache(cacheSize, s.loadSession)
	return s
}

// A Page selects part of a list. A Limit of 0 means 100, and the most is 500.
type Page struct{ Offset, Limit int }

// Query returns the page of the records under an index key, or an [authz.ErrInvalid] error.
func (p Page) Query(index string, newestFirst bool) (store.Query, error) {
	if p.Offset < 0 || p.Limit < 0 || p.Limit > 500 {
		return store.Query{}, authz.Errorf(authz.ErrInvalid, "limit must be between 1 and 500, and the offset at least 0")
	}
	if p.Limit == 0 {
		p.Limit = 100
	}
	return store.Query{Index: index, Reverse: newestFirst, Offset: p.Offset, Limit: p.Limit}, nil
}

// found passes on a record that the caller may see, and reports any other as missing.
func found[T any](what string, v *T, err error, visible func(*T) bool) (*T, error) {
	if errors.Is(err, store.ErrNotFound) || err == nil && !visible(v) {
		return nil, authz.Errorf(authz.ErrNotFound, "%s not found", what)
	}
	return v, err
}

func isConflict(err error) bool {
	_, ok := errors.AsType[*store.ConflictError](err)
	return ok
}

// earliest returns the sooner of two deadlines, where zero means never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// passed reports whether a deadline has come, where zero means never.
func passed(deadline, now time.Time) bool { return !deadline.IsZero() && !now.Before(deadline) }

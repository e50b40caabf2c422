package control

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/mcpgw"
	"github.com/deeplinq/deeplinq/store"
	"github.com/deeplinq/deeplinq/vault/connect"
)

const (
	maxCachedOrgs  = 1000
	maxCachedUsers = 10_000
)

// CatalogConfig configures a [Catalog]. Extra and Ceiling are optional.
type CatalogConfig struct {
	DB          *store.DB
	Connections *connect.Service
	// Sources returns an organization's backends and external servers. It reads through store
	// tables, so that its answer can be cached.
	Sources func(ctx context.Context, org string) ([]mcpgw.Source, error)
	// Extra lists permissions that no tool has and that every user may delegate.
	Extra []authz.Permission
	// Ceiling returns the permissions, patterns or tool names that a user holds in the embedding
	// application. Its answer is cached until Invalidate.
	Ceiling func(ctx context.Context, org, user string) ([]authz.Permission, error)
}

// A Catalog is the [authz.Catalog] of an engine: the tools that each organization has, and which
// of them each user's connections and roles reach.
type Catalog struct {
	cfg      CatalogConfig
	toolsets *store.Cache[*mcpgw.Toolset]
	offers   *store.Cache[*authz.Offers]
}

// NewCatalog returns the catalog.
func NewCatalog(cfg CatalogConfig) *Catalog {
	c := &Catalog{cfg: cfg}
	c.toolsets = store.NewCache(maxCachedOrgs, func(ctx context.Context, org string) (*mcpgw.Toolset, error) {
		sources, err := cfg.Sources(ctx, org)
		if err != nil {
			return nil, err
		}
		return mcpgw.NewToolset(sources), nil
	})
	c.offers = store.NewCache(maxCachedUsers, c.loadOffers)
	return c
}

// userKey relies on an organization's id having no slash.
func userKey(org, user string) string { return org + "/" + user }

// Offers implements [authz.Catalog].
func (c *Catalog) Offers(ctx context.Context, org, user string) (*authz.Offers, error) {
	return c.offers.Get(ctx, userKey(org, user))
}

func (c *Catalog) loadOffers(ctx context.Context, key string) (*authz.Offers, error) {
	org, user, _ := strings.Cut(key, "/")
	tools, err := c.toolsets.Get(ctx, org)
	if err != nil {
		return nil, err
	}
	connections, err := c.cfg.Connections.Connections(ctx, org, user)
	if err != nil {
		return nil, err
	}
	scopes := make(map[string][]string, len(connections))
	for _, connection := range connections {
		scopes[connection.Service] = connection.Scopes
	}
	var ceiling []authz.Permission
	if c.cfg.Ceiling != nil {
		c.cfg.DB.Depend(ctx, ceilingTopic(org, user))
		c.cfg.DB.Depend(ctx, ceilingTopic(org, ""))
		held, err := c.cfg.Ceiling(ctx, org, user)
		if err != nil {
			return nil, fmt.Errorf("asking the application for the permissions of %q: %s", user, err.Error())
		}
		ceiling = append([]authz.Permission{}, held...) // not nil, which would mean no ceiling
	}
	return tools.Offers(scopes, c.cfg.Extra, ceiling), nil
}

func ceilingTopic(org, user string) string { return "ceiling/" + userKey(org, user) }

// Invalidate makes every process ask Ceiling again about a user, or with an empty user about all of
// the organization's.
func (c *Catalog) Invalidate(ctx context.Context, org, user string) error {
	return c.cfg.DB.Update(ctx, func(tx *store.Txn) error {
		tx.Publish(ceilingTopic(org, user))
		return nil
	})
}

// Version identifies the present definition of what an audit event or approval calls name. It is
// empty if there is no such thing.
func (c *Catalog) Version(ctx context.Context, org, name string) (string, error) {
	tools, err := c.toolsets.Get(ctx, org)
	if err != nil {
		return "", err
	}
	return tools.Version(name), nil
}

// An Available is one of a user's connections, with what it lets them delegate.
type Available struct {
	*connect.Connection
	// Name is the service's id or the server's slug, and Title its name for people.
	Name, Title string
	Permissions []authz.Permission
}

// Available returns a user's connections, and everything that they may delegate.
func (c *Catalog) Available(ctx context.Context, by authz.Actor) ([]Available, []authz.Permission, error) {
	if err := c.cfg.DB.CatchUp(ctx); err != nil {
		return nil, nil, err
	}
	offers, err := c.Offers(ctx, by.Org, by.User)
	if err != nil {
		return nil, nil, err
	}
	connections, err := c.cfg.Connections.Connections(ctx, by.Org, by.User)
	all := make([]Available, len(connections))
	for i := 0; err == nil && i < len(connections); i++ {
		all[i], err = c.Describe(ctx, connections[i])
	}
	return all, offers.Permissions(), err
}

// Describe returns what one connection makes available: nothing, while its server is disabled.
func (c *Catalog) Describe(ctx context.Context, connection *connect.Connection) (Available, error) {
	a := Available{Connection: connection, Name: connection.Service, Title: connection.Service}
	offers, err := c.Offers(ctx, connection.Org, connection.User)
	if err != nil {
		return a, err
	}
	sources, err := c.cfg.Sources(ctx, connection.Org)
	i := slices.IndexFunc(sources, func(s mcpgw.Source) bool { return s.Connection == connection.Service })
	if i < 0 {
		return a, err
	}
	s := sources[i]
	a.Name, a.Title = s.Name, s.Name
	if service, ok := s.Backend.(mcpgw.Service); ok {
		a.Title = service.Title()
	}
	for _, p := range offers.Permissions() {
		offer, _ := offers.Get(p)
		if s.External != nil && offer.Binding == s.External.ServerID || s.External == nil && p.Service() == s.Name {
			a.Permissions = append(a.Permissions, p)
		}
	}
	return a, err
}

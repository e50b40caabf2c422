package connect

import (
	"context"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/ident"
	"github.com/deeplinq/deeplinq/store"
)

// Connect stores a pasted token for a built-in service, in place of any earlier one.
func (s *Service) Connect(ctx context.Context, by authz.Actor, service string, t Token) (*Connection, error) {
	if err := s.checkBuiltIn(service); err != nil {
		return nil, err
	}
	h, err := t.parse()
	if err != nil {
		return nil, err
	}
	h.Grants = dialects[service].grants(by.User, "")
	return s.save(ctx, by, service, h)
}

// Attach connects the user to an external server, whose service id is "mcp:<server id>". A bearer
// replaces the user's own credential for it. Without one, an existing attachment stays as it is.
func (s *Service) Attach(ctx context.Context, by authz.Actor, service, bearer string) (*Connection, error) {
	if err := checkExternal(service); err != nil {
		return nil, err
	}
	token, err := cleanToken("bearer", bearer)
	if err != nil {
		return nil, err
	}
	h := new(held)
	if token != "" {
		if h, err = (Token{AccessToken: token}).parse(); err != nil {
			return nil, err
		}
	}
	return s.save(ctx, by, service, h)
}

// save makes h the user's connection to the service.
func (s *Service) save(ctx context.Context, by authz.Actor, service string, h *held) (*Connection, error) {
	if err := requireUser(by); err != nil {
		return nil, err
	}
	h.Org, h.User, h.Service, h.ConnectedAt = by.Org, by.User, service, s.db.Now()
	if h.AccessToken != "" {
		if err := s.seal(ctx, h); err != nil {
			return nil, err
		}
	}
	// Once the secret is stored, a caller who leaves must not strand it.
	ctx, cancel := detach(ctx, cleanUpTimeout)
	defer cancel()
	var old *record
	err := s.audit.Change(ctx, by, func(tx *store.Txn) (_ audit.Change, err error) {
		switch old, err = s.read(ctx, tx, h.key()); {
		case err != nil:
			return audit.Change{}, err
		case old == nil:
			h.ID = ident.New("conn")
		case h.AccessToken == "":
			h.record, old = *old, nil
			return audit.Change{}, nil
		default:
			h.ID = old.ID
		}
		s.records.Put(tx, &h.record)
		return h.change("service_connected", "Connected"), nil
	})
	if err != nil {
		return nil, err // the commit may have been applied all the same, so both versions stay
	}
	s.discard(ctx, old)
	connection := h.Connection
	return &connection, nil
}

// Connections returns a user's connections, oldest first. A [store.Cache] fill that calls it is
// invalidated when any of them changes.
func (s *Service) Connections(ctx context.Context, org, user string) ([]*Connection, error) {
	records, _, err := s.records.List(ctx, store.Query{Index: byUser(org, user)})
	if err != nil {
		return nil, err
	}
	connections := make([]*Connection, len(records))
	for i, r := range records {
		connections[i] = &r.Connection
	}
	return connections, nil
}

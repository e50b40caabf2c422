package registry

import (
	"context"
	"errors"
	"strings"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/vault/connect"
)

// An Attachment is a user's connection to a server, or else the way to authorize one.
type Attachment struct {
	ServerID string `json:"server_id"`
	// ID and ConnectionID are the same. They are empty until the user has authorized.
	ID           string `json:"id,omitempty"`
	ConnectionID string `json:"connection_id,omitempty"`
	Authorization
}

// An Authorization is an OAuth flow that waits for the user.
type Authorization struct {
	// AuthorizationURL is the page at which the user consents.
	AuthorizationURL string `json:"authorization_url,omitempty"`
	// State and Cookie are those of [connect.Started], for setting the browser's cookie.
	State  string `json:"-"`
	Cookie string `json:"-"`
}

// Attach connects the user to a server, so that they can grant its tools. A bearer becomes their
// own credential for it. Without one, a server that asks for OAuth gives an authorization URL,
// unless the user's credential works and can be refreshed. Only an admin can attach a pending server.
func (r *Registry) Attach(ctx context.Context, by authz.Actor, id, bearer string) (*Attachment, error) {
	rec, err := r.find(ctx, by.Org, id)
	if err != nil {
		return nil, err
	}
	if bearer, err = cleanBearer(bearer); err != nil {
		return nil, err
	}
	switch status := r.status(rec); {
	case by.User == "":
		return nil, authz.Errorf(authz.ErrForbidden, "Attaching needs a user's token, not the operator's")
	case status != Active && (status != Pending || !by.IsAdmin() || rec.Stdio):
		return nil, authz.Errorf(authz.ErrConflict, "The MCP server %s is %s", rec.Slug, status)
	case bearer != "" && rec.Stdio:
		return nil, authz.Errorf(authz.ErrInvalid, "A stdio server takes no bearer")
	}
	if bearer == "" && rec.perUser() {
		return r.attachWithOAuth(ctx, by, rec)
	}
	connection, err := r.connections.Attach(ctx, by, rec.service(), bearer)
	if err == nil {
		err = r.Connected(ctx, by, connection)
	}
	if err != nil {
		return nil, err
	}
	return &Attachment{ServerID: id, ID: connection.ID, ConnectionID: connection.ID}, nil
}

func (r *Registry) attachWithOAuth(ctx context.Context, by authz.Actor, rec *record) (*Attachment, error) {
	connections, err := r.connections.Connections(ctx, by.Org, by.User)
	if err != nil {
		return nil, err
	}
	a := &Attachment{ServerID: rec.ID}
	for _, c := range connections {
		if c.Service != rec.service() || !c.HasCredential || rec.Status == Pending {
			continue
		}
		// A credential that cannot renew itself may be dead, and this is the way to replace it.
		if a.ID, a.ConnectionID = c.ID, c.ID; c.Refreshable && !r.rejects(ctx, rec, by.User) {
			return a, nil
		}
	}
	if a.Authorization, err = r.authorize(ctx, by, rec); err != nil {
		return nil, err
	}
	return a, nil
}

// rejects reports whether the server is known to refuse a user's credential, even when renewed.
func (r *Registry) rejects(ctx context.Context, rec *record, user string) bool {
	s, err := r.unseal(ctx, rec)
	if err != nil {
		return false
	}
	listed, err := r.listAsUser(ctx, rec, s, user)
	return listed == nil && err == nil
}

func (r *Registry) authorize(ctx context.Context, by authz.Actor, rec *record) (Authorization, error) {
	s, err := r.unseal(ctx, rec)
	if err != nil {
		return Authorization{}, err
	}
	renewed, err := r.renewClient(ctx, rec, s)
	if renewed {
		err = r.storeOAuth(ctx, by, rec, s)
	}
	if err != nil {
		return Authorization{}, err
	}
	as := rec.OAuth
	started, err := r.connections.Begin(ctx, by, connect.Flow{
		Service: rec.service(), Scopes: as.scopes(s.Client.Scopes),
		Provider: &connect.Provider{
			AuthURL: as.AuthorizationEndpoint, TokenURL: as.TokenEndpoint, RevokeURL: as.RevocationEndpoint,
			Issuer: as.Issuer, RequireIssuer: as.SendsIssuer, Resource: as.Resource,
			ClientID: s.Client.ClientID, ClientSecret: s.Client.ClientSecret, AuthMethod: s.Client.AuthMethod,
		},
	})
	return Authorization{AuthorizationURL: started.URL, State: started.State, Cookie: started.Cookie}, err
}

// Connected completes a pending registration when an admin has connected to its server: it pins
// the tools with their credential. It ignores connections to anything else. Wire it to
// [connect.Config.OnConnect]. After an error the server stays pending, and Sync tries again.
func (r *Registry) Connected(ctx context.Context, by authz.Actor, c *connect.Connection) error {
	id, external := strings.CutPrefix(c.Service, servicePrefix)
	if !external {
		return nil
	}
	rec, err := r.find(ctx, by.Org, id)
	switch {
	case errors.Is(err, authz.ErrNotFound): // deleted meanwhile, too early to remove this
		_ = r.connections.Disconnect(ctx, by, c.Service) // it may be gone already, and grants nothing
	case err == nil && rec.Status == Pending && by.IsAdmin():
		_, err = r.Sync(ctx, by, id)
	}
	return err
}

// listAsUser lists a server with a user's own credential, refreshed once if it is rejected.
// It returns neither a listing nor an error if they have none that the server accepts.
func (r *Registry) listAsUser(ctx context.Context, rec *record, s *secrets, user string) (*listing, error) {
	var rejected string
	for range 2 {
		credential, err := r.connections.Credential(ctx, rec.Org, user, rec.service(), rejected)
		if errors.Is(err, connect.ErrNotConnected) || errors.Is(err, connect.ErrReconnect) || err == nil && credential.AccessToken == "" {
			break
		} else if err != nil {
			return nil, err
		}
		listed, err := r.list(ctx, rec, s, credential.AccessToken)
		if _, refused := errors.AsType[*unauthorized](err); !refused {
			return listed, err
		}
		rejected = credential.AccessToken
	}
	return nil, nil
}

// detachAll removes the connections to a deleted server. Any that remain name an id that will
// never exist again, so they grant nothing.
func (r *Registry) detachAll(ctx context.Context, by authz.Actor, rec *record) {
	if err := r.connections.RemoveService(context.WithoutCancel(ctx), by, rec.service()); err != nil {
		r.db.Logger().Warn("some connections to a deleted MCP server remain", "server", rec.ID, "error", err)
	}
}

package registry

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/ident"
	"github.com/deeplinq/deeplinq/store"
)

const (
	maxNameLength = 200
	maxURLBytes   = 8 << 10
)

var slugPattern = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]{0,63}$`)

// A Registration describes a Streamable HTTP server to add.
type Registration struct {
	// Slug is unique in the organization: up to 64 lower-case letters, digits, "-" and "_".
	Slug string `json:"slug"`
	// Name is for people. The default is the slug.
	Name string `json:"name,omitempty"`
	URL  string `json:"url"`
	// Bearer is shared by every user who brings no credential of their own.
	Bearer string `json:"bearer,omitempty"`
	// Headers are sealed, and sent with every request.
	Headers map[string]string `json:"headers,omitempty"`
	// OAuthClient makes each user authorize the server, even if it lists its tools to anyone.
	OAuthClient *OAuthClient `json:"oauth_client,omitempty"`
	// Unprefixed lists the tools and prompts under the upstream's own names.
	Unprefixed bool `json:"unprefixed,omitzero"`
}

// Register adds a server and pins its tools. It is for admins. If the server asks for OAuth, it
// is left [Pending] until an admin follows the returned authorization URL or attaches it.
func (r *Registry) Register(ctx context.Context, by authz.Actor, in Registration) (*Server, error) {
	if err := by.RequireAdmin(); err != nil {
		return nil, err
	}
	rec, sealed, err := r.readRegistration(by.Org, in)
	if err != nil {
		return nil, err
	}
	// Refuse early what the commit would, before any secret is sent.
	known, err := r.loadRoster(ctx, by.Org)
	if err == nil {
		err = known.add(rec)
	}
	if err != nil {
		return nil, err
	}

	listed, err := r.list(ctx, rec, sealed, sealed.Bearer)
	if demand, ok := errors.AsType[*unauthorized](err); ok && !sealed.shared() {
		rec.Status, listed = Pending, &listing{}
		err = r.setUpOAuth(ctx, rec, sealed, demand.challenge)
	} else if err == nil && in.OAuthClient != nil {
		err = r.setUpOAuth(ctx, rec, sealed, challenge{})
	}
	if err != nil {
		return nil, err
	}
	if rec.Status == Active {
		rec.SyncedAt = r.db.Now()
	}
	snap, diff := (&snapshot{ServerID: rec.ID}).advance(rec.Slug, listed)
	err = r.seal(ctx, rec, sealed, func(point func(*record)) error {
		point(rec)
		return r.create(ctx, by, rec, snap, diff)
	})
	if err != nil {
		return nil, err
	}

	server, err := r.describe(rec, snap)
	if err == nil && rec.Status == Pending && by.User != "" {
		// The server exists either way, and Attach starts the same flow.
		server.Authorization, _ = r.authorize(ctx, by, rec)
	}
	return server, err
}

func (r *Registry) readRegistration(org string, in Registration) (*record, *secrets, error) {
	rec := r.newRecord(org, strings.TrimSpace(in.Slug), Active)
	rec.Unprefixed = in.Unprefixed
	if err := r.checkSlug(rec.Slug); err != nil {
		return nil, nil, err
	}
	target, _, _ := strings.Cut(strings.TrimSpace(in.URL), "#")
	if len(target) > maxURLBytes || !utf8.ValidString(target) {
		return nil, nil, authz.Errorf(authz.ErrMalformed, "url must be valid UTF-8 of at most %d KiB", maxURLBytes>>10)
	}
	if err := r.egress.CheckURL(target); err != nil {
		return nil, nil, authz.Errorf(authz.ErrMalformed, "Invalid url: %v", err)
	}
	s := new(secrets)
	rec.URL, s.Query, _ = strings.Cut(target, "?")
	var errs [4]error
	rec.Name, errs[0] = cleanName(cmp.Or(strings.TrimSpace(in.Name), rec.Slug))
	s.Bearer, errs[1] = cleanBearer(in.Bearer)
	s.Headers, errs[2] = cleanHeaders(in.Headers)
	s.Client, errs[3] = in.OAuthClient.clean()
	if err := cmp.Or(errs[:]...); err != nil {
		return nil, nil, err
	}
	if s.Client != nil && s.shared() {
		return nil, nil, authz.Errorf(authz.ErrInvalid, "Give either a bearer, which all users share, or oauth_client, with which each brings their own")
	}
	return rec, s, r.checkSecrets(rec, s)
}

func (r *Registry) newRecord(org, slug string, status Status) *record {
	now := r.db.Now()
	return &record{ID: ident.New("mcp"), Org: org, Slug: slug, Name: slug, Status: status, CreatedAt: now, UpdatedAt: now}
}

func (r *Registry) checkSlug(slug string) error {
	if !slugPattern.MatchString(slug) {
		return authz.Errorf(authz.ErrInvalid, `The slug %.80q must be 1 to 64 lower-case letters, digits, "-" or "_", and start with a letter or digit`, slug)
	}
	if slices.Contains(r.reserved, slug) {
		return authz.Errorf(authz.ErrConflict, "The slug %q is the name of a built-in service or backend; choose another", slug)
	}
	return nil
}

func cleanName(name string) (string, error) {
	name = strings.TrimSpace(name)
	if name == "" || utf8.RuneCountInString(name) > maxNameLength || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return "", authz.Errorf(authz.ErrInvalid, "name must be 1 to %d printable characters", maxNameLength)
	}
	return name, nil
}

func (known *roster) add(rec *record) error {
	if _, taken := known.BySlug[rec.Slug]; taken {
		return authz.Errorf(authz.ErrConflict, "An MCP server with the slug %q already exists", rec.Slug)
	}
	if len(known.BySlug) >= maxServers {
		return authz.Errorf(authz.ErrConflict, "An organization can have at most %d MCP servers", maxServers)
	}
	known.BySlug[rec.Slug] = rec.ID
	return nil
}

func (r *Registry) create(ctx context.Context, by authz.Actor, rec *record, snap *snapshot, diff *Diff) error {
	return r.commit(ctx, by, func(tx *store.Txn) (audit.Change, error) {
		known, err := r.readRoster(ctx, tx, rec.Org)
		if err == nil {
			err = known.add(rec)
		}
		if err != nil {
			return audit.Change{}, err
		}
		r.rosters.Put(tx, known)
		r.records.Put(tx, rec)
		r.snapshots.Put(tx, snap)
		return audit.Change{Type: "mcp_server_registered", Summary: "Registered the MCP server " + rec.Slug, Details: diff.details(rec)}, nil
	})
}

// Delete removes a server, its secrets and every user's attachment. It is for admins. Grants
// bind the server's id, so another server that takes the slug inherits none.
func (r *Registry) Delete(ctx context.Context, by authz.Actor, id string) error {
	if err := by.RequireAdmin(); err != nil {
		return err
	}
	var rec *record
	err := r.commit(ctx, by, func(tx *store.Txn) (_ audit.Change, err error) {
		rec, err = r.records.Read(ctx, tx, id)
		if rec, err = within(by.Org, rec, err); err != nil {
			return audit.Change{}, err
		}
		if rec.Stdio && r.status(rec) != Undeclared {
			return audit.Change{}, authz.Errorf(authz.ErrConflict, "The operator declares this stdio server in the configuration; disable it, or have it removed there")
		}
		known, err := r.readRoster(ctx, tx, rec.Org)
		if err != nil {
			return audit.Change{}, err
		}
		delete(known.BySlug, rec.Slug)
		r.rosters.Put(tx, known)
		r.records.Delete(tx, rec)
		r.snapshots.Delete(tx, &snapshot{ServerID: id})
		return audit.Change{Type: "mcp_server_deleted", Summary: "Deleted the MCP server " + rec.Slug, Details: rec.details()}, nil
	})
	if err != nil {
		return err
	}
	r.clients.drop(rec.Org, id)
	r.discard(ctx, rec, rec.Sealed)
	r.detachAll(ctx, by, rec)
	return nil
}

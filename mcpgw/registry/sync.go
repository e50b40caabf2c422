package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/egress"
	"github.com/deeplinq/deeplinq/mcpgw/upstream"
	"github.com/deeplinq/deeplinq/store"
)

// A SyncResult is a server as it is now stored, and what a sync changed or would change.
type SyncResult struct {
	Server
	Diff   Diff `json:"diff"`
	DryRun bool `json:"dry_run"`
}

// Sync replaces a server's snapshot with what it lists now, and demotes the unattended grants of
// each tool that changed. It is for admins. After a failure the old snapshot stays.
func (r *Registry) Sync(ctx context.Context, by authz.Actor, id string) (*SyncResult, error) {
	rec, err := r.administer(ctx, by, id)
	if err != nil {
		return nil, err
	}
	listed, user, err := r.listAsAdmin(ctx, by, rec)
	if demand, ok := errors.AsType[*unauthorized](err); ok {
		err = cmp.Or(r.followChallenge(ctx, by, rec, demand.challenge), err)
	}
	if err != nil {
		return nil, err
	}
	var snap *snapshot
	var diff *Diff
	err = r.modify(ctx, by, id, func(tx *store.Txn, current *record) (audit.Change, error) {
		old, err := r.readSnapshot(ctx, tx, id)
		if err != nil {
			return audit.Change{}, err
		}
		snap, diff = old.advance(current.Slug, listed)
		r.snapshots.Put(tx, snap)
		if rec = current; rec.Status == Pending {
			rec.Status = Active
		}
		rec.SyncedAt, rec.SyncUser = r.db.Now(), user
		return audit.Change{
			Type:    "mcp_server_synced",
			Summary: fmt.Sprintf("Synced the MCP server %s: %d added, %d changed, %d removed", rec.Slug, len(diff.Added), len(diff.Changed), len(diff.Removed)),
			Details: diff.details(rec),
		}, nil
	})
	if err != nil {
		return nil, err
	}
	return r.syncResult(rec, snap, diff, false)
}

// Preview returns the diff that [Registry.Sync] would, and changes nothing. It is for admins.
func (r *Registry) Preview(ctx context.Context, by authz.Actor, id string) (*SyncResult, error) {
	rec, err := r.administer(ctx, by, id)
	if err != nil {
		return nil, err
	}
	listed, _, err := r.listAsAdmin(ctx, by, rec)
	if err != nil {
		return nil, err
	}
	snap, err := r.loadSnapshot(ctx, id)
	if err != nil {
		return nil, err
	}
	_, diff := snap.advance(rec.Slug, listed)
	return r.syncResult(rec, snap, diff, true)
}

func (r *Registry) syncResult(rec *record, snap *snapshot, diff *Diff, dryRun bool) (*SyncResult, error) {
	server, err := r.describe(rec, snap)
	if err != nil {
		return nil, err
	}
	return &SyncResult{Server: *server, Diff: *diff, DryRun: dryRun}, nil
}

// listAsAdmin lists a server with its shared credential if it has one. Otherwise it tries the
// credential of the admin who authorized it, since listings may differ by account, then by's,
// then none. It returns whose credential it used.
func (r *Registry) listAsAdmin(ctx context.Context, by authz.Actor, rec *record) (listed *listing, user string, err error) {
	if r.status(rec) == Undeclared {
		return nil, "", authz.Errorf(authz.ErrConflict, "This stdio server is no longer in the operator's configuration")
	}
	sealed, err := r.unseal(ctx, rec)
	if err != nil {
		return nil, "", err
	}
	if !rec.Stdio && !sealed.shared() {
		for _, user := range slices.Compact([]string{rec.SyncUser, by.User}) {
			if listed, err := r.listAsUser(ctx, rec, sealed, user); listed != nil || err != nil {
				return listed, user, err
			}
		}
	}
	listed, err = r.list(ctx, rec, sealed, sealed.Bearer)
	return listed, "", err
}

// list reads what a server offers. It uses a client of its own, so that no old session or
// process answers, and no user's is disturbed.
func (r *Registry) list(ctx context.Context, rec *record, s *secrets, bearer string) (*listing, error) {
	client, err := r.newClient(rec, s)
	if err != nil {
		return nil, authz.Errorf(authz.ErrUpstream, "The MCP server %s cannot be started: %v", rec.Slug, err)
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, r.syncTimeout)
	defer cancel()
	offered, err := client.Snapshot(ctx, upstream.Identity{Bearer: bearer})

	hidden := append(r.secretValues(rec, s), bearer)
	if refusal, ok := errors.AsType[*upstream.AuthError](err); ok && refusal.Status == http.StatusUnauthorized {
		return nil, newUnauthorized(rec, s, refusal.Challenge)
	}
	if rpc, ok := errors.AsType[*upstream.RPCError](err); ok {
		err = fmt.Errorf("%w: %s", err, rpc.Message)
	}
	if err != nil {
		return nil, upstreamFailure("Listing the tools of "+rec.Slug, err, hidden)
	}
	if n := max(len(offered.Tools), len(offered.Prompts)); n > maxTools {
		return nil, authz.Errorf(authz.ErrUpstream, "The MCP server %s lists %d tools or prompts, and the limit is %d", rec.Slug, n, maxTools)
	}

	var declared struct {
		Resources   jsontext.Value `json:"resources"`
		Completions jsontext.Value `json:"completions"`
	}
	_ = json.Unmarshal(offered.Capabilities, &declared) // what cannot be read is not declared
	l := &listing{resources: declared.Resources.Kind() == '{', completions: declared.Completions.Kind() == '{'}
	scrub := scrubber(longEnough(hidden))
	l.tools = l.add("tool", offered.Tools, scrub, func(raw []byte) (definition, error) { return readTool(rec.Slug, raw) })
	l.prompts = l.add("prompt", offered.Prompts, scrub, func(raw []byte) (definition, error) { return readPrompt(rec.Slug, raw) })
	return l, nil
}

// upstreamFailure reports an upstream's error, which may echo a secret, to the caller.
func upstreamFailure(doing string, err error, hidden []string) error {
	kind := authz.ErrUpstream
	if errors.Is(err, egress.ErrRefused) {
		kind = authz.ErrMalformed
	}
	text := err.Error()
	if errors.Is(err, context.DeadlineExceeded) {
		text = "it did not answer in time"
	}
	return authz.Errorf(kind, "%s failed: %s", doing, clip(scrubber(hidden).Text(text), 600))
}

// unauthorized is a listing's 401.
type unauthorized struct {
	error
	challenge challenge
}

func (u *unauthorized) Unwrap() error { return u.error }

func newUnauthorized(rec *record, s *secrets, header string) error {
	advice := "asks for a credential (HTTP 401): attach it to authorize it, or set its bearer"
	if s.shared() {
		advice = "rejected its bearer (HTTP 401): supply a valid one"
	}
	return &unauthorized{authz.Errorf(authz.ErrUpstream, "The MCP server %s %s", rec.Slug, advice), parseChallenge(header)}
}

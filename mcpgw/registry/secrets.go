package registry

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"unicode"

	"github.com/go-json-experiment/json"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/store"
	"github.com/deeplinq/deeplinq/vault"
)

const (
	maxSecretBytes = 16 << 10
	maxHeaders     = 32
)

// secrets is the part of a server that is kept in the vault.
type secrets struct {
	Bearer  string            `json:"bearer,omitzero"`
	Headers map[string]string `json:"headers,omitempty"`
	Query   string            `json:"query,omitzero"`
	Client  *oauthClient      `json:"client,omitzero"`
}

// shared reports whether the server has an Authorization value of its own.
func (s *secrets) shared() bool { return s.Bearer != "" || s.Headers["Authorization"] != "" }

// cleanBearer accepts a token as people paste it.
func cleanBearer(bearer string) (string, error) {
	words := strings.Fields(bearer)
	if len(words) == 2 && strings.EqualFold(words[0], "Bearer") {
		words = words[1:]
	}
	bearer = strings.Join(words, " ")
	if len(bearer) > maxSecretBytes || strings.ContainsFunc(bearer, func(r rune) bool { return r <= ' ' || r >= unicode.MaxASCII }) {
		return "", authz.Errorf(authz.ErrInvalid, "bearer must be one token of printable ASCII, at most %d KiB", maxSecretBytes>>10)
	}
	return bearer, nil
}

// cleanHeaders gives each name one spelling. Which names are allowed is the client's to say.
func cleanHeaders(headers map[string]string) (map[string]string, error) {
	if len(headers) > maxHeaders {
		return nil, authz.Errorf(authz.ErrInvalid, "A server takes at most %d headers", maxHeaders)
	}
	clean := make(map[string]string, len(headers))
	for name, value := range headers {
		name = http.CanonicalHeaderKey(strings.TrimSpace(name))
		if _, repeated := clean[name]; repeated || len(name)+len(value) > maxSecretBytes {
			return nil, authz.Errorf(authz.ErrInvalid, "The header %.64q is repeated, or longer than %d KiB", name, maxSecretBytes>>10)
		}
		clean[name] = strings.TrimSpace(value)
	}
	return clean, nil
}

// checkSecrets refuses what could never be sent. It connects to nothing.
func (r *Registry) checkSecrets(rec *record, s *secrets) error {
	if s.Bearer != "" && s.Headers["Authorization"] != "" {
		return authz.Errorf(authz.ErrInvalid, "Give either bearer or an Authorization header, not both")
	}
	client, err := r.newClient(rec, s)
	if err != nil {
		return authz.Errorf(authz.ErrInvalid, "Invalid server: %v", err)
	}
	return client.Close()
}

func (rec *record) vaultKey() vault.Key {
	return vault.Key{Org: rec.Org, Kind: "mcp-server", Name: rec.ID}
}

func (r *Registry) unseal(ctx context.Context, rec *record) (*secrets, error) {
	s := new(secrets)
	if rec.Sealed == "" {
		return s, nil
	}
	plain, err := r.vault.Get(ctx, rec.vaultKey(), rec.Sealed)
	if err != nil {
		return nil, fmt.Errorf("reading the secrets of the MCP server %s: %w", rec.Slug, err)
	}
	if json.Unmarshal(plain, s) != nil { // its error may quote the text
		return nil, fmt.Errorf("the secrets of the MCP server %s are malformed", rec.Slug)
	}
	return s, nil
}

// seal stores s, and runs commit with a function that points a record at it. Afterwards it
// deletes the version that is known to be unused.
func (r *Registry) seal(ctx context.Context, rec *record, s *secrets, commit func(point func(*record)) error) error {
	plain, err := json.Marshal(s)
	if err != nil {
		return authz.Errorf(authz.ErrInvalid, "Credentials must be valid UTF-8")
	}
	old := rec.Sealed
	version, err := r.vault.Put(ctx, rec.vaultKey(), plain)
	if err != nil {
		return fmt.Errorf("sealing the secrets of the MCP server %s: %w", rec.Slug, err)
	}
	err = commit(func(rec *record) {
		rec.Sealed, rec.HasBearer, rec.HeaderNames = version, s.Bearer != "", slices.Sorted(maps.Keys(s.Headers))
	})
	// Any other failure may hide a commit that took effect.
	if _, refused := errors.AsType[*authz.Error](err); refused {
		r.discard(ctx, rec, version)
	} else if err == nil {
		r.discard(ctx, rec, old)
	}
	return err
}

// reseal is [Registry.modify] that also replaces the secrets, which were read under rec.
func (r *Registry) reseal(ctx context.Context, by authz.Actor, rec *record, s *secrets, edit func(*store.Txn, *record) (audit.Change, error)) error {
	return r.seal(ctx, rec, s, func(point func(*record)) error {
		return r.modify(ctx, by, rec.ID, func(tx *store.Txn, current *record) (audit.Change, error) {
			if current.Sealed != rec.Sealed {
				return audit.Change{}, authz.Errorf(authz.ErrConflict, "The server's credentials changed meanwhile; try again")
			}
			point(current)
			return edit(tx, current)
		})
	})
}

// discard deletes a version to which nothing points, so a failure costs only its space.
func (r *Registry) discard(ctx context.Context, rec *record, version string) {
	if version == "" {
		return
	}
	if err := r.vault.Delete(context.WithoutCancel(ctx), rec.vaultKey(), version); err != nil {
		r.db.Logger().Warn("an unused secret of an MCP server was not deleted", "server", rec.ID, "error", err)
	}
}

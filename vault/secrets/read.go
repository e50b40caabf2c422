package secrets

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/store"
	"github.com/deeplinq/deeplinq/vault"
)

const maxMetadata = 4 << 10

// Use is the part of a secret's metadata that the proxy reads.
type Use struct {
	// TargetBaseURL is the only place that the secret is sent. Without it, it is never injected.
	TargetBaseURL string `json:"target_base_url"`
	// Header carries the bare value. By default the secret is sent as a bearer token.
	Header string `json:"header"`
}

func parseUse(metadata []byte) (use Use, err error) {
	if len(metadata) > maxMetadata || json.Unmarshal(metadata, &use) != nil {
		return use, authz.Errorf(authz.ErrInvalid, "secret_metadata must be an object of at most %d bytes, whose target_base_url and header are strings", maxMetadata)
	}
	if use.TargetBaseURL != "" {
		if _, err := authz.ParseLocation(use.TargetBaseURL); err != nil {
			return use, authz.Errorf(authz.ErrInvalid, "target_base_url: %v", err)
		}
	}
	transport := []string{"Host", "Connection", "Content-Length", "Transfer-Encoding", "Accept-Encoding", "Range", "Te", "Trailer", "Upgrade"}
	if strings.Trim(strings.ToLower(use.Header), "abcdefghijklmnopqrstuvwxyz0123456789-_") != "" || slices.Contains(transport, http.CanonicalHeaderKey(use.Header)) {
		return use, authz.Errorf(authz.ErrInvalid, "header must name a header that can carry a secret, such as X-Api-Key")
	}
	return use, nil
}

// Opened is a secret with its value.
type Opened struct {
	Secret
	Use
	Value string
}

// ForProxy returns a secret, normally from memory, to a caller that records its use itself.
func (s *Service) ForProxy(ctx context.Context, org, name string) (*Opened, error) {
	return s.cache.Get(ctx, recordID(org, name))
}

func (s *Service) open(ctx context.Context, id string) (opened *Opened, err error) {
	err = s.read(ctx, id, func(r *record, v vault.Vault) error {
		value, err := v.Get(ctx, r.key(), r.Version)
		if err != nil {
			return fmt.Errorf("reading the secret %q: %w", r.Name, err)
		}
		use, err := parseUse(r.Metadata)
		opened = &Opened{r.Secret, use, string(value)}
		return err
	})
	return opened, err
}

// read calls get with a secret's record, and again if the secret was replaced under it.
func (s *Service) read(ctx context.Context, id string, get func(*record, vault.Vault) error) error {
	var tried string
	var failure error
	for {
		r, err := s.records.Get(ctx, id)
		switch {
		case errors.Is(err, store.ErrNotFound):
			return errNotFound
		case err != nil:
			return err
		case r.Version == tried:
			return failure
		}
		v, err := s.vaultOf(r)
		if err != nil {
			return err
		}
		if tried, failure = r.Version, get(r, v); !errors.Is(failure, vault.ErrNotFound) {
			return failure
		}
	}
}

// Reveal returns a secret with its value, once that is on record.
func (s *Service) Reveal(ctx context.Context, by authz.Actor, name string) (*Opened, error) {
	if err := by.RequireAdmin(); err != nil {
		return nil, err
	}
	opened, err := s.open(ctx, recordID(by.Org, name))
	if err == nil {
		err = note(ctx, s.cfg.Audit, by, "secret_revealed", name)
	}
	if err != nil {
		return nil, err
	}
	return opened, nil
}

// note records an event that goes with no write to the same store.
func note(ctx context.Context, log *audit.Log, by authz.Actor, event, summary string) error {
	return log.Change(ctx, by, func(*store.Txn) (audit.Change, error) { return audit.Change{Type: event, Summary: summary}, nil })
}

// A Share is one half of a split secret.
type Share struct {
	Name  string `json:"name"`
	Share []byte `json:"share"`
	// Version is that of the gateway's share, by which the two halves are matched.
	Version string `json:"version"`
}

var errOperatorOnly = authz.Errorf(authz.ErrForbidden, "Only the operator can handle shares")

// Share returns the control plane's half of a split secret to the operator, once that is on record.
func (s *Service) Share(ctx context.Context, by authz.Actor, name string) (Share, error) {
	if by.Role != authz.Operator {
		return Share{}, errOperatorOnly
	}
	share := Share{Name: name}
	err := s.read(ctx, recordID(by.Org, name), func(r *record, v vault.Vault) (err error) {
		sharer, ok := v.(vault.Sharer)
		if !ok {
			return authz.Errorf(authz.ErrNotFound, "This secret is not split, so it has no shares")
		}
		share.Share, share.Version, err = sharer.Share(ctx, r.key(), r.Version)
		return err
	})
	if err == nil {
		err = note(ctx, s.cfg.Audit, by, "share_revealed", "The control plane's share of "+name)
	}
	if err != nil {
		return Share{}, err
	}
	return share, nil
}

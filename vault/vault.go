// Package vault keeps secrets: the [Vault] contract, and the default implementation, which seals
// them into the store under a master key.
package vault

import (
	"context"
	"errors"
)

// A Vault holds secret values. It is safe for concurrent use.
//
// A write never replaces anything: it makes a new version, to which the caller's record then
// points, and the caller deletes the old version afterwards. So a crash at any point leaves the
// old value or the new one readable.
type Vault interface {
	// Put durably stores value and returns a version that was never used for this key.
	Put(ctx context.Context, key Key, value []byte) (version string, err error)
	// Get returns exactly what was put under this key and version, or an error: ErrNotFound if
	// there is no such thing.
	Get(ctx context.Context, key Key, version string) ([]byte, error)
	// Delete removes a version. It is no error if there is none.
	Delete(ctx context.Context, key Key, version string) error
}

// A Key names a secret. Kind keeps one feature from ever naming another's secrets.
type Key struct {
	// Org is empty for the deployment's own keys.
	Org, Kind, Name string
}

// ErrNotFound reports that a vault has no such key and version.
var ErrNotFound = errors.New("vault: not found")

// A Sharer is a [Vault] that keeps each value as two shares.
type Sharer interface {
	// Share returns the control plane's share, and the version of the gateway's that goes with it.
	Share(ctx context.Context, key Key, version string) (share []byte, otherVersion string, err error)
}

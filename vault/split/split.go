// Package split is a [vault.Vault] whose values no single store can reveal.
//
// Each value is sealed under a fresh data key. Shamir's scheme splits that key in two, and the
// shares go to two vaults, each with its own store and sealing key. Only this package imports
// hashicorp/vault, so a program that does not want that module need not link it.
package split

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"github.com/hashicorp/vault/shamir"

	"github.com/deeplinq/deeplinq/store"
	"github.com/deeplinq/deeplinq/vault"
)

const shareSize = vault.KeySize + shamir.ShareOverhead

type splitVault struct{ control, gateway vault.Vault }

// New returns a vault that keeps one share and the sealed value in control, and the other share in
// gateway, whose versions must have no dot. It fits the SplitVault field of an engine's Config.
func New(control, gateway vault.Vault) vault.Vault { return splitVault{control, gateway} }

func box(dataKey []byte) (vault.Box, error) {
	secret, err := vault.NewSecret(dataKey)
	if err != nil {
		return vault.Box{}, err
	}
	return secret.Box("split"), nil
}

func binding(key vault.Key) string { return store.Key(key.Org, key.Kind, key.Name) }

func (v splitVault) Put(ctx context.Context, key vault.Key, value []byte) (string, error) {
	dataKey := make([]byte, vault.KeySize)
	rand.Read(dataKey)
	defer clear(dataKey)
	shares, err := shamir.Split(dataKey, 2, 2)
	if err != nil {
		return "", err
	}
	b, err := box(dataKey)
	if err != nil {
		return "", err
	}
	theirs, err := v.gateway.Put(ctx, key, shares[1])
	if err != nil {
		return "", fmt.Errorf("storing the gateway's share: %w", err)
	}
	ours, err := v.control.Put(ctx, key, append(shares[0], b.Seal(value, binding(key))...))
	if err != nil {
		return "", errors.Join(fmt.Errorf("storing the control plane's share: %w", err), v.gateway.Delete(ctx, key, theirs))
	}
	return theirs + "." + ours, nil
}

func (v splitVault) Get(ctx context.Context, key vault.Key, version string) ([]byte, error) {
	ours, gatewayVersion, err := v.Share(ctx, key, version)
	if err != nil {
		return nil, err
	}
	theirs, err := v.gateway.Get(ctx, key, gatewayVersion)
	if err != nil {
		return nil, fmt.Errorf("reading the gateway's share: %w", err)
	}
	if len(ours) < shareSize {
		return nil, errors.New("the control plane's share is cut short")
	}
	dataKey, err := shamir.Combine([][]byte{ours[:shareSize], theirs})
	if err != nil {
		return nil, fmt.Errorf("combining the shares: %w", err)
	}
	defer clear(dataKey)
	b, err := box(dataKey)
	if err != nil {
		return nil, err
	}
	// Combine makes a wrong key of a wrong share without a word. The seal is what notices.
	return b.Open(ours[shareSize:], binding(key))
}

// Share implements [vault.Sharer].
func (v splitVault) Share(ctx context.Context, key vault.Key, version string) (share []byte, otherVersion string, err error) {
	theirs, ours, _ := strings.Cut(version, ".")
	if share, err = v.control.Get(ctx, key, ours); err != nil {
		return nil, "", fmt.Errorf("reading the control plane's share: %w", err)
	}
	return share, theirs, nil
}

func (v splitVault) Delete(ctx context.Context, key vault.Key, version string) error {
	theirs, ours, _ := strings.Cut(version, ".")
	return errors.Join(v.gateway.Delete(ctx, key, theirs), v.control.Delete(ctx, key, ours))
}

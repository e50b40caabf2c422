package deeplinq

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/deeplinq/deeplinq/internal/ident"
	"github.com/deeplinq/deeplinq/internal/secretfile"
	"github.com/deeplinq/deeplinq/store"
	"github.com/deeplinq/deeplinq/vault"
)

// openVault returns the configured vault, or else the sealed one.
func openVault(ctx context.Context, cfg Config, db *store.DB) (vault.Vault, error) {
	if cfg.Vault != nil {
		return cfg.Vault, nil
	}
	key := cfg.MasterKey
	if key == nil {
		if cfg.Dir == "" {
			return nil, errors.New("a Store of your own needs a MasterKey, a Vault or a Dir for the key")
		}
		var err error
		if key, err = loadMasterKey(ctx, filepath.Join(cfg.Dir, "master.key"), db); err != nil {
			return nil, err
		}
	}
	return vault.NewSealed(ctx, db, key)
}

// loadMasterKey reads the key file. It makes one only for a store that has never had a key.
func loadMasterKey(ctx context.Context, path string, db *store.DB) ([]byte, error) {
	// Asked first, since another process that is starting writes the file before it binds the store.
	bound, err := vault.HasMasterKey(ctx, db)
	if err != nil {
		return nil, err
	}
	if !bound {
		key := make([]byte, vault.KeySize)
		rand.Read(key)
		if err := secretfile.Create(path, []byte(base64.StdEncoding.EncodeToString(key)+"\n")); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, fmt.Errorf("writing the master key: %w", err)
		}
	}
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("this data is sealed with a master key that is missing: restore %s, or set DEEPLINQ_MASTER_KEY (Config.MasterKey)", path)
	} else if err != nil {
		return nil, err
	}
	key, err := ident.DecodeBase64(string(text))
	if err != nil {
		return nil, fmt.Errorf("%s must hold the master key in base64: %w", path, err)
	}
	return key, nil
}

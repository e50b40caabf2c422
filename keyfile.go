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

const (
	masterKeyFile  = "master.key"
	gatewayKeyFile = "gateway.key"
	// nextSuffix marks the key that a rotation is moving to.
	nextSuffix = ".next"
)

// A sealingKey says where one store's key comes from: the Config, or else a generated file.
type sealingKey struct {
	key, previous []byte
	dir, file     string
	// setting is how an operator supplies the key instead.
	setting string
}

// open returns the store's vault, after finishing any rotation of its key.
func (k sealingKey) open(ctx context.Context, db *store.DB) (v vault.Vault, err error) {
	switch {
	case k.key == nil && k.previous != nil:
		err = fmt.Errorf("a previous key needs the new one too: set %s", k.setting)
	case k.key == nil && k.dir == "":
		err = fmt.Errorf("with no Dir to keep a key in, set %s", k.setting)
	case k.key == nil:
		k.key, err = k.load(ctx, db)
	case k.previous != nil:
		err = vault.RotateMasterKey(ctx, db, k.previous, k.key)
	}
	if err != nil {
		return nil, err
	}
	return vault.NewSealed(ctx, db, k.key)
}

// load reads the key file. It makes one only for a store that has never had a key.
func (k sealingKey) load(ctx context.Context, db *store.DB) ([]byte, error) {
	path := filepath.Join(k.dir, k.file)
	// Asked first, since another process that is starting writes the file before it binds the store.
	bound, err := vault.HasMasterKey(ctx, db)
	if err == nil && !bound {
		err = generateKey(path)
	}
	if err != nil {
		return nil, err
	}
	key, err := readKey(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("this data is sealed with a master key that is missing: restore %s, or set %s", path, k.setting)
	} else if err != nil {
		return nil, err
	}
	next, err := readKey(path + nextSuffix)
	if errors.Is(err, fs.ErrNotExist) {
		return key, nil
	}
	if err == nil {
		err = vault.RotateMasterKey(ctx, db, key, next)
	}
	if err != nil {
		return nil, err
	}
	return next, os.Rename(path+nextSuffix, path)
}

// generateKey writes a key file, unless there is one.
func generateKey(path string) error {
	key := make([]byte, vault.KeySize)
	rand.Read(key)
	if err := secretfile.Create(path, []byte(base64.StdEncoding.EncodeToString(key)+"\n")); err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("writing a key: %w", err)
	}
	return nil
}

func readKey(path string) ([]byte, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	key, err := ident.DecodeBase64(string(text))
	if err != nil || len(key) != vault.KeySize {
		return nil, fmt.Errorf("%s must hold the master key: %d bytes in base64", path, vault.KeySize)
	}
	return key, nil
}

// RotateKeyFiles replaces the keys that were generated into cfg.Dir, and re-seals the data under
// them. If it is cut off, the next [Open] finishes the job. Other engines on the same data must be
// restarted afterwards. For a key of your own, set [Config.PreviousMasterKey] instead.
func RotateKeyFiles(ctx context.Context, cfg Config) error {
	var files []string
	if cfg.MasterKey == nil && cfg.Vault == nil {
		files = append(files, masterKeyFile)
	}
	if cfg.GatewayKey == nil && cfg.SplitVault != nil {
		files = append(files, gatewayKeyFile)
	}
	if cfg.Dir == "" || files == nil {
		return errors.New("deeplinq: there is no generated key to rotate")
	}
	// The first opening proves the present keys, so that a mistake leaves no rotation half begun.
	err := reopen(ctx, cfg)
	for _, file := range files {
		if err == nil {
			err = generateKey(filepath.Join(cfg.Dir, file+nextSuffix))
		}
	}
	if err != nil {
		return err
	}
	return reopen(ctx, cfg)
}

func reopen(ctx context.Context, cfg Config) error {
	e, err := Open(ctx, cfg)
	if err != nil {
		return err
	}
	return e.Close()
}

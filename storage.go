package deeplinq

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/store"
	"github.com/deeplinq/deeplinq/store/sqlite"
	"github.com/deeplinq/deeplinq/vault"
	"github.com/deeplinq/deeplinq/vault/secrets"
)

// openData opens the store, the audit log and the vault, and the named secrets in it.
func (e *Engine) openData(ctx context.Context, cfg Config) (v vault.Vault, err error) {
	p := &e.parts
	if cfg.Dir != "" {
		if err := os.MkdirAll(cfg.Dir, 0o700); err != nil {
			return nil, err
		}
	}
	if p.DB, err = e.openDB(ctx, cfg, cfg.Store, "deeplinq.db"); err != nil {
		return nil, err
	}
	p.Audit = audit.New(p.DB)
	e.closers = append(e.closers, p.Audit.Close)
	if v = cfg.Vault; v == nil {
		key := sealingKey{cfg.MasterKey, cfg.PreviousMasterKey, cfg.Dir, masterKeyFile, "DEEPLINQ_MASTER_KEY (Config.MasterKey)"}
		if v, err = key.open(ctx, p.DB); err != nil {
			return nil, err
		}
	}
	named := secrets.Config{DB: p.DB, Audit: p.Audit, Vault: v}
	if cfg.SplitVault != nil {
		if p.Shares, err = e.openShares(ctx, cfg); err != nil {
			return nil, fmt.Errorf("the gateway's shares: %w", err)
		}
		named.Split = cfg.SplitVault(v, p.Shares)
	}
	p.Secrets = secrets.New(ctx, named)
	return v, nil
}

// openShares opens the gateway's half of the split vault, which has a store and a key of its own.
func (e *Engine) openShares(ctx context.Context, cfg Config) (*secrets.Shares, error) {
	if cfg.GatewayStore == nil && cfg.Store != nil {
		return nil, errors.New("with a Store of your own, SplitVault needs a GatewayStore too")
	}
	db, err := e.openDB(ctx, cfg, cfg.GatewayStore, "gateway.db")
	if err != nil {
		return nil, err
	}
	key := sealingKey{cfg.GatewayKey, cfg.PreviousGatewayKey, cfg.Dir, gatewayKeyFile, "DEEPLINQ_GATEWAY_KEY (Config.GatewayKey)"}
	v, err := key.open(ctx, db)
	if err != nil {
		return nil, err
	}
	return secrets.NewShares(db, v, e.parts.Audit), nil
}

// openDB returns a view of s or, if that is nil, of a SQLite file that the engine owns.
func (e *Engine) openDB(ctx context.Context, cfg Config, s store.Store, file string) (db *store.DB, err error) {
	if s == nil {
		if s, err = sqlite.Open(ctx, filepath.Join(cfg.Dir, file)); err != nil {
			return nil, err
		}
		e.owned = append(e.owned, s)
	}
	if db, err = store.NewDB(ctx, store.DBConfig{Store: s, Now: cfg.Now, Logger: cfg.Logger}); err != nil {
		return nil, err
	}
	e.closers = append(e.closers, db.Close)
	return db, nil
}

package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation/account"
)

const defaultAdmin = "admin@deeplinq.local"

// ensureAdmin makes the first organization and its admin on an empty store. It returns the admin,
// with the password if that was generated, or else nothing.
func ensureAdmin(ctx context.Context, accounts *account.Service) (shown account.Credentials, err error) {
	if empty, err := accounts.Empty(ctx); err != nil || !empty {
		return shown, err
	}
	// A variable that was read from a file often ends in a line break.
	admin := account.Credentials{Email: cmp.Or(os.Getenv("DEEPLINQ_ADMIN_EMAIL"), defaultAdmin), Password: strings.TrimRight(os.Getenv("DEEPLINQ_ADMIN_PASSWORD"), "\r\n")}
	if shown.Email = authz.UserID(admin.Email); admin.Password == "" {
		admin.Password = rand.Text()
		shown.Password = admin.Password
	}
	_, err = accounts.CreateOrganization(ctx, authz.Actor{Role: authz.Operator}, account.NewOrganization{ID: authz.DefaultOrg, Admin: admin})
	if errors.Is(err, authz.ErrConflict) {
		return account.Credentials{}, nil // another process was first
	} else if err != nil {
		return shown, fmt.Errorf("creating the first admin from DEEPLINQ_ADMIN_EMAIL and DEEPLINQ_ADMIN_PASSWORD: %w", err)
	}
	return shown, nil
}

func printWelcome(cfg deeplinq.Config, admin account.Credentials) {
	base := strings.TrimRight(cfg.PublicURL, "/")
	text := fmt.Sprintf("Deeplinq %s is running.\n\n  Control plane  %s\n  MCP gateway    %s/mcp\n  Data           %s\n",
		deeplinq.Version, base, strings.TrimRight(cfg.GatewayURL, "/"), cfg.Dir)
	if admin.Email != "" {
		text += "  Admin          " + admin.Email + "\n"
	}
	if admin.Password != "" {
		text += "  Password       " + admin.Password + "\n\nThe password is shown only this once. To replace it, run: deeplinq-server reset-password EMAIL\n"
	}
	fmt.Printf(`%s
Next, sign in:

  deeplinq login --url %s %s

Then create an agent and grant it tools, as docs/cli.md shows.
Every route is in %s/openapi.json
`, text, base, cmp.Or(admin.Email, "EMAIL"), base)
}

type resetCommand struct {
	Email string `arg:"" help:"The user's address."`
}

func (c resetCommand) Run(ctx context.Context, s *settings, logger *slog.Logger) (err error) {
	cfg, err := s.existingConfig(logger)
	if err != nil {
		return err
	}
	engine, err := deeplinq.Open(ctx, cfg)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, engine.Close()) }()
	password := rand.Text()
	if err := engine.Accounts().ResetPassword(ctx, account.Credentials{Email: c.Email, Password: password}); err != nil {
		return err
	}
	fmt.Printf("The new password of %s is %s\n", authz.UserID(c.Email), password)
	return nil
}

type rotateCommand struct{}

func (rotateCommand) Run(ctx context.Context, s *settings, logger *slog.Logger) error {
	cfg, err := s.existingConfig(logger)
	if err != nil {
		return err
	}
	if err := deeplinq.RotateKeyFiles(ctx, cfg); err != nil {
		return err
	}
	fmt.Printf("The key files in %s are new, and the data is re-sealed. Back them up, and restart any server that is running.\n", cfg.Dir)
	if cfg.MasterKey != nil || cfg.GatewayKey != nil {
		fmt.Println("A key from the environment is unchanged: docs/secrets.md says how to rotate it.")
	}
	return nil
}

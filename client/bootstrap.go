package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/deeplinq/deeplinq/authz"
)

// A Workload is the identity that a platform gives a program. It needs one of TokenFile and Token.
type Workload struct {
	// Platform is kubernetes, aws, azure, gcp, github, oidc or docker.
	Platform string
	// TokenFile holds the platform's token. It is read for each bootstrap, since platforms replace it.
	TokenFile string
	// Token fetches the platform's token.
	Token func(context.Context) (string, error)
}

// Bootstrap returns a client for the agent that an attestation policy gives the workload, and that
// agent's id. cfg has no Key, and needs an Agent only to choose among policies that overlap. The
// client makes its own key, keeps it in memory, and bootstraps a new one before it expires.
func Bootstrap(ctx context.Context, cfg Config, w Workload) (c *Client, agent string, err error) {
	if cfg.Key != nil || (w.TokenFile == "") == (w.Token == nil) {
		return nil, "", errors.New("client: Bootstrap needs a Config with no Key, and a Workload with either a TokenFile or a Token")
	}
	// The URLs are checked before the workload's token goes to one, though no agent is known yet.
	unnamed := cfg
	unnamed.Agent, unnamed.Key = "unknown", GenerateKey()
	if c, err = New(unnamed); err != nil {
		return nil, "", err
	}
	b := &bootstrapper{deployment: c.deployment, workload: w, cfg: cfg}
	if err := b.bootstrap(ctx); err != nil {
		return nil, "", err
	}
	return &Client{b.newSession(b.obtain)}, b.cfg.Agent, nil
}

// A bootstrapper holds a workload's current key. Its session calls it from one goroutine at a time.
type bootstrapper struct {
	*deployment
	workload Workload
	// cfg names the agent from the first bootstrap on, so a client never turns into another agent.
	cfg Config
	// keyed proves the current key.
	keyed   *Client
	staleAt time.Time
}

func (b *bootstrapper) obtain(ctx context.Context) (string, time.Duration, error) {
	if b.now().Before(b.staleAt) {
		if token, lifetime, err := b.keyed.obtain(ctx); !errors.Is(err, authz.ErrUnauthenticated) {
			return token, lifetime, err
		}
	}
	// If there is no new key to be had, as with a join token, the old one serves out its time.
	failure := b.bootstrap(ctx)
	token, lifetime, err := b.keyed.obtain(ctx)
	if err != nil && failure != nil {
		return "", 0, failure
	}
	return token, lifetime, err
}

func (b *bootstrapper) bootstrap(ctx context.Context) error {
	token, err := b.workload.token(ctx)
	if err != nil {
		return fmt.Errorf("reading the workload's token: %w", err)
	}
	key, asked := GenerateKey(), b.now()
	request := struct {
		Platform  string `json:"platform"`
		Token     string `json:"token"`
		PublicKey string `json:"public_key"`
		Agent     string `json:"agent_id,omitempty"`
	}{b.workload.Platform, strings.TrimSpace(token), key.Public(), b.cfg.Agent}
	var reply struct {
		Agent     string `json:"agent_id"`
		ExpiresIn int64  `json:"expires_in"`
	}
	if err := exchange(ctx, withoutRedirects(b.transport), http.MethodPost, b.api+"/api/v1/bootstrap/attest", request, &reply); err != nil {
		return fmt.Errorf("bootstrapping: %w", err)
	}
	cfg := b.cfg
	cfg.Agent, cfg.Key = reply.Agent, key
	keyed, err := New(cfg)
	if err != nil {
		return fmt.Errorf("the bootstrap's reply names no agent: %w", err)
	}
	// A token ends with its key, so one from a key past half its life would be short.
	b.cfg, b.keyed, b.staleAt = cfg, keyed, asked.Add(time.Duration(reply.ExpiresIn)*time.Second/2)
	return nil
}

func (w Workload) token(ctx context.Context) (string, error) {
	if w.Token != nil {
		return w.Token(ctx)
	}
	token, err := os.ReadFile(w.TokenFile)
	return string(token), err
}

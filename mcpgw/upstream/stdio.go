package upstream

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// StdioConfig describes a server that runs as a child process.
type StdioConfig struct {
	// Command is the program, looked up in this process's PATH. No shell is involved.
	Command string
	Args    []string
	// Env is added to PATH and HOME, the only variables that are inherited.
	Env map[string]string
	// Dir is the working directory. The default is this process's.
	Dir string
	// MaxReply caps each reply to Do, in bytes. The default is 4 MiB. Calls
	// share a stream, so a larger reply is still read, up to 32 MiB, to learn
	// whose it is. Past both limits the process is ended.
	MaxReply int
	// Logger receives exits and, at debug level, standard error, with the
	// values of Env removed. The default discards.
	Logger *slog.Logger
	// MaxSessions caps the running processes. The default is 32.
	MaxSessions int
	// IdleTimeout ends an unused process. The default is 30 minutes.
	IdleTimeout time.Duration
}

// NewStdio returns a client for a stdio server. Each [Identity] gets a process
// of its own, started on first use and again after it has died.
func NewStdio(cfg StdioConfig) (*Server, error) {
	if cfg.Command == "" {
		return nil, errors.New("a stdio MCP server needs a command")
	}
	p := &program{
		command: cfg.Command, args: slices.Clone(cfg.Args), dir: cfg.Dir, env: []string{},
		limit: max(cfg.MaxReply, maxListing), log: cfg.Logger,
	}
	if p.log == nil {
		p.log = slog.New(slog.DiscardHandler)
	}
	p.log = p.log.With("command", cfg.Command)
	for _, name := range []string{"PATH", "HOME"} {
		if value, ok := os.LookupEnv(name); ok {
			p.env = append(p.env, name+"="+value)
		}
	}
	var secrets []string
	for name, value := range cfg.Env {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.Contains(value, "\x00") {
			return nil, errors.New("an environment variable has an empty name, an = in its name, or a NUL")
		}
		p.env = append(p.env, name+"="+value)
		secrets = append(secrets, strings.Fields(value)...)
	}
	p.redactor = newRedactor(secrets)
	return newServer(&pool{
		connect:        p.connect,
		connectTimeout: 2 * time.Minute, // a package runner may have to download first
		maxSessions:    positiveOr(cfg.MaxSessions, 32),
		idleTimeout:    cfg.IdleTimeout,
	}, cfg.MaxReply), nil
}

// newRedactor replaces the longest secrets first. Very short values, such as
// "1" or "true", are settings.
func newRedactor(secrets []string) *strings.Replacer {
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) })
	var pairs []string
	for _, s := range secrets {
		if len(s) > 5 {
			pairs = append(pairs, s, "[REDACTED]")
		}
	}
	return strings.NewReplacer(pairs...)
}

// program is what all of a stdio server's processes share.
type program struct {
	command, dir string
	args, env    []string
	limit        int
	log          *slog.Logger
	redactor     *strings.Replacer
	legacy       atomic.Bool // the server is known to need initialize
}

// probeTimeout is how long server/discover may go unanswered: some older
// servers ignore what they do not know.
const probeTimeout = 5 * time.Second

func (p *program) connect(ctx context.Context, id Identity, _ bool) (*session, error) {
	m, err := p.start()
	if err != nil {
		return nil, err
	}
	probed := !p.legacy.Load()
	if probed {
		probe, cancel := context.WithTimeout(ctx, probeTimeout)
		s, err := discover(probe, m, id)
		cancel()
		if err == nil {
			return s, nil
		}
		// Noted now, in case the probe has left the server unable to go on.
		p.legacy.Store(ctx.Err() == nil)
	}
	s, err := initialize(ctx, m, id, nil)
	switch {
	case is[*RPCError](err):
		// A 2026-07-28 server may only have been slow to start.
		if modern, probeErr := discover(ctx, m, id); probeErr == nil {
			p.legacy.Store(false)
			return modern, nil
		}
	case err != nil && !m.alive() && ctx.Err() == nil && probed:
		// Some older servers exit on anything that precedes initialize.
		if m, err = p.start(); err != nil {
			return nil, err
		}
		s, err = initialize(ctx, m, id, nil)
	}
	if err != nil {
		if !m.alive() {
			err = errors.New("the process ended during the handshake")
		}
		m.abort()
		return nil, err
	}
	return s, nil
}

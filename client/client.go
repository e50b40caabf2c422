package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"
)

// Config configures a [Client]. URL, Agent and Key are required.
type Config struct {
	// URL is the control plane's. GatewayURL is the gateway's, with or without the final /mcp; it
	// is needed to list and call tools.
	URL, GatewayURL string
	// AllowHTTP lets tokens travel over plain HTTP to other hosts than loopback.
	AllowHTTP bool

	// Agent is the id under which Key is registered.
	Agent string
	Key   *Key

	// Delegation or DelegationToken chooses the one delegation to act under. With neither, each
	// new token carries the newest live delegation from a user, and that user's standing grant.
	Delegation, DelegationToken string
	// OnBehalfOf chooses that user. Set it whenever more than one may grant to the agent.
	OnBehalfOf string

	// Transport sends the requests, which their contexts bound. The default is http.DefaultTransport.
	Transport http.RoundTripper
	// Now is the clock that times renewal. The default is time.Now.
	Now func() time.Time
}

// A Client is one agent, acting under one choice of delegation. It is safe for concurrent use.
type Client struct{ *Session }

// New returns a client. It sends nothing until it is used.
func New(cfg Config) (*Client, error) {
	for _, pasted := range []*string{&cfg.Agent, &cfg.Delegation, &cfg.DelegationToken, &cfg.GatewayURL} {
		*pasted = strings.TrimSpace(*pasted)
	}
	if cfg.Agent == "" || cfg.Key == nil || cfg.Key.private == nil {
		return nil, errors.New("client: the Config needs an Agent and its Key")
	}
	d := &deployment{transport: cmp.Or(cfg.Transport, http.DefaultTransport), now: cfg.Now}
	if d.now == nil {
		d.now = time.Now
	}
	var err error
	if d.api, err = d.trust(cfg.URL, cfg.AllowHTTP); err != nil {
		return nil, fmt.Errorf("client: URL %w", err)
	}
	if cfg.GatewayURL != "" {
		gateway, err := d.trust(cfg.GatewayURL, cfg.AllowHTTP)
		if err != nil {
			return nil, fmt.Errorf("client: GatewayURL %w", err)
		}
		d.mcp = strings.TrimSuffix(gateway, "/mcp") + "/mcp"
	}
	return &Client{d.newSession(func(ctx context.Context) (string, time.Duration, error) { return d.prove(ctx, &cfg) })}, nil
}

// A deployment is where a client's requests go.
type deployment struct {
	api, mcp  string
	origins   []string
	transport http.RoundTripper
	now       func() time.Time
}

// trust checks a base URL, and lets tokens go to its origin. Its errors do not quote the URL, which
// may hold a password.
func (d *deployment) trust(base string, allowHTTP bool) (string, error) {
	base = strings.TrimRight(strings.TrimSpace(base), "/")
	u, err := url.Parse(base)
	if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" || u.User != nil || strings.ContainsAny(base, "?#") {
		return "", errors.New("must be like https://deeplinq.example.com, with no user, query or fragment")
	}
	address, _ := netip.ParseAddr(u.Hostname())
	if u.Scheme == "http" && !allowHTTP && !address.IsLoopback() && !strings.EqualFold(u.Hostname(), "localhost") {
		return "", errors.New("would send tokens unencrypted: use https, or set AllowHTTP")
	}
	d.origins = append(d.origins, originOf(u))
	return base, nil
}

func originOf(u *url.URL) string {
	defaultPort := ":443"
	if u.Scheme == "http" {
		defaultPort = ":80"
	}
	return u.Scheme + "://" + strings.TrimSuffix(strings.ToLower(u.Host), defaultPort)
}

// prove answers a challenge, and returns the agent's token and its lifetime.
func (d *deployment) prove(ctx context.Context, cfg *Config) (string, time.Duration, error) {
	proof := struct {
		Agent           string `json:"agent_id"`
		Challenge       string `json:"challenge,omitempty"`
		Signature       string `json:"signature,omitempty"`
		Delegation      string `json:"delegation_id,omitempty"`
		DelegationToken string `json:"delegation_token,omitempty"`
		OnBehalfOf      string `json:"on_behalf_of,omitempty"`
	}{Agent: cfg.Agent}
	var reply struct {
		Challenge string `json:"challenge"`
		Token     string `json:"access_token"`
		ExpiresIn int64  `json:"expires_in"`
	}
	anonymous := withoutRedirects(d.transport)
	if err := exchange(ctx, anonymous, http.MethodPost, d.api+"/api/v1/auth/agent/challenge", proof, &reply); err != nil {
		return "", 0, err
	}
	proof.Challenge, proof.Signature = reply.Challenge, cfg.Key.sign(reply.Challenge)
	proof.Delegation, proof.DelegationToken, proof.OnBehalfOf = cfg.Delegation, cfg.DelegationToken, cfg.OnBehalfOf
	err := exchange(ctx, anonymous, http.MethodPost, d.api+"/api/v1/auth/agent/verify", proof, &reply)
	return reply.Token, time.Duration(reply.ExpiresIn) * time.Second, err
}

package client

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"
)

// UserConfig configures a [User]. URL, AllowHTTP and Transport are as in [Config].
type UserConfig struct {
	URL       string
	AllowHTTP bool
	Transport http.RoundTripper
	// Token is from [Login] or single sign-on.
	Token string
}

// A User is a person's side of the control plane. It is safe for concurrent use.
type User struct{ session *Session }

func (cfg UserConfig) deployment() (d *deployment, err error) {
	d = &deployment{transport: cmp.Or(cfg.Transport, http.DefaultTransport), now: time.Now}
	if d.api, err = d.trust(cfg.URL, cfg.AllowHTTP); err != nil {
		return nil, fmt.Errorf("client: URL %w", err)
	}
	return d, nil
}

// Login exchanges a password for a user's token. It ignores cfg.Token.
func Login(ctx context.Context, cfg UserConfig, email, password string) (token string, err error) {
	d, err := cfg.deployment()
	if err != nil {
		return "", err
	}
	var reply struct {
		Token string `json:"token"`
	}
	err = exchange(ctx, withoutRedirects(d.transport), http.MethodPost, d.api+"/api/v1/auth/login", map[string]string{"email": email, "password": password}, &reply)
	return reply.Token, err
}

// NewUser returns a client that acts with cfg.Token. It sends nothing until it is used.
func NewUser(cfg UserConfig) (*User, error) {
	d, err := cfg.deployment()
	if err != nil {
		return nil, err
	}
	// Only the server knows when the token ends, and there is no other to be had.
	return &User{d.newSession(func(context.Context) (string, time.Duration, error) {
		return strings.TrimSpace(cfg.Token), time.Hour, nil
	})}, nil
}

// Do sends in to a route of the REST API as JSON, and decodes the reply into out. Either may be
// nil. Write a path that holds an id with [Route].
func (u *User) Do(ctx context.Context, method, path string, in, out any) error {
	return u.session.rest(ctx, method, path, in, out)
}

// Route puts id in place of the {} in a path, such that no id can lead to another route.
func Route(path, id string) string { return strings.Replace(path, "{}", segment(id), 1) }

package client

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/golang-jwt/jwt/v5"
)

// Discover is [New], but without a [Config.GatewayURL] it signs the agent in at once, and uses the
// gateway for which the control plane issued the token.
func Discover(ctx context.Context, cfg Config) (*Client, error) {
	c, err := New(cfg)
	if err != nil || c.mcp != "" {
		return c, err
	}
	token, err := c.Token(ctx)
	if err != nil {
		return nil, err
	}
	// The token has just come from its issuer, so its signature would add nothing.
	var claims jwt.RegisteredClaims
	if _, _, err := jwt.NewParser().ParseUnverified(token, &claims); err != nil {
		return nil, fmt.Errorf("client: reading the agent's token: %w", err)
	}
	for _, audience := range claims.Audience {
		if strings.HasSuffix(audience, "/mcp") {
			if c.mcp, err = c.trust(audience, cfg.AllowHTTP); err != nil {
				return nil, fmt.Errorf("client: the gateway's URL %w", err)
			}
			return c, nil
		}
	}
	return nil, errors.New("client: the control plane names no gateway, so give its URL")
}

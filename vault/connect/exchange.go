package connect

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/deeplinq/deeplinq/internal/redirect"
)

// maxLifetime keeps an absurd expires_in from overflowing.
const maxLifetime = 100 * 365 * 24 * time.Hour

// fullScopes returns the scopes to ask for, in the provider's spelling.
func (e *endpoint) fullScopes(requested []string) []string {
	if len(requested) == 0 {
		requested = e.scopes
	}
	scopes := slices.Clone(requested)
	for i, scope := range scopes {
		if !strings.Contains(scope, "://") && !slices.Contains([]string{"openid", "email", "profile"}, scope) {
			scopes[i] = e.scopePrefix + scope
		}
	}
	return scopes
}

func (e *endpoint) authorizationURL(f *flow, state string) string {
	u := redirect.WebURL(e.AuthURL)
	query := u.Query()
	set := func(name, value string) {
		if name != "" && value != "" {
			query.Set(name, value)
		}
	}
	set("response_type", "code")
	set("client_id", e.ClientID)
	set("redirect_uri", f.CallbackURL)
	set("state", state)
	set("resource", e.Resource)
	set(e.scopeParam, strings.Join(f.Scopes, e.scopeJoin))
	for name, value := range e.authParams {
		set(name, value)
	}
	if f.Verifier != "" {
		challenge := sha256.Sum256([]byte(f.Verifier))
		set("code_challenge", base64.RawURLEncoding.EncodeToString(challenge[:]))
		set("code_challenge_method", "S256")
	}
	u.RawQuery = query.Encode()
	return u.String()
}

// A tokenReply is the union of what providers answer.
type tokenReply struct {
	AccessToken  string         `json:"access_token"`
	TokenType    string         `json:"token_type"`
	RefreshToken string         `json:"refresh_token"`
	Scope        *string        `json:"scope"`
	ExpiresIn    jsontext.Value `json:"expires_in"` // some servers quote it

	// Slack names the account in authed_user.id, and Notion in bot_id.
	AuthedUser *tokenReply    `json:"authed_user"`
	ID         jsontext.Value `json:"id"`
	BotID      jsontext.Value `json:"bot_id"`
}

// redeem trades a flow's code for its tokens.
func (e *endpoint) redeem(ctx context.Context, f *flow, code string, now time.Time) (*held, error) {
	reply, err := e.token(ctx, fields{"grant_type": "authorization_code", "code": code, "redirect_uri": f.CallbackURL, "code_verifier": f.Verifier})
	if err != nil {
		return nil, err
	}
	if e.userReply {
		reply = cmp.Or(reply.AuthedUser, new(tokenReply))
	}
	h, err := reply.parse(now)
	if err != nil {
		return nil, err
	}
	if reply.Scope == nil || e.unscopedPrefix != "" && strings.HasPrefix(h.AccessToken, e.unscopedPrefix) {
		h.Scopes = f.Scopes
	}
	h.OAuth, h.Provider = true, f.Provider
	account := ""
	if f.Provider == nil { // a tenant's server does not get to write index keys
		account = string(reply.ID) + string(reply.BotID)
	}
	h.Grants = e.grants(f.By.User, account)
	return h, nil
}

func (e *endpoint) refresh(ctx context.Context, refreshToken string, now time.Time) (*held, error) {
	reply, err := e.token(ctx, fields{"grant_type": "refresh_token", "refresh_token": refreshToken})
	if err != nil {
		return nil, err
	}
	return reply.parse(now)
}

// token makes one attempt only: codes and rotating refresh tokens are single-use.
func (e *endpoint) token(ctx context.Context, grant fields) (*tokenReply, error) {
	grant["resource"] = e.Resource
	reply := new(tokenReply)
	return reply, e.send(ctx, e.post(e.TokenURL, grant), reply)
}

func (r *tokenReply) parse(now time.Time) (*held, error) {
	t := Token{AccessToken: r.AccessToken, TokenType: r.TokenType, RefreshToken: r.RefreshToken}
	if r.Scope != nil {
		t.Scope = *r.Scope
	}
	var lifetime time.Duration
	if seconds, err := strconv.ParseFloat(strings.Trim(string(r.ExpiresIn), `"`), 64); err == nil && seconds > 0 {
		lifetime = time.Duration(min(seconds, maxLifetime.Seconds())) * time.Second
		t.ExpiresAt = now.Add(lifetime)
	}
	h, err := t.parse()
	if err != nil {
		return nil, &providerError{text: "the provider's reply is unusable: " + err.Error()}
	}
	if lifetime > 0 { // a short-lived token must not be due as soon as it arrives
		h.RefreshAt = h.ExpiresAt.Add(-min(refreshMargin, lifetime/2))
	}
	return h, nil
}

// introspect returns the scopes that the provider reports for a token.
func (e *endpoint) introspect(ctx context.Context, accessToken string) ([]string, error) {
	var reply struct {
		Active bool    `json:"active"`
		Scope  *string `json:"scope"`
	}
	if err := e.send(ctx, e.post(e.introspectURL, fields{"token": accessToken}), &reply); err != nil {
		return nil, err
	}
	if !reply.Active || reply.Scope == nil {
		return nil, errors.New("the provider reported no scopes")
	}
	return splitScopes(*reply.Scope)
}

func (e *endpoint) revoke(ctx context.Context, s *secret) error {
	r := e.post(e.RevokeURL, fields{"token": cmp.Or(s.RefreshToken, s.AccessToken)})
	switch e.revocation {
	case revokeRefreshToken:
	case revokeAccessToken:
		r.fields["token"] = s.AccessToken
	case revokeAnonymously:
		r.auth = ""
	case revokeAsBearer:
		r.auth, r.fields, r.bearer = "", nil, s.AccessToken
	case revokeByDelete:
		r.method, r.auth, r.json, r.fields = http.MethodDelete, authBasic, true, fields{"access_token": s.AccessToken}
	}
	if err := e.send(ctx, r, nil); err != nil {
		return fmt.Errorf("revoking: %w", err)
	}
	return nil
}

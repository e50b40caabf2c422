package connect

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"

	"github.com/deeplinq/deeplinq/store"
)

// A dialect is a provider together with the ways in which it departs from OAuth 2.1.
type dialect struct {
	Provider
	introspectURL string // where to learn scopes that the token reply leaves out

	scopes      []string // the default request
	scopeParam  string   // empty if scopes cannot be requested
	scopeJoin   string
	scopePrefix string // completes a scope's short name
	authParams  map[string]string
	pkce        bool

	jsonBody    bool
	escapeBasic bool // as RFC 6749 says; the others take plain HTTP Basic
	headers     map[string]string
	// userReply says that a code's reply has the user's token under authed_user.
	userReply bool
	// unscopedPrefix marks tokens whose rights are set in the app, and which report no scopes.
	unscopedPrefix string

	revocation revocation
	// family is set if revoking one token can end the same person's other tokens of that family.
	family string
}

type revocation uint8

const (
	revokeRefreshToken revocation = iota // RFC 7009
	revokeAccessToken                    // the same, for a provider that takes only access tokens
	revokeAnonymously                    // the token alone, with no client authentication
	revokeAsBearer                       // the token authenticates its own revocation
	revokeByDelete                       // DELETE with the token in a JSON body
)

func standard(p Provider) dialect {
	if p.ClientSecret == "" {
		p.AuthMethod = cmp.Or(p.AuthMethod, authNone)
	}
	p.AuthMethod = cmp.Or(p.AuthMethod, authBasic)
	d := dialect{Provider: p, scopeParam: "scope", scopeJoin: " ", pkce: true, escapeBasic: true}
	if p.ClientID != "" { // a server may keep one grant for each client and person
		client := sha256.Sum256([]byte(store.Key(p.TokenURL, p.ClientID)))
		d.family = hex.EncodeToString(client[:])
	}
	return d
}

// dialects is read-only.
var dialects = map[string]dialect{
	"notion": {
		Provider: Provider{
			AuthURL:    "https://api.notion.com/v1/oauth/authorize",
			TokenURL:   "https://api.notion.com/v1/oauth/token",
			RevokeURL:  "https://api.notion.com/v1/oauth/revoke",
			AuthMethod: authBasic,
		},
		introspectURL: "https://api.notion.com/v1/oauth/introspect",
		scopes:        []string{"read_content"},
		authParams:    map[string]string{"owner": "user"},
		jsonBody:      true,
		headers:       map[string]string{"Notion-Version": "2026-03-11"},
		revocation:    revokeAccessToken,
		family:        "notion",
	},
	"slack": {
		Provider: Provider{
			AuthURL:    "https://slack.com/oauth/v2/authorize",
			TokenURL:   "https://slack.com/api/oauth.v2.access",
			RevokeURL:  "https://slack.com/api/auth.revoke",
			AuthMethod: authBasic,
		},
		scopes:     []string{"channels:read", "channels:history", "search:read", "users:read", "chat:write", "reactions:write"},
		scopeParam: "user_scope", // "scope" would install a bot
		scopeJoin:  ",",
		userReply:  true,
		revocation: revokeAsBearer,
		family:     "slack",
	},
	"gdrive":    google("drive.readonly"),
	"gcalendar": google("calendar.readonly"),
	"gmail":     google("gmail.readonly"),
	"github": {
		Provider: Provider{
			AuthURL:    "https://github.com/login/oauth/authorize",
			TokenURL:   "https://github.com/login/oauth/access_token",
			RevokeURL:  "https://api.github.com/applications/{client_id}/token",
			Issuer:     "https://github.com/login/oauth",
			AuthMethod: authPost,
		},
		scopes:         []string{"public_repo"},
		scopeParam:     "scope",
		scopeJoin:      " ",
		pkce:           true,
		unscopedPrefix: "ghu_",
		revocation:     revokeByDelete,
	},
}

func google(scope string) dialect {
	return dialect{
		Provider: Provider{
			AuthURL:    "https://accounts.google.com/o/oauth2/v2/auth",
			TokenURL:   "https://oauth2.googleapis.com/token",
			RevokeURL:  "https://oauth2.googleapis.com/revoke",
			Issuer:     "https://accounts.google.com",
			AuthMethod: authPost,
		},
		scopes:      []string{scope},
		scopeParam:  "scope",
		scopeJoin:   " ",
		scopePrefix: "https://www.googleapis.com/auth/",
		// Google issues a refresh token only from a consent screen.
		authParams: map[string]string{"access_type": "offline", "prompt": "consent"},
		pkce:       true,
		revocation: revokeAnonymously,
		family:     "google",
	}
}

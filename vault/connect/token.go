package connect

import (
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/deeplinq/deeplinq/authz"
)

const (
	maxTokenLength = 16 << 10
	maxScopeText   = 8 << 10
	bearer         = "bearer"
)

// A Token is what a user pastes to connect a service. Only AccessToken is required.
type Token struct {
	AccessToken, TokenType, RefreshToken string
	// Scope lists scopes, separated by spaces or commas.
	Scope     string
	ExpiresAt time.Time
}

// isBlank also covers the invisible characters that come along when text is copied from a page.
func isBlank(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) }

func isVisibleASCII(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool { return r <= ' ' || r > '~' })
}

// cleanToken undoes what pasting adds, and refuses what could not be sent in a header.
func cleanToken(field, token string) (string, error) {
	if len(token) > maxTokenLength {
		return "", authz.Errorf(authz.ErrInvalid, "%s is longer than %d bytes", field, maxTokenLength)
	}
	token = strings.TrimFunc(token, isBlank)
	if scheme, rest, ok := strings.Cut(token, " "); ok && strings.EqualFold(scheme, bearer) {
		token = strings.TrimFunc(rest, isBlank)
	}
	if !isVisibleASCII(token) {
		return "", authz.Errorf(authz.ErrInvalid, "%s has a space, a line break or a character outside ASCII in it; paste the token alone", field)
	}
	return token, nil
}

// cleanTokenType accepts the names of bearer tokens. Slack calls them "user" and "bot".
func cleanTokenType(tokenType string) (string, error) {
	switch tokenType = strings.TrimSpace(tokenType); strings.ToLower(tokenType) {
	case bearer:
		return tokenType, nil
	case "", "user", "bot":
		return bearer, nil
	}
	return "", authz.Errorf(authz.ErrInvalid, `token_type must be "bearer"`)
}

// splitScopes returns the distinct scopes in text, in order.
func splitScopes(text string) ([]string, error) {
	if len(text) > maxScopeText {
		return nil, authz.Errorf(authz.ErrInvalid, "The scopes are longer than %d bytes", maxScopeText)
	}
	scopes := []string{}
	for scope := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || isBlank(r) }) {
		if !isVisibleASCII(scope) || strings.ContainsAny(scope, `"\`) {
			return nil, authz.Errorf(authz.ErrInvalid, "A scope has a quote, a backslash or a character outside printable ASCII in it")
		}
		if !slices.Contains(scopes, scope) {
			scopes = append(scopes, scope)
		}
	}
	return scopes, nil
}

// parse checks a token, whether a user pasted it or a provider issued it.
func (t Token) parse() (*held, error) {
	var h held
	var err error
	if h.AccessToken, err = cleanToken("access_token", t.AccessToken); err != nil {
		return nil, err
	}
	if h.AccessToken == "" {
		return nil, authz.Errorf(authz.ErrInvalid, "access_token is required")
	}
	if h.RefreshToken, err = cleanToken("refresh_token", t.RefreshToken); err != nil {
		return nil, err
	}
	if h.TokenType, err = cleanTokenType(t.TokenType); err != nil {
		return nil, err
	}
	if h.Scopes, err = splitScopes(t.Scope); err != nil {
		return nil, err
	}
	if !t.ExpiresAt.IsZero() {
		h.ExpiresAt = t.ExpiresAt.UTC()
		if year := h.ExpiresAt.Year(); year < 1970 || year > 9999 {
			return nil, authz.Errorf(authz.ErrInvalid, "expires_at must be between the years 1970 and 9999")
		}
		h.RefreshAt = h.ExpiresAt.Add(-refreshMargin)
	}
	return &h, nil
}

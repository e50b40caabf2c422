package caveat_test

import (
	"encoding/base64"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/caveat"
)

func key(id string) []byte { return []byte("the key of " + id) }

func TestCaveatsRoundTrip(t *testing.T) {
	token, err := caveat.New(key("del-1"), "del-1", caveat.Set{})
	require.NoError(t, err)
	require.True(t, strings.HasPrefix(token, "MDAyNmxvY2F0aW9uIGh0dHA6Ly9kZWVwdHJhaWwtZ2F0ZXdheQ"))
	for i, set := range []caveat.Set{
		{Agent: "a=b"}, {ExpiresAt: time.Date(2030, 1, 2, 3, 4, 5, 6000, time.UTC)}, {Permissions: []authz.Permission{}},
		{Arguments: map[authz.Permission]json.RawMessage{"a:*": json.RawMessage(`{"const":12345678901234567890.0}`)}},
	} {
		token, err = caveat.Add(token, set)
		require.NoError(t, err)
		_, caveats, err := caveat.Verify(token, key)
		require.NoError(t, err)
		parsed, err := caveat.Parse(caveats[i])
		require.NoError(t, err)
		require.Equal(t, set, parsed)
	}
	_, err = caveat.Add(token, caveat.Set{Agent: strings.Repeat("a", 8<<10)})
	require.ErrorContains(t, err, "at most")
}

// Without the key, no bytes verify but the token's own.
func FuzzVerify(f *testing.F) {
	token, err := caveat.New(key("del-1"), "del-1", caveat.Set{Agent: "a", Permissions: []authz.Permission{"a:b:c"}})
	require.NoError(f, err)
	genuine, err := base64.RawURLEncoding.DecodeString(token)
	require.NoError(f, err)
	for _, seed := range []string{string(genuine), string(genuine) + "\n", string(genuine[:60]), strings.Replace(string(genuine), "002f", "002F", 1), "\x02\x00"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		_, _, err := caveat.Verify(base64.StdEncoding.EncodeToString(raw), key)
		require.Equal(t, string(raw) == string(genuine), err == nil, err)
	})
}

// A caveat that parses sets exactly one condition.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{"agent = a", "agent =", "expires=2030-01-01T00:00:00+02:00", "expires = 0001-01-01T00:00:00Z", `permissions = ["a:*"]`, "arguments = null", "time < 5"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		s, err := caveat.Parse(text)
		conditions := 0
		for _, set := range []bool{s.Agent != "", !s.ExpiresAt.IsZero(), s.Permissions != nil, s.Arguments != nil} {
			if set {
				conditions++
			}
		}
		require.Equal(t, err == nil, conditions == 1)
	})
}

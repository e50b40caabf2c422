package authz_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/authz"
)

var available = perms{"mcp:crm:*", "mcp:crm:a:b", external, "notion-x:pages:read", read, "notion:pages:search", "notion:pagesets:read"}

func TestExpand(t *testing.T) {
	for pattern, want := range map[authz.Permission]perms{
		read: {read}, "notion:pages:*": available[4:6], "notion:*": available[4:], "*:*": available,
		"mcp:crm:*": {"mcp:crm:*"}, "mcp:crm:a:*": nil, "notion:*:read": nil, "notion:pages:re*": nil, "notion": nil, "Notion:*": nil, "": nil,
	} {
		matched, unmatched := authz.Expand(perms{pattern, pattern}, available)
		assert.Equal(t, want, matched, pattern)
		assert.Equal(t, want == nil, len(unmatched) == 1, pattern)
	}
}

// Expanding yields only what is available, and what agrees with the request segment by segment.
func FuzzExpand(f *testing.F) {
	for _, seed := range []string{"*", "*:*:*", "notion:*", "notion:pages:*", "mcp:crm:a:b", ":*", "*:pages:*"} {
		f.Add(seed, "notion:pages:x")
	}
	f.Fuzz(func(t *testing.T, request, extra string) {
		if authz.Permission(extra).Validate() != nil {
			return
		}
		all := slices.Compact(slices.Sorted(slices.Values(append(perms{authz.Permission(extra)}, available...))))
		matched, _ := authz.Expand(perms{authz.Permission(request)}, all)
		require.Subset(t, all, matched)
		for _, p := range matched {
			segments := strings.SplitN(string(p), ":", 3)
			for i, want := range strings.SplitN(request, ":", 3) {
				require.Contains(t, []string{"*", segments[i]}, want)
			}
		}
	})
}

func TestValidate(t *testing.T) {
	for _, p := range available {
		assert.NoError(t, p.Validate())
	}
	for _, p := range (perms{"", "a:b", "a::c", "a:b:", "A:b:c", "a b:c:d", "*:b:c", "a:b:\n", "a:b:\xff", authz.Permission("a:b:" + strings.Repeat("c", 400))}) {
		assert.ErrorIs(t, p.Validate(), authz.ErrInvalid, p)
	}
}

func TestPoliciesThatWouldMatchNothingAreRefused(t *testing.T) {
	for _, c := range [][2]string{{"Notion:pages", "read"}, {"notion:pages:read", "*"}, {"notion:", "read"}, {"*:pages", "read"}, {"notion:pages", "read, write"}, {"notion:pages", ""}} {
		_, err := authz.CompileRules("a", []authz.Rule{{Effect: authz.Deny, Resources: c[:1], Actions: c[1:]}})
		assert.ErrorIs(t, err, authz.ErrInvalid, c)
	}
	for _, rule := range []authz.Rule{{Effect: authz.Deny}, {Effect: "block", Resources: []string{"*"}, Actions: []string{"*"}}} {
		_, err := authz.CompileRules("a", []authz.Rule{rule})
		assert.ErrorIs(t, err, authz.ErrInvalid, rule)
	}
}

func TestUserID(t *testing.T) {
	for name, want := range map[string]string{"Émile@Example.COM": "émile@example.com", "User-7": "User-7", "\u212Aate@example.com": "\u212Aate@example.com"} {
		assert.Equal(t, want, authz.UserID(name))
	}
}

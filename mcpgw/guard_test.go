package mcpgw_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/deeplinqtest"
	"github.com/deeplinq/deeplinq/internal/jsonx"
)

func TestGuard(t *testing.T) {
	const files = "app:files:read"
	dl := deeplinqtest.New(t, deeplinq.Config{Permissions: []authz.Permission{files, "app:other:read"}})
	served := 0
	handler := dl.Guard(files, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		served++
		fmt.Fprint(w, deeplinq.Caller(r.Context()).User, r.Header.Get("Authorization"))
	}))
	grant := func(p authz.Permission, c authz.Constraints) string {
		return dl.Grant(deeplinq.Grant{User: "sarah", Agent: "bot", Permissions: []authz.Permission{p}, Constraints: c})
	}
	send := func(token, method, target string, status int) *httptest.ResponseRecorder {
		t.Helper()
		w, r := httptest.NewRecorder(), httptest.NewRequest(method, target, nil)
		r.Header.Set("Authorization", "Bearer "+token)
		handler.ServeHTTP(w, r)
		require.Equal(t, status, w.Code, "%s: %s", target, w.Body)
		return w
	}
	token := grant(files, authz.Constraints{RateLimit: 1, Arguments: deeplinq.Schemas{
		files: []byte(`{"properties": {"method": {"const": "GET"}, "path": {"pattern": "^/public/"}}}`),
	}})

	require.Equal(t, "Bearer", send("", "GET", "/public/a", 401).Header().Get("WWW-Authenticate"))
	send("forged", "GET", "/public/a", 401)
	require.Contains(t, send(grant("app:other:read", authz.Constraints{}), "GET", "/public/a", 403).Body.String(), `"reason":"not_delegated"`)
	send(token, "DELETE", "/public/a", 403)
	send(token, "GET", "/private/a", 403)
	for _, ambiguous := range []string{"/public/../private", "/public/%2e%2e/private", "/public//a", "/public%2Fa", "/public/a?x=1;y=2"} {
		send(token, "GET", ambiguous, 400)
	}
	require.Zero(t, served)

	require.Equal(t, "sarah", send(token, "GET", "/public/a%20b/?x=1", 200).Body.String())
	events, _, err := dl.Audit().Events(t.Context(), deeplinq.User("sarah"), audit.Query{Type: audit.ToolCall})
	require.NoError(t, err)
	require.JSONEq(t, `{"method": "GET", "path": "/public/a b/", "query": {"x": ["1"]}}`, string(events[0].Arguments))
	require.Equal(t, "3600", send(token, "GET", "/public/a", 429).Header().Get("Retry-After"))

	supervised := grant(files, authz.Constraints{RequireApproval: []authz.Permission{files}})
	id := jsonx.Unquote(jsonx.Get(send(supervised, "GET", "/a", 403).Body.Bytes(), "detail", "approval_id"))
	_, err = dl.Approvals().Decide(t.Context(), deeplinq.User("sarah"), string(id), true)
	require.NoError(t, err)
	send(supervised, "GET", "/b", 403)
	send(supervised, "GET", "/a", 200)
	send(supervised, "GET", "/a", 403)

	require.NoError(t, dl.Close())
	send(token, "GET", "/public/a", 503)
}

package deeplinq_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/deeplinqtest"
	"github.com/deeplinq/deeplinq/mcpgw"
)

func TestOpenNamesMistakes(t *testing.T) {
	tools := func(all ...deeplinq.FuncTool) deeplinq.Config { return deeplinq.Config{Tools: all} }
	dir := t.TempDir()
	for cause, cfg := range map[string]deeplinq.Config{
		"backend.tool":          tools(deeplinq.Func("read", "", whoami)),
		"cannot name a backend": tools(deeplinq.Func("My_CRM.read", "", whoami)),
		"must be a struct":      tools(deeplinq.Func("crm.read", "", func(context.Context, string) (string, error) { return "", nil })),
		"chan int":              tools(deeplinq.Func("crm.read", "", func(context.Context, struct{ C chan int }) (string, error) { return "", nil })),
		"function is nil":       tools(deeplinq.Func[struct{}, string]("crm.read", "", nil)),
		`two named "read"`:      tools(append(crm(), crm()...)...),
		`must start with "crm:`: tools(crm()[0].Needs("hr:pay:read")),
		"two backends":          {Tools: crm(), Backends: mcpgw.FuncBackends(crm()...)},
		"is nil":                {Backends: []mcpgw.ToolBackend{nil}},
		`settings for "cmr"`:    {Tools: crm(), Organizations: map[string][]string{"cmr": {"acme"}}},
		"not a permission":      {Permissions: []deeplinq.Permission{"reports"}},
		"reserved prefix":       {Permissions: []deeplinq.Permission{"mcp:crm:read"}},
		"not a public URL":      {PublicURL: "example.com"},
		"16 characters":         {APIToken: "short"},
		"negative":              {MaxResult: -1},
		"must have 32":          {MasterKey: []byte("short")},
	} {
		cfg.Dir = dir
		_, err := deeplinq.Open(t.Context(), cfg)
		assert.ErrorContains(t, err, cause)
	}
	_, err := deeplinq.Open(t.Context(), deeplinq.Config{})
	require.ErrorContains(t, err, "needs a Dir")

	dl := deeplinqtest.New(t, deeplinq.Config{Dir: dir, Tools: crm()})
	dl.Allow(dl.Grant(sarahTo("bot", "crm.read")), "crm.read", nil)
}

func TestTwoEnginesShareNothing(t *testing.T) {
	one, other := deeplinqtest.New(t, deeplinq.Config{Tools: crm()}), deeplinqtest.New(t, deeplinq.Config{Tools: crm()})
	ones, others := one.Grant(sarahTo("bot", "crm:*")), other.Grant(sarahTo("bot", "crm:*"))
	one.Allow(ones, "crm.read", nil)
	_, err := other.Call(t.Context(), ones, "crm.read", nil)
	require.ErrorIs(t, err, deeplinq.ErrUnauthenticated)

	require.NoError(t, one.Close())
	one.Deny(ones, "crm.read", nil, authz.Unavailable)
	other.Allow(others, "crm.read", nil)
}

func TestPolicy(t *testing.T) {
	var decide func(authz.Request) (authz.Verdict, error)
	var logged bytes.Buffer
	ran := 0
	dl := deeplinqtest.New(t, deeplinq.Config{
		Tools:  append(crm(), deeplinq.Func("crm.count", "", func(context.Context, query) (int, error) { ran++; return ran, nil })),
		Policy: authz.PolicyFunc(func(_ context.Context, req authz.Request) (authz.Verdict, error) { return decide(req) }),
		Logger: slog.New(slog.NewTextHandler(&logged, nil)),
	})
	token, allow := dl.Grant(sarahTo("bot", "crm.count")), authz.Verdict{Effect: authz.Allow}

	decide = func(authz.Request) (authz.Verdict, error) { return allow, errors.New("a private error") }
	require.NotContains(t, dl.Deny(token, "crm.count", query{}, authz.PolicyFailed).Error(), "private")
	decide = func(authz.Request) (authz.Verdict, error) { panic("a private panic") }
	require.NotContains(t, dl.Deny(token, "crm.count", query{}, authz.PolicyFailed).Error(), "private")
	require.Regexp(t, "(?s)a private error.*a private panic", logged.String())

	decide = func(authz.Request) (authz.Verdict, error) { return authz.Verdict{}, nil }
	dl.Deny(token, "crm.count", query{}, authz.PolicyDenied)
	decide = func(authz.Request) (authz.Verdict, error) { return allow, nil }
	dl.Deny(token, "crm.write", nil, authz.NotDelegated)

	decide = func(req authz.Request) (authz.Verdict, error) {
		return authz.Verdict{Effect: authz.RequireApproval, Message: req.User + " " + req.Tool + " " + string(req.Arguments)}, nil
	}
	held := dl.Deny(token, "crm__count", query{"Ada"}, authz.ApprovalRequired)
	require.Equal(t, `sarah crm.count {"name":"Ada"}`, held.Detail)
	require.ErrorIs(t, held, deeplinq.ErrApprovalRequired)
	require.Zero(t, ran)
	_, err := dl.Approvals().Decide(t.Context(), deeplinq.User("sarah"), held.ApprovalID, true)
	require.NoError(t, err)
	require.Equal(t, "1", deeplinq.Text(dl.Resume(t.Context(), token, held.ApprovalID)))
}

func TestArgumentsInEveryForm(t *testing.T) {
	dl := deeplinqtest.New(t, deeplinq.Config{Tools: []deeplinq.FuncTool{
		deeplinq.Func("crm.echo", "", func(_ context.Context, q query) (string, error) { return q.Name, nil }),
	}})
	token := dl.Grant(sarahTo("bot", "crm.echo"))
	for _, args := range []any{query{"Ada"}, &query{"Ada"}, map[string]string{"name": "Ada"}, " {\"name\": \"Ada\"}\n", []byte(`{"name":"Ada"}`)} {
		require.Equal(t, "Ada", dl.Allow(token, "crm.echo", args).Text())
	}
	for _, args := range []any{nil, "Ada", 7, `{"Name":"Ada"}`, `{"name":"Ada","name":"Bob"}`} {
		dl.Deny(token, "crm.echo", args, authz.InvalidArguments)
	}
	_, err := dl.Call(t.Context(), token, "crm.echo", make(chan int))
	require.ErrorIs(t, err, authz.ErrInvalid)
}

package mcpgw_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/deeplinqtest"
	"github.com/deeplinq/deeplinq/mcpgw"
)

func engineWithFuncs(t *testing.T, tools ...mcpgw.FuncTool) (dl *deeplinqtest.Engine, token string) {
	dl = deeplinqtest.New(t, deeplinq.Config{Tools: tools})
	return dl, dl.Grant(deeplinq.Grant{User: "sarah", Agent: "bot", Permissions: []authz.Permission{"app:*"}})
}

func TestFuncCarriesValuesExactly(t *testing.T) {
	type values struct {
		ID     int64           `json:"id"`
		Any    any             `json:"any,omitempty"`
		Number json.Number     `json:"number,omitempty"`
		Raw    json.RawMessage `json:"raw,omitempty"`
		Bytes  []byte          `json:"bytes,omitempty"`
		Time   time.Time       `json:"time,omitzero"`
	}
	dl, token := engineWithFuncs(t, mcpgw.Func("app.echo", "", func(_ context.Context, v values) (values, error) { return v, nil }))
	const all = `{"id":9007199254740993,"any":0.10000000000000000001,"number":1.50,"raw":{"a":"<b>"},"bytes":"aGk=","time":"2030-01-02T03:04:05Z"}`
	result := dl.Allow(token, "app.echo", all)
	require.Equal(t, all, result.Text())
	var decoded values
	require.NoError(t, result.Decode(&decoded))
	require.Equal(t, json.Number("0.10000000000000000001"), decoded.Any)

	for _, wrong := range []string{`{}`, `{"id":"1"}`, `{"id":1.5}`, `{"id":1,"other":1}`, `{"id":1,"ANY":1}`} {
		dl.Deny(token, "app.echo", wrong, authz.InvalidArguments)
	}
	require.Contains(t, mcpgw.ModelText(dl.Call(t.Context(), token, "app.echo", `{"id":1,"time":"noon"}`)), "Error: invalid arguments")
}

func TestFuncFailures(t *testing.T) {
	type how struct{ How string }
	runs := 0
	fail := func(_ context.Context, in how) (any, error) {
		runs++
		switch in.How {
		case "panic":
			panic("a private detail")
		case "unknown":
			return nil, fmt.Errorf("the line dropped, so %w", mcpgw.ErrOutcomeUnknown)
		case "unwritable":
			return make(chan int), nil
		}
		return nil, errors.New("no account for ada@example.com")
	}
	dl, token := engineWithFuncs(t, mcpgw.Func("app.once", "", fail), mcpgw.Func("app.again", "", fail).Idempotent().Needs("app:jobs:run"))
	for _, c := range []struct {
		tool, how, text string
		runs            int
	}{
		{"app.once", "error", "Error: no account for [EMAIL REDACTED]", 1},
		{"app.once", "unwritable", "cannot be written as JSON", 1},
		{"app.once", "panic", "Error: the tool crashed", 1},
		{"app.once", "unknown", "the outcome is unknown", 1},
		{"app.again", "unknown", "the outcome is unknown", 2},
	} {
		runs = 0
		step := func() string {
			return mcpgw.ModelText(dl.CallStep(t.Context(), token, c.tool+c.how, c.tool, how{c.how}))
		}
		require.Contains(t, step(), c.text)
		require.NotContains(t, step(), "private")
		require.Equal(t, c.runs, runs, c)
	}
	d, err := dl.Authorize(t.Context(), token, "app.again", how{})
	require.NoError(t, err)
	require.EqualValues(t, "app:jobs:run", d.Permission)
}

package mcpgw_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/mcpmock"
	"github.com/deeplinq/deeplinq/mcpgw"
)

var payTool = mcpgw.Tool{
	Name: "pay", Aliases: map[string]string{"sum": "amount"},
	InputSchema: json.RawMessage(`{"type":"object","required":["amount"],"properties":{"amount":{"type":"integer"},
		"currency":{"type":"string","default":"EUR"},"to":{"type":"object","properties":{"account":{"type":"string"}}}}}`),
}

func TestInvariant4TheBackendReceivesWhatWasChecked(t *testing.T) {
	t.Parallel()
	l, checked := newLab(payTool), make(chan string, 16)
	w := labWorld(t, l, deeplinq.Config{Policy: authz.PolicyFunc(func(_ context.Context, r authz.Request) (authz.Verdict, error) {
		checked <- string(r.Arguments)
		return authz.Verdict{Effect: authz.Allow}, nil
	})})
	for sent, want := range map[string]string{
		`{ "currency": "\u0055SD", "amount": 9007199254740993, "x": 1.50e0 }`: `{ "currency": "\u0055SD", "amount": 9007199254740993, "x": 1.50e0 }`,
		`{"amount":9007199254740993}`:                                         `{"amount":9007199254740993,"currency":"EUR"}`,
		`{"sum":5,"currency":"USD"}`:                                          `{"amount":5,"currency":"USD"}`,
	} {
		assert.Equal(t, want, w.text("lab.pay", sent))
		assert.Equal(t, want, receive(t, checked))
	}
	for _, none := range []string{`{"name":"lab.read"}`, `{"name":"lab.read","arguments":null,"requestState":null,"_meta":null}`} {
		assert.Equal(t, "{}", w.rpc("tools/call", none).Get("result.content.0.text"))
	}

	ran := len(l.calls())
	for sent, cause := range map[string]string{
		`{"amount":1,"Amount":900}`: "Amount", `{"amount":1,"CURRENCY":"USD"}`: "CURRENCY", `{"amount":1,"to":{"Account":"x"}}`: "Account",
		`{"amount":1,"sum":900}`: "name the same argument", `{}`: "amount: is required", `{"amount":"1"}`: "amount", `[1]`: "JSON object",
		`{"amount":1e999999}`: "exponent",
	} {
		r := w.call("lab.pay", sent)
		assert.Equal(t, "invalid_arguments", refused(r), sent)
		assert.Contains(t, r.Get("result.content.0.text"), cause)
	}
	for _, twice := range []string{`{"amount":1,"amount":900}`, `{"amount":1,"\u0061mount":900}`, `{"amount":1,"to":{"a":1,"a":2}}`} {
		assert.Contains(t, w.call("lab.pay", twice).Want(400).Get("error.message"), "appears twice")
		assert.Contains(t, w.Engine.Deny(w.token, "lab.pay", twice, authz.InvalidArguments).Detail, "appears twice")
	}
	for _, twin := range []string{`"Name":"lab.write"`, `"Arguments":{"amount":900}`, `"argumentſ":{}`, `"_META":{}`} {
		assert.Equal(t, "-32602", w.rpc("tools/call", `{"name":"lab.pay","arguments":{"amount":1},`+twin+`}`).Get("error.code"), twin)
	}
	assert.Len(t, l.calls(), ran)
}

func TestInvariant4RulesSeeAliasesAndDefaults(t *testing.T) {
	t.Parallel()
	l := newLab(payTool)
	w, _ := labWorld(t, l, deeplinq.Config{}).delegated(J{"arguments": J{
		"lab:tools:pay":  json.RawMessage(`{"properties":{"amount":{"maximum":9007199254740992},"currency":{"const":"USD"}}}`),
		"lab:tools:read": json.RawMessage(`{"properties":{"folder":{"const":"public"}}}`),
	}}, "lab:*")
	w.text("lab.pay", `{"sum":9007199254740992,"currency":"USD"}`)
	assert.Equal(t, "amount", w.call("lab.pay", `{"sum":9007199254740993,"currency":"USD"}`).Get("error.data.argument"))
	assert.Equal(t, "currency", w.call("lab.pay", `{"sum":1}`).Get("error.data.argument"))
	assert.Equal(t, "argument_refused", refused(w.call("lab.read", `{"folder":"public","Folder":"private"}`)), "the tool itself declares nothing")
	assert.Len(t, l.calls(), 1)
}

func TestArgumentRuleOnAnExternalTool(t *testing.T) {
	t.Parallel()
	w := newWorld(t, deeplinq.Config{})
	mock := w.tools("calc", mcpmock.Tool{JSON: `{"name":"sum","inputSchema":{"type":"object","properties":{"a":{"type":"number"},"b":{"default":7}}}}`})
	w, _ = w.granted("mcp/calc/sum").delegated(J{"arguments": J{"mcp:calc:sum": J{"properties": J{"a": J{"const": 1}}}}}, "mcp:calc:sum")
	assert.Equal(t, []string{"mcp/calc/sum"}, w.names())
	assert.Equal(t, `{"a":1}`, w.text("mcp/calc/sum", `{"a":1}`), "an upstream applies its own defaults")
	r := w.call("mcp/calc/sum", `{"a":2}`)
	assert.Equal(t, []string{"-32001", "argument_refused", "a"}, []string{r.Get("error.code"), refused(r), r.Get("error.data.argument")})
	assert.Contains(t, r.Get("error.message"), "must be 1")
	assert.Len(t, mock.Calls("tools/call"), 1)
}

func TestInvariant10WhatIsNotUnderstoodIsRefused(t *testing.T) {
	t.Parallel()
	l := newLab()
	l.run = func(_ context.Context, c *mcpgw.Call) (json.RawMessage, error) {
		return json.RawMessage(at(string(c.Arguments), "result")), nil
	}
	w := labWorld(t, l, deeplinq.Config{Policy: authz.PolicyFunc(func(_ context.Context, r authz.Request) (authz.Verdict, error) {
		switch effect := at(string(r.Arguments), "effect"); effect {
		case "error":
			return authz.Verdict{Effect: authz.Allow}, errors.New("internal detail")
		case "panic":
			panic("internal detail")
		default:
			return authz.Verdict{Effect: authz.Effect(effect)}, nil
		}
	})})
	for effect, reason := range map[string]string{"error": "policy_error", "panic": "policy_error", "": "policy_denied", "maybe": "policy_denied"} {
		r := w.call("lab.read", `{"effect":"`+effect+`"}`)
		assert.Equal(t, reason, refused(r), effect)
		assert.NotContains(t, string(r.Body), "internal detail")
	}
	assert.Empty(t, l.calls())

	for _, result := range []string{``, `"private"`, `["private"]`, `{"a":"private"`, `{"a":"private"} x`, `{"a":"private","a":1}`, `{"a":"private","b":` + strings.Repeat("[", 10_001) + strings.Repeat("]", 10_001) + `}`} {
		r := w.call("lab.read", fmt.Sprintf(`{"effect":"allow","result":%q}`, result))
		assert.Equal(t, "result_withheld", refused(r), "%.40s", result)
		assert.NotContains(t, string(r.Body), "private")
	}

	for _, constraints := range []J{{"only_on_tuesdays": true}, {"arguments": J{"lab:tools:read": J{"properties": J{"a": J{"maximun": 1}}}}}} {
		w.Do("POST", "/api/v1/auth/delegate", w.Admin, J{"agent_id": w.agent.ID, "permissions": []string{"lab:*"}, "constraints": constraints}).Want(422)
	}
	parts := strings.Split(w.token, ".")
	w.token = "eyJhbGciOiJub25lIn0." + parts[1] + "." // {"alg":"none"}
	w.call("lab.read", "{}").Want(401)
}

func TestInvariant10AnOperatorsMistakeStopsStartUp(t *testing.T) {
	t.Parallel()
	for cause, c := range map[string]struct {
		tool mcpgw.Tool
		scan mcpgw.ScanPolicy
	}{
		"input schema":       {tool: mcpgw.Tool{Name: "x", InputSchema: json.RawMessage(`{"type":"thing"}`)}},
		"two named":          {tool: mcpgw.Tool{Name: "read"}},
		"must start with":    {tool: mcpgw.Tool{Name: "x", Permission: "notion:pages:read"}},
		"not a JSON object":  {tool: mcpgw.Tool{Name: "x", Definition: json.RawMessage(`[]`)}},
		"block, flag or off": {mcpgw.Tool{Name: "x"}, mcpgw.ScanPolicy{ScanSettings: mcpgw.ScanSettings{Injection: "warn"}}},
		"exempt_pii":         {mcpgw.Tool{Name: "x"}, mcpgw.ScanPolicy{Tools: map[string]mcpgw.ScanSettings{"x": {ExemptPII: []string{"names"}}}}},
		"not one of its":     {mcpgw.Tool{Name: "x"}, mcpgw.ScanPolicy{Tools: map[string]mcpgw.ScanSettings{"y": {}}}},
	} {
		_, err := mcpgw.NewSource(t.Context(), newLab(c.tool), c.scan)
		require.ErrorContains(t, err, cause)
	}
}

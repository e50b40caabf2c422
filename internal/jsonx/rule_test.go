package jsonx_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/internal/jsonx"
)

func check(t *testing.T, rule, arguments string) *jsonx.Violation {
	t.Helper()
	schema, err := jsonx.CompileRule([]byte(rule))
	require.NoError(t, err)
	value, err := jsonx.ParseObject([]byte(arguments))
	require.NoError(t, err)
	return schema.Validate(value)
}

// onX makes a rule about the argument x.
func onX(schema string) string { return `{"properties":{"x":` + schema + `}}` }

var ruleCases = []struct {
	name, rule string
	pass, fail []string
}{
	{"omission and type", onX(`{"maximum":100}`),
		[]string{`{"x":100}`, `{"x":1e2,"other":1}`, `{"x":-5}`},
		[]string{``, `null`, `{}`, `{"x":101}`, `{"x":"5"}`, `{"x":null}`, `{"x":[5]}`, `{"x":{"v":5}}`, `{"x":true}`}},
	{"big numbers", onX(`{"maximum":9007199254740992}`),
		[]string{`{"x":9007199254740992}`, `{"x":-1e400}`},
		[]string{`{"x":9007199254740993}`, `{"x":9007199254740992.0000000001}`, `{"x":1e400}`, `{"x":18446744073709551617}`}},
	{"nested omission", onX(`{"properties":{"owner":{"const":"me"}}}`),
		[]string{`{"x":{"owner":"me"}}`},
		[]string{`{"x":{}}`, `{"x":"owner"}`, `{"x":[{"owner":"me"}]}`}},
	{"case twins", `{"properties":{"task":{"items":{"properties":{"id":{"const":1}}}}}}`,
		[]string{`{"task":[{"id":1}]}`},
		[]string{`{"task":[],"Task":2}`, `{"task":[],"ta\u017Fk":2}`, `{"task":[],"tas\u212A":2}`, `{"task":[{"id":1},{"id":1,"ID":2}]}`}},
	{"a forbidden property", `{"properties":{"force":false}}`, []string{`{}`}, []string{`{"force":true}`, `{"Force":true}`}},
	{"forbidden by not", `{"not":{"required":["force"]}}`, []string{`{}`}, []string{`{"force":true}`, `{"FORCE":true}`}},
	{"dependentRequired", `{"dependentRequired":{"cc":["reason"]}}`, []string{`{}`, `{"cc":1,"reason":1}`}, []string{`{"cc":1}`, `{"CC":1}`}},
	{"a deny list", onX(`{"not":{"enum":["ceo","cfo"]}}`), []string{`{"x":"ann"}`}, []string{`{}`, `{"x":"ceo"}`, `{"x":["ceo"]}`, `{"x":null}`}},
	{"a deny list with its own types", onX(`{"type":["string","null"],"not":{"const":"ceo"}}`), []string{`{"x":null}`}, []string{`{"x":"ceo"}`}},
	{"not null", onX(`{"not":{"const":null}}`), []string{`{"x":1}`}, []string{`{"x":null}`}},
	{"a typed condition", onX(`{"not":{"type":"number","minimum":100}}`), []string{`{"x":5}`}, []string{`{"x":500}`, `{"x":"500"}`}},
	{"not contains", onX(`{"not":{"contains":{"const":"ceo"}}}`), []string{`{"x":["ann"]}`}, []string{`{"x":["ceo"]}`, `{"x":"ceo"}`, `{"x":[["ceo"]]}`}},
	{"not anyOf", `{"not":{"anyOf":[{"required":["x"],"properties":{"x":{"const":"prod"}}}]}}`, []string{`{"x":"dev"}`}, []string{`{}`, `{"x":"prod"}`}},
	{"double negation", `{"not":{"not":` + onX(`{"maximum":5}`) + `}}`, []string{`{"x":5}`}, []string{`{}`, `{"x":"9"}`, `{"x":9}`}},
	{"if and then", `{"if":{"properties":{"unit":{"const":"USD"}}},"then":` + onX(`{"maximum":5}`) + `}`,
		[]string{`{"unit":"USD","x":5}`, `{"unit":"JPY","x":500}`},
		[]string{`{"x":5}`, `{"unit":"USD"}`, `{"unit":["USD"],"x":500}`, `{"unit":"JPY","Unit":"USD","x":500}`}},
	{"a nested if and else", `{"if":{"properties":{"opts":{"properties":{"dry":{"const":true}}}}},"else":` + onX(`{"maximum":5}`) + `}`,
		[]string{`{"opts":{"dry":true},"x":500}`, `{"opts":{"dry":false},"x":5}`},
		[]string{`{"opts":{},"x":500}`, `{"opts":1,"x":500}`, `{"opts":{"dry":false},"x":500}`}},
	{"anyOf", `{"anyOf":[` + onX(`{"maximum":5}`) + `,{"properties":{"y":{"const":1}}}]}`, []string{`{"x":5}`, `{"y":1}`}, []string{`{}`, `{"x":9}`, `{"x":5,"Y":2}`}},
	{"oneOf", onX(`{"oneOf":[{"maximum":5},{"multipleOf":2}]}`), []string{`{"x":3}`, `{"x":8}`}, []string{`{"x":4}`, `{"x":"3"}`}},
	{"$ref", `{"$defs":{"small":` + onX(`{"maximum":5}`) + `},"$ref":"#/$defs/small"}`, []string{`{"x":5}`}, []string{`{}`, `{"x":"9"}`, `{"x":5,"X":9}`}},
	{"$ref under not", `{"$defs":{"big":` + onX(`{"minimum":6}`) + `},"not":{"$ref":"#/$defs/big"}}`, []string{`{"x":5}`}, []string{`{}`, `{"x":"9"}`, `{"x":9}`}},
	{"$ref into an annotation", `{"default":` + onX(`{"maximum":5}`) + `,"$ref":"#/default"}`, []string{`{"x":5}`}, []string{`{}`, `{"x":"9"}`}},
	{"prefixItems", onX(`{"prefixItems":[{"const":"ls"}]}`), []string{`{"x":["ls","-l"]}`}, []string{`{"x":[]}`, `{"x":"rm"}`}},
	{"pattern", onX(`{"pattern":"^[a-z]+@acme\\.com$"}`), []string{`{"x":"a@acme.com"}`}, []string{`{"x":"a@acme.com\n"}`, `{"x":["b@b.com"]}`}},
	{"format", onX(`{"format":"date"}`), []string{`{"x":"2026-01-02"}`}, []string{`{"x":"soon"}`, `{"x":1}`}},
	{"properties named like keywords", `{"properties":{"not":{"const":1},"$ref":{"const":2}}}`, []string{`{"not":1,"$ref":2}`}, []string{`{"not":1}`}},
}

func TestNothingEscapesARule(t *testing.T) {
	for _, c := range ruleCases {
		t.Run(c.name, func(t *testing.T) {
			for _, arguments := range c.pass {
				assert.Nil(t, check(t, c.rule, arguments), arguments)
			}
			for _, arguments := range c.fail {
				assert.NotNil(t, check(t, c.rule, arguments), arguments)
			}
		})
	}
}

func TestViolationNamesTheArgument(t *testing.T) {
	rule := onX(`{"items":{"properties":{"id":{"maximum":5}}}}`)
	for arguments, path := range map[string]string{`{}`: "x", `{"x":[{"id":1},{"id":6}]}`: "x.1.id", `{"x":[{}]}`: "x.0.id", `{"x":[{"Id":1}]}`: "x.0.Id"} {
		assert.Equal(t, path, check(t, rule, arguments).Path, arguments)
	}
}

// doubling returns a schema that applies leaf to x 2^levels times.
func doubling(levels int, leaf string) string {
	defs := `"d0":` + leaf
	for i := range levels {
		defs += fmt.Sprintf(`,"d%d":{"allOf":[{"$ref":"#/$defs/d%d"},{"$ref":"#/$defs/d%[2]d"}]}`, i+1, i)
	}
	return fmt.Sprintf(`{"$defs":{%s},"properties":{"x":{"$ref":"#/$defs/d%d"}}}`, defs, levels)
}

func TestRulesThatCannotBeEvaluatedAreRefused(t *testing.T) {
	for _, c := range [][2]string{
		{``, "empty"}, {`true`, "object"}, {`null`, "object"}, {`{"type":"object","type":"string"}`, "twice"},
		{`{"amount":{"maximum":5}}`, `keyword "amount"`},
		{onX(`{"maximun":5}`), `keyword "maximun"`},
		{`{"not":{"anyOf":[{"max":5}]}}`, `keyword "max"`},
		{`{"$defs":{"unused":{"max":5}}}`, `keyword "max"`},
		{`{"default":{"max":5},"$ref":"#/default"}`, `keyword "max"`},
		{`{"patternProperties":{"^amount$":{"maximum":5}}}`, "unsupported"},
		{`{"propertyNames":{"not":{"const":"force"}}}`, "unsupported"},
		{`{"then":{"required":["x"]}}`, `without "if"`},
		{`{"if":{"required":["x"]}}`, `without "then"`},
		{onX(`{"maxContains":1}`), `without "contains"`},
		{onX(`{"minLength":1e30}`), "whole number"},
		{onX(`{"maximum":"5"}`), "not a valid"}, {onX(`5`), "not a valid"}, {onX(`{"pattern":"(?=a)"}`), "not a valid"},
		{onX(`{"format":"phone"}`), "format"},
		{`{"$schema":"http://json-schema.org/draft-04/schema#"}`, "2020-12"},
		{`{"$ref":"other.json"}`, "pointer"}, {`{"$ref":"#/$defs/none"}`, "pointer"},
		{`{"$ref":"#"}`, "itself"}, {onX(`{"$ref":"#"}`), "itself"},
		{doubling(18, `{}`), "too complex"},
		{onX(`{"pattern":"(` + strings.Repeat("ab", 500) + `){1000}"}`), "too complex"},
		{`{"title":"` + strings.Repeat("a", jsonx.MaxRuleSize) + `"}`, "larger"},
	} {
		_, err := jsonx.CompileRule([]byte(c[0]))
		assert.ErrorContains(t, err, c[1], "%.80s", c[0])
	}
}

func TestCostlyValidationIsRefusedBeforeItStarts(t *testing.T) {
	text := `{"x":"` + strings.Repeat("a", 900_000) + `"}`
	numbers := `{"x":[` + strings.Repeat("1,", 50_000) + `1]}`
	for _, c := range [][2]string{
		{doubling(6, `{"pattern":"(a|b)*c$"}`), text},
		{onX(`{"pattern":"[ab]{1000}c"}`), text},
		{doubling(6, `{"uniqueItems":true}`), numbers},
		{onX(`{"items":{"enum":[` + strings.Repeat("2,", 2000) + `1]}}`), numbers},
	} {
		v := check(t, c[0], c[1])
		require.NotNil(t, v)
		assert.Contains(t, v.Problem, "too long", "%.80s", c[0])
	}
	assert.Nil(t, check(t, onX(`{"pattern":"^[a-z]*$","maxLength":1000000}`), text))
	assert.Nil(t, check(t, onX(`{"items":{"maximum":5}}`), numbers))
}

// A rule accepts nothing that the same text refuses as plain JSON Schema.
func FuzzRuleIsStricterThanItsSchema(f *testing.F) {
	for _, c := range ruleCases {
		f.Add(c.rule, c.pass[0])
		f.Add(c.rule, c.fail[0])
	}
	f.Fuzz(func(t *testing.T, text, arguments string) {
		rule, err := jsonx.CompileRule([]byte(text))
		value, malformed := jsonx.ParseObject([]byte(arguments))
		if err != nil || malformed != nil || rule.Validate(value) != nil {
			return
		}
		plain, err := jsonx.Compile([]byte(text))
		require.NoError(t, err)
		require.Nil(t, plain.Validate(value))
	})
}

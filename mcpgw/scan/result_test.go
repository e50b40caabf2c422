package scan_test

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/mcpgw/scan"
)

func b64(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }

func maskResult(t *testing.T, m scan.Masker, src string) string {
	t.Helper()
	out, err := m.Result(nil, []byte(src))
	require.NoError(t, err)
	return string(out)
}

func TestResult(t *testing.T) {
	const (
		secret   = "s3cret-value"
		dirty    = "ada@example.com " + secret
		masked   = "[EMAIL REDACTED] [KEY REDACTED]"
		passedOn = "ada@example.com [KEY REDACTED]"
	)
	same := func(s string) string { return s }
	for _, c := range []struct {
		result, want string
		encode       func(string) string
	}{
		{`{"content":[{"type":"text","text":"%s"}],"isError":true}`, masked, same},
		{`{"content":[{"type":"resource","resource":{"uri":"a:b","text":"%s"}}]}`, masked, same},
		{`{"content":[],"structuredContent":{"nextCursor":"%s"}}`, masked, same},
		{`{"unknown":["%s"]}`, masked, same},
		{`{"content":[{"type":"image","data":"%s"}]}`, masked, same},
		{`{"contents":[{"mimeType":"text/plain","blob":"%s"}]}`, masked, same},
		{`{"nextCursor":"%s"}`, passedOn, same},
		{`{"requestState":"%s"}`, passedOn, same},
		{`{"content":[{"data":"%s","type":"image"}]}`, passedOn, b64},
		{`{"messages":[{"content":{"type":"audio","data":"%s"}}]}`, passedOn, b64},
		{`{"contents":[{"blob":"%s","mimeType":"application/pdf"}]}`, passedOn, b64},
		{`{"contents":[{"blob":"%s","mimeType":"Text\/Plain; charset=utf-8"}]}`, masked, b64},
		{`{"contents":[{"blob":"%s"}]}`, masked, b64},
		{`{"content":[{"resource":{"mimeType":"application/ld+json","bl\u006fb":"%s"}}]}`, masked, b64},
		{`{"structuredContent":{"content":[{"type":"image","data":"%s"}]}}`, masked, b64},
	} {
		got := maskResult(t, scan.Masker{Secrets: []string{secret}}, fmt.Sprintf(c.result, c.encode(dirty)))
		assert.Equal(t, fmt.Sprintf(c.result, c.encode(c.want)), got)
	}
}

func TestCleanResultsPassWhole(t *testing.T) {
	for _, src := range []string{
		`{"content":[],"structuredContent":{"n":9007199254740993}}`,
		`{"content":[{"type":"image","data":"AAAA/+14155550123/AA"},{"type":"resource_link","uri":"file:///a"}]}`,
		`{"content":[{"type":"text","text":"No such page"}],"isError":true}`,
	} {
		assert.Equal(t, src, maskResult(t, scan.Masker{Secrets: []string{"s3cret-value"}}, src))
	}
}

func TestBase64Bodies(t *testing.T) {
	wrap := func(s, lineBreak string) (out string) {
		for s = b64(s); len(s) > 60; s = s[60:] {
			out += s[:60] + lineBreak
		}
		return out + s + lineBreak
	}
	mail := func(s string) string {
		return "Subject: hi\r\nContent-Transfer-Encoding: base64\r\n\r\n" + wrap(s, "\r\n") + "--part--"
	}
	for name, embed := range map[string]func(string) string{
		"mail body": func(s string) string {
			return `{"body":{"data":"` + base64.URLEncoding.EncodeToString([]byte(s)) + `"}}`
		},
		"file":      func(s string) string { return `{"content":` + quote(wrap(s, "\n")) + `,"encoding":"base64"}` },
		"data URL":  func(s string) string { return quote("data:text/plain;base64," + b64(s)) },
		"MIME part": func(s string) string { return quote(mail(s)) },
		"raw mail":  func(s string) string { return `{"raw":"` + b64(mail(s)) + `"}` },
	} {
		const filler = "Is this the right one??? >>> It was in the note that you left. "
		src, want := embed(filler+"ada@example.com, 415-555-0123"), embed(filler+"[EMAIL REDACTED], [PHONE REDACTED]")
		assert.Equal(t, want, maskJSON(t, scan.Masker{}, src), name)
		assert.Equal(t, want, maskAtLevel(t, scan.Masker{}, src, 2), name)
	}
}

func TestShapeKeepsResultsValid(t *testing.T) {
	const schema = `{
		"$defs": {"a/b": {"format": "email"}, "loop": {"anyOf": [{"type": "null"}, {"$ref": "#"}]}},
		"properties": {
			"owner": {"$ref": "#/$defs/a~1b"},
			"note": {"type": "string"},
			"open": true,
			"cc": {"items": {"anyOf": [{"type": "null"}, {"format": "email"}]}},
			"pair": {"prefixItems": [{}, {"format": "email"}]},
			"child": {"$ref": "#/$defs/loop"}
		},
		"additionalProperties": {"format": "email"}
	}`
	const value = `{"owner":"A","note":"M","open":"M","cc":[null,"A"],"pair":["M","A"],"child":{"child":{"owner":"A"}},"other":"A"}`
	src := strings.NewReplacer("A", "ada@example.com", "M", "ada@example.com").Replace(value)
	want := strings.NewReplacer("A", "redacted@redacted.invalid", "M", "[EMAIL REDACTED]").Replace(value)
	m := scan.Masker{Shape: scan.CompileShape([]byte(schema))}
	got := maskJSON(t, m, src)
	assert.Equal(t, want, got)
	assert.Equal(t, `{"owner":"[EMAIL REDACTED]","structuredContent":`+want+`}`,
		maskResult(t, m, `{"owner":"ada@example.com","structuredContent":`+src+`}`))

	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	doc, err := jsonschema.UnmarshalJSON(strings.NewReader(schema))
	require.NoError(t, err)
	require.NoError(t, compiler.AddResource("schema.json", doc))
	instance, err := jsonschema.UnmarshalJSON(strings.NewReader(got))
	require.NoError(t, err)
	assert.NoError(t, compiler.MustCompile("schema.json").Validate(instance))

	m.Exempt = scan.Email
	assert.Equal(t, src, maskJSON(t, m, src))
}

func TestCompileShape(t *testing.T) {
	for _, schema := range []string{"", "{", "true", `{"format":"uri"}`, `{"$ref":"#"}`, `{"$ref":"https://x.test/email"}`, `{"properties":{"format":"email"}}`} {
		assert.Nil(t, scan.CompileShape([]byte(schema)), schema)
	}
	cyclic := scan.CompileShape([]byte(`{"anyOf":[{"$ref":"#"},{"$ref":"#"},{"items":{"format":"email"}}]}`))
	assert.Equal(t, `["redacted@redacted.invalid"]`, maskJSON(t, scan.Masker{Shape: cyclic}, `["root@localhost"]`))
}

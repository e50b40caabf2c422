package jsonx_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/internal/jsonx"
)

func nested(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }

func TestParsingIsStrict(t *testing.T) {
	for text, cause := range map[string]string{
		`{"a":1,"a":2}`: "twice", `{"b":{"a":1,"\u0061":2}}`: "twice", `{} {}`: "after", "\"\xff\"": "malformed", `"\ud800"`: "malformed",
		`{"a":`: "malformed", `[1,]`: "malformed", ` `: "empty", nested(jsonx.MaxDepth + 1): "nested",
	} {
		_, err := jsonx.Parse([]byte(text))
		assert.ErrorContains(t, err, cause, text)
		assert.ErrorContains(t, jsonx.Check([]byte(text)), cause, text)
	}
	for _, text := range []string{`[]`, `"a"`, `{"a":1e401}`, `{"a":1e99999999999999999999}`, `{"a":` + strings.Repeat("1", 401) + `}`} {
		_, err := jsonx.ParseObject([]byte(text))
		assert.Error(t, err, text)
	}
	assert.NoError(t, jsonx.Check([]byte(nested(jsonx.MaxDepth))))
}

func TestEditsKeepOtherBytes(t *testing.T) {
	object := []byte(`{"z":12345678901234567890.10,"gone":1,"a":{"b": "\u0041"}}`)
	edited, err := jsonx.Set(object, jsonx.Member{Name: "gone"}, jsonx.Member{Name: "new", Value: jsonx.String(`"`)})
	require.NoError(t, err)
	assert.Equal(t, `{"z":12345678901234567890.10,"a":{"b": "\u0041"},"new":"\""}`, string(edited))
	assert.Equal(t, "A", string(jsonx.Unquote(jsonx.Get(object, "a", "b"))))
	assert.Nil(t, jsonx.Get(object, "z", "b"))
	canonical, err := jsonx.Canonical(object)
	require.NoError(t, err)
	assert.Equal(t, `{"a":{"b":"A"},"gone":1,"z":12345678901234567890.10}`, string(canonical))
}

func TestToolSchemasStayPlain(t *testing.T) {
	schema, err := jsonx.Compile([]byte(`{"x-vendor":1,"properties":{"n":{"maximum":5},"child":{"$ref":"#"}},"propertyNames":{"maxLength":5}}`))
	require.NoError(t, err)
	for arguments, valid := range map[string]bool{`{}`: true, `{"n":"9"}`: true, `{"child":{"n":9}}`: false, `{"child":{"N":1}}`: false, `{"longer":1}`: false} {
		value, err := jsonx.Parse([]byte(arguments))
		require.NoError(t, err)
		assert.Equal(t, valid, schema.Validate(value) == nil, arguments)
	}
}

// Whatever parses means the same to encoding/json, and keeps its meaning in canonical form.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{`{"a":[1.50,-1e9,true,null,"\u00e9"],"b":{}}`, `{"a":1,"a":2}`, nested(65), `1 2`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, err := jsonx.Parse([]byte(text))
		if err != nil {
			return
		}
		require.NoError(t, jsonx.Check([]byte(text)))
		canonical, err := jsonx.Canonical([]byte(text))
		require.NoError(t, err)
		require.NoError(t, jsonx.Check(canonical))
		var want any
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		require.NoError(t, decoder.Decode(&want))
		require.Equal(t, want, got)
	})
}

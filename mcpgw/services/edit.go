package services

import (
	"bytes"
	"errors"
	"io"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/deeplinq/deeplinq/mcpgw/rest"
)

// members is a JSON object whose values stay as the provider wrote them.
type members map[string]jsontext.Value

func decode(body []byte, out any) error { return (&rest.Response{Body: body}).Decode(out) }

func encode(value any) ([]byte, error) {
	return json.Marshal(value, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
}

func stringAt(body []byte, path ...string) string {
	return (&rest.Response{Body: body}).String(path...)
}

// editList replaces the list of objects that path leads to. A list that is absent stays so.
func editList(body []byte, edit func([]members) []members, path ...string) ([]byte, error) {
	if len(path) == 0 {
		var items []members
		if err := decode(body, &items); err != nil {
			return nil, err
		}
		return encode(edit(items))
	}
	var object members
	err := decode(body, &object)
	if inner := object[path[0]]; err == nil && inner != nil {
		object[path[0]], err = editList(inner, edit, path[1:]...)
	}
	if err != nil {
		return nil, err
	}
	return encode(object)
}

// without removes, at any depth, the members whose names drop reports.
func without(body []byte, drop func(name string) bool) ([]byte, error) {
	var out bytes.Buffer
	dec := jsontext.NewDecoder(bytes.NewBuffer(body), jsontext.AllowInvalidUTF8(true))
	enc := jsontext.NewEncoder(&out, jsontext.AllowInvalidUTF8(true))
	for {
		kind, length := dec.StackIndex(dec.StackDepth())
		token, err := dec.ReadToken()
		switch {
		case errors.Is(err, io.EOF):
			return out.Bytes(), nil
		case err != nil:
		case kind == '{' && length%2 == 0 && token.Kind() == '"' && drop(token.String()):
			err = dec.SkipValue()
		default:
			err = enc.WriteToken(token)
		}
		if err != nil {
			return nil, err
		}
	}
}

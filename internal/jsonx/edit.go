package jsonx

import (
	"bytes"
	"encoding/json"

	"github.com/go-json-experiment/json/jsontext"
)

// A Member is a name and its raw value.
type Member struct {
	Name  string
	Value []byte
}

// AppendMember adds a member to an object that is being built in dst: one that so far is "{" and
// any members. The caller closes it.
func AppendMember(dst []byte, name string, value []byte) []byte {
	if dst[len(dst)-1] != '{' {
		dst = append(dst, ',')
	}
	return append(append(AppendString(dst, name), ':'), value...)
}

// Set returns a copy of object, which may be nil, with the given members replaced or added. A nil
// value removes its member. Everything else keeps its bytes and its order.
func Set(object []byte, members ...Member) ([]byte, error) {
	out := append(make([]byte, 0, len(object)+64), '{')
	placed := make([]bool, len(members))
	if object != nil {
		err := Members(object, func(name, value []byte) error {
			for i, m := range members {
				if m.Name == string(name) {
					value, placed[i] = m.Value, true
				}
			}
			if value != nil {
				out = AppendMember(out, string(name), value)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	for i, m := range members {
		if !placed[i] && m.Value != nil {
			out = AppendMember(out, m.Name, m.Value)
		}
	}
	return append(out, '}'), nil
}

// Get returns the raw value at a path of member names, or nil if there is none.
func Get(value []byte, path ...string) []byte {
	for _, step := range path {
		var next []byte
		err := Members(value, func(name, member []byte) error {
			if string(name) == step {
				next = member
			}
			return nil
		})
		if err != nil {
			return nil
		}
		value = next
	}
	return value
}

// String returns s as a JSON string.
func String(s string) []byte { return AppendString(nil, s) }

// Canonical returns value without spacing and with its keys sorted. Numbers keep their digits.
func Canonical(value []byte) ([]byte, error) {
	v := jsontext.Value(bytes.Clone(value))
	err := v.Canonicalize(jsontext.CanonicalizeRawInts(false), jsontext.CanonicalizeRawFloats(false))
	return v, err
}

// MayBeTooDeep is a quick test that lets callers skip [Check] on most input.
func MayBeTooDeep(data []byte) bool {
	return bytes.Count(data, []byte("{"))+bytes.Count(data, []byte("[")) > MaxDepth
}

// Encode returns a call's arguments as JSON. A string or bytes are JSON already, and nil is none.
func Encode(args any) ([]byte, error) {
	switch args := args.(type) {
	case nil:
		return nil, nil
	case string:
		return bytes.TrimSpace([]byte(args)), nil
	case []byte:
		return bytes.TrimSpace(args), nil
	case json.RawMessage:
		return bytes.TrimSpace(args), nil
	}
	return json.Marshal(args)
}

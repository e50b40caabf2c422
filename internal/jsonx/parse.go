// Package jsonx parses and validates JSON that comes from callers and upstreams, strictly and at
// a bounded cost.
package jsonx

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
)

const (
	// MaxDepth is how deeply objects and arrays may nest.
	MaxDepth = 64
	// Schemas compare numbers exactly, at a cost that grows with their length and exponent.
	maxNumberLength = 400
	maxExponent     = 400
)

// ErrTooDeep reports nesting past MaxDepth.
var ErrTooDeep = fmt.Errorf("JSON is nested more than %d levels deep", MaxDepth)

// A Decoder reads one JSON text from memory. It refuses duplicate names and invalid UTF-8.
type Decoder struct {
	jsontext.Decoder
	buf bytes.Buffer
}

var decoders = sync.Pool{New: func() any { return new(Decoder) }}

// NewDecoder returns a pooled decoder. The values that it reads are slices of data.
func NewDecoder(data []byte) *Decoder {
	d := decoders.Get().(*Decoder)
	d.buf = *bytes.NewBuffer(data)
	d.Reset(&d.buf)
	return d
}

// Release returns d to the pool.
func (d *Decoder) Release() {
	d.buf = bytes.Buffer{}
	d.Reset(&d.buf)
	decoders.Put(d)
}

// End returns an error unless the input is used up.
func (d *Decoder) End() error {
	if _, err := d.ReadToken(); !errors.Is(err, io.EOF) {
		return errors.New("unexpected data after the JSON value")
	}
	return nil
}

// Check reports whether data is one strict JSON value within MaxDepth.
func Check(data []byte) error {
	d := NewDecoder(data)
	defer d.Release()
	for {
		if _, err := d.ReadToken(); err != nil {
			return describe(err)
		}
		switch depth := d.StackDepth(); {
		case depth > MaxDepth:
			return ErrTooDeep
		case depth == 0:
			return d.End()
		}
	}
}

// Parse decodes what Check accepts into maps, slices and json.Number, which keeps its digits.
func Parse(data []byte) (any, error) {
	d := NewDecoder(data)
	defer d.Release()
	v, err := d.value()
	if err != nil {
		return nil, describe(err)
	}
	return v, d.End()
}

// ParseObject is Parse for a call's arguments: an object, where nothing or null is an empty one.
func ParseObject(data []byte) (map[string]any, error) {
	if len(data) == 0 || string(data) == "null" {
		return map[string]any{}, nil
	}
	v, err := Parse(data)
	object, ok := v.(map[string]any)
	if err == nil && !ok {
		err = errors.New("expected a JSON object")
	}
	return object, err
}

func (d *Decoder) value() (any, error) {
	token, err := d.ReadToken()
	if err != nil {
		return nil, err
	}
	if d.StackDepth() > MaxDepth {
		return nil, ErrTooDeep
	}
	switch token.Kind() {
	case '{':
		object := map[string]any{}
		for d.PeekKind() != '}' {
			if token, err = d.ReadToken(); err != nil {
				return nil, err
			}
			name := token.String()
			if object[name], err = d.value(); err != nil {
				return nil, err
			}
		}
		_, err = d.ReadToken()
		return object, err
	case '[':
		array := []any{}
		for d.PeekKind() != ']' {
			item, err := d.value()
			if err != nil {
				return nil, err
			}
			array = append(array, item)
		}
		_, err = d.ReadToken()
		return array, err
	case '"':
		return token.String(), nil
	case '0':
		return number(token.String())
	case 'n':
		return nil, nil
	default:
		return token.Bool(), nil
	}
}

func number(text string) (json.Number, error) {
	if len(text) > maxNumberLength {
		return "", fmt.Errorf("a number has more than %d characters", maxNumberLength)
	}
	if i := strings.IndexAny(text, "eE"); i >= 0 {
		if exponent, err := strconv.Atoi(text[i+1:]); err != nil || exponent > maxExponent || exponent < -maxExponent {
			return "", fmt.Errorf("a number has an exponent beyond ±%d", maxExponent)
		}
	}
	return json.Number(text), nil
}

// describe words a decoder's error for the sender, without quoting more than a name.
func describe(err error) error {
	if errors.Is(err, io.EOF) {
		return errors.New("the JSON is empty")
	}
	syntax, ok := errors.AsType[*jsontext.SyntacticError](err)
	switch {
	case !ok:
		return err
	case errors.Is(err, jsontext.ErrDuplicateName):
		return fmt.Errorf("the key %.64q appears twice in one object", syntax.JSONPointer.LastToken())
	default:
		return fmt.Errorf("malformed JSON at byte %d: %w", syntax.ByteOffset, syntax.Err)
	}
}

// Members calls visit with each name and value of a JSON object. Both are slices of the input,
// unless the name has escapes.
func Members(object []byte, visit func(name, value []byte) error) error {
	return each(object, '{', "expected a JSON object", func(d *Decoder) error {
		name, err := d.Next(object)
		if err != nil {
			return err
		}
		value, err := d.Next(object)
		if err != nil {
			return err
		}
		return visit(Unquote(name), value)
	})
}

// Next reads a value and returns it as a slice of input, which d was made from, so that it stays
// valid after later reads.
func (d *Decoder) Next(input []byte) ([]byte, error) {
	value, err := d.ReadValue()
	if err != nil {
		return nil, describe(err)
	}
	end := int(d.InputOffset())
	return input[end-len(value) : end : end], nil
}

// Unquote returns the text of a valid JSON string, or nil for any other value.
func Unquote(value []byte) []byte {
	if len(value) < 2 || value[0] != '"' {
		return nil
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return value[1 : len(value)-1]
	}
	text, _ := jsontext.AppendUnquote(nil, value) // it was validated when it was read
	return text
}

// AppendString appends s as a JSON string, with U+FFFD for any invalid UTF-8.
func AppendString(dst []byte, s string) []byte {
	dst, _ = jsontext.AppendQuote(dst, s) // the only error reports that replacement
	return dst
}

// Items calls visit with each item of a JSON array, as a slice of the input.
func Items(array []byte, visit func(item []byte) error) error {
	return each(array, '[', "expected a JSON array", func(d *Decoder) error {
		item, err := d.Next(array)
		if err != nil {
			return err
		}
		return visit(item)
	})
}

// each calls read until the object or array that input holds is used up.
func each(input []byte, open jsontext.Kind, mismatch string, read func(*Decoder) error) error {
	d := NewDecoder(input)
	defer d.Release()
	if token, err := d.ReadToken(); err != nil || token.Kind() != open {
		return errors.New(mismatch)
	}
	for kind := d.PeekKind(); kind != '}' && kind != ']'; kind = d.PeekKind() {
		if err := read(d); err != nil {
			return err
		}
	}
	if _, err := d.ReadToken(); err != nil {
		return describe(err)
	}
	return d.End()
}

package jsonx

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// A Schema checks values from [Parse].
type Schema struct {
	shape      *shape
	validators []*jsonschema.Schema
	weight     int
}

// Weight measures a rule's size once its references and repetitions are written out.
func (s *Schema) Weight() int { return s.weight }

// A Violation says where and how a value fails a schema.
type Violation struct {
	// Path is dotted, such as "filter.items.0", and empty for the value as a whole.
	Path    string
	Problem string
}

func (v *Violation) Error() string {
	return fmt.Sprintf("%.200s: %.300s", cmp.Or(v.Path, "arguments"), v.Problem)
}

// Compile compiles a tool's schema. If it fails but the text is JSON, it returns the error with a
// schema that checks only the case of keys, for callers who can leave the rest to an upstream.
func Compile(raw []byte) (*Schema, error) {
	doc, err := Parse(raw)
	if err != nil {
		return nil, err
	}
	return compile(false, doc)
}

// compile returns a schema that requires all of docs, which have the first one's structure.
func compile(assertFormats bool, docs ...any) (*Schema, error) {
	b := shaper{root: docs[0], refs: map[string]*shape{}}
	s := &Schema{shape: b.build(docs[0])}
	if b.err != nil {
		return s, b.err
	}
	for _, doc := range docs {
		const location = "urn:deeplinq:schema"
		c := jsonschema.NewCompiler()
		c.UseLoader(jsonschema.SchemeURLLoader{}) // the default one reads local files
		if assertFormats {
			c.AssertFormat()
		} else {
			// Before draft 2019-09 the library asserts formats unasked, more strictly than servers do.
			for name := range strings.FieldsSeq("date date-time duration email hostname ipv4 ipv6 iri iri-reference json-pointer period relative-json-pointer semver time uri uri-reference uri-template uuid") {
				c.RegisterFormat(&jsonschema.Format{Name: name, Validate: func(any) error { return nil }})
			}
		}
		if err := c.AddResource(location, doc); err != nil {
			return s, err
		}
		validator, err := c.Compile(location)
		if invalid, ok := errors.AsType[*jsonschema.SchemaValidationError](err); ok {
			return s, fmt.Errorf("not a valid JSON Schema: %w", violation(invalid.Err))
		} else if err != nil {
			return s, err
		}
		s.validators = append(s.validators, validator)
	}
	return s, nil
}

// Validate returns nil or the first violation.
func (s *Schema) Validate(value any) *Violation {
	if v := s.CheckKeys(value); v != nil {
		return v
	}
	for _, validator := range s.validators {
		if err := validator.Validate(value); err != nil {
			return violation(err)
		}
	}
	return nil
}

// CheckKeys is the part of Validate that refuses a key which differs from a declared one only by
// case, and a value that would be too costly to validate.
func (s *Schema) CheckKeys(value any) *Violation {
	budget := maxSteps
	if err := walk(value, []*shape{s.shape}, &budget); err != nil {
		return violation(err)
	}
	return nil
}

func violation(err error) *Violation {
	if v, ok := errors.AsType[*Violation](err); ok {
		return v
	}
	failure, ok := errors.AsType[*jsonschema.ValidationError](err)
	if !ok {
		return &Violation{Problem: err.Error()}
	}
	for len(failure.Causes) > 0 {
		// The validator reports properties in map order; the answer should not vary.
		failure = slices.MinFunc(failure.Causes, func(a, b *jsonschema.ValidationError) int {
			return slices.Compare(a.InstanceLocation, b.InstanceLocation)
		})
	}
	path := failure.InstanceLocation
	if missing, ok := failure.ErrorKind.(*kind.Required); ok {
		return &Violation{Path: strings.Join(append(slices.Clone(path), missing.Missing[0]), "."), Problem: "is required"}
	}
	return &Violation{Path: strings.Join(path, "."), Problem: failure.ErrorKind.LocalizedString(message.NewPrinter(language.English))}
}

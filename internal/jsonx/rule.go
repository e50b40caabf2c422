package jsonx

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
)

const (
	// MaxRuleSize bounds one argument rule.
	MaxRuleSize = 16 << 10
	// maxWeight bounds a rule's [Schema.Weight], to which each subschema adds subschemaWeight.
	maxWeight       = 20_000
	subschemaWeight = 10
)

// ruleKeywords holds the keywords that a rule may use, each with the only type of value that it
// constrains. JSON Schema ignores other keywords, so a misspelt one would limit nothing.
// patternProperties and propertyNames are missing because a key in another case slips past them.
var ruleKeywords = map[string]string{
	"$schema": "", "$ref": "", "$defs": "", "definitions": "", "$comment": "", "title": "", "description": "",
	"examples": "", "default": "", "type": "", "enum": "", "const": "",
	"allOf": "", "anyOf": "", "oneOf": "", "not": "", "if": "", "then": "", "else": "",
	"minimum": "number", "maximum": "number", "exclusiveMinimum": "number", "exclusiveMaximum": "number", "multipleOf": "number",
	"minLength": "string", "maxLength": "string", "pattern": "string", "format": "string",
	"items": "array", "prefixItems": "array", "contains": "array", "minContains": "array", "maxContains": "array",
	"minItems": "array", "maxItems": "array", "uniqueItems": "array",
	"properties": "object", "additionalProperties": "object",
	"required": "object", "dependentRequired": "object", "minProperties": "object", "maxProperties": "object",
}

var (
	ruleFormats   = []string{"date", "date-time", "time", "duration", "email", "hostname", "ipv4", "ipv6", "uri", "uuid"}
	countKeywords = []string{"minLength", "maxLength", "minItems", "maxItems", "minContains", "maxContains", "minProperties", "maxProperties"}
	// companions holds the keywords that JSON Schema ignores unless another is beside them.
	companions = map[string]string{"then": "if", "else": "if", "minContains": "contains", "maxContains": "contains"}
)

// CompileRule compiles a schema that limits arguments. It is stricter than JSON Schema, so that
// nothing escapes it by omission or by type: each property that it names is required, and
// {"maximum": 5} refuses a string. What it cannot evaluate is an error.
func CompileRule(raw []byte) (*Schema, error) {
	if len(raw) > MaxRuleSize {
		return nil, fmt.Errorf("the schema is larger than %d bytes", MaxRuleSize)
	}
	written, err := Parse(raw)
	if err != nil {
		return nil, err
	}
	if _, ok := written.(map[string]any); !ok {
		return nil, errors.New("the schema must be a JSON object")
	}
	in := inliner{root: written}
	tight := in.copy(written)
	if in.err != nil {
		return nil, in.err
	}
	tighten(tight.(map[string]any))
	// Tightening one branch of a oneOf can loosen the whole, so both forms apply.
	s, err := compile(true, written, tight)
	if err != nil {
		return nil, err
	}
	s.weight = in.weight
	return s, nil
}

// An inliner checks a rule's keywords while it copies the rule, with each reference replaced by
// its target. Whatever a reference reaches is thereby checked, and later tightened where it is used.
type inliner struct {
	root   any
	weight int
	open   []string // the references being followed
	err    error
}

// copy takes a schema or a list of them. It leaves anything else for the validator to refuse.
func (in *inliner) copy(value any) any {
	if list, ok := value.([]any); ok {
		copies := make([]any, len(list))
		for i, item := range list {
			copies[i] = in.copy(item)
		}
		return copies
	}
	schema, ok := value.(map[string]any)
	if !ok || in.err != nil {
		in.weight++
		return value
	}
	c := costOf(schema)
	if in.weight += subschemaWeight + c.fixed + c.perByte; in.weight > maxWeight {
		in.err = errors.New("the schema is too complex, once its references and repetitions are written out")
		return nil
	}
	out := maps.Clone(schema)
	for _, keyword := range slices.Sorted(maps.Keys(schema)) {
		if in.err == nil {
			in.err = checkKeyword(schema, keyword)
		}
		if named, ok := schema[keyword].(map[string]any); ok && (keyword == "properties" || keyword == "$defs" || keyword == "definitions") {
			copies := make(map[string]any, len(named))
			for _, name := range slices.Sorted(maps.Keys(named)) {
				copies[name] = in.copy(named[name])
			}
			out[keyword] = copies
		} else if holdsSchemas(keyword) {
			out[keyword] = in.copy(schema[keyword])
		}
	}
	if ref, ok := schema["$ref"].(string); ok && in.err == nil {
		delete(out, "$ref")
		addAllOf(out, in.follow(ref))
	}
	return out
}

func (in *inliner) follow(ref string) any {
	if slices.Contains(in.open, ref) {
		in.err = errors.New("the schema refers to itself")
		return nil
	}
	in.open = append(in.open, ref)
	defer func() { in.open = in.open[:len(in.open)-1] }()
	return in.copy(resolve(in.root, ref))
}

func holdsSchemas(keyword string) bool {
	return slices.Contains(inPlaceKeywords, keyword) || slices.Contains(memberKeywords, keyword) || slices.Contains(itemKeywords, keyword)
}

// checkKeyword refuses a keyword that would not limit what it seems to.
func checkKeyword(schema map[string]any, keyword string) error {
	value := schema[keyword]
	_, known := ruleKeywords[keyword]
	switch text, _ := value.(string); {
	case !known:
		return fmt.Errorf("unknown or unsupported keyword %.64q (arguments go under \"properties\")", keyword)
	case keyword == "$schema" && text != "https://json-schema.org/draft/2020-12/schema":
		return errors.New("the schema must be JSON Schema 2020-12; leave $schema out")
	case keyword == "format" && !slices.Contains(ruleFormats, text):
		return fmt.Errorf("unknown format %.64q", text)
	case companions[keyword] != "" && schema[companions[keyword]] == nil:
		return fmt.Errorf("%q does nothing without %q", keyword, companions[keyword])
	case keyword == "if" && schema["then"] == nil && schema["else"] == nil:
		return errors.New(`"if" does nothing without "then" or "else"`)
	case slices.Contains(countKeywords, keyword):
		count, _ := value.(json.Number)
		if _, err := strconv.ParseInt(string(count), 10, 32); err != nil {
			return fmt.Errorf("%q must be a whole number below 2147483648", keyword)
		}
	}
	return nil
}

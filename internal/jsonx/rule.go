package jsonx

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// MaxRuleSize bounds one argument rule.
const MaxRuleSize = 16 << 10

// ruleKeywords holds the keywords that a rule may use, each with the only type of value that it
// constrains. JSON Schema ignores other keywords, so a misspelt one would limit nothing.
var ruleKeywords = map[string]string{
	"$schema": "", "$ref": "", "$defs": "", "definitions": "", "$comment": "", "title": "", "description": "",
	"examples": "", "default": "", "type": "", "enum": "", "const": "",
	"allOf": "", "anyOf": "", "oneOf": "", "not": "", "if": "", "then": "", "else": "",
	"minimum": "number", "maximum": "number", "exclusiveMinimum": "number", "exclusiveMaximum": "number", "multipleOf": "number",
	"minLength": "string", "maxLength": "string", "pattern": "string", "format": "string",
	"items": "array", "prefixItems": "array", "contains": "array", "minContains": "array", "maxContains": "array",
	"minItems": "array", "maxItems": "array", "uniqueItems": "array",
	"properties": "object", "patternProperties": "object", "additionalProperties": "object", "propertyNames": "object",
	"required": "object", "dependentRequired": "object", "minProperties": "object", "maxProperties": "object",
}

var ruleFormats = []string{"date", "date-time", "time", "duration", "email", "hostname", "ipv4", "ipv6", "uri", "uuid"}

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
	root, ok := written.(map[string]any)
	if !ok {
		return nil, errors.New("the schema must be a JSON object")
	}
	// Older drafts would ignore keywords that are checked below as if they applied.
	if dialect := root["$schema"]; dialect != nil && dialect != "https://json-schema.org/draft/2020-12/schema" {
		return nil, errors.New("the schema must be JSON Schema 2020-12; leave $schema out")
	}
	tight, _ := Parse(raw) // a second copy of what has just parsed
	if err := tighten(tight.(map[string]any), true); err != nil {
		return nil, err
	}
	// Tightening a definition that "not" refers to would loosen the rule, so both forms apply.
	s, err := compile(true, written, tight)
	if err != nil {
		return nil, err
	}
	if v := s.CheckKeys(nil); v != nil {
		return nil, errors.New("the schema refers to itself without end")
	}
	return s, nil
}

// tighten checks the keywords of a schema and its subschemas. Where passing is what allows a
// call, which is everywhere but under "not" and "if", it also adds what the schema implies.
func tighten(schema map[string]any, positive bool) error {
	var types []any
	for _, keyword := range slices.Sorted(maps.Keys(schema)) {
		implied, known := ruleKeywords[keyword]
		if !known {
			return fmt.Errorf("unknown keyword %.64q (arguments go under \"properties\")", keyword)
		}
		if implied != "" && !slices.Contains(types, any(implied)) {
			types = append(types, implied)
		}
		for _, sub := range children(keyword, schema[keyword]) {
			if err := tighten(sub, positive && keyword != "not" && keyword != "if"); err != nil {
				return err
			}
		}
	}
	if format, ok := schema["format"].(string); ok && !slices.Contains(ruleFormats, format) {
		return fmt.Errorf("unknown format %.64q", format)
	}
	if !positive {
		return nil
	}
	if schema["type"] == nil && types != nil {
		schema["type"] = types
	}
	required, _ := schema["required"].([]any)
	for _, source := range slices.Concat([]map[string]any{schema}, subschemas(schema["not"]), subschemas(schema["if"])) {
		properties, _ := source["properties"].(map[string]any)
		for _, name := range slices.Sorted(maps.Keys(properties)) {
			// A property whose schema is false is forbidden, so it cannot be required too.
			if properties[name] != false && !slices.Contains(required, any(name)) {
				required = append(required, name)
				schema["required"] = required
			}
		}
	}
	return nil
}

func children(keyword string, value any) []map[string]any {
	switch {
	case keyword == "properties" || keyword == "patternProperties" || keyword == "$defs" || keyword == "definitions":
		named, _ := value.(map[string]any)
		return subschemas(slices.Collect(maps.Values(named)))
	case slices.Contains(inPlaceKeywords, keyword), slices.Contains(memberKeywords, keyword), slices.Contains(itemKeywords, keyword):
		return subschemas(value)
	}
	return nil
}

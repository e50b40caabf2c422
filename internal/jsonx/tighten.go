package jsonx

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
)

// tighten adds what a schema without references implies: that the values which it talks about are
// present, and of the types that its keywords apply to.
func tighten(schema map[string]any) {
	properties, _ := schema["properties"].(map[string]any)
	for _, sub := range subschemas(slices.Collect(maps.Values(properties))) {
		tighten(sub)
	}
	var conditions []map[string]any
	for keyword, value := range schema {
		switch {
		case keyword == "not" || keyword == "if":
			conditions = append(conditions, subschemas(value)...)
		case holdsSchemas(keyword):
			for _, sub := range subschemas(value) {
				tighten(sub)
			}
		}
	}
	implied := map[string]any{}
	if conditions != nil {
		// Tightening a condition itself would make it easier to dodge.
		implied = frame(conditions)
	}
	if schema["type"] != nil {
		delete(implied, "type")
	} else if types := impliedTypes(nil, schema); types != nil {
		schema["type"] = types
	}
	demand(implied, properties)
	if prefix, ok := schema["prefixItems"].([]any); ok && schema["minItems"] == nil {
		schema["minItems"] = json.Number(strconv.Itoa(len(prefix)))
	}
	if len(implied) > 0 {
		addAllOf(schema, implied)
	}
}

// frame returns a schema under which the conditions mean what they say: whatever they look at is
// there, and has a type that they compare it with.
func frame(conditions []map[string]any) map[string]any {
	out, framed := map[string]any{}, map[string]any{}
	var types []any
	var items []map[string]any
	members := map[string][]map[string]any{}
	for i := 0; i < len(conditions); i++ {
		c := conditions[i]
		for _, keyword := range inPlaceKeywords {
			conditions = append(conditions, subschemas(c[keyword])...)
		}
		for _, keyword := range itemKeywords {
			items = append(items, subschemas(c[keyword])...)
		}
		properties, _ := c["properties"].(map[string]any)
		demand(out, properties)
		for name, sub := range properties {
			members[name] = append(members[name], subschemas(sub)...)
		}
		types = impliedTypes(types, c)
		options, _ := c["enum"].([]any)
		if value, ok := c["const"]; ok {
			options = []any{value}
		}
		for _, option := range options {
			types = including(types, typeOf(option))
		}
	}
	// "Not null" says nothing about what the value is.
	if len(types) > 1 || len(types) == 1 && types[0] != "null" {
		out["type"] = types
	}
	for name, subs := range members {
		framed[name], out["properties"] = frame(subs), framed
	}
	if items != nil {
		out["items"] = frame(items)
	}
	return out
}

// demand makes schema require the properties, but for those whose schema is false: they are forbidden.
func demand(schema, properties map[string]any) {
	required, _ := schema["required"].([]any)
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		if properties[name] != false {
			required = including(required, name)
			schema["required"] = required
		}
	}
}

func impliedTypes(types []any, schema map[string]any) []any {
	for _, keyword := range slices.Sorted(maps.Keys(schema)) {
		if implied := ruleKeywords[keyword]; implied != "" {
			types = including(types, implied)
		}
	}
	return types
}

func including(list []any, item string) []any {
	if slices.Contains(list, any(item)) {
		return list
	}
	return append(list, item)
}

func addAllOf(schema map[string]any, sub any) {
	all, _ := schema["allOf"].([]any)
	schema["allOf"] = append(all, sub)
}

func typeOf(value any) string {
	switch value.(type) {
	case nil:
		return "null"
	case bool:
		return "boolean"
	case string:
		return "string"
	case []any:
		return "array"
	case map[string]any:
		return "object"
	}
	return "number"
}

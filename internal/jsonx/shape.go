package jsonx

import (
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// maxSteps bounds the schema-and-value pairs that one validation may visit. A megabyte of
// arguments holds at most half a million values.
const maxSteps = 2_000_000

var errTooComplex = errors.New("checking these arguments against the schema would take too long")

// A shape is the structure of a schema: which subschemas can apply where in a value.
type shape struct {
	properties map[string]*shape
	folded     map[string]string // declared names by their case-folded form
	names      []*shape          // apply to the names of an object's members
	inPlace    []*shape          // apply to the same value
	members    []*shape          // may apply to any member of an object
	items      []*shape          // may apply to any item of an array
	cost       cost
}

// The keywords whose value is a schema or a list of schemas, by where those apply.
var (
	inPlaceKeywords = []string{"allOf", "anyOf", "oneOf", "not", "if", "then", "else"}
	memberKeywords  = []string{"additionalProperties", "unevaluatedProperties"}
	itemKeywords    = []string{"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"}
)

type shaper struct {
	root any
	refs map[string]*shape
	err  error // the first reference that could not be followed
}

func (b *shaper) build(schema any) *shape {
	s := new(shape)
	b.fill(s, schema)
	return s
}

func (b *shaper) fill(s *shape, schema any) {
	object, _ := schema.(map[string]any)
	properties, _ := object["properties"].(map[string]any)
	// {"not": {"required": ["force"]}} declares a name too.
	for _, name := range presenceTests(object) {
		s.declare(name, nil)
	}
	for name, sub := range properties {
		s.declare(name, b.build(sub))
	}
	s.cost, s.names = costOf(object), b.listed(object, []string{"propertyNames"})
	patterns, _ := object["patternProperties"].(map[string]any)
	for pattern := range patterns {
		s.names = append(s.names, &shape{cost: cost{perByte: patternSize(pattern)}})
	}
	s.inPlace = append(b.listed(object, inPlaceKeywords), b.named(object, "dependentSchemas", "dependencies")...)
	s.members = append(b.listed(object, memberKeywords), b.named(object, "patternProperties")...)
	s.items = b.listed(object, itemKeywords)
	if ref, ok := object["$ref"].(string); ok {
		s.inPlace = append(s.inPlace, b.follow(ref))
	}
	if object["$dynamicRef"] != nil || object["$recursiveRef"] != nil {
		b.err = errors.New("dynamic references are not supported")
	}
}

// declare notes a member's name, and its shape if it has one.
func (s *shape) declare(name string, sub *shape) {
	if s.properties == nil {
		s.properties, s.folded = make(map[string]*shape), make(map[string]string)
	}
	s.properties[name], s.folded[Fold(name)] = sub, name
}

// presenceTests returns the names whose presence a schema depends on.
func presenceTests(schema map[string]any) (names []string) {
	lists := []any{schema["required"]}
	dependent, _ := schema["dependentRequired"].(map[string]any)
	for name, list := range dependent {
		names, lists = append(names, name), append(lists, list)
	}
	for _, list := range lists {
		items, _ := list.([]any)
		for _, item := range items {
			if name, ok := item.(string); ok {
				names = append(names, name)
			}
		}
	}
	return names
}

func (b *shaper) listed(object map[string]any, keywords []string) (shapes []*shape) {
	for _, keyword := range keywords {
		for _, sub := range subschemas(object[keyword]) {
			shapes = append(shapes, b.build(sub))
		}
	}
	return shapes
}

func (b *shaper) named(object map[string]any, keywords ...string) (shapes []*shape) {
	for _, keyword := range keywords {
		subs, _ := object[keyword].(map[string]any)
		for _, sub := range subs {
			shapes = append(shapes, b.build(sub))
		}
	}
	return shapes
}

// subschemas returns the schema objects in a keyword's value, which holds one or a list.
func subschemas(value any) (objects []map[string]any) {
	list, ok := value.([]any)
	if !ok {
		list = []any{value}
	}
	for _, item := range list {
		if object, ok := item.(map[string]any); ok {
			objects = append(objects, object)
		}
	}
	return objects
}

func (b *shaper) follow(ref string) *shape {
	if s := b.refs[ref]; s != nil {
		return s
	}
	s := new(shape)
	b.refs[ref] = s
	target := resolve(b.root, ref)
	if target == nil {
		b.err = fmt.Errorf("$ref %.100q is not a JSON pointer into this schema", ref)
	}
	b.fill(s, target)
	return s
}

// resolve returns what a reference such as "#/$defs/a" points at, or nil.
func resolve(root any, ref string) any {
	fragment, local := strings.CutPrefix(ref, "#")
	fragment, err := url.PathUnescape(fragment)
	pointer := jsontext.Pointer(fragment)
	if !local || err != nil || !pointer.IsValid() {
		return nil
	}
	for token := range pointer.Tokens() {
		switch node := root.(type) {
		case map[string]any:
			root = node[token]
		case []any:
			i, err := strconv.Atoi(token)
			if err != nil || i < 0 || i >= len(node) {
				return nil
			}
			root = node[i]
		default:
			return nil
		}
	}
	return root
}

// Fold maps names that a case-insensitive decoder would confuse to one string.
func Fold(name string) string { return strings.ToLower(strings.ToUpper(name)) }

// walk refuses a key that differs from a declared one only by case, since a backend might read it
// in place of the one that was checked. It visits each subschema as often as a validator could,
// so its budget bounds validation too.
func walk(value any, shapes []*shape, budget *int) error {
	for i := 0; i < len(shapes); i++ {
		if *budget -= 1 + len(shapes[i].inPlace) + shapes[i].cost.on(value); *budget < 0 {
			return errTooComplex
		}
		shapes = append(shapes, shapes[i].inPlace...)
	}
	var scratch [4]*shape
	switch value := value.(type) {
	case []any:
		next := scratch[:0]
		for _, s := range shapes {
			next = append(next, s.items...)
		}
		for i := 0; i < len(value) && len(next) > 0; i++ {
			if err := walk(value[i], next, budget); err != nil {
				return under(strconv.Itoa(i), err)
			}
		}
	case map[string]any:
		var names []*shape
		for _, s := range shapes {
			names = append(names, s.names...)
		}
		for name, member := range value {
			if len(names) > 0 && walk(name, names, budget) != nil {
				return errTooComplex
			}
			if *budget -= len(shapes); *budget < 0 {
				return errTooComplex
			}
			next, err := memberShapes(scratch[:0], shapes, name)
			if err == nil && len(next) > 0 {
				err = walk(member, next, budget)
			}
			if err != nil {
				return under(name, err)
			}
		}
	}
	return nil
}

func memberShapes(next, shapes []*shape, name string) ([]*shape, error) {
	declared := false
	for _, s := range shapes {
		sub, named := s.properties[name]
		if declared = declared || named; sub != nil {
			next = append(next, sub)
		}
		next = append(next, s.members...)
	}
	for i := 0; !declared && i < len(shapes); i++ {
		if twin, ok := shapes[i].folded[Fold(name)]; ok {
			return nil, &Violation{Problem: fmt.Sprintf("differs from %q only by case", twin)}
		}
	}
	return next, nil
}

func under(step string, err error) error {
	if v, ok := errors.AsType[*Violation](err); ok {
		v.Path = strings.TrimSuffix(step+"."+v.Path, ".")
	}
	return err
}

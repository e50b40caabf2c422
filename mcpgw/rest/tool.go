package rest

import (
	"cmp"
	"context"
	stdjson "encoding/json"
	"fmt"
	"maps"
	"math"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/mcpgw"
)

// A Tool declares one operation.
type Tool struct {
	Name, Description string
	// Permission is required, and starts with the service's name.
	Permission authz.Permission
	// Scopes lists the OAuth scopes of which any one reaches the tool. An Unscoped tool needs none.
	Scopes   []string
	Unscoped bool

	// Route is a method and a path, such as "GET /repos/{owner}/{repo}/contents/{path...}". The
	// argument named in braces fills exactly one segment, or with "..." any number. The other
	// arguments form the query of a GET or DELETE, and otherwise the body.
	Route  string
	Params []Param
	// Fixed is sent with every call, and no argument overrides it.
	Fixed Args

	// ReadOnly marks a tool that changes nothing although its method is not GET. Idempotent marks a
	// write that does no harm when an agent's step is run again.
	ReadOnly, Idempotent bool

	// Prepare, if set, may change the call before it is sent, or refuse it.
	Prepare func(context.Context, *Call) error
	// Finish, if set, turns a successful response into the JSON result.
	Finish func(*Call, *Response) ([]byte, error)
}

// A Type is the JSON type of a [Param].
type Type string

// The types, with what [Args] holds for each.
const (
	String  Type = "string"  // string
	Integer Type = "integer" // int64
	Boolean Type = "boolean" // bool
	Strings Type = "array"   // []string
	Object  Type = "object"  // encoding/json.RawMessage
)

// A Param declares one argument. An optional one that is an empty string counts as left out.
type Param struct {
	Name, Description string
	// As is the provider's name for it, and its key in [Args] and in the route. The default is Name.
	As string
	// Aliases are other names that callers may use.
	Aliases []string
	// Type is [String] by default.
	Type     Type
	Required bool
	Default  any

	// Min and Max, where not zero, bound a number, a string's length or a list's length.
	Min, Max int
	// Pattern and Enum restrict a string.
	Pattern string
	Enum    []string
	// Properties is the JSON Schema keyword of that name, for an [Object].
	Properties stdjson.RawMessage
}

const cursorName = "cursor"

// Cursor declares a list tool's "cursor" argument, which the provider calls as.
func Cursor(as string) Param {
	return Param{Name: cursorName, As: as, Max: 8192, Description: "The next_cursor of the previous page"}
}

type schema struct {
	Type        Type               `json:"type"`
	Description string             `json:"description,omitzero"`
	Default     any                `json:"default,omitzero"`
	Enum        []string           `json:"enum,omitzero"`
	Pattern     string             `json:"pattern,omitzero"`
	Items       *schema            `json:"items,omitzero"`
	Properties  stdjson.RawMessage `json:"properties,omitzero"`
	Minimum     int                `json:"minimum,omitzero"`
	Maximum     int                `json:"maximum,omitzero"`
	MinLength   int                `json:"minLength,omitzero"`
	MaxLength   int                `json:"maxLength,omitzero"`
	MinItems    int                `json:"minItems,omitzero"`
	MaxItems    int                `json:"maxItems,omitzero"`
}

func (p Param) key() string { return cmp.Or(p.As, p.Name) }

func (p Param) schema() (schema, error) {
	s := schema{
		Type: cmp.Or(p.Type, String), Description: p.Description, Default: p.Default,
		Enum: p.Enum, Pattern: p.Pattern, Properties: p.Properties,
	}
	switch s.Type {
	case String:
		s.MinLength, s.MaxLength = p.Min, p.Max
	case Integer:
		s.Minimum, s.Maximum = p.Min, p.Max
	case Strings:
		s.MinItems, s.MaxItems, s.Items = p.Min, p.Max, &schema{Type: String}
	case Boolean, Object:
	default:
		return s, fmt.Errorf("%s has the unknown type %q", p.Name, p.Type)
	}
	return s, nil
}

var manySegments = regexp.MustCompile(`\{([^{}]*)\.\.\.\}`)

// describe checks the declaration and returns what the gateway lists.
func (t *Tool) describe(service string) (mcpgw.Tool, error) {
	if t.Permission.Validate() != nil || t.Permission.Service() != service {
		return mcpgw.Tool{}, fmt.Errorf("its permission must be %s:resource:action", service)
	}
	input := struct {
		Type       Type              `json:"type"`
		Properties map[string]schema `json:"properties"`
		Required   []string          `json:"required"`
		Additional bool              `json:"additionalProperties"`
	}{Type: Object, Properties: map[string]schema{}}
	aliases, sample := map[string]string{}, Args{}
	for _, p := range t.Params {
		property, err := p.schema()
		if err != nil {
			return mcpgw.Tool{}, err
		}
		if _, taken := input.Properties[p.Name]; taken || sample[p.key()] != nil {
			return mcpgw.Tool{}, fmt.Errorf("%s is declared twice", p.Name)
		}
		input.Properties[p.Name], sample[p.key()] = property, "x"
		if p.Required {
			input.Required = append(input.Required, p.Name)
		}
		for _, alias := range p.Aliases {
			aliases[alias] = p.Name
		}
	}
	maps.Copy(sample, t.Fixed)
	method, _, _, err := expand(t.Route, sample)
	if err != nil {
		return mcpgw.Tool{}, err
	}
	for _, match := range manySegments.FindAllStringSubmatch(t.Route, -1) {
		if sample[match[1]] == nil { // expand lets these be empty
			return mcpgw.Tool{}, fmt.Errorf("%s is missing from its parameters", match[1])
		}
	}
	encoded, err := json.Marshal(input, json.Deterministic(true))
	readOnly := t.ReadOnly || method == http.MethodGet
	return mcpgw.Tool{
		Name: t.Name, Description: t.Description, Permission: t.Permission, InputSchema: encoded,
		Aliases: aliases, ReadOnly: readOnly, Idempotent: readOnly || t.Idempotent,
	}, err
}

// arguments decodes a call's arguments and gives them the provider's names.
func (t *Tool) arguments(object []byte) (Args, error) {
	var given map[string]stdjson.RawMessage
	if err := json.Unmarshal(object, &given); err != nil {
		return nil, fmt.Errorf("the arguments are not a JSON object: %w", err)
	}
	args := Args{}
	for name, raw := range given {
		i := slices.IndexFunc(t.Params, func(p Param) bool { return p.Name == name })
		if i < 0 {
			return nil, fmt.Errorf("%s has no argument %.100q", t.Name, name)
		}
		p := t.Params[i]
		value, ok := p.decode(raw)
		if !ok {
			return nil, fmt.Errorf("%s must be of type %s", name, cmp.Or(p.Type, String))
		}
		if p.Required || value != "" {
			args[p.key()] = value
		}
	}
	maps.Copy(args, t.Fixed)
	return args, nil
}

func (p Param) decode(raw stdjson.RawMessage) (any, bool) {
	switch p.Type {
	case Integer:
		if n, ok := decodeAs[int64](raw); ok {
			return n, true
		}
		f, ok := decodeAs[float64](raw) // to JSON Schema, 10.0 and 1e1 are integers
		return int64(f), ok && f == math.Trunc(f) && math.Abs(f) < 1<<53
	case Boolean:
		return decodeAs[bool](raw)
	case Strings:
		return decodeAs[[]string](raw)
	case Object:
		return raw, strings.HasPrefix(string(raw), "{")
	default:
		return decodeAs[string](raw)
	}
}

func decodeAs[T any](raw []byte) (value T, ok bool) {
	ok = json.Unmarshal(raw, &value) == nil
	return value, ok
}
